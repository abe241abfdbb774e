//! The files that users give to `softib`.

use std::hint::black_box;

use softib_config::{Config, Source, fault_plan, profile};
use softib_runtime::{Hosts, LinkLayer};
use softib_subnet::{Description, Subnet};
use softib_topology::{Drawing, Export, Summary, Topology};

use crate::{Target, fabric};

fn source(input: &[u8]) -> Source {
    Source { path: "input".into(), text: String::from_utf8_lossy(input).into_owned() }
}

fn texts<const N: usize>(texts: [&str; N]) -> Vec<Vec<u8>> {
    texts.map(Vec::from).into()
}

/// Each format. What is accepted must build, and must survive being exported and read again.
pub struct Topologies;

impl Target for Topologies {
    fn start() -> Self {
        Self
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        texts([
            include_str!("../../../services/topology/tests/files/cluster.ports"),
            include_str!("../../../services/topology/tests/files/cluster.toml"),
            include_str!("../../../services/topology/tests/files/cluster.topo"),
            include_str!("../../../services/topology/tests/files/untidy.net"),
        ])
    }

    fn run(&self, input: &[u8]) -> bool {
        let Ok(topology) = Topology::parse("input", &source(input).text) else { return false };
        let description = &topology.description;
        black_box((Summary::of(&topology).to_string(), Drawing::of(description).to_string()));
        let exported = Topology::parse("export", &Export(description).to_string()).unwrap();
        assert_eq!(exported.description.nodes.len(), description.nodes.len());
        Subnet::build(description, LinkLayer::InfiniBand).is_ok()
    }
}

pub struct Configurations;

impl Target for Configurations {
    fn start() -> Self {
        Self
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        texts([
            "version = 1\ntopology = 'a.net'\nprofile = 'rxe'\nfaults = 'b.toml'\nlink = 'roce'\n\
             sm = 'none'\nstrict = true\nseed = 7\nisolate = true",
            "version = 1\nlocked_memory = '64 MiB'\n[limits]\nqueue_pairs = 10\n[quotas]\n\
             queue_pairs = 5\n[hosts.host2]\nlocked_memory = 'unlimited'",
        ])
    }

    fn run(&self, input: &[u8]) -> bool {
        let Ok(config) = Config::parse(source(input)) else { return false };
        black_box((config.topology(), config.profile(), config.faults()));
        config.locked_memory_by_host(&Hosts::new(["host1", "host2"])).is_ok()
    }
}

/// Plans, and through them the terms that `softib fault` takes.
pub struct FaultPlans(Subnet);

impl Target for FaultPlans {
    fn start() -> Self {
        Self(fabric::two_hosts())
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        let plan = |words: &str| {
            let terms = words.split(' ').filter_map(|term| term.split_once('='));
            let lines = terms.map(|(key, value)| format!("{key} = '{value}'\n"));
            format!("version = 1\n[[fault]]\n{}", lines.collect::<String>()).into_bytes()
        };
        FAULTS.iter().copied().map(plan).collect()
    }

    fn run(&self, input: &[u8]) -> bool {
        fault_plan::parse(&source(input), &self.0, &fabric::service_names()).is_ok()
    }
}

const FAULTS: &[&str] = &[
    "kind=drop from=host1 chance=5% operation=send,write qp=0x11 for=10s",
    "kind=delay by=1.5ms link=host1/softib0/1 mad-class=7 nth=3",
    "kind=cap rate=10Gb/s after=1s",
    "kind=flap port=switch1/1 every=200ms times=3",
    "kind=down switch=switch1",
    "kind=fatal host=host1 device=softib0",
    "kind=fail-request status=retry_exc",
    "kind=fail-verb verb=ibv_reg_mr errno=ENOMEM",
    "kind=kill service=hca",
];

pub struct Profiles;

impl Target for Profiles {
    fn start() -> Self {
        Self
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        texts([
            include_str!("../../../services/config/src/profile/connectx.txt"),
            include_str!("../../../services/config/src/profile/minimal.txt"),
        ])
    }

    fn run(&self, input: &[u8]) -> bool {
        let Ok((parsed, _)) = profile::parse(&source(input)) else { return false };
        let mut description = Description::two_hosts();
        profile::apply(&parsed, &mut description);
        Subnet::build(&description, LinkLayer::InfiniBand).expect("a profile spoils no topology");
        true
    }
}
