use std::collections::BTreeSet;
use std::{env, fs};

use serde_json::Value;
use softib_integration::{Fabric, Sandbox};

use super::rig::{bring_up, pingpong, start_with_file, tool};

const CLUSTER: &str = include_str!("../../../../services/topology/tests/files/cluster.topo");
const UNTIDY: &str = include_str!("../../../../services/topology/tests/files/untidy.net");

/// Every node's and every link's line, once the file has been read and written in one form.
fn canonical(sandbox: &Sandbox, topology: &str) -> BTreeSet<String> {
    let path = sandbox.write("to-export", topology);
    let exported = sandbox.softib(["topology", "--export", &path]).succeeds().stdout;
    exported.split("\n\n").map(|node| node.trim().into()).collect()
}

fn first_host(fabric: &Fabric) -> String {
    fabric.softib("hosts").succeeds().stdout.split(' ').next().unwrap().into()
}

#[track_caller]
fn check_round_trip(fabric: &Fabric, topology: &str) {
    let expected = canonical(fabric, topology);
    for command in ["ibnetdiscover", "ibnetdiscover -g"] {
        assert_eq!(canonical(fabric, &tool(fabric, &first_host(fabric), command).stdout), expected);
    }
}

#[test]
fn a_topology_is_summarised_and_drawn() {
    let sandbox = Sandbox::new();
    let path = sandbox.write("cluster", CLUSTER);
    let summary: Value = sandbox.softib(["topology", &path, "--json"]).succeeds().json();
    assert_eq!([&summary["switches"], &summary["adapters"], &summary["links"]], [2, 3, 6]);
    sandbox.softib(["topology", &path]).succeeds().prints("2 (node7, node8)");
    sandbox.softib(["topology", &path, "--svg"]).succeeds().prints("<title>node7 mlx5_3</title>");
}

#[test]
fn a_file_in_utf_16_reads_like_any_other() {
    let sandbox = Sandbox::new();
    let text = format!("\u{feff}{}", CLUSTER.replace('\n', "\r\n"));
    let path = sandbox
        .write("cluster", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    sandbox.softib(["topology", &path]).succeeds().prints("2 (node7, node8)");
}

#[test]
fn a_cut_off_file_starts_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("cut", &CLUSTER[..CLUSTER.find("vendid=0x2c9\ndevid=0x1003").unwrap()]);
    let output = sandbox.softib("run --topology cut -- echo started").fails();
    output.says("cut:24: a link leads to \"H-0000000000000030\"").says("cut off");
    assert_eq!(output.stdout, "");
}

#[test]
fn hosts_have_the_devices_of_the_file() {
    let fabric = start_with_file(CLUSTER, "");
    assert_eq!(fabric.exec("node7", "ibstat -l").succeeds().stdout, "mlx5_0\nmlx5_3\n");
    let status = fabric.exec("node7", "ibstat mlx5_3 1").succeeds();
    status.prints("State: Active").prints("Rate: 200").prints("Port GUID: 0x0000000000000011");
    pingpong(&fabric, "node7", "node8");
}

#[test]
fn ibnetdiscover_gives_back_the_file() {
    for topology in [CLUSTER, UNTIDY] {
        check_round_trip(&start_with_file(topology, ""), topology);
    }
}

#[test]
fn a_list_of_ports_gives_the_same_counts() {
    let fabric = start_with_file(CLUSTER, "");
    let path = fabric.write("ports", tool(&fabric, "node7", "ibnetdiscover -p").stdout);
    let summary: Value = fabric.softib(["topology", &path, "--json"]).succeeds().json();
    assert_eq!([&summary["switches"], &summary["adapters"], &summary["links"]], [2, 3, 6]);
}

#[test]
fn opensm_brings_up_imported_clusters() {
    for topology in [CLUSTER, UNTIDY] {
        let fabric = start_with_file(topology, "--sm none");
        let _opensm = bring_up(&fabric, &first_host(&fabric), "");
        check_round_trip(&fabric, topology);
    }
}

#[test]
#[ignore = "needs SOFTIB_TOPOLOGIES, a directory of *.topo and *.net files from real clusters"]
fn real_clusters_come_up_under_both_managers() {
    let directory = env::var("SOFTIB_TOPOLOGIES").expect("SOFTIB_TOPOLOGIES is set");
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|it| it == "topo" || it == "net"))
        .collect();
    assert!(!paths.is_empty());
    for topology in paths.iter().map(|path| fs::read_to_string(path).unwrap()) {
        for manager in ["builtin", "none"] {
            let fabric = start_with_file(&topology, &format!("--sm {manager}"));
            let _opensm = (manager == "none").then(|| bring_up(&fabric, &first_host(&fabric), ""));
            check_round_trip(&fabric, &topology);
            let links = tool(&fabric, &first_host(&fabric), "iblinkinfo").stdout;
            assert_eq!(links.matches("Active/").count(), links.matches("LinkUp").count());
        }
    }
}
