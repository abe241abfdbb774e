//! A receive queue pair that has many holders.

use super::*;

#[test]
fn a_queue_pair_can_be_opened_only_so_often() {
    let rig = Rig::new(&[Hca::SERVICE]);
    let tables = Tables::serve(&rig, new_subnet());
    let client = Client::open(&rig);
    let domain = client.call(OpenXrcDomain { create: true, exclusive: false });
    let made = client.call(CreateQueuePair {
        kind: QueuePairKind::XrcReceive,
        domain: None,
        sends: None,
        receives: Receives::Xrc(domain),
        datagram_domain: None,
        capacity: Capacity::default(),
        flags: QueuePairFlags::empty(),
        user_data: 0,
    });
    let open = || client.try_call(OpenQueuePair { domain, number: made.number, user_data: 0 });
    assert!((1..1024).all(|_| open().is_ok()));
    assert_eq!(open().unwrap_err().rule(), "server-limit");
    assert_eq!(client.destroy(made.handle), Ok(()));
    assert!(open().is_ok());
    drop(client);
    tables.assert_all_freed(&rig);
}
