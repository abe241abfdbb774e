//! The SDK's example programs, and the manual's Rust, are compiled and run.

use std::time::Duration;

use softib_integration::{DEADLINE, Program};
use softib_sdk::*;

use super::rig::{RC, Rig};

#[path = "../../../../client/sdk/examples/dat.rs"]
mod dat;
#[path = "../../../../client/sdk/examples/two_hosts.rs"]
mod two_hosts;

/// Tells a test that it was started again, to be this program.
const ROLE: &str = "SOFTIB_TEST_ROLE";

/// Runs the test named `test` on a host, in a role.
fn again(rig: &Rig, host: &str, test: &str, role: &str) -> Program {
    let program = rig.softib(["exec", host, "--"]).arg(std::env::current_exe().unwrap());
    program.args(format!("--nocapture --exact sdk::examples::{test}")).env(ROLE, role)
}

#[test]
fn the_example_programs_move_their_data() {
    match std::env::var(ROLE).as_deref() {
        Ok("two_hosts") => two_hosts::main().unwrap(),
        Ok(_) => dat::main().unwrap(),
        Err(_) => {
            let rig = Rig::new("");
            for role in ["two_hosts", "dat"] {
                let test = "the_example_programs_move_their_data";
                again(&rig, "host1", test, role).succeeds().prints("hello");
            }
        }
    }
}

#[test]
fn every_line_of_the_manual_s_rust_is_in_this_file() {
    let pages = [
        include_str!("../../../../docs/sdk.md"),
        include_str!("../../../../docs/connections.md"),
        include_str!("../../../../docs/management.md"),
    ];
    let blocks = pages.iter().flat_map(|page| page.split("```rust").skip(1));
    for line in blocks.flat_map(|block| block.split("```").next().unwrap().lines()) {
        assert!(include_str!("examples.rs").contains(line.trim()), "nothing runs `{line}`");
    }
}

#[test]
#[rustfmt::skip]
fn handles_and_work() -> Result<()> {
    let rig = Rig::new("");
    let (host, peer) = (rig.host("host1"), rig.node("host2").end(RC));
    let theirs = peer.endpoint()?.to_bytes();

    let context = host.open()?;
    let domain = context.protection_domain()?;
    let completions = context.completion_queue(256)?;
    let queue_pair = domain.queue_pair(QueuePairKind::ReliableConnected, &completions).depth(128).build()?;

    let mine = queue_pair.endpoint()?.to_bytes();           // give this to the peer, by any means
    queue_pair.connect(&Endpoint::from_bytes(theirs))?;     // RESET to RTS

    peer.connect(&Endpoint::from_bytes(mine))?;
    peer.expect_message(4);
    let (region, target) = (domain.region(4096, Access::empty())?, peer.node.region(4096));
    let (remote, buffer) = (target.remote(), domain.buffer(4096)?);
    region.area().fill(7);

    queue_pair.post_receive(domain.buffer(4096)?)?;
    queue_pair.post(Request::send(b"ping").id(1))?;
    queue_pair.post_all([
        Request::write(region.slice(..4096), remote).unsignalled(),
        Request::read(buffer, remote).id(2),
    ])?;

    let completion = completions.wait(Duration::from_secs(60))?.ok()?;
    println!("{:?}", completion.bytes());
    let buffer = completion.into_buffer();

    assert!(buffer.is_none());
    assert_eq!(completions.wait(DEADLINE)?.ok()?.into_buffer().unwrap()[..], [7; 4096]);
    assert_eq!(peer.node.succeeded().bytes(), b"ping");
    Ok(())
}

#[tokio::test]
#[rustfmt::skip]
async fn futures() -> Result<()> {
    let rig = Rig::new("");
    let (domain, other) = (rig.node("host1").domain, rig.node("host2").end(RC));
    let (peer, target) = (other.endpoint()?, other.node.region(8));
    let (remote, buffer) = (target.remote(), domain.buffer(8)?);
    target.area().fill(7);

    let connection = domain.async_queue_pair(QueuePairKind::ReliableConnected, 64, |builder| builder)?;
    connection.queue_pair().connect(&peer)?;
    connection.queue_pair().post_receive(domain.buffer(4096)?)?;

    other.connect(&connection.queue_pair().endpoint()?)?;
    other.post(Request::send(b"hello"))?;

    let read = connection.run(Request::read(buffer, remote)).await?;
    let message = connection.receive().await?;

    assert_eq!(read.into_buffer().unwrap()[..], [7; 8]);
    assert_eq!(message.bytes(), b"hello");
    Ok(())
}

#[test]
fn connections() -> Result<(), Box<dyn std::error::Error>> {
    use softib_sdk::cm::{Connection, Listener};

    match std::env::var(ROLE).as_deref() {
        Ok("server") => {
            // softib exec host1 -- server
            let connection = Listener::bind(7471)?.accept()?;
            while let Some(message) = connection.receive()? {
                connection.send(&message)?;
            }
        }
        Ok(_) => {
            // softib exec host2 -- client
            let connection = Connection::connect("host1:7471")?;
            connection.send(b"hello")?;
            assert_eq!(connection.receive()?.unwrap(), b"hello");
        }
        Err(_) => {
            let rig = Rig::new("");
            let _server = again(&rig, "host1", "connections", "server").spawn();
            rig.wait_for_listener("host1:7471");
            again(&rig, "host2", "connections", "client").succeeds().prints("1 passed");
        }
    }
    Ok(())
}

#[test]
fn management() -> Result<()> {
    use softib_sdk::mad::wire::{Class, Header, Mad, Method, Status};
    use softib_sdk::mad::{Address, Dispatch, Port, Retries, Role};

    let rig = Rig::new("");
    let [host1, host2] = ["host1", "host2"].map(|name| rig.host(name));
    let lid_of_host2 = host2.open()?.query_port(1)?.lid;

    // An agent on one host...
    let port = Port::open(&host2, None, 1)?;
    let registration = port.registration(Class::DEVICE_MANAGEMENT, Role::AGENT);
    let _agent = port.serve(&registration, Dispatch::InLine, |sender, request| {
        let _ = sender.send(request.address, &request.mad.response(Status::SUCCESS).0);
    })?;

    // ...and a request from another.
    let port = Port::open(&host1, None, 1)?;
    let client = port.register(&port.registration(Class::DEVICE_MANAGEMENT, Role::REQUESTER))?;
    let request = Mad::new(Header::new(Class::DEVICE_MANAGEMENT, Method::GET, 1, 0));
    let address = Address::general_services(port.id(), lid_of_host2);
    let retries = Retries { timeout: Duration::from_secs(20), count: 2 };
    let response = client.request(address, &request.0, retries)?;

    assert_eq!(response.mad.header().method, Method::GET_RESPONSE);
    Ok(())
}
