//! Moves data between two hosts of a private fabric: a message, then a remote write.

use std::time::Duration;

use softib_sdk::{Access, Fabric, QueuePairKind, RemoteSlice, Request, Result};

const PATIENCE: Duration = Duration::from_secs(60);

pub fn main() -> Result<()> {
    let fabric = Fabric::private()?;
    let end = |host| -> Result<_> {
        let adapter = fabric.host(host)?.open()?;
        let (domain, completions) = (adapter.protection_domain()?, adapter.completion_queue(16)?);
        let queue_pair =
            domain.queue_pair(QueuePairKind::ReliableConnected, &completions).build()?;
        Ok((domain, completions, queue_pair))
    };
    let (server_domain, server_completions, server) = end("host1")?;
    let (client_domain, client_completions, client) = end("host2")?;
    server.connect(&client.endpoint()?)?;
    client.connect(&server.endpoint()?)?;

    // The server opens some memory to its peer, and says where in a message.
    let inbox = server_domain.region(5, Access::LOCAL_WRITE | Access::REMOTE_WRITE)?;
    client.post_receive(client_domain.buffer(RemoteSlice::BYTES)?)?;
    server.post(Request::send(&inbox.remote().to_bytes()))?;
    let _sent = server_completions.wait(PATIENCE)?.ok()?;
    let message = client_completions.wait(PATIENCE)?.ok()?;
    let target = RemoteSlice::from_bytes(message.bytes().try_into().expect("a whole message"));

    // The buffer moves into the request, and comes back in the completion.
    client.post(Request::write(client_domain.buffer_from(b"hello")?, target))?;
    let _buffer = client_completions.wait(PATIENCE)?.ok()?.into_buffer();

    println!("host1 has {:?}", String::from_utf8_lossy(&inbox.area().to_vec()));
    Ok(())
}
