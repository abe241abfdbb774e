//! Listeners and connections in Rust.

use std::thread;
use std::time::Duration;

use softib_sdk::cm::{
    AsyncConnection, AsyncListener, Connection, ConnectionError, Listener, Options, RejectReason,
};
use softib_sdk::{Access, Error, RemoteSlice, Request};

use super::rig::{LINKS, Rig, pattern};

fn failure(result: softib_sdk::Result<Connection>) -> ConnectionError {
    match result {
        Err(Error::Connection(error)) => error,
        other => panic!("{other:?}"),
    }
}

#[test]
fn messages_arrive_in_order_until_the_peer_goes() {
    let links = if crate::sdk::rig::is_simulated() { &LINKS[..] } else { &[""] };
    for link in links {
        let rig = Rig::new(link);
        let listener = Listener::bind_on(&rig.host("host1"), 0).unwrap();
        let (host, place) = (rig.host("host2"), format!("host1:{}", listener.port()));
        let lengths = || (0..40).map(|index| index * index * 43).chain([64 << 10]);
        let client = thread::spawn(move || {
            let connection = Connection::connect_from(&host, &place).unwrap();
            lengths().for_each(|length| connection.send(&pattern(length)).unwrap());
            assert!(connection.send(&pattern((64 << 10) + 1)).is_err());
        });
        let connection = listener.accept().unwrap();
        assert_eq!(connection.peer_address().socket().unwrap().ip(), rig.host("host2").address());
        lengths()
            .for_each(|length| assert_eq!(connection.receive().unwrap(), Some(pattern(length))));
        assert_eq!([(); 2].map(|()| connection.receive().unwrap()), [None, None]);
        client.join().unwrap();
    }
}

#[test]
fn private_data_can_open_memory_to_the_peer() {
    let rig = Rig::new("");
    let listener = Listener::bind_on(&rig.host("host1"), 7471).unwrap();
    let host = rig.host("host2");
    let client = thread::spawn(move || {
        let connection = Connection::connect_from(&host, "host1:7471").unwrap();
        let remote = RemoteSlice::from_bytes(*connection.peer_data().first_chunk().unwrap());
        let read = connection.run(Request::read(connection.domain().buffer(999).unwrap(), remote));
        assert_eq!(read.unwrap().bytes(), pattern(999));
    });
    let domain = rig.host("host1").open().unwrap().protection_domain().unwrap();
    let region = domain.region(999, Access::REMOTE_READ).unwrap();
    region.area().write(0, &pattern(999));
    let private_data = region.remote().to_bytes().to_vec();
    let options = Options { private_data, domain: Some(domain), ..Options::default() };
    let _connection = listener.next_request().unwrap().accept(options).unwrap();
    client.join().unwrap();
}

#[test]
fn each_failure_to_connect_has_its_error() {
    let rig = Rig::new("");
    let host = rig.host("host2");
    let connect = |place| Connection::connect_from(&host, place);
    assert!(matches!(failure(connect("host1")), ConnectionError::NotAnAddress(_)));
    assert!(matches!(connect("elsewhere:1"), Err(Error::Fabric(_))));
    assert!(matches!(failure(connect("192.0.2.1:1")), ConnectionError::UnknownAddress(_)));
    assert!(matches!(failure(connect("host1:7471")), ConnectionError::NoListener(_)));

    let listener = Listener::bind_on(&host, 7471).unwrap();
    let server = thread::spawn(move || listener.next_request().unwrap().reject(b"busy").unwrap());
    let ConnectionError::Rejected { reason, private_data, .. } = failure(connect("localhost:7471"))
    else {
        panic!("it was not rejected");
    };
    assert_eq!((reason, &private_data[..5]), (RejectReason::CONSUMER, &b"busy\0"[..]));
    server.join().unwrap();
}

#[tokio::test]
async fn tasks_connect_and_a_cancelled_receive_loses_nothing() {
    let rig = Rig::new("");
    let listener = AsyncListener::bind_on(&rig.host("host1"), 7471).unwrap();
    let host = rig.host("host2");
    let (server, client) =
        tokio::join!(listener.accept(), AsyncConnection::connect_from(&host, "host1:7471"));
    let (server, client) = (server.unwrap(), client.unwrap());
    assert!(tokio::time::timeout(Duration::from_millis(1), server.receive()).await.is_err());

    let send = async {
        for length in 0..40 {
            client.send(&pattern(length * 100)).await.unwrap();
        }
        client.disconnect().unwrap();
    };
    let receive = async {
        for length in 0..40 {
            assert_eq!(server.receive().await.unwrap(), Some(pattern(length * 100)));
        }
        assert_eq!(server.receive().await.unwrap(), None);
    };
    tokio::join!(send, receive);
}
