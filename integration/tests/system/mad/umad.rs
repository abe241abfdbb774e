//! The `umad` and `issm` devices, from C.

use softib_integration::Fabric;

fn check(name: &str) {
    let fabric = Fabric::start("");
    let program = fabric.compile("umad", include_str!("umad.c"), "-libumad");
    fabric.exec("host1", [program.as_str(), name]).succeeds().prints("ok");
}

#[test]
fn registration_follows_the_kernels_rules() {
    check("registration");
}

#[test]
fn a_request_that_times_out_comes_back_with_its_status() {
    check("timeout");
}

#[test]
fn a_long_message_waits_for_a_buffer_that_is_large_enough() {
    check("long");
}

#[test]
fn one_program_at_a_time_holds_issm() {
    check("issm");
}
