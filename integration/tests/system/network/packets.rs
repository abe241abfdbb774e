//! What the packets on the wire look like, to an observer and in a capture.

use super::*;

/// Runs `test` on both machines, with a sniffer on the first. The second's kernel segments before
/// the link.
fn sniffed(test: &str) -> Program {
    let sandbox = Sandbox::new();
    let sniffer = python(&sandbox, include_str!("sniffer.py"));
    let server = format!("{sniffer} softib exec host1 -- {test}");
    let client = format!("ip link set wire2 gso_max_segs 1\n{test} {SERVER}");
    two_machines(&sandbox, 18515, &server, &client)
}

#[test]
fn each_crc_is_right_for_the_identification_that_linux_gives() {
    // Unreliable, so that nothing is sent twice.
    let test = "ibv_uc_pingpong -g 1 -e -n 1 -s 8192";
    sniffed(test).succeeds().prints("identifications: 0 1 2 3 4 5 6 7\n");

    // Under a capture, each packet goes by itself.
    let output = sniffed(test).env("CLIENT_OPTIONS", "--capture packets.pcap").succeeds();
    output.prints("identifications: 0 0 0 0 0 0 0 0\n");
}

#[test]
fn packets_have_their_address_handle_s_traffic_class() {
    let test = "ib_send_lat -F -x 1 -c UC -n 5 -s 3000 --tclass 104";
    sniffed(test).succeeds().prints("traffic classes: 104\n");
}

#[test]
fn a_capture_has_both_directions_with_their_real_addresses() {
    let sandbox = Sandbox::new();
    let rping = format!("rping -C 1 -a {SERVER}");
    let run = two_machines(&sandbox, 7174, &format!("{rping} -s"), &format!("{rping} -c"));
    run.env("SERVER_OPTIONS", "--capture packets.pcap").succeeds();
    let fields = "-e ip.src -e ip.dst -e infiniband.bth.opcode -e infiniband.mad.attributeid";
    let packets = sandbox.program("tshark -n -r packets.pcap -T fields").args(fields).succeeds();
    let (inward, outward) = ("10.77.0.2\t10.77.0.1", "10.77.0.1\t10.77.0.2");
    for (way, what) in [
        (inward, "100\t0x0010"),  // the connection's request
        (outward, "100\t0x0013"), // its reply
        (outward, "12\t"),        // a read
        (inward, "16\t"),         // its response
    ] {
        packets.prints(&format!("{way}\t{what}\n"));
    }
}
