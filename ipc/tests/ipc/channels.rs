use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, waitpid};
use softib_ipc::broker::{Broker, Refusal};
use softib_ipc::channel::{CallError, ConnectError, Connection, Protocol};
use softib_ipc::memory::{SharedMemory, clock};
use softib_ipc::rig::{HOST_COUNT, Rig};

use crate::ledger::{self, Back, Front, Reply, Request, ask};
use crate::{PATIENCE, wait_until};

const CLOSED: CallError = CallError::Closed { service: Back::SERVICE };

#[test]
fn threads_that_share_a_connection_get_their_own_replies() {
    let rig = ledger::start();
    let connection = rig.connect::<Back>(0);
    // Together they overfill both rings.
    let echo = |thread: u8| {
        for length in (0..1000).step_by(25) {
            assert_eq!(
                ask(&connection, Request::Echo(vec![thread; length])),
                Reply::Bytes(vec![thread; length])
            );
        }
    };
    thread::scope(|scope| (0..12).for_each(|thread| _ = scope.spawn(move || echo(thread))));
}

#[test]
fn descriptors_travel_both_ways() {
    let rig = ledger::start();
    let connection = rig.connect::<Back>(0);
    for number in 0..5u32 {
        let (memory, file) = SharedMemory::create("test", 4).unwrap();
        memory.write(0, &number).unwrap();
        let answer =
            connection.call_with(&Request::Echo(vec![]), &[file.as_fd()], Some(PATIENCE)).unwrap();
        let [echoed] = &answer.descriptors[..] else { panic!("not one descriptor") };
        assert_eq!(SharedMemory::map(echoed).unwrap().read(0), Ok(number));
    }
}

#[test]
fn a_badge_names_the_host_the_process_and_the_service() {
    let rig = ledger::start();
    rig.spawn(Front::SERVICE, |link| ledger::serve(link, true));
    let through_front =
        Reply::Identity { host: 9, pid: 0, service: Some("front".into()), clients: 1 };
    assert_eq!(ask(&rig.connect::<Front>(0), Request::Identify), through_front);
    let direct = Reply::Identity { host: 4, pid: std::process::id(), service: None, clients: 2 };
    assert_eq!(ask(&rig.connect::<Back>(4), Request::Identify), direct);
}

#[test]
fn posts_outrun_the_ring_and_outlive_their_client() {
    let rig = ledger::start();
    rig.connect::<Back>(0).post_all((1..=1000).map(Request::Add)).unwrap();
    wait_until(|| rig.with_broker(|broker| broker.client_count(Back::SERVICE)) == 0);
    assert_eq!(ask(&rig.connect::<Back>(0), Request::Add(0)), Reply::Total(500_500));
}

#[test]
fn a_reply_after_the_timeout_is_not_taken_for_the_next() {
    let rig = ledger::start();
    let connection = rig.connect::<Back>(0);
    let outcome = connection.call_with(&Request::AwaitAdd, &[], Some(Duration::from_millis(5)));
    assert_eq!(outcome.err(), Some(CallError::TimedOut { service: Back::SERVICE }));
    assert_eq!(ask(&rig.connect::<Back>(0), Request::Echo(vec![])), Reply::Bytes(vec![]));
    connection.post(&Request::Add(3)).unwrap();
    assert_eq!(ask(&connection, Request::Echo(vec![1])), Reply::Bytes(vec![1]));
}

#[test]
fn a_flooding_client_starves_neither_another_nor_the_deadline() {
    let rig = ledger::start();
    let (flooder, other, stop) =
        (rig.connect::<Back>(0), rig.connect::<Back>(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let flood = std::iter::repeat_with(|| Request::Echo(vec![0; 100]))
            .take_while(|_| !stop.load(Relaxed));
        scope.spawn(|| flooder.post_all(flood).unwrap());
        let time = clock::after(Duration::from_millis(20));
        let waited = other.call(&Request::AwaitTime(time));
        let totals: Vec<_> = (0..20).map(|_| other.call(&Request::Add(1))).collect();
        stop.store(true, Relaxed);
        assert_eq!(waited.unwrap().decode(), Reply::Done);
        assert!(clock::now() >= time);
        assert!(
            totals.into_iter().map(|total| total.unwrap().decode()).eq((1..=20).map(Reply::Total))
        );
    });
}

#[test]
fn a_client_that_does_not_read_its_replies_holds_up_only_itself() {
    let rig = Rig::new(&[Back::SERVICE]);
    let deaf = rig.connect::<Back>(0);
    for _ in 0..4 {
        assert!(deaf.call_with(&Request::Echo(vec![7; 900]), &[], Some(Duration::ZERO)).is_err());
    }
    deaf.post(&Request::Add(5)).unwrap();
    rig.spawn(Back::SERVICE, |link| ledger::serve(link, false));
    let other = rig.connect::<Back>(0);
    for _ in 0..10 {
        assert_eq!(ask(&other, Request::Add(0)), Reply::Total(0));
    }
    assert_eq!(ask(&deaf, Request::Add(1)), Reply::Total(6));
}

fn serve_many(count: u64) {
    let rig = ledger::start();
    let connections: Vec<_> = (0..count).map(|_| rig.connect::<Back>(0)).collect();
    for (connection, total) in connections.iter().zip(1..) {
        assert_eq!(ask(connection, Request::Add(1)), Reply::Total(total));
    }
    drop(connections);
    wait_until(|| rig.with_broker(|broker| broker.client_count(Back::SERVICE)) == 0);
    assert!(matches!(
        ask(&rig.connect::<Back>(0), Request::Identify),
        Reply::Identity { clients: 1, .. }
    ));
}

#[test]
fn clients_that_leave_are_forgotten() {
    serve_many(10);
}

#[test]
#[ignore = "needs `ulimit -n` of 20,000"]
fn thousands_of_clients_are_served() {
    serve_many(2000);
}

#[test]
fn too_large_a_request_is_refused_and_the_connection_goes_on() {
    let rig = ledger::start();
    let connection = rig.connect::<Back>(0);
    let refusal = connection.call(&Request::Echo(vec![0; 2000])).unwrap_err();
    assert!(matches!(refusal, CallError::TooLarge { size: 2000.., max: 1024 }), "{refusal}");
    assert_eq!(ask(&connection, Request::Add(1)), Reply::Total(1));
}

#[test]
fn the_broker_says_why_it_makes_no_channel() {
    let rig = Rig::new(&[Back::SERVICE]);
    let unknown = Refusal::UnknownService("front".into());
    assert_eq!(Connection::<Front>::connect(rig.path(), 0).unwrap_err(), unknown.into());
    let unknown = Refusal::UnknownHost { host: HOST_COUNT, count: HOST_COUNT };
    assert_eq!(Connection::<Back>::connect(rig.path(), HOST_COUNT).unwrap_err(), unknown.into());
    let path = rig.path().to_owned();
    drop(rig);
    assert!(matches!(Connection::<Back>::connect(&path, 0), Err(ConnectError::Unreachable { .. })));
}

#[test]
fn the_broker_listens_at_a_path_too_long_for_a_socket_address() {
    let directory = std::env::temp_dir().join(format!(
        "softib-{}-{}{}",
        std::process::id(),
        clock::now(),
        "x".repeat(120)
    ));
    std::fs::create_dir(&directory).unwrap();
    let path = directory.join("broker");
    let mut broker = Broker::bind(&path, 1, &[Back::SERVICE]).unwrap();
    let client = thread::spawn(move || Connection::<Back>::connect(&path, 0));
    wait_until(|| {
        broker.turn();
        client.is_finished()
    });
    assert!(client.join().unwrap().is_ok());
    drop(broker);
    std::fs::remove_dir(&directory).unwrap();
}

#[test]
fn calls_fail_once_the_service_is_retired() {
    let rig = Rig::new(&[Back::SERVICE]);
    let connection = rig.connect::<Back>(0);
    rig.with_broker(|broker| broker.retire(Back::SERVICE));
    assert_eq!(connection.call(&Request::Add(1)).unwrap_err(), CLOSED);
    assert_eq!(
        Connection::<Back>::connect(rig.path(), 0).unwrap_err(),
        Refusal::Retired("back".into()).into()
    );
}

#[test]
fn a_waiting_call_fails_when_the_broker_ends() {
    let rig = ledger::start();
    let connection = rig.connect::<Back>(0);
    let waiting = thread::spawn(move || connection.call(&Request::AwaitAdd));
    drop(rig);
    assert_eq!(waiting.join().unwrap().unwrap_err(), CLOSED);
}

#[test]
fn a_ping_makes_an_idle_server_take_a_turn() {
    let rig = ledger::start();
    for _ in 0..5 {
        let before = rig.with_broker(|broker| broker.turns(Back::SERVICE));
        rig.with_broker(|broker| broker.ping(Back::SERVICE));
        wait_until(|| rig.with_broker(|broker| broker.turns(Back::SERVICE)) != before);
    }
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_can_neither_use_nor_end_its_parents_connection() {
    let rig = ledger::start();
    let connection = rig.connect::<Back>(0);
    let owner = std::process::id();
    crate::keep_exit_statuses();
    // SAFETY: the child takes no lock that another thread could hold, and ends with `_exit`.
    let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
        let is_refused = connection.post(&Request::Add(1)) == Err(CallError::Forked { owner });
        connection.close();
        // SAFETY: it only ends the child.
        unsafe { libc::_exit(i32::from(!is_refused)) }
    };
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
    assert_eq!(ask(&connection, Request::Add(2)), Reply::Total(2));
}
