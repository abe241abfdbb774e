//! `--bind`, inside the network namespace of an outer run.

use softib_integration::{Output, run};

fn in_namespace(script: &str) -> Output {
    run("", ["env", "-u", "LD_PRELOAD", "sh", "-ec", script]).finish()
}

#[test]
fn two_fabrics_exchange_checked_messages_over_udp() {
    // The client's fabric outlasts the server, whose last send it may yet have to acknowledge.
    let output = in_namespace(
        r#"pingpong='ibv_rc_pingpong -g 1 -c -e -n 20'
        softib run --link roce --bind 127.0.0.2 --allow 127.0.0.0/24 -- \
            sh -ec "trap ': >served' EXIT; $pingpong" &
        softib wait 18515
        softib run --link roce --bind 127.0.0.3 -- \
            sh -ec "$pingpong 127.0.0.2; until [ -e served ]; do sleep 0.01; done"
        wait $!"#,
    );
    assert!(output.status.success() && !output.stdout.contains("invalid data"), "{output}");
    output.prints("GID ::ffff:127.0.0.2").prints("GID ::ffff:127.0.0.3").prints("20 iters in");
}

#[test]
fn the_first_host_takes_the_address_and_an_mtu_that_fits_its_interface() {
    let script = "ip link set lo up mtu 1500; ip addr add 192.0.2.1/24 dev lo; \
                  softib run --link roce --bind 192.0.2.1 -- sh -c 'softib hosts; ibv_devinfo'";
    let output = softib_integration::Sandbox::new()
        .program(["unshare", "-rn", "sh", "-ec", script])
        .succeeds();
    output.prints("host1 192.0.2.1\nhost2 127.73.0.2\n").prints("active_mtu:\t\t1024");
}

#[test]
fn a_binding_that_cannot_work_is_refused() {
    for (options, complaint) in [
        ("--bind 127.0.0.2 -- true", "needs `--link roce`"),
        ("--link roce --bind 127.0.0.2 --isolate -- true", "`--isolate` hides"),
        ("--link roce --bind 192.0.2.1 -- true", "no address 192.0.2.1"),
        ("--link roce --bind fe80::1 -- true", "link-local"),
        ("--link roce --allow 10.0.0.0/8 -- true", "needs `--bind`"),
        ("--link roce --bind 0.0.0.0 -- true", "needs one address"),
        ("--link roce --bind 127.0.0.2 --allow 10.0.0.0/33 -- true", "from 0 to 32"),
        (
            "--link roce --bind 127.0.0.2 -- softib run --link roce --bind 127.0.0.2 -- true",
            "is in use",
        ),
    ] {
        assert!(!in_namespace(&format!("softib run {options}")).says(complaint).status.success());
    }
}
