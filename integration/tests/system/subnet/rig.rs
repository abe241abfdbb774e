//! What an operator does on a fabric, with the stock tools.

use std::collections::BTreeSet;

use softib_integration::{Fabric, Output, Running, Sandbox, Words, wait_for, wait_until};

/// Four leaves with two hosts each, under two spines. A leaf's ports 3 and 4 lead up.
pub const TREE: &str = "--topology fat-tree:8";

/// The diagnostics give up after a second unless told otherwise.
const PATIENCE: [&str; 2] = ["-t", "60000"];

/// A port, by the LID of its node and its number.
pub type Port = (u16, u8);

pub fn start_with_file(topology: &str, options: &str) -> Fabric {
    let sandbox = Sandbox::new();
    let path = sandbox.write("topology", topology);
    Fabric::start_in(sandbox, format!("--topology {path} {options}"))
}

/// Runs one of the diagnostics.
#[track_caller]
pub fn tool(fabric: &Fabric, host: &str, command: impl Words) -> Output {
    let words = command.words();
    fabric.exec(host, [&words[0]]).args(PATIENCE).args(&words[1..]).succeeds()
}

pub fn port_status(fabric: &Fabric, host: &str) -> String {
    fabric.exec(host, "ibstat").succeeds().stdout
}

/// The text after `label`, to the end of its line.
#[track_caller]
pub fn field<'a>(text: &'a str, label: &str) -> &'a str {
    let (_, rest) = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in {text}"));
    rest.lines().next().unwrap_or_default().trim_matches(['.', ' '])
}

pub fn lid(fabric: &Fabric, host: &str) -> u16 {
    field(&port_status(fabric, host), "Base lid:").parse().unwrap()
}

pub fn port_guid(fabric: &Fabric, host: &str) -> String {
    field(&port_status(fabric, host), "Port GUID:").into()
}

#[track_caller]
pub fn wait_for_state(fabric: &Fabric, host: &str, state: &str) {
    wait_until(&format!("{host} to be {state}"), || {
        field(&port_status(fabric, host), "State:") == state
    });
}

/// Starts OpenSM with a cache of its own, and its log on standard output.
pub fn start_opensm(fabric: &Fabric, host: &str, options: impl Words) -> Running {
    fabric.program(["mkdir", "-p", host]).succeeds();
    let opensm = fabric.exec(host, "opensm -f stdout -d 2 -t 2000").args(options);
    opensm.env("OSM_CACHE_DIR", fabric.path(host)).env("OSM_TMP_DIR", fabric.path(host)).spawn()
}

#[track_caller]
pub fn bring_up(fabric: &Fabric, host: &str, options: impl Words) -> Running {
    let mut opensm = start_opensm(fabric, host, options);
    opensm.wait_for_output("SUBNET UP");
    opensm
}

pub const PINGPONG_BYTES: u64 = 50 * 16384;

/// Starts the server and runs the client, which check the data. The server waits for ever if the
/// client fails.
pub fn try_pingpong(fabric: &Fabric, server: &str, client: &str) -> (Running, Output) {
    let command = "ibv_rc_pingpong -c -s 16384 -n 50";
    let running = fabric.exec(server, command).spawn();
    fabric.wait_for_listener("18515");
    (running, fabric.exec(client, command).arg(server).finish())
}

#[track_caller]
pub fn pingpong(fabric: &Fabric, server: &str, client: &str) {
    let (server, client) = try_pingpong(fabric, server, client);
    assert!(client.status.success(), "{client}");
    let server = server.succeeds();
    assert!(!server.stdout.contains("invalid data"), "{server}");
}

/// The ports by which `ibtracert` says that a packet leaves each node.
pub fn exits(fabric: &Fabric, from: u16, to: u16) -> Vec<Port> {
    let trace = tool(fabric, "host1", format!("ibtracert {from} {to}")).stdout;
    let number_after = |line: &str, label, end| {
        field(line, label).split(end).next().unwrap().parse::<u16>().unwrap()
    };
    let lines: Vec<_> = trace.lines().collect();
    let hops = lines.windows(2).filter(|pair| pair[1].starts_with('['));
    hops.map(|pair| (number_after(pair[0], " lid ", '-'), number_after(pair[1], "[", ']') as u8))
        .collect()
}

/// Passes data between two hosts, and finds it counted on just the ports of their two routes.
#[track_caller]
pub fn check_data_follows_the_routes(fabric: &Fabric, one: &str, other: &str) {
    pingpong(fabric, one, other);
    let (one, other) = (lid(fabric, one), lid(fabric, other));
    let routes: BTreeSet<Port> =
        [exits(fabric, one, other), exits(fabric, other, one)].into_iter().flatten().collect();
    assert_eq!(routes.len(), 8, "two routes over a spine");
    // The counters catch up when an engine next has a processor.
    let busy = wait_for("the data to be counted", || {
        Some(busy_ports(fabric)).filter(|busy| busy.len() >= routes.len())
    });
    assert_eq!(busy, routes);
}

/// Those that have sent a whole pingpong.
fn busy_ports(fabric: &Fabric) -> BTreeSet<Port> {
    let script = "ibnetdiscover -t 60000 -p | grep ' - ' | while read -r _ lid port _; do
        echo $lid $port $(perfquery -t 60000 -x $lid $port | sed -n 's/^PortXmitData:\\.*//p')
    done";
    let counters = fabric.shell("host1", script).succeeds().stdout;
    let rows = counters
        .lines()
        .map(|line| line.split(' ').map(|number| number.parse().unwrap()).collect::<Vec<u64>>());
    rows.filter(|row| 4 * row[2] >= PINGPONG_BYTES)
        .map(|row| (row[0] as u16, row[1] as u8))
        .collect()
}
