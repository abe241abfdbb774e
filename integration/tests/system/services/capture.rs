//! Captures, judged by Wireshark's dissectors.

use std::collections::BTreeSet;

use softib_integration::{Fabric, Sandbox, Signal};
use softib_sdk::QueuePairKind::{ReliableDatagram, XrcSend};
use softib_sdk::{PathOptions, QueuePairKind, Request, mad};
use softib_wire::mad::{Attribute, Class, ClassPortInfo, Header, Mad, Method};
use softib_wire::packet::Opcode;

use crate::sdk::bridge::Bridge;
use crate::sdk::rig::*;

/// These guess at the meaning of payloads, which here are arbitrary bytes.
const NO_GUESSING: &str = "--disable-protocol rpcordma --disable-protocol smb_direct --disable-protocol iser \
    --disable-protocol nvme-rdma --disable-protocol smc --disable-protocol infiniband_sdp --disable-protocol lnet \
    --disable-heuristic eth_over_ib --disable-protocol infiniband.eoib --disable-protocol fcoib";

/// The two fields of every packet in `packets.pcap`, of which none may be malformed. Wireshark 4.0
/// looks for a reliable datagram's headers eight bytes too late, so it is no judge of those.
fn dissect(sandbox: &Sandbox, fields: [&str; 2]) -> Vec<[String; 2]> {
    let tshark =
        sandbox.program("tshark -n -r packets.pcap -T fields -E occurrence=f").args(NO_GUESSING);
    let columns = [fields[0], fields[1], "_ws.malformed", "infiniband.bth.opcode"];
    let output = columns.iter().fold(tshark, |tshark, &it| tshark.args(["-e", it])).succeeds();
    let packet = |line: &str| {
        let values: Vec<_> = line.split('\t').collect();
        // A field that is asked for twice may be printed in its last column only.
        let value = |name| values[columns.iter().rposition(|&it| it == name).unwrap()];
        let opcode = value("infiniband.bth.opcode").parse().ok().and_then(Opcode::parse);
        assert!(value("_ws.malformed").is_empty() || opcode.unwrap().names_context(), "{line}");
        fields.map(|name| value(name).to_owned())
    };
    output.stdout.lines().map(packet).collect()
}

fn distinct(packets: &[[String; 2]], field: usize) -> BTreeSet<&str> {
    packets.iter().map(|packet| &*packet[field]).filter(|value| !value.is_empty()).collect()
}

#[test]
fn sends_writes_reads_and_atomics_are_decoded_on_both_link_layers() {
    let script = "for test in send_lat write_lat read_lat; do \
                      softib exec host1 -- ib_$test -n 5 -s 9000 & softib wait 18515; \
                      softib exec host2 -- ib_$test -n 5 -s 9000 host1; wait $!; done; \
                  ib_atomic_lat -n 5 & softib wait 18515; softib exec host2 -- ib_atomic_lat -n 5 host1; wait $!";
    for link in ["ib", "roce"] {
        let sandbox = Sandbox::new();
        let run = sandbox.softib(["run", "--isolate", "--link", link, "--capture", "packets.pcap"]);
        run.args(["--", "sh", "-ec", script]).succeeds();
        let packets = dissect(&sandbox, ["infiniband.bth.opcode", "udp.dstport"]);
        let opcodes = ["0", "1", "2", "6", "7", "8", "12", "13", "14", "15", "17", "18", "20"];
        assert!(
            distinct(&packets, 0).is_superset(&opcodes.into()),
            "{link}: {:?}",
            distinct(&packets, 0)
        );
        assert_eq!(distinct(&packets, 1).contains("4791"), link == "roce");
    }
}

#[test]
fn a_filter_keeps_only_what_it_names() {
    let fabric = Fabric::start("");
    let mut capture = fabric.softib("capture packets.pcap host=host1 operation=send").spawn();
    capture.wait_for_output("capturing");
    fabric.softib("capture other.pcap").fails().says("another capture is running");
    let server = fabric.exec("host1", "ibv_rc_pingpong -n 3 -s 100").spawn();
    fabric.wait_for_listener("18515");
    fabric.exec("host2", "ibv_rc_pingpong -n 3 -s 100 host1").succeeds();
    server.succeeds();
    capture.signal(Signal::INT);
    capture.succeeds().says("captured ");
    // A busy machine may add retransmissions, which repeat a sequence number.
    let packets = dissect(&fabric, ["infiniband.bth.opcode", "infiniband.bth.psn"]);
    assert_eq!((distinct(&packets, 0), distinct(&packets, 1).len()), (["4"].into(), 6));
}

#[test]
fn a_full_disk_ends_the_capture_and_not_the_fabric() {
    let fabric = Fabric::start("");
    fabric.softib("capture /dev/full").fails().says("No space left on device");
    fabric.softib("capture packets.pcap count=0").succeeds().says("captured 0 packets");
    let run = Sandbox::new().softib("pair --isolate --capture /dev/full -- ibv_rc_pingpong -n 3");
    run.succeeds().says("No space left on device");
}

#[test]
fn a_bad_filter_or_file_is_refused_before_anything_starts() {
    for (options, complaint) in [
        ("--capture a --capture-filter hots=host1", "did you mean `host`?"),
        ("--capture a --capture-filter host=host3", "no host `host3`"),
        ("--capture a --capture-filter operation=rite", "did you mean `write`?"),
        ("--capture a --capture-filter qp=0x1000000", "from 0 to 16777215"),
        ("--capture missing/a", "cannot write missing/a"),
    ] {
        softib_integration::run(options, "true").fails().says(complaint);
    }
}

#[test]
fn the_mads_and_transports_of_stock_programs_are_decoded() {
    let script = "ibnetdiscover -t 60000; smpquery -t 60000 nodeinfo 2; saquery -t 60000 NodeRecord; \
                  perfquery -t 60000 -x 2 1; \
                  rping -s -C 1 & softib wait 7174; softib exec host2 -- rping -c -a host1 -C 1; wait $!; \
                  for test in uc ud; do \
                      ibv_${test}_pingpong -n 1 -s 1024 & softib wait 18515; \
                      softib exec host2 -- ibv_${test}_pingpong -n 1 -s 1024 host1; wait $!; done; \
                  ib_send_lat -c XRC -n 5 -s 9000 & softib wait 18515; \
                  softib exec host2 -- ib_send_lat -c XRC -n 5 -s 9000 host1; wait $!";
    let sandbox = Sandbox::new();
    sandbox.softib("run --isolate --capture packets.pcap -- sh -ec").arg(script).succeeds();
    let packets = dissect(&sandbox, ["infiniband.bth.opcode", "infiniband.mad.mgmtclass"]);
    let (opcodes, classes) = (distinct(&packets, 0), distinct(&packets, 1));
    assert!(opcodes.is_superset(&["36", "100", "160", "162", "177"].into()), "{opcodes:?}");
    assert_eq!(classes, ["0x01", "0x03", "0x04", "0x07", "0x81"].into());
}

/// The two fields of the packets that `work` causes.
fn captured(rig: &Rig, fields: [&str; 2], work: impl FnOnce()) -> Vec<[String; 2]> {
    let mut capture = rig.softib("capture packets.pcap").spawn();
    capture.wait_for_output("capturing");
    work();
    capture.signal(Signal::INT);
    capture.succeeds();
    dissect(rig, fields)
}

/// Makes each request that a queue pair of this kind can, in one packet and in several.
fn exercise(
    kind: QueuePairKind,
    (near, far): (&End, &Node),
    address: impl Fn(Request<'static>) -> Request<'static>,
    expect_message: impl Fn(usize),
) {
    let run = |request| drop(near.run(address(request)));
    let deliver = |request, length| {
        expect_message(length);
        run(request);
        let _ = far.succeeded();
    };
    for length in [8, 10_000] {
        let (here, there) = (near.node.region(length), far.region(length));
        deliver(Request::send(here.slice(..)), length);
        deliver(Request::send_with_immediate(here.slice(..), 1), length);
        run(Request::write(here.slice(..), there.remote()));
        deliver(Request::write_with_immediate(here.slice(..), there.remote(), 2), length);
        if kind != UC {
            run(Request::read(here.slice(..), there.remote()));
        }
        if matches!(kind, RC | XrcSend) {
            let reserved = far.domain.reserve_key(1).unwrap();
            let key = reserved.query().unwrap().remote_key;
            deliver(Request::send_and_invalidate(here.slice(..), key), length);
        }
    }
    let (old, word) = (near.node.region(8), far.region(8));
    if kind != UC {
        run(Request::compare_and_swap(old.slice(..), word.remote(), 0, 1));
        run(Request::fetch_and_add(old.slice(..), word.remote(), 1));
    }
    if matches!(kind, RC | XrcSend) {
        run(Request::atomic_write(old.slice(..), word.remote()));
    }
}

#[test]
fn every_opcode_is_decoded_on_both_link_layers() {
    for link in ["ib", "roce"] {
        let rig = Rig::new(["--link", link]);
        let packets = captured(&rig, ["infiniband.bth.opcode", "infiniband.bth.psn"], || {
            for kind in [RC, UC] {
                let [near, far] = rig.pair(kind);
                exercise(kind, (&near, &far.node), |it| it, |length| far.expect_message(length));
            }

            let bridge = Bridge::new(&rig);
            let [near, far] = [0, 1].map(|side| bridge.end(side));
            let address = |request| bridge.to(&far, request);
            exercise(ReliableDatagram, (&near, &far.node), address, |it| far.expect_message(it));

            let (near, far) = (rig.node("host1").end(XrcSend), rig.node("host2"));
            let domain = far.context.xrc_domain().unwrap();
            let receiver = domain.receive_queue_pair().unwrap();
            let queue = far.domain.xrc_receive_queue(&domain, &far.completions, 4, 1).unwrap();
            connect(&near, &receiver, &PathOptions::default());
            exercise(
                XrcSend,
                (&near, &far),
                |request| request.to_shared_queue(queue.number()),
                |length| queue.post_receive(far.buffer(length)).unwrap(),
            );

            let [near, far] = rig.pair(UD);
            let route = near.endpoint().unwrap().route_to(&far.endpoint().unwrap());
            let address = near.node.domain.address(route).unwrap();
            for request in [Request::send(&[0; 8]), Request::send_with_immediate(&[0; 8], 1)] {
                far.expect_message(HEADER + 8);
                let _ = (near.run(request.to(&address, far.number(), QKEY)), far.node.succeeded());
            }
        });
        let seen: BTreeSet<u8> =
            distinct(&packets, 0).iter().map(|it| it.parse().unwrap()).collect();
        let all = (0..=u8::MAX).filter(|&byte| Opcode::parse(byte).is_some());
        assert_eq!(seen, all.collect(), "{link}");
    }
}

#[test]
fn a_reliable_datagram_shows_its_context_and_its_source() {
    let rig = Rig::new("");
    let bridge = Bridge::new(&rig);
    let [near, far] = [0, 1].map(|side| bridge.end(side));
    let packets = captured(&rig, ["infiniband.bth.opcode", "infiniband.bth.destqp"], || {
        far.expect_message(8);
        let _ = near.run(bridge.to(&far, Request::send(&[0; 8])));
    });
    for (opcode, end) in [("68", &far), ("81", &near)] {
        let expected = [opcode.into(), format!("{:#08x}", end.number().0)];
        assert!(packets.contains(&expected), "{expected:?} is not in {packets:?}");
    }
    let headers = [bridge.paths[1].number().0, QKEY.0, near.number().0].map(u32::to_be_bytes);
    let file = std::fs::read(rig.path("packets.pcap")).unwrap();
    assert!(file.windows(12).any(|bytes| bytes == headers.as_flattened()));
}

#[test]
fn the_classes_of_mad_that_no_server_uses_are_decoded_too() {
    let rig = Rig::new("");
    let classes = [0x05, 0x06, 0x08, 0x09, 0x0f, 0x10, 0x12, 0x21, 0x30, 0x4f];
    let lid = rig.node("host2").context.query_port(1).unwrap().lid;
    let port = mad::Port::open(&rig.host("host1"), None, 1).unwrap();
    let packets = captured(&rig, ["infiniband.mad.mgmtclass", "infiniband.mad.method"], || {
        for class in classes.map(Class) {
            let oui = if class.0 >= 0x30 { 0x1405 } else { 0 };
            let registration =
                mad::Registration { oui, ..port.registration(class, mad::Role::REQUESTER) };
            let request = Mad::new(Header::new(class, Method::GET, ClassPortInfo::ID, 1));
            let address = mad::Address::general_services(port.id(), lid);
            port.register(&registration).unwrap().send(address, &request.0).unwrap();
        }
    });
    for class in classes {
        assert!(
            packets.contains(&[format!("{class:#04x}"), "0x01".into()]),
            "{class}: {packets:?}"
        );
    }
}
