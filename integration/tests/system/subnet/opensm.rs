use softib_integration::{Fabric, Signal, wait_until};

use super::rig::*;

fn unmanaged() -> Fabric {
    Fabric::start(format!("{TREE} --sm none"))
}

fn manager_lid(fabric: &Fabric, host: &str) -> u16 {
    field(&port_status(fabric, host), "SM lid:").parse().unwrap()
}

#[track_caller]
fn wait_for_manager(fabric: &Fabric, lid: u16) {
    wait_until(&format!("the manager at LID {lid}"), || manager_lid(fabric, "host8") == lid);
}

#[test]
fn ports_wait_in_init_until_opensm_comes() {
    let fabric = unmanaged();
    let status = port_status(&fabric, "host8");
    assert_eq!([field(&status, "State:"), field(&status, "Base lid:")], ["Initializing", "0"]);
    let _opensm = bring_up(&fabric, "host3", "");
    check_data_follows_the_routes(&fabric, "host1", "host8");
}

#[test]
fn data_follows_the_routes_of_ftree() {
    let fabric = unmanaged();
    let mut opensm = bring_up(&fabric, "host3", "-R ftree,no_fallback");
    opensm.wait_for_output("ftree tables configured on all switches");
    check_data_follows_the_routes(&fabric, "host2", "host7");
}

#[test]
fn data_follows_the_routes_of_updn() {
    let fabric = unmanaged();
    let switches = tool(&fabric, "host1", "ibnetdiscover -S").stdout;
    let spines = switches.lines().filter(|line| line.contains("spine"));
    let roots: String = spines.map(|line| format!("{}\n", &field(line, ": ")[..18])).collect();
    let roots = fabric.write("roots", roots);
    let mut opensm = bring_up(&fabric, "host3", ["-R", "updn,no_fallback", "-a", &roots]);
    opensm.wait_for_output("updn tables configured on all switches");
    check_data_follows_the_routes(&fabric, "host1", "host6");
}

#[test]
fn data_passes_inside_a_partition_and_not_across() {
    let fabric = unmanaged();
    let [one, near, far] = ["host1", "host2", "host8"].map(|host| port_guid(&fabric, host));
    let partitions = fabric.write(
        "partitions.conf",
        format!(
            "Default=0x7fff : ALL=limited, SELF=full ;\n\
             red=0x11,indx0 : {one}=full, {far}=full ;\n\
             blue=0x22,indx0 : {near}=full ;\n"
        ),
    );
    let _opensm = bring_up(&fabric, "host3", ["-P", &partitions]);
    pingpong(&fabric, "host1", "host8");

    let (_server, client) = try_pingpong(&fabric, "host1", "host2");
    assert!(!client.status.success(), "{client}");
    client.says("retry counter exceeded");
    fabric.softib("why").succeeds().prints("P_Key 0x8022");
}

#[test]
fn a_standby_takes_over_from_a_killed_master() {
    let fabric = unmanaged();
    let mut master = bring_up(&fabric, "host3", "-p 5");
    let options = fabric.write(
        "standby.conf",
        "sminfo_polling_timeout 200\npolling_retry_number 2\ntransaction_retries 0\n",
    );
    let mut standby = start_opensm(&fabric, "host5", ["-p", "1", "-F", &options]);
    standby.wait_for_output("Entering STANDBY state");
    let before = lid(&fabric, "host8");

    master.signal(Signal::KILL);
    wait_for_manager(&fabric, lid(&fabric, "host5"));
    standby.wait_for_output("SUBNET UP");
    assert_eq!(lid(&fabric, "host8"), before);
    pingpong(&fabric, "host1", "host8");
}

#[test]
fn the_builtin_manager_hands_over_to_opensm_and_comes_back() {
    let fabric = Fabric::start(TREE);
    let builtin = manager_lid(&fabric, "host8");
    let mut opensm = bring_up(&fabric, "host1", "-p 1");
    wait_for_manager(&fabric, lid(&fabric, "host1"));
    wait_until("the built-in manager to stand by", || {
        tool(&fabric, "host2", format!("sminfo {builtin}")).stdout.contains("SMINFO_STANDBY")
    });

    opensm.signal(Signal::KILL);
    wait_for_manager(&fabric, builtin);
    tool(&fabric, "host8", "saquery -O 1").prints("host1 softib0");
    pingpong(&fabric, "host1", "host8");
}
