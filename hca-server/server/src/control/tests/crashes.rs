//! A server in a process of its own, which dies at chosen points of its steps.

use std::process::{Child, Command, Stdio};
use std::thread;

use softib_ipc::broker::DepositKey;
use softib_ipc::store::crash;
use softib_wire::{Gid, Lid};

use super::*;

/// Set for a server process: this program again, running the one test that looks for it.
const CRASH_POINT: &str = "SOFTIB_TEST_CRASH_POINT";

fn subnet_key() -> DepositKey {
    DepositKey::new(u32::MAX, 0)
}

fn spawn(rig: &Rig, crash_point: u64) -> Child {
    Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "control::tests::crashes::the_server_may_die_in_the_middle_of_any_verb"])
        .env(CRASH_POINT, crash_point.to_string())
        .stdin(rig.with_broker(|broker| broker.start(Hca::SERVICE)).unwrap())
        .stdout(Stdio::null())
        .spawn()
        .unwrap()
}

fn serve_if_asked() {
    let Ok(crash_point) = std::env::var(CRASH_POINT) else { return };
    let link = Link::open(std::io::stdin().as_fd().try_clone_to_owned().unwrap()).unwrap();
    let [subnet] = link.vault().claim_array(subnet_key()).unwrap();
    crash::arm(crash_point.parse().unwrap());
    let (server, journal) = start(link, Subnet::open(subnet).unwrap());
    server.run(journal);
    std::process::exit(0);
}

/// Uses each kind of step, and checks that it took effect once.
fn exercise(rig: &Rig) {
    let client = Client::open(rig);
    let domain = client.call(CreateProtectionDomain);
    let channel = client.call(CreateCompletionChannel);
    let queue = client.call(client.completion_queue(Some(channel))).handle;
    let region = client.call(client.region(domain)).handle;
    assert_eq!(
        client.call(ResizeCompletionQueue { queue, entries: 16, ring: client.place() }).entries,
        16
    );
    let queue_pair =
        client.call(client.queue_pair(QueuePairKind::UnreliableDatagram, domain, queue)).handle;
    let (group, lid) = (Gid([0xff; 16]), Lid::FIRST_MULTICAST);
    client.call(AttachMulticast { queue_pair, group, lid });
    assert_eq!(
        client.destroy(domain),
        Err(Refusal::InUse { kind: ObjectKind::ProtectionDomain, users: 2 })
    );
    assert_eq!(client.destroy(region), Ok(()));
    client.call(DetachMulticast { queue_pair, group, lid });

    let watcher = rig.connect::<Hca>(1);
    let events =
        EventReceiver::<Event>::open(exchange(&watcher, Subscribe, &[]).unwrap().1).unwrap();
    let added = client.call(AddAdapter { host: 1, name: None, ports: 1 });
    assert_eq!((added.name.as_str(), added.index), ("softib1", 1));
    client.call(RemoveAdapter { host: 1, name: added.name, force: false });
    let told: Vec<_> = std::iter::from_fn(|| events.pop().unwrap()?.decode().kind()).collect();
    assert_eq!(told, [EventKind::AdapterAdded, EventKind::AdapterFatal, EventKind::AdapterRemoved]);
    assert!(client.events.pop().unwrap().is_none());

    drop((client, watcher));
    wait_until(|| rig.with_broker(|broker| broker.client_count(Hca::SERVICE)) == 0);
}

/// Runs the exercise, and tells whether the server reached `crash_point` in it.
fn survive(rig: &Rig, crash_point: u64) -> bool {
    let (mut server, mut has_died) = (spawn(rig, crash_point), false);
    // Where child signals are ignored, a process that has ended has no status.
    let has_ended = |server: &mut Child| !matches!(server.try_wait(), Ok(None));
    thread::scope(|scope| {
        let client = scope.spawn(|| exercise(rig));
        while !client.is_finished() {
            if has_ended(&mut server) {
                assert!(!std::mem::replace(&mut has_died, true), "no recovery from {crash_point}");
                server = spawn(rig, 0);
            }
            thread::sleep(Duration::from_micros(500));
        }
        let _ended_already = server.kill().and_then(|()| server.wait());
        assert!(client.join().is_ok(), "after a crash at {crash_point}");
    });
    has_died
}

fn try_crash_points(stride: usize) {
    let (rig, subnet) = (Rig::new(&[Hca::SERVICE]), new_subnet());
    rig.link(Hca::SERVICE).vault().deposit(subnet_key(), &[subnet.as_fd()]).unwrap();
    let last = (1..).step_by(stride).find(|&point| !survive(&rig, point)).unwrap();
    assert!(last > 300, "there were only {last} crash points");
    let tables = Tables::serve(&rig, subnet);
    wait_until(|| rig.with_broker(|broker| broker.deposit_count(Hca::SERVICE)) == 1);
    tables.assert_all_freed(&rig);
}

#[test]
fn the_server_may_die_in_the_middle_of_any_verb() {
    serve_if_asked();
    try_crash_points(13);
}

#[test]
#[ignore = "starts the server more than a thousand times"]
fn the_server_may_die_at_every_crash_point() {
    try_crash_points(1);
}
