//! What goes wrong between machines, and how it is explained.

use super::*;

/// Runs `test` until `condition` holds, and then kills it.
fn until(test: &str, condition: &str) -> String {
    format!("{test} &\nuntil {condition}; do sleep 0.02; done\nkill -KILL $! || :")
}

#[test]
fn a_stranger_is_ignored_and_a_refusal_is_explained_where_it_is_made() {
    let sandbox = Sandbox::new();
    let impostor = python(&sandbox, include_str!("impostor.py"));
    let server = until("ibv_rc_pingpong -g 1 -e", "softib why | grep -q 'was refused'");
    let client = format!("ip address add 10.77.0.3/24 dev wire2\n{impostor}");
    let output = two_machines(&sandbox, 18515, &format!("{server}\nsoftib why"), &client);
    output
        .succeeds()
        .prints("from 10.77.0.3 was dropped: the destination queue pair is connected to")
        .prints("Write from 10.77.0.2 to RC queue pair");
}

#[test]
fn a_peer_that_vanishes_exhausts_the_retries() {
    let test = "ib_write_bw -F -x 1 -N -n 1000000";
    let server = until(test, "awk '$1 == \"wire1:\" { exit $2 < 1000000 }' /proc/net/dev");
    let server = format!("{server}\nip address flush dev wire1");
    let output = run(18515, &server, &format!("{test} {SERVER} || softib why"));
    output.prints("at GID ::ffff:10.77.0.1 failed with status 12");
}

#[test]
fn a_fabric_that_ends_with_its_program_still_disconnects() {
    let rping = format!("rping -V -C 1 -a {SERVER}");
    // The third CM packet is the disconnect. Held back, it is sure to leave after the program.
    let program = format!("softib fault delay by=100ms from=host1 mad-class=7 nth=3; {rping} -c");
    let client = format!(
        "ip address add 10.77.0.3/24 dev wire2\n\
         softib run --link roce --bind 10.77.0.3 -- sh -ec '{program}'"
    );
    run(7174, &format!("{rping} -s"), &client).says("server DISCONNECT EVENT");
}

#[test]
fn a_link_local_gid_fails_with_an_explanation() {
    for (own, peers) in [(0, 0), (0, 1), (1, 0)] {
        let server = format!("ibv_rc_pingpong -e -g {peers}");
        let client = format!("ibv_rc_pingpong -e -g {own} {SERVER} || softib why\n: >failed");
        let output = run(18515, &until(&server, "[ -e failed ]"), &client);
        output.prints("status 12").prints("both ends need GID 1");
    }
}

#[test]
fn an_address_in_use_is_refused_and_its_user_goes_on() {
    let rping = format!("rping -V -C 1 -a {SERVER}");
    let second = format!("softib run --link roce --bind {SERVER} -- true || echo refused");
    let output = run(7174, &format!("{second}\n{rping} -s"), &format!("{rping} -c -v"));
    output.prints("refused").prints("rdma-ping-0:").says("port 4791 of 10.77.0.1 is in use");
}
