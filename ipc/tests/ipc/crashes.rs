//! Servers in processes of their own, which die.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use softib_ipc::broker::Link;
use softib_ipc::channel::{CallError, Protocol};
use softib_ipc::memory::SharedMemory;
use softib_ipc::rig::Rig;
use softib_ipc::store::crash;

use crate::ledger::{self, Back, Front, Reply, Request, ask, subscribe};
use crate::{PATIENCE, wait_until};

const ROLE: &str = "SOFTIB_TEST_SERVER";

/// A server process is this program again, running the one test that looks at [`ROLE`].
fn spawn(rig: &Rig, service: &str, crash_point: u64) -> Child {
    crate::keep_exit_statuses();
    Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "crashes::a_client_that_makes_the_server_panic_does_so_only_once"])
        .env(ROLE, format!("{service} {crash_point}"))
        .stdin(rig.with_broker(|broker| broker.start(service)).unwrap())
        .stdout(Stdio::null())
        .spawn()
        .unwrap()
}

fn play_role_if_given() {
    let Ok(role) = std::env::var(ROLE) else { return };
    let (service, crash_point) = role.split_once(' ').unwrap();
    crash::arm(crash_point.parse().unwrap());
    let link = Link::open(std::io::stdin().as_fd().try_clone_to_owned().unwrap()).unwrap();
    ledger::serve(link, service == Front::SERVICE);
    std::process::exit(0);
}

fn kill(mut server: Child) {
    server.kill().unwrap();
    server.wait().unwrap();
}

#[test]
fn a_client_that_makes_the_server_panic_does_so_only_once() {
    play_role_if_given();
    let rig = Rig::new(&[Back::SERVICE]);
    let mut server = spawn(&rig, Back::SERVICE, 0);
    let (culprit, bystander) = (rig.connect::<Back>(0), rig.connect::<Back>(0));
    assert_eq!(ask(&bystander, Request::Add(1)), Reply::Total(1));
    assert_eq!(
        culprit.call(&Request::Panic).unwrap_err(),
        CallError::Closed { service: Back::SERVICE }
    );
    assert!(!server.wait().unwrap().success());
    let server = spawn(&rig, Back::SERVICE, 0);
    assert_eq!(ask(&bystander, Request::Add(1)), Reply::Total(2));
    kill(server);
}

/// Uses every mechanism once, through the front, and checks that each took effect once.
fn exercise(rig: &Rig) {
    let connection = rig.connect::<Front>(0);
    let events = subscribe(&connection);
    assert_eq!(ask(&connection, Request::Add(2)), Reply::Total(2));
    connection.post(&Request::Add(20)).unwrap();

    let (memory, file) = SharedMemory::create("test", 1).unwrap();
    let answer =
        connection.call_with(&Request::Echo(vec![]), &[file.as_fd()], Some(PATIENCE)).unwrap();
    memory.fill(7);
    assert_eq!(SharedMemory::map(&answer.descriptors[0]).unwrap().read(0), Ok(7u8));

    for total in [1, 2, 12, 22] {
        assert_eq!(events.wait(Some(PATIENCE)).unwrap().decode(), total);
    }
    drop(connection);
    wait_until(|| rig.with_broker(|broker| broker.client_count(Front::SERVICE)) == 0);
    assert!(events.pop().unwrap().is_none());
    let held = |service| {
        rig.with_broker(|broker| (broker.client_count(service), broker.deposit_count(service)))
    };
    assert_eq!([held(Front::SERVICE), held(Back::SERVICE)], [(0, 3), (1, 1)]);
}

/// Runs the exercise while the successive processes of `victim` die at `crash_points`, and
/// returns how many did.
fn survive(victim: &str, crash_points: &[u64]) -> usize {
    let rig = Rig::new(&[Front::SERVICE, Back::SERVICE]);
    let other = if victim == Front::SERVICE { Back::SERVICE } else { Front::SERVICE };
    let mut server = spawn(&rig, victim, crash_points[0]);
    let other = spawn(&rig, other, 0);
    let mut deaths = 0;
    thread::scope(|scope| {
        let client = scope.spawn(|| exercise(&rig));
        while !client.is_finished() {
            if let Some(status) = server.try_wait().unwrap() {
                assert_eq!(status.signal(), Some(libc::SIGKILL), "{victim} at {crash_points:?}");
                deaths += 1;
                server = spawn(&rig, victim, crash_points.get(deaths).copied().unwrap_or(0));
            }
            thread::sleep(std::time::Duration::from_micros(200));
        }
        assert!(client.join().is_ok(), "{victim} at {crash_points:?}");
    });
    [other, server].into_iter().for_each(kill);
    deaths
}

/// Each successor dies too, early, which is within its recovery or the repeated step.
fn try_every_crash_point(victim: &str) {
    let points = (1..).take_while(|&point| survive(victim, &[point, 1 + point % 7]) > 0).count();
    assert!(points > 40, "only {points} crash points were reached");
}

#[test]
fn a_server_may_die_at_every_crash_point() {
    try_every_crash_point(Back::SERVICE);
}

#[test]
fn a_server_that_calls_another_may_die_at_every_crash_point() {
    try_every_crash_point(Front::SERVICE);
}

#[test]
fn kills_under_load_lose_and_double_nothing() {
    let rig = Rig::new(&[Front::SERVICE, Back::SERVICE]);
    let services = [Front::SERVICE, Back::SERVICE];
    let mut servers = services.map(|service| spawn(&rig, service, 0));
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let client = scope.spawn(|| {
            let connection = rig.connect::<Front>(0);
            let events = subscribe(&connection);
            for total in (2..).step_by(2).take_while(|_| !stop.load(Relaxed)) {
                assert_eq!(ask(&connection, Request::Add(2)), Reply::Total(total));
                assert_eq!(events.wait(Some(PATIENCE)).unwrap().decode(), total - 1);
                assert_eq!(events.wait(Some(PATIENCE)).unwrap().decode(), total);
            }
        });
        for victim in (0..40).map(|round| round % 2) {
            let turns = || rig.with_broker(|broker| broker.turns(services[victim]));
            let start = turns();
            wait_until(|| turns() > start + 20 || client.is_finished());
            servers[victim].kill().unwrap();
            servers[victim].wait().unwrap();
            servers[victim] = spawn(&rig, services[victim], 0);
        }
        stop.store(true, Relaxed);
    });
    servers.into_iter().for_each(kill);
}

#[test]
fn a_deferred_reply_outlives_its_server() {
    let rig = Rig::new(&[Back::SERVICE]);
    let mut server = spawn(&rig, Back::SERVICE, 0);
    let (waiter, adder) = (rig.connect::<Back>(0), rig.connect::<Back>(0));
    let waiting = thread::spawn(move || ask(&waiter, Request::AwaitAdd));
    // The call is answered by the first addition after it, and a kill comes before each.
    let mut total = 0;
    while !waiting.is_finished() {
        ask(&adder, Request::Echo(vec![]));
        kill(server);
        server = spawn(&rig, Back::SERVICE, 0);
        total += 1;
        assert_eq!(ask(&adder, Request::Add(1)), Reply::Total(total));
    }
    assert!(matches!(waiting.join().unwrap(), Reply::Total(seen) if (1..=total).contains(&seen)));
    kill(server);
}
