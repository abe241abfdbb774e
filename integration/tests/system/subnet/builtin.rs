use std::collections::BTreeMap;

use softib_integration::{Fabric, Sandbox, wait_until};
use softib_sdk::Location;
use softib_subnet::{Flow, Node, PortState, Subnet};
use softib_wire::{Lid, PKey};

use super::rig::*;

/// The LIDs of `TREE`'s switches follow those of its hosts.
const FIRST_LEAF: u16 = 9;

/// Without names, for which `ibroute` waits only 100 ms whatever it is told.
fn all_tables(fabric: &Fabric) -> String {
    fabric
        .shell("host1", "for lid in 9 10 11 12 13 14; do ibroute -n -t 60000 $lid; done")
        .succeeds()
        .stdout
}

fn entry(fabric: &Fabric, switch: u16, lid: u16) -> Option<u8> {
    let table = tool(fabric, "host1", format!("ibroute -n {switch}")).stdout;
    table.split_once(&format!("\n{lid:#06x} ")).map(|(_, rest)| rest[..3].parse().unwrap())
}

/// A fabric whose cables and power switches the test can reach.
fn machine_room() -> (Fabric, Subnet) {
    machine_room_with("")
}

fn machine_room_with(options: &str) -> (Fabric, Subnet) {
    let fabric = Fabric::start_in(Sandbox::as_own_user(), format!("{TREE} {options}"));
    let subnet = Subnet::open(Location::at(fabric.directory()).subnet().unwrap()).unwrap();
    (fabric, subnet)
}

#[track_caller]
fn wait_until_all_hosts_reach_one_another(subnet: &Subnet) {
    let flow = Flow::Data { pkey: PKey::DEFAULT, service_level: 0 };
    wait_until("routes between all hosts", || {
        let mut ports = subnet.hosts().flat_map(|host| host.ports());
        ports.all(|port| (1..=8).all(|lid| port.route_to_lid(Lid(lid), flow).is_ok()))
    });
}

#[track_caller]
fn wait_until_all_links_are_active(subnet: &Subnet) {
    let cabled = || subnet.nodes().flat_map(Node::ports).filter(|port| port.peer().is_some());
    wait_until("all links to be active", || cabled().all(|port| port.state() == PortState::Active));
}

#[test]
fn routes_avoid_a_spine_without_power_and_any_node_can_come_back() {
    let (fabric, subnet) = machine_room();
    for node in subnet.nodes() {
        node.set_powered_off(true);
        if node.description().starts_with("spine") {
            wait_until_all_hosts_reach_one_another(&subnet);
        }
        node.set_powered_off(false);
        wait_until_all_links_are_active(&subnet);
        wait_until_all_hosts_reach_one_another(&subnet);
    }
    pingpong(&fabric, "host1", "host8");
}

#[test]
fn the_subnet_settles_after_links_flap_during_sweeps() {
    let (fabric, subnet) = machine_room();
    let ports: Vec<_> =
        subnet.nodes().flat_map(Node::ports).filter(|port| port.peer().is_some()).collect();
    for port in ports.iter().cycle().step_by(7).take(200) {
        port.set_cable_cut(true);
        std::thread::sleep(std::time::Duration::from_micros(500));
        port.set_cable_cut(false);
    }
    wait_until_all_links_are_active(&subnet);
    wait_until_all_hosts_reach_one_another(&subnet);
    assert_eq!(fabric.service("sm").restarts, 0);
}

#[test]
#[ignore = "it waits for delayed packets for half a minute"]
fn a_stale_table_that_arrives_late_is_overwritten() {
    const DELAY_SECONDS: u64 = 8;
    for seed in 1..=3 {
        let (fabric, subnet) = machine_room_with(&format!("--seed {seed}"));
        let fault = |words: &str| drop(fabric.softib("fault").args(words).succeeds());
        fault(&format!("delay by={DELAY_SECONDS}s mad-class=0x81 chance=25%"));
        fault("down link=leaf4/3");
        wait_until_all_hosts_reach_one_another(&subnet);
        // A query is answered only once the sweep is over.
        tool(&fabric, "host1", "saquery -c");
        // The tables that are still under way lead over the link that is cut next.
        fault("clear");
        fault("down link=leaf4/4");
        std::thread::sleep(std::time::Duration::from_secs(DELAY_SECONDS + 1));
        wait_until_all_hosts_reach_one_another(&subnet);
    }
}

#[test]
fn data_follows_the_routes() {
    check_data_follows_the_routes(&Fabric::start(TREE), "host1", "host8");
}

#[test]
fn a_leaf_spreads_the_far_hosts_over_its_links() {
    let fabric = Fabric::start(TREE);
    let mut loads = BTreeMap::new();
    for far in 3..=8 {
        *loads.entry(entry(&fabric, FIRST_LEAF, far).unwrap()).or_insert(0) += 1;
    }
    assert_eq!(loads, [(3, 3), (4, 3)].into());
}

#[test]
fn a_trap_brings_new_routes_and_then_the_old_ones() {
    let fabric = Fabric::start(TREE);
    let tables = all_tables(&fabric);
    let used = entry(&fabric, FIRST_LEAF, 8).unwrap();
    tool(&fabric, "host1", format!("ibportstate {FIRST_LEAF} {used} disable"));
    wait_until("a new route", || entry(&fabric, FIRST_LEAF, 8) != Some(used));
    // A query is answered only once the sweep is over.
    tool(&fabric, "host1", "saquery -c");
    pingpong(&fabric, "host1", "host8");

    tool(&fabric, "host1", format!("ibportstate {FIRST_LEAF} {used} enable"));
    wait_until("the old route", || entry(&fabric, FIRST_LEAF, 8) == Some(used));
    tool(&fabric, "host1", "saquery -c");
    assert_eq!(all_tables(&fabric), tables);
}

#[test]
fn a_host_comes_back_with_its_lid_even_to_a_new_process() {
    let fabric = Fabric::start("");
    tool(&fabric, "host1", "ibportstate 3 2 disable");
    wait_for_state(&fabric, "host2", "Down");
    fabric.kill("sm");
    tool(&fabric, "host1", "ibportstate 3 2 enable");
    wait_for_state(&fabric, "host2", "Active");
    assert_eq!(lid(&fabric, "host2"), 2);
    pingpong(&fabric, "host1", "host2");
}

#[test]
fn killing_the_manager_disturbs_nothing() {
    let fabric = Fabric::start(TREE);
    let state = || (all_tables(&fabric), tool(&fabric, "host1", "saquery -p").stdout.len());
    let before = state();
    let killer = fabric.keep_killing(&["sm"]);
    killer.wait_for_kills(1);
    pingpong(&fabric, "host1", "host8");
    assert_eq!(state(), before);
    killer.wait_for_kills(3);
    killer.stop();
    assert_eq!(state(), before);
}

#[test]
fn subnets_that_no_cable_joins_each_get_a_manager() {
    let topology = r#"
        version = 1
        switch = [{ name = "edge" }]
        host = [{ name = "a" }, { name = "b" }, { name = "c" }, { name = "d" }]
        link = [{ from = "a", to = "edge" }, { from = "b", to = "edge" }, { from = "c", to = "d" }]
    "#;
    let fabric = start_with_file(topology, "");
    pingpong(&fabric, "a", "b");
    pingpong(&fabric, "c", "d");

    // Two adapters back to back have no switch to send a trap.
    tool(&fabric, "d", "ibportstate -D 0 1 down");
    wait_for_state(&fabric, "d", "Active");
    wait_for_state(&fabric, "c", "Active");
    pingpong(&fabric, "d", "c");
}
