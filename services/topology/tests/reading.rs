use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softib_subnet::{Description, LinkLayer, Role, Subnet};
use softib_topology::{Cause, Drawing, Export, Format, Summary, Topology};
use softib_wire::Guid;

const DUMP: &str = include_str!("files/cluster.topo");
const PORTS: &str = include_str!("files/cluster.ports");
const TOML: &str = include_str!("files/cluster.toml");
const UNTIDY: &str = include_str!("files/untidy.net");

fn parse(text: &str) -> Topology {
    Topology::parse("file", text).unwrap()
}

fn refusal(text: &str) -> String {
    Topology::parse("file", text).unwrap_err().to_string()
}

fn adapters(description: &Description) -> Vec<String> {
    let name = |role: &Role| match role {
        Role::Adapter { host, device } => Some(format!("{} {device}", description.hosts[*host])),
        Role::Switch { .. } => None,
    };
    description.nodes.iter().filter_map(|node| name(&node.role)).collect()
}

fn links(description: &Description) -> BTreeSet<String> {
    let names = description.links.iter().map(|link| {
        let mut ends = link
            .ends
            .map(|end| format!("{}[{}]", description.nodes[end.node].description, end.port));
        ends.sort();
        format!("{} {}", ends.join(" "), link.rate)
    });
    names.collect()
}

#[test]
fn a_dump_gives_hosts_devices_guids_and_rates() {
    let Topology { description, warnings, .. } = parse(DUMP);
    assert_eq!(warnings, []);
    assert_eq!(adapters(&description), ["node7 mlx5_0", "node7 mlx5_3", "node8 HCA-1"]);
    let node8 = &description.nodes[2];
    assert_eq!([node8.guid, node8.system_guid, node8.port_guid(2)], [0x30, 0x33, 0x32].map(Guid));
    assert_eq!(description.nodes[0].port_guid(1), Guid(0x20));
    assert_eq!(description.nodes[3].role, Role::Switch { enhanced_port_zero: true });
    assert_eq!(links(&description).len(), 6);
    assert!(links(&description).contains("node8 HCA-1[1] rack-b[1] 4xFDR10"));
}

#[test]
fn every_format_describes_the_same_cluster() {
    let dump = parse(DUMP).description;
    let exported = Export(&dump).to_string();
    for (text, format) in
        [(PORTS, Format::PortList), (TOML, Format::Toml), (&exported, Format::NetFile)]
    {
        let topology = parse(text);
        assert_eq!(topology.format, format);
        assert_eq!(adapters(&topology.description), adapters(&dump), "{format}");
        assert_eq!(links(&topology.description), links(&dump), "{format}");
    }
    assert_eq!(parse(&exported).description.nodes, dump.nodes);
}

#[test]
fn an_export_whose_last_node_has_no_link_is_not_taken_for_a_cut_file() {
    let unlinked = parse("Hca 1 \"first\"\n\nHca 1 \"second\"\n").description;
    assert_eq!(parse(&Export(&unlinked).to_string()).description.nodes, unlinked.nodes);
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for clean in [DUMP, PORTS] {
        for saved in [
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            clean.replace('\n', "  \n\n   ").replace('\t', "   "),
            format!("\u{feff}[root@node7 ~]# ibnetdiscover\n{clean}[root@node7 ~]#"),
            clean.replace("Switch", "SWITCH").replace("0x", "0X").replace("EDR", "edr"),
            clean.trim_end().into(),
        ] {
            assert_eq!(parse(&saved).description, parse(clean).description, "{saved}");
        }
    }
}

#[test]
fn what_is_assumed_is_said() {
    let Topology { description, warnings, .. } = parse(UNTIDY);
    let anonymous = ["node-0000000000005007 softib0", "node-0000000000005009 softib0"];
    assert_eq!(adapters(&description)[..3], ["alpha softib0", "ubuntu mlx5_0", "ubuntu-2 mlx5_0"]);
    assert_eq!(adapters(&description)[3..], anonymous);
    assert!(links(&description).contains("Edge[1] alpha[1] 1xDDR"));
    let expected = [
        "file:1: ignored",
        "file:10: \"Edge\" port 5 is linked to",
        "file:11: \"Edge\" is cabled to itself",
        "file:20: the description \"ubuntu mlx5_0\" is repeated",
        "file:23: the description \"MT4123",
        "file:26: the description",
    ];
    assert_eq!(warnings.len(), expected.len(), "{warnings:#?}");
    for (warning, start) in warnings.iter().zip(expected) {
        assert!(warning.to_string().starts_with(start), "{warning}");
    }
}

#[test]
fn a_contradiction_gives_its_line_and_cause() {
    for (text, old, new, expected) in [
        (DUMP, "a0\"[2]", "a0\"[3]", "file:41: \"node7 mlx5_0\" port 1 is linked to"),
        (DUMP, "[2](32) \t\"S", "[3](32) \t\"S", "file:49: \"node8 HCA-1\" has no port 3"),
        (DUMP, "[1](11) \t\"S", "[1](12) \t\"S", "file:34: \"node7 mlx5_3\" port 1 has GUID"),
        (DUMP, "caguid=0x20", "caguid=0x10", "file:40: \"node7 mlx5_0\" uses GUID"),
        (DUMP, "Ca\t2", "Ca\t255", "file:47: \"node8 HCA-1\" has 255 ports"),
        (
            UNTIDY,
            "2 \"alpha\"",
            "2 \"Edge\"",
            "file:14: \"Edge\" is described twice, first on line 5",
        ),
        (TOML, "version = 1", "version = 2", "file:1: `version` is 2"),
        (TOML, "guid =", "giud =", "file:11: unknown key `giud`; did you mean `guid`?"),
        (TOML, "name = \"rack-b\"", "name = \"\"", "file:9: expected a name for the switch"),
        (TOML, "ports = 2", "ports = 1", "file:37: all 1 ports of \"node8 HCA-1\" are taken"),
        (
            TOML,
            "rack-b:7",
            "rack-c:7",
            "file:43: there is no host or switch \"rack-c\"; the nearest is \"rack-b\"",
        ),
    ] {
        let message = refusal(&text.replace(old, new));
        assert!(message.starts_with(expected), "{message}");
    }
    assert!(refusal("").starts_with("file: describes no node"));
}

#[test]
fn a_file_cut_anywhere_is_refused_or_has_lost_no_link() {
    for text in [DUMP, PORTS] {
        let whole = links(&parse(text).description);
        for length in 0..text.len() {
            if let Ok(topology) = Topology::parse("file", &text[..length]) {
                assert_eq!(links(&topology.description), whole, "cut at {length}");
            }
        }
    }
}

#[test]
fn fat_trees_have_the_textbook_sizes() {
    for (hosts, levels, links) in
        [(1, &[1, 2][..], 3), (648, &[36, 18], 1296), (2000, &[200, 200, 100], 6000)]
    {
        let summary = Summary::of(&Topology::load(&format!("fat-tree:{hosts}")).unwrap());
        assert_eq!(
            (summary.hosts, &summary.switches_by_level[..], summary.links),
            (hosts, levels, links)
        );
    }
    for size in ["0", "45001", "many", ""] {
        let error = Topology::load(&format!("fat-tree:{size}")).unwrap_err();
        assert!(matches!(error.cause, Cause::FatTreeSize { .. }));
    }
}

#[test]
fn a_description_stays_text_in_a_drawing() {
    let topology = parse(&DUMP.replace("rack-b", "<script>&\u{1b}"));
    let drawing = Drawing::of(&topology.description).to_string();
    assert!(drawing.contains("<title>&lt;script&gt;&amp; </title>"));
    assert_eq!(drawing.matches("<g class=").count(), 5);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::with_cases(400) })]

    #[test]
    fn whatever_is_read_can_be_built(
        text in prop::sample::select(&[DUMP, PORTS, TOML, UNTIDY][..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&['0', '1', '9', '"', '\'', '[', '\n', ' ', 'é'][..])), 1..4),
    ) {
        let mut characters: Vec<char> = text.chars().collect();
        for (place, character) in edits {
            *place.get_mut(&mut characters) = character;
        }
        if let Ok(topology) = Topology::parse("file", &String::from_iter(characters)) {
            let subnet = Subnet::build(&topology.description, LinkLayer::InfiniBand).unwrap();
            prop_assert_eq!(subnet.hosts().len(), Summary::of(&topology).hosts);
        }
    }
}
