//! Requests, verbs, queue pairs, adapters and servers that fail.

use std::time::Duration;

use rustix::io::Errno;
use softib_sdk::protocol::{FailQueuePairs, Hca, Refusal};
use softib_sdk::{Cause, EventKind, Fault, QueuePairState, Request, Resource, Status};

use super::*;
use crate::sdk::rig::refused;

#[test]
fn the_chosen_request_completes_with_the_chosen_status() {
    let rig = Rig::new("");
    let [one, other] = rig.pair(RC);
    inject(&rig, Fault::fail_request(Status::RemoteOperation).queue_pair(one.number()).nth(2));
    one.reaches(&other);
    other.reaches(&one);
    assert_eq!(one.fails(Request::send(b"x"), Status::RemoteOperation), Cause::Injected);
    one.wait_for_state(QueuePairState::Failed);
    rig.explanation("injected-fault").mentions("status 11");
}

#[test]
fn a_verb_fails_on_its_nth_call_on_its_host() {
    let rig = Rig::new("");
    let [spared, aimed_at] = rig.nodes().map(|node| node.context);
    inject(&rig, Fault::fail_verb("ibv_alloc_pd", "EAGAIN").host("host2").nth(2));
    let errno =
        |context: &softib_sdk::Context| context.protection_domain().err().map(|it| it.errno());
    let outcomes = [&aimed_at, &spared, &aimed_at, &aimed_at].map(errno);
    assert_eq!(outcomes, [None, None, Some(Errno::AGAIN), None]);
    rig.explanation("injected-fault").mentions("CreateProtectionDomain").mentions("errno 11");
}

#[test]
fn a_queue_pair_is_forced_into_error_and_no_other() {
    let rig = Rig::new("");
    let ([_peer, victim], [one, other]) = (rig.pair(RC), rig.pair(RC));
    victim.expect_message(8);
    inject(&rig, Fault::fail_queue_pair().queue_pair(victim.number()));
    assert!(victim.is_subject_of(&victim.node.event(EventKind::QueuePairFatal)));
    let _ = victim.node.failed(Status::Flushed);
    assert_eq!(rig.explanation("injected-fault").queue_pair, Some(victim.number().0));
    one.reaches(&other);

    let again = rig.fabric.inject(Fault::fail_queue_pair().queue_pair(victim.number()));
    assert!(again.unwrap_err().to_string().contains("there is no queue pair"));
    inject(&rig, Fault::fail_queue_pair().host("host1"));
    let states = [&one, &other].map(|end| end.state().unwrap());
    assert_eq!(states, [QueuePairState::Failed, QueuePairState::ReadyToSend]);
}

#[test]
fn a_program_cannot_ask_the_hca_server_for_a_fault() {
    let rig = Rig::new("");
    let server = rig.host("host1").connect::<Hca>().unwrap();
    let answer = server.call(&FailQueuePairs { host: None, number: None, from: 0 }.into());
    assert!(matches!(answer.unwrap().decode(), Err(Refusal::NotPermitted { .. })));
}

#[test]
fn after_a_fatal_error_an_adapter_works_again_for_those_who_open_it_anew() {
    let rig = Rig::new("");
    let [_peer, victim] = rig.pair(RC);
    victim.expect_message(8);
    inject(&rig, Fault::fatal().host("host2"));
    victim.node.event(EventKind::AdapterFatal);
    let _ = victim.node.failed(Status::Flushed);
    assert_eq!(refused(victim.node.context.protection_domain(), "adapter-gone").errno(), Errno::IO);
    rig.explanation("adapter-fatal").mentions("host2 softib0");

    let [one, other] = rig.pair(RC);
    rig.kill("hca");
    one.reaches(&other);
}

#[test]
fn an_adapter_is_pulled_out_from_under_its_user() {
    let rig = Rig::new("");
    let node = rig.node("host2");
    inject(&rig, Fault::remove().host("host2").device("softib0").after(Duration::from_millis(1)));
    node.event(EventKind::AdapterFatal);
    assert!(rig.host("host2").adapters().unwrap().is_empty());
}

#[test]
fn a_connection_outlives_a_server_that_is_killed_again_and_again() {
    let rig = Rig::new("");
    let [one, other] =
        pair(&rig.nodes(), RC, &PathOptions { timeout: 0, ..PathOptions::default() });
    let kills = inject(&rig, Fault::kill("hca").every(Duration::from_millis(100)).times(3));
    while kills.status().unwrap().state != FaultState::Over {
        one.reaches(&other);
    }
    wait_until("a restart", || rig.service("hca").restarts != 0);
    other.reaches(&one);
}

#[test]
fn a_stalled_server_goes_on_when_the_stall_ends_or_else_is_replaced() {
    let rig = Rig::new("");
    let node = rig.node("host1");
    wait_until_over(&inject(&rig, Fault::stall("hca").lasting(Duration::from_millis(20))));
    node.context.protection_domain().unwrap();

    let restarts = rig.service("hca").restarts;
    inject(&rig, Fault::stall("hca"));
    wait_until("a replacement", || rig.service("hca").restarts > restarts);
    node.context.protection_domain().unwrap();
    rig.explanation("service-restarted").mentions("was stopped by a signal");
}
