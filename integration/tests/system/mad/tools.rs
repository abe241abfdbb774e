//! Debian's diagnostics and OpenSM, unchanged.

use softib_integration::{Fabric, Output, Running, wait_until};

/// Eight leaves of five hosts each, under five spines.
const TOPOLOGY: &str = "--topology fat-tree:40";
const NODES: usize = 40 + 13;

/// A fabric whose ports are all active.
struct Cluster {
    _opensm: Option<Running>,
    fabric: Fabric,
}

impl Cluster {
    fn with_built_in_manager() -> Self {
        Self { _opensm: None, fabric: Fabric::start(TOPOLOGY) }
    }

    fn with_opensm(topology: &str) -> Self {
        let fabric = Fabric::start(format!("{topology} --sm none"));
        let opensm = opensm(&fabric, "").spawn();
        wait_until("SUBNET UP", || opensm_log(&fabric).contains("SUBNET UP"));
        Self { _opensm: Some(opensm), fabric }
    }

    /// Runs a diagnostic tool, which is told to wait for each answer as long as it may take.
    #[track_caller]
    fn tool(&self, host: &str, command: &str) -> Output {
        let (tool, arguments) = command.split_once(' ').unwrap_or((command, ""));
        self.fabric.exec(host, format!("{tool} -t 60000 {arguments}")).succeeds()
    }

    fn lid(&self, host: &str, path: &str) -> String {
        field(&self.tool(host, &format!("smpquery -D portinfo {path}")), "Lid").to_owned()
    }
}

fn opensm(fabric: &Fabric, options: &str) -> softib_integration::Program {
    let command =
        format!("opensm -d 2 -t 60000 -f {} {options}", fabric.path("opensm.log").display());
    let directory = fabric.path("");
    fabric.exec("host1", command).env("OSM_TMP_DIR", &directory).env("OSM_CACHE_DIR", &directory)
}

fn opensm_log(fabric: &Fabric) -> String {
    std::fs::read_to_string(fabric.path("opensm.log")).unwrap_or_default()
}

/// The value in the first line like `Name:.....value`.
#[track_caller]
fn field<'a>(output: &'a Output, name: &str) -> &'a str {
    let value =
        output.stdout.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_else(|| panic!("there is no {name}: {output}")).trim_start_matches(['.', ' '])
}

#[track_caller]
fn assert_count(output: &Output, text: &str, count: usize) {
    assert_eq!(output.stdout.matches(text).count(), count, "of {text:?}: {output}");
}

fn check_discovery(cluster: &Cluster) {
    let own = cluster.lid("host2", "0");
    let status = cluster.fabric.exec("host2", "ibstat").succeeds();
    assert_eq!([field(&status, "State"), field(&status, "Base lid")], ["Active", &own]);
    let nodes = cluster.tool("host2", "ibnetdiscover");
    assert_count(&nodes, "\nCa\t", 40);
    assert_count(&nodes, "\nSwitch\t", 13);
    assert_count(&cluster.tool("host2", "iblinkinfo"), "Active/  LinkUp", 2 * 80);
    cluster.tool("host2", "sminfo").prints("SMINFO_MASTER");
    cluster
        .fabric
        .exec("host2", "ibqueryerrors -t 60000")
        .finish()
        .prints(&format!("{NODES} nodes checked"));
}

fn check_routes_and_attributes(cluster: &Cluster) {
    let [near, far, leaf] = [("host2", "0"), ("host40", "0"), ("host2", "0,1")]
        .map(|(host, path)| cluster.lid(host, path));
    cluster
        .tool("host2", &format!("ibroute -n {leaf}"))
        .prints(&format!("{NODES} valid lids dumped"));
    let trace = cluster.tool("host2", &format!("ibtracert {near} {far}"));
    trace.prints("\"leaf1\"").prints("\"spine").prints("\"leaf8\"").prints("\"host40 softib0\"");
    for (query, text) in [
        (format!("nodedesc {far}"), "host40 softib0"),
        (format!("nodeinfo {far}"), "Channel Adapter"),
        (format!("portinfo {far}"), "25.78125 Gbps"),
        (format!("pkeys {far}"), "0xffff"),
        (format!("switchinfo {leaf}"), "49152"),
        (format!("sl2vl {leaf} 1"), "in  0, out  1: | 0| 1| 2|"),
        (format!("vlarb {leaf} 1"), "WEIGHT"),
        (format!("-c nodedesc {leaf} 0,1"), "host1 softib0"),
    ] {
        cluster.tool("host2", &format!("smpquery {query}")).prints(text);
    }
}

fn check_administrator(cluster: &Cluster) {
    let nodes = cluster.tool("host2", "saquery NodeRecord");
    assert_count(&nodes, "NodeRecord dump", NODES);
    nodes.prints("host40 softib0").prints("spine5");
    let [near, far] = ["host2", "host40"].map(|host| cluster.lid(host, "0"));
    assert_count(
        &cluster.tool("host2", &format!("saquery -p --slid {near}")),
        "PathRecord dump",
        NODES,
    );
    assert_count(
        &cluster.tool("host2", &format!("saquery -p --src-to-dst {near}:{far}")),
        "PathRecord dump",
        1,
    );
}

fn check_ping_and_counters(cluster: &Cluster) {
    let far = cluster.lid("host40", "0");
    let _server = cluster.fabric.exec("host40", "ibping -S").spawn();
    let ping = |count| {
        cluster.fabric.exec("host2", format!("ibping -t 60000 -c {count} -f {far}")).finish()
    };
    wait_until("the server to answer", || ping(1).stdout.contains("1 received"));
    let received = |options| {
        field(&cluster.tool("host2", &format!("perfquery {options} {far} 1")), "PortRcvPkts")
            .parse::<u64>()
            .unwrap()
    };
    let before = received("-x");
    ping(200).prints("200 packets transmitted, 200 received");
    let after = received("");
    assert!(after > before + 200, "{before} and then {after}");
    cluster.tool("host2", &format!("perfquery -R {far} 1"));
    assert!(received("") < after);
}

fn check_port_state(cluster: &Cluster) {
    let leaf = cluster.lid("host40", "0,1");
    let port = |action| cluster.tool("host2", &format!("ibportstate {leaf} 5 {action}"));
    let state = || field(&cluster.fabric.exec("host40", "ibstat").succeeds(), "State").to_owned();
    port("query").prints("Peer PortInfo");
    port("disable");
    assert_eq!(field(&port("query"), "PhysLinkState"), "Disabled");
    assert_eq!(state(), "Down");
    port("enable");
    wait_until("the manager to heed the trap", || state() == "Active");
    cluster
        .fabric
        .exec("host2", "ibqueryerrors -t 60000")
        .finish()
        .prints("port 5: [LinkDownedCounter == 1]");
}

macro_rules! under_both_managers {
    ($($name:ident: $check:ident,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn under_the_built_in_manager() {
                $check(&Cluster::with_built_in_manager());
            }

            #[test]
            fn under_opensm() {
                $check(&Cluster::with_opensm(TOPOLOGY));
            }
        }
    )*};
}

under_both_managers! {
    discovery: check_discovery,
    routes_and_attributes: check_routes_and_attributes,
    administrator: check_administrator,
    ping_and_counters: check_ping_and_counters,
    port_state: check_port_state,
}

/// Most of its twenty seconds are spent waiting for answers that OpenSM rightly withholds.
#[test]
fn osmtest_passes_under_opensm() {
    let cluster = Cluster::with_opensm("--topology fat-tree:4");
    let inventory = cluster.fabric.path("inventory");
    for (flow, verdict) in [("c", "\"Create Inventory\" PASS"), ("a", "\"All Validations\" PASS")] {
        cluster
            .fabric
            .exec("host2", format!("osmtest -f {flow} -i {}", inventory.display()))
            .succeeds()
            .prints(verdict);
    }
}

#[test]
fn opensm_sweeps_while_the_servers_are_killed() {
    let fabric = Fabric::start(format!("{TOPOLOGY} --sm none"));
    let killer = fabric.keep_killing_all();
    while killer.kills() < 15 {
        opensm(&fabric, "--once --erase_log_file").succeeds();
        let log = opensm_log(&fabric);
        // A restart may wake an idle reader once for nothing, which OpenSM logs as error 5404.
        let is_error = |line: &str| line.contains(": ERR ") && !line.contains("ERR 5404");
        assert!(log.contains("SUBNET UP") && !log.lines().any(is_error), "{log}");
    }
    killer.stop();
    let cluster = Cluster { _opensm: None, fabric };
    assert_count(&cluster.tool("host2", "iblinkinfo"), "Active/  LinkUp", 2 * 80);
}
