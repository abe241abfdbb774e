//! What goes wrong for RDMA programmers: each case has the right result and an explanation.
#![allow(unsafe_code)]

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, waitpid};
use softib_sdk::protocol::queues::{KeyProblem, Piece, SendFlags, SendHeader, SendOpcode};
use softib_sdk::protocol::{AttributeMask, QueuePairAttributes};
use softib_sdk::*;

use super::asynchronous::{block_on, cancel, connected};
use super::keys::check_write_problem;
use super::pages::Pages;
use super::rig::*;

#[test]
fn unsignalled_sends_fill_the_send_queue() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let (target, [forgetful, _peer]) =
        (nodes[1].region(1), pair(&nodes, RC, &PathOptions::default()));
    let write = || Request::write(b"x", target.remote());
    let rejected = forgetful.post_all((0..65).map(|_| write().unsignalled())).unwrap_err();
    assert_eq!((rejected.posted, rejected.error.errno()), (64, Errno::NOMEM));
    rig.explanation("none-signalled")
        .mentions("depth is 64")
        .mentions("none of its requests was signalled");

    let [careful, peer] = pair(&nodes, RC, &PathOptions::default());
    peer.post_receive(()).unwrap();
    careful.post_all((0..63).map(|_| write().unsignalled()).chain([Request::send(())])).unwrap();
    let _ = peer.node.succeeded();
    assert!(careful.post(write()).unwrap_err().error.is_full());
    let _ = careful.node.succeeded();
    assert_eq!(careful.post_all((0..64).map(|_| write())).unwrap(), 64);
}

#[test]
fn seven_retries_over_a_cut_path_come_to_an_end() {
    let (rig, subnet) = Rig::unmanaged();
    let options = PathOptions { timeout: 8, retry_count: 7, ..PathOptions::default() };
    let [sender, receiver] = pair(&rig.nodes(), RC, &options);
    sender.reaches(&receiver);
    subnet.port_with_lid(receiver.endpoint().unwrap().lid).unwrap().set_cable_cut(true);
    sender.post_all((0..3).map(|id| Request::send(b"lost").id(id))).unwrap();
    let cause = sender.node.failed(Status::RetriesExceeded).failure.unwrap().cause;
    assert!(matches!(cause, Some(Cause::NoAnswer { attempts: 8, .. })), "{cause:?}");
    (1..3).for_each(|id| assert_eq!(sender.node.failed(Status::Flushed).id, id));
    assert_eq!(sender.state().unwrap(), QueuePairState::Failed);
    rig.explanation("retry-exceeded").mentions("status 12").mentions("link").mentions("host2");
}

#[test]
fn different_path_mtus_fail_only_long_messages() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.nodes().map(|node| node.end(RC));
    for (end, peer, mtu) in
        [(&sender, &receiver, Mtu::Bytes4096), (&receiver, &sender, Mtu::Bytes1024)]
    {
        let options = PathOptions { mtu: Some(mtu), ..PathOptions::default() };
        end.connect_with(&end.endpoint().unwrap(), &peer.endpoint().unwrap(), &options).unwrap();
    }
    (0..2).for_each(|_| receiver.expect_message(8192));
    let _ = sender.run(Request::send(sender.node.filled(&pattern(512, 1))));
    assert_eq!(receiver.node.succeeded().bytes(), pattern(512, 1));
    sender.fails(Request::send(sender.node.buffer(8192)), Status::RemoteInvalidRequest);
    rig.explains("path-mtu", &["4096", "1024"]);
}

#[test]
fn an_inline_send_keeps_the_bytes_that_it_was_posted_with() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(RC);
    let mut bytes = *b"old";
    sender.post(Request::send(&bytes)).unwrap();
    bytes.copy_from_slice(b"new");
    receiver.expect_message(3);
    assert_eq!(receiver.node.succeeded().bytes(), b"old");
}

#[test]
fn a_send_that_finds_no_receive_fails_at_once_without_retries() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let options = PathOptions { rnr_retry: 0, ..PathOptions::default() };
    let [sender, _receiver] = pair(&nodes, RC, &options);
    sender.fails(Request::send(b"early"), Status::NotReadyRetriesExceeded);
    rig.explains("receiver-not-ready", &["status 13", "queue is empty", " ms"]);

    let [sender, receiver] = nodes.map(|node| node.end(RC));
    receiver
        .bring_up(&QueuePairAttributes { port: 1, ..Default::default() }, QueuePairState::Init)
        .unwrap();
    receiver.expect_message(8);
    receiver.modify(Changes::to(QueuePairState::Reset)).unwrap();
    connect(&sender, &receiver, &options);
    sender.fails(Request::send(b"early"), Status::NotReadyRetriesExceeded);
}

#[test]
fn a_send_that_finds_no_receive_waits_with_seven_retries() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(RC);
    sender.post(Request::send(b"early")).unwrap();
    rig.explains("receiver-not-ready", &["is waiting", "queue is empty", " ms"]);
    assert!(sender.node.completions.poll().is_none());
    receiver.expect_message(8);
    let _ = sender.node.succeeded();
    assert_eq!(receiver.node.succeeded().bytes(), b"early");
}

#[test]
fn a_write_with_a_bad_key_touches_nothing_and_tells_both_ends() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let (Node { context, domain, .. }, area) =
        (&nodes[1], nodes[1].context.allocate(9000).unwrap());
    let deregistered = domain.register(&area, None, ALL_RIGHTS).unwrap().remote();
    let foreign = context.protection_domain().unwrap().register(&area, None, ALL_RIGHTS).unwrap();
    let read_only = domain.register(&area, None, Access::REMOTE_READ).unwrap();
    let short = domain.register(&area.part(..8999), None, ALL_RIGHTS).unwrap();
    let out_of_bounds = KeyProblem::OutOfBounds {
        address: area.address(),
        length: 9000,
        start: area.address(),
        size: 8999,
    };
    for (key, problem) in [
        (deregistered.key, KeyProblem::Unknown),
        (foreign.remote().key, KeyProblem::OtherDomain),
        (
            read_only.remote().key,
            KeyProblem::Denied { needed: Access::REMOTE_WRITE, granted: Access::REMOTE_READ },
        ),
        (short.remote().key, out_of_bounds),
    ] {
        check_write_problem(&nodes, RemoteSlice { key, ..deregistered }, |it| it == problem);
        assert!(area.to_vec() == [0; 9000]);
        let words = format!("key {key:#x} {problem}");
        softib_integration::wait_until(&words, || {
            !is_simulated() || rig.explanations().iter().any(|it| it.text.contains(&words))
        });
    }
}

#[test]
fn an_overrun_completion_queue_fails_all_that_feed_it() {
    let rig = Rig::new("");
    let [near, far] = rig.nodes();
    let nodes = [Node { completions: near.context.completion_queue(4).unwrap(), ..near }, far];
    let [[feeder, _peer], [idle, _its_peer]] =
        [(); 2].map(|()| pair(&nodes, RC, &PathOptions::default()));
    let target = nodes[1].region(1);
    feeder.post_all((0..5).map(|_| Request::write(b"x", target.remote()))).unwrap();
    assert!(nodes[0].completions.is_subject_of(&nodes[0].event(EventKind::CompletionQueueError)));
    [&feeder, &idle].iter().for_each(|end| end.wait_for_state(QueuePairState::Failed));
    rig.explanation("completion-queue-overrun")
        .mentions("size 4")
        .mentions(&feeder.number().to_string());
}

#[test]
fn a_wrong_modification_changes_nothing() {
    let rig = Rig::new("");
    let end = rig.node("host1").end(RC);
    let before = end.query().unwrap();
    let init = Changes::to(QueuePairState::Init).port(1).pkey_index(0).access(Access::REMOTE_WRITE);
    for (changes, rule, words) in [
        (
            Changes { mask: init.mask - AttributeMask::PORT, ..init },
            "missing-attribute",
            "RESET -> INIT requires PORT",
        ),
        (init.qkey(QKEY), "forbidden-attribute", "RESET -> INIT does not take QKEY"),
        (init.state(QueuePairState::ReadyToReceive), "bad-transition", "RESET -> RTR"),
        (init.port(2), "no-such-port", "is 2"),
    ] {
        assert_eq!(refused(end.modify(changes), rule).errno(), Errno::INVAL);
        assert_eq!(end.query().unwrap(), before);
        rig.explanation(rule).mentions(words);
    }
    end.modify(init).unwrap();
}

#[test]
fn too_much_inline_data_is_refused_at_creation_and_at_the_post() {
    let rig = Rig::configured("[limits]\ninline_bytes = 220");
    let [sender, receiver] = rig.pair(RC);
    refused(sender.node.builder(RC).inline(221).build(), "out-of-range");
    rig.explanation("out-of-range").mentions("221").mentions("220");

    let bytes = pattern(40, 1);
    let piece =
        |length| Piece { address: bytes.as_ptr().expose_provenance() as u64, length, key: 0 };
    let header = SendHeader::new(0, SendOpcode::Send, SendFlags::INLINE);
    // SAFETY: the pieces lie in `bytes`.
    let post = |pieces: &[Piece]| unsafe { sender.raw().sends().unwrap().push(header, pieces) };
    assert_eq!(post(&[piece(40), piece(25)]).unwrap_err().errno(), Errno::INVAL);
    rig.explanation("inline-length").mentions("65 bytes").mentions("allows 64");
    receiver.expect_message(100);
    post(&[piece(40), piece(24)]).unwrap();
    assert_eq!(receiver.node.succeeded().bytes(), [&bytes[..], &bytes[..24]].concat());
}

#[test]
fn a_host_s_locked_memory_has_a_budget() {
    let rig = Rig::configured("[hosts.host1]\nlocked_memory = \"64 KiB\"");
    let [one, other] = [(); 2].map(|()| rig.node("host1"));
    let held = one.buffer(40960);
    assert_eq!(refused(other.domain.buffer(32768), "locked-memory").errno(), Errno::NOMEM);
    rig.explanation("locked-memory").mentions("65536").mentions("40960").mentions("32768");
    other.domain.region(1 << 20, Access::ON_DEMAND).unwrap();
    rig.node("host2").buffer(1 << 20);
    drop(held);
    other.buffer(65536);
}

#[test]
fn after_a_fork_the_parent_keeps_its_transfers_and_the_child_its_memory() {
    let rig = Rig::new("");
    let [parent, peer] = rig.pair(RC);
    let page = Pages::new(4096);
    let half = page.register_part(&parent.node.domain, 2048, ALL_RIGHTS).unwrap();
    let [(child_s_turn, go), (done, child_s_word)] = [(); 2].map(|()| std::io::pipe().unwrap());
    // SAFETY: the child takes no lock but the allocator's, which `fork` leaves usable, and exits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        page.write(0, &[b'c'; 4096]);
        let _ = (rustix::io::write(&child_s_word, b"w"), rustix::io::read(&child_s_turn, &mut [0]));
        let is_cut_off = matches!(parent.node.context.protection_domain(), Err(Error::Forked));
        // SAFETY: it ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(i32::from(!is_cut_off || page.read(0, 4096) != [b'c'; 4096])) };
    }
    rustix::io::read(&done, &mut [0]).unwrap();
    page.write(2048, &[b'p'; 2048]);
    let _ = peer.run(Request::write(peer.node.filled(&pattern(2048, 1)), half.remote()));
    assert_eq!(page.read(0, 4096), [pattern(2048, 1), vec![b'p'; 2048]].concat());
    rustix::io::write(&go, b"g").unwrap();
    let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
    assert_eq!(
        peer.run(Request::read(peer.node.buffer(2048), half.remote())).bytes(),
        pattern(2048, 1)
    );
}

/// The first page cannot be written, so the transfer stops with just what was placed before it.
#[test]
fn only_strict_mode_places_the_last_byte_first_and_only_under_relaxed_ordering() {
    let page = rustix::param::page_size();
    for (options, ordering, last_byte) in [
        ("--strict", Access::RELAXED_ORDERING, 7),
        ("--strict", Access::empty(), 0),
        ("", Access::RELAXED_ORDERING, 0),
    ] {
        let rig = Rig::new(options);
        let [writer, poller] = rig.pair(RC);
        let pages = Pages::new(2 * page);
        let target = pages.register(&poller.node.domain, ALL_RIGHTS | ordering);
        pages.withdraw_start(page);
        let write = Request::write(writer.node.filled(&vec![7; 2 * page]), target.remote());
        writer.fails(write, Status::RemoteAccess);
        assert_eq!(pages.read(2 * page - 2, 2), [0, last_byte], "{options} {ordering:?}");
    }
}

#[test]
fn a_multicast_member_goes_on_receiving_after_another_has_left() {
    let (rig, subnet) = Rig::unmanaged();
    let (group, lid) = (Gid::new(0xff12_401b_ffff_0000, Guid(1)), Lid::FIRST_MULTICAST);
    subnet
        .nodes()
        .find(|node| node.is_switch())
        .unwrap()
        .set_multicast_ports(lid, softib_subnet::PortMask([0b110, 0, 0, 0]));
    members_receive_until_they_leave(&rig, group);
}

/// The group's packets must be forwarded to both hosts.
pub fn members_receive_until_they_leave(rig: &Rig, group: Gid) {
    let [sender, stayer] = rig.pair(UD);
    let leaver = rig.node("host2").end(UD);
    leaver.activate(QKEY).unwrap();
    let (here, lid) = (sender.endpoint().unwrap(), Lid::FIRST_MULTICAST);
    let address = sender.node.domain.address(here.global_route(group, lid)).unwrap();
    let send =
        |word: &[u8]| drop(sender.run(Request::send(word).to(&address, Qpn::MULTICAST, QKEY)));
    let receive = |member: &End| member.node.succeeded().bytes()[HEADER..].to_vec();
    let members = [&stayer, &leaver];
    members.iter().for_each(|member| (0..3).for_each(|_| member.expect_message(HEADER + 4)));

    let [stays, leaves] = members.map(|member| member.attach(group, lid).unwrap());
    send(b"both");
    assert_eq!(members.map(receive), [b"both"; 2]);
    refused(leaver.raw().destroy(), "in-use");
    drop(leaves);
    send(b"one");
    assert_eq!(receive(&stayer), b"one");
    drop(stays);
    send(b"none");
    members.iter().for_each(|member| drop(sender.run(sender.datagram(member, b"last", QKEY))));
    assert_eq!(members.map(receive), [b"last"; 2]);
    refused(stayer.attach(here.gid, lid), "not-multicast");
    if is_simulated() {
        refused(stayer.attach(group, Lid(1)), "not-multicast");
    }
}

#[test]
fn a_dropped_future_leaves_its_buffer_with_the_adapter() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    block_on(async {
        let [sender, receiver] = connected(&nodes, 4);
        let buffer = nodes[0].filled(&pattern(5000, 1));
        let address = buffer.as_ptr();
        cancel(sender.run(Request::send(buffer))).await;
        let other = nodes[0].filled(&pattern(5000, 2));
        assert_ne!(other.as_ptr(), address);

        receiver.queue_pair().post_receives([5000, 0].map(|bytes| nodes[1].buffer(bytes))).unwrap();
        assert!(receiver.receive().await.unwrap().bytes() == pattern(5000, 1));
        let _ = sender.run(Request::send(())).await.unwrap();
        assert_eq!(nodes[0].buffer(5000).as_ptr(), address);
    });
}

#[test]
fn a_datagram_with_the_wrong_key_is_dropped_and_counted() {
    let (rig, subnet) = Rig::unmanaged();
    let [sender, receiver] = rig.pair(UD);
    subnet.port_with_lid(sender.endpoint().unwrap().lid).unwrap().set_pkeys(1, &[PKey(0x8005)]);
    let outsider = sender.node.end(UD);
    let attributes = QueuePairAttributes { port: 1, pkey_index: 1, ..Default::default() };
    outsider.bring_up(&attributes, QueuePairState::ReadyToSend).unwrap();
    receiver.expect_message(HEADER + 5);
    let _ = sender.run(sender.datagram(&receiver, b"q_key", QKey(0x999)));
    let _ = outsider.run(outsider.datagram(&receiver, b"p_key", QKEY));
    let _ = sender.run(sender.datagram(&receiver, b"right", QKEY));
    assert_eq!(&receiver.node.succeeded().bytes()[HEADER..], b"right");

    let violations = || {
        receiver.node.context.query_port(1).map(|port| (port.qkey_violations, port.pkey_violations))
    };
    softib_integration::wait_until("both counts", || violations().unwrap() == (1, 1));
    let about = |key: &str| {
        let is_it = |it: &softib_integration::Explanation| {
            it.rule == "packet-dropped" && it.text.contains(key)
        };
        softib_integration::wait_for(key, || rig.explanations().into_iter().find(is_it))
    };
    about("0x00000999").mentions("0x00001234");
    about("0x8005").mentions("0xffff");
}

#[test]
fn a_datagram_needs_room_for_its_header() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(UD);
    receiver.expect_message(100);
    let _ = sender.run(sender.datagram(&receiver, &[0; 100], QKEY));
    let _ = receiver.node.failed(Status::LocalLength);
    rig.explains("receive-length", &["140 bytes", "has 100"]);
}
