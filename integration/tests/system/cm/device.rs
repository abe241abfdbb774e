//! The device under librdmacm, as a C program sees it.

use softib_integration::Fabric;

#[test]
fn commands_fail_as_in_linux_and_a_channel_blocks_polls_and_is_interrupted() {
    let fabric = Fabric::start("");
    let program = fabric.compile("device", include_str!("device.c"), "-pthread");
    fabric.exec("host1", program).succeeds().prints("all as in Linux");
    fabric.explanation("rdma-cm-command").mentions("4 bytes are too few");
}
