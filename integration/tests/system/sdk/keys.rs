//! Memory windows, and the checks on local keys.
#![allow(unsafe_code)]

use softib_integration::wait_for;
use softib_sdk::protocol::queues::{KeyProblem, Piece, SendFlags, SendHeader, SendOpcode, Side};
use softib_sdk::protocol::{AttributeMask, QueryRegion, QueuePairAttributes};
use softib_sdk::*;

use super::rig::*;

const BINDABLE: Access = Access::LOCAL_WRITE.union(Access::WINDOW_BIND);

/// Why `node`'s peer refuses a write to `remote`; a real adapter does not say. It takes a
/// connection, which it breaks, and checks that the peer is told.
pub fn write_problem(nodes: &[Node; 2], remote: RemoteSlice) -> Option<KeyProblem> {
    let [writer, target] = pair(nodes, RC, &PathOptions::default());
    let request = Request::write(writer.node.filled(&vec![0xff; remote.length as usize]), remote);
    let cause = writer.fails(request, Status::RemoteAccess);
    // An event that has not come yet would go with its queue pair. Soft-RoCE raises none.
    assert!(is_soft_roce() || target.is_subject_of(&target.node.event(EventKind::AccessViolation)));
    match cause {
        Cause::Key { side: Side::Remote, key, problem } if key == remote.key => Some(problem),
        Cause::Adapter { .. } if !is_simulated() => None,
        cause => panic!("{cause}"),
    }
}

#[track_caller]
pub fn check_write_problem(
    nodes: &[Node; 2],
    remote: RemoteSlice,
    is_right: impl FnOnce(KeyProblem) -> bool,
) {
    let problem = write_problem(nodes, remote);
    assert!(problem.is_none_or(is_right), "{problem:?}");
}

#[test]
fn a_window_of_type_1_opens_just_its_bytes_to_the_whole_domain() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let [[_, binder], [writer, _target]] =
        [(); 2].map(|()| pair(&nodes, RC, &PathOptions::default()));
    let region = nodes[1].domain.region(12, BINDABLE).unwrap();
    let window = nodes[1].domain.window(WindowKind::Type1).unwrap();
    let [first, second] = [0..4, 8..12].map(|range| {
        let (bind, remote) = window.bind(region.slice(range), Access::REMOTE_WRITE).unwrap();
        assert_eq!(binder.run(bind).opcode, CompletionOpcode::BindWindow);
        let _ = writer.run(Request::write(b"open", remote));
        remote
    });
    assert_eq!(window.query().unwrap().remote_key, second.key);
    check_write_problem(&nodes, first, |it| it == KeyProblem::Unknown);
    check_write_problem(&nodes, RemoteSlice { length: 5, ..second }, |it| {
        matches!(it, KeyProblem::OutOfBounds { .. })
    });
    check_write_problem(&nodes, region.remote(), |it| matches!(it, KeyProblem::Denied { .. }));
    refused(nodes[1].context.raw().deregister(region.attributes().handle), "in-use");

    let _ = binder.run(window.unbind());
    assert!(!window.query().unwrap().bound);
    write_problem(&nodes, second);
    assert_eq!(region.area().to_vec(), b"open\0\0\0\0open");
}

#[test]
fn a_window_of_type_2_serves_one_queue_pair_until_it_is_invalidated() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let [writer, binder] = pair(&nodes, RC, &PathOptions::default());
    let region = nodes[1].domain.region(8, BINDABLE).unwrap();
    let window = nodes[1].domain.window(WindowKind::Type2).unwrap();
    for (remotely, access) in [(false, Access::empty()), (true, Access::ZERO_BASED)] {
        let (bind, remote) = window.bind(region.slice(4..), Access::REMOTE_WRITE | access).unwrap();
        let _ = (binder.run(bind), writer.run(Request::write(&[u8::from(remotely); 4], remote)));
        check_write_problem(&nodes, remote, |it| it == KeyProblem::OtherQueuePair);
        assert_eq!(region.area().part(4..).to_vec(), [u8::from(remotely); 4]);
        if remotely {
            binder.post_receive(()).unwrap();
            let _ = writer.run(Request::send_and_invalidate((), remote.key));
            // Soft-RoCE marks the receive with the kernel's flag, which libibverbs reads as another.
            let told = (!is_soft_roce()).then_some(remote.key);
            assert_eq!(binder.node.succeeded().invalidated, told);
        } else {
            let _ = binder.run(Request::invalidate(remote.key));
        }
        check_write_problem(&nodes, remote, |it| it == KeyProblem::Invalid);
    }
}

#[test]
fn a_failed_bind_leaves_the_window_as_it_was() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let [[_, failing], [writer, binder]] =
        [(); 2].map(|()| pair(&nodes, RC, &PathOptions::default()));
    let window = nodes[1].domain.window(WindowKind::Type1).unwrap();
    let (bind, _) = window.bind(nodes[1].region(4).slice(..), Access::REMOTE_WRITE).unwrap();
    let cause = failing.fails(bind, or_on_soft_roce(Status::WindowBind, Status::Flushed));
    check_cause(cause, |it| matches!(it, Cause::Key { problem: KeyProblem::Denied { .. }, .. }));

    let region = nodes[1].domain.region(4, BINDABLE).unwrap();
    let (bind, remote) = window.bind(region.slice(..), Access::REMOTE_WRITE).unwrap();
    let _ = (binder.run(bind), writer.run(Request::write(b"next", remote)));
    assert_eq!(region.area().to_vec(), b"next");
}

/// Posts `request` where it cannot run, and discards it by a reset through the raw layer.
fn discard(end: &End, request: Request<'_>) {
    end.modify(Changes::to(QueuePairState::SendQueueDrained)).unwrap();
    end.post(request).unwrap();
    let reset = QueuePairAttributes { state: QueuePairState::Reset, ..Default::default() };
    end.raw().modify(AttributeMask::STATE, &reset).unwrap();
}

#[test]
fn a_bind_that_a_reset_discards_leaves_the_window_as_it_was() {
    let rig = Rig::new("");
    let [writer, binder] = rig.pair(RC);
    let window = binder.node.domain.window(WindowKind::Type1).unwrap();
    let [first, second] = [(); 2].map(|()| binder.node.domain.region(4, BINDABLE).unwrap());
    let (bind, opened) = window.bind(first.slice(..), Access::REMOTE_WRITE).unwrap();
    let _ = binder.run(bind);
    let (bytes, handle) = (first.area().clone(), first.attributes().handle);
    drop(first);

    discard(&binder, window.bind(second.slice(..), Access::REMOTE_WRITE).unwrap().0);
    writer.modify(Changes::to(QueuePairState::Reset)).unwrap();
    connect(&writer, &binder, &PathOptions::default());
    binder.reaches(&writer);
    assert_eq!(window.key(), opened.key);
    let _ = writer.run(Request::write(b"kept", opened));
    assert_eq!(bytes.to_vec(), b"kept");

    // The next bind lets the first region go.
    let _ = binder.run(window.unbind());
    assert!(binder.node.context.raw().call(QueryRegion { region: handle }).is_err());
}

/// Sends `piece` through the raw layer, and returns the completion's status and cause.
pub fn send_piece(end: &End, piece: Piece) -> (Status, Option<Cause>) {
    let header = SendHeader::new(0, SendOpcode::Send, SendFlags::SIGNALLED);
    // SAFETY: a send only reads.
    unsafe { end.raw().sends().unwrap().push(header, &[piece]) }.unwrap();
    wait_for("the completion", || {
        let mut outcome = None;
        end.node
            .completions
            .raw()
            .poll(1, |completion, cause| outcome = Some((completion.status(), cause)));
        outcome
    })
}

#[test]
fn a_bad_local_key_fails_small_and_large_sends_alike() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let piece = |region: &Region, length| Piece {
        address: region.attributes().iova,
        length,
        key: region.attributes().local_key,
    };
    let own = nodes[0].region(1000);
    let foreign =
        nodes[0].context.protection_domain().unwrap().region(1000, Access::empty()).unwrap();
    for length in [8, 1000] {
        let deregistered = piece(&nodes[0].region(1000), length);
        let beyond = Piece {
            address: own.attributes().iova + 1001 - u64::from(length),
            ..piece(&own, length)
        };
        for (piece, problem) in [
            (deregistered, "names no region"),
            (piece(&foreign, length), "another protection domain"),
            (beyond, "covers 1000 bytes"),
        ] {
            let [sender, receiver] = pair(&nodes, RC, &PathOptions::default());
            receiver.expect_message(1000);
            let (status, cause) = send_piece(&sender, piece);
            assert_eq!(status, or_on_soft_roce(Status::LocalProtection, Status::Flushed));
            check_cause(cause.unwrap(), |it| it.to_string().contains(problem));
            assert!(receiver.node.completions.poll().is_none());
        }
    }
}

#[test]
fn a_receive_into_read_only_memory_fails_both_ends() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(RC);
    let region = receiver.node.domain.region(8, Access::empty()).unwrap();
    receiver.post_receive(region.slice(..)).unwrap();
    sender.fails(Request::send(b"no"), Status::RemoteOperation);
    let _ = receiver.node.failed(or_on_soft_roce(Status::LocalProtection, Status::LocalOperation));
    assert_eq!(region.area().to_vec(), [0; 8]);
}

#[test]
fn a_queue_pair_s_own_rights_count_as_well_as_the_key_s() {
    let rig = Rig::new("");
    let options = PathOptions { access: Access::REMOTE_READ, ..PathOptions::default() };
    let [writer, target] = pair(&rig.nodes(), RC, &options);
    let region = target.node.region(2);
    writer.post(Request::write(b"no", region.remote())).unwrap();
    let (needed, granted) = (Access::REMOTE_WRITE, Access::REMOTE_READ);
    let cause = writer.node.next().failure.unwrap().cause.unwrap();
    check_cause(cause, |it| it == Cause::Disabled { needed, granted });
    assert_eq!(region.area().to_vec(), [0; 2]);
}

#[test]
fn a_refused_write_with_immediate_data_fails_the_receive_that_it_takes() {
    let rig = Rig::new("");
    let [writer, target] = rig.pair(RC);
    let closed = target.node.domain.region(4, Access::LOCAL_WRITE).unwrap();
    target.post_receive(()).unwrap();
    target.post_receive(()).unwrap();
    writer.fails(Request::write_with_immediate(b"shut", closed.remote(), 1), Status::RemoteAccess);
    let status = or_on_soft_roce(Status::LocalAccess, Status::RemoteAccess);
    let _ = (target.node.failed(status), target.node.failed(Status::Flushed));
    assert_eq!(closed.area().to_vec(), [0; 4]);
}
