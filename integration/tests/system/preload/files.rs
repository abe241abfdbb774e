//! What programs learn about their host without verbs.

use softib_integration::Fabric;

use super::compile;

#[test]
fn every_way_of_asking_agrees_on_a_hosts_name_and_address() {
    let fabric = Fabric::start("");
    let program = compile(&fabric, "names", "");
    let answers = ["host1", "host2"].map(|host| fabric.exec(host, &program).succeeds().stdout);
    assert_eq!(answers.concat(), fabric.softib("hosts").succeeds().stdout);
}

#[test]
fn ordinary_tools_can_browse_the_virtual_files() {
    let fabric = Fabric::start("");
    let shell = |script| fabric.shell("host1", script).succeeds();
    shell("cat /sys/class/infiniband/*/ports/1/state").prints("4: ACTIVE\n");
    shell("ls -l /dev/infiniband/uverbs0").prints("crw-rw-rw-").prints("231, 192");
    shell("ls -la /dev/infiniband /sys/class/infiniband").prints(" ..\n");
    shell("find /sys/class/infiniband -name link_layer -type f -exec cat {} +")
        .prints("InfiniBand\n");
    shell("ip address show $(ls /sys/class/infiniband/*/device/net)").prints("inet 127.");
    shell("! cat /sys/class/infiniband/none").says("No such file");
    shell("! echo 1 > /sys/class/infiniband_verbs/abi_version").says("Permission denied");
}

#[test]
fn a_program_without_rdma_gets_no_descriptor_thread_or_output() {
    let fabric = Fabric::start("");
    let script = "ls /proc/self/fd; ls /proc/self/task | wc -l; seq 1000 | sort -r | cksum; ls -R /etc/ld.so.conf.d";
    let inside = fabric.shell("host1", script).succeeds();
    assert_eq!(inside.stdout, fabric.program(["sh", "-ec", script]).succeeds().stdout);
    assert_eq!(inside.stderr, "");
}
