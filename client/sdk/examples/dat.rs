use std::time::Duration;

use softib_sdk::Fabric;
use softib_sdk::dat::{
    Adapter, Address, CompletionFlags, Event, Parts, Privileges, Quality, Streams, Transfer,
};

pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fabric = Fabric::private()?;
    let patience = Some(Duration::from_secs(60));
    let open = |host| -> Result<_, Box<dyn std::error::Error>> {
        let adapter = Adapter::open(&fabric.host(host)?, None)?;
        let (zone, events) = (adapter.zone()?, adapter.dispatcher(16, Streams::all(), None)?);
        let endpoint = adapter.endpoint(Parts::new(&zone, &events), None)?;
        Ok((zone.allocate(64, Privileges::LOCAL_WRITE)?, endpoint, events, adapter))
    };
    let (inbox, receiver, receiver_events, server) = open("host1")?;
    let (outbox, sender, sender_events, _) = open("host2")?;

    let point = server.listen(None, &receiver_events)?;
    receiver.post_receive(&[inbox.local(..)], 1)?;
    let address = Address::new(server.address(), point.qualifier());
    sender.connect(address, patience, &[], Quality::empty())?;
    if let Some(Event::Request(request)) = receiver_events.wait(patience)? {
        server.accept(&request, &receiver, &[])?;
    }
    println!("{:?}", sender_events.wait(patience)?);

    outbox.write(0, b"hello");
    sender.post(Transfer::Send, &[outbox.local(..5)], 2, CompletionFlags::empty())?;
    while let Some(event) = receiver_events.wait(patience)? {
        if let Event::Completion(received) = event {
            println!("{}", String::from_utf8(inbox.read(..received.length as usize))?);
            break;
        }
    }
    Ok(())
}
