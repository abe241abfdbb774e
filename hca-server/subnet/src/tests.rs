use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_runtime::host_address;
use softib_wire::{Gid, Lid, PKey};

use crate::*;

const DATA: Flow = Flow::Data { pkey: PKey::DEFAULT, service_level: 0 };

fn running(description: &Description, link_layer: LinkLayer) -> Subnet {
    let subnet = Subnet::build(description, link_layer).unwrap();
    subnet.configure_without_manager();
    subnet
}

fn two_hosts() -> Subnet {
    running(&Description::two_hosts(), LinkLayer::InfiniBand)
}

/// Four leaves with four hosts each, under four spines.
fn leaves_and_spines() -> Description {
    let mut description = Description::default();
    let spines = [1, 2, 3, 4].map(|number| description.add_switch(&format!("spine{number}"), 4));
    for leaf_number in 1..=4 {
        let leaf = description.add_switch(&format!("leaf{leaf_number}"), 8);
        for (port, spine) in (1..).zip(spines) {
            let adapter = description.add_host(&format!("host{}", description.hosts.len() + 1));
            description.connect((adapter, 1), (leaf, port));
            description.connect((leaf, 4 + port), (spine, leaf_number));
        }
    }
    description
}

fn port<'a>(subnet: &'a Subnet, host: &str) -> Port<'a> {
    subnet.host_named(host).unwrap().ports().next().unwrap()
}

#[test]
fn another_mapping_sees_the_same_subnet() {
    let subnet = two_hosts();
    let other = Subnet::open(subnet.as_fd().try_clone_to_owned().unwrap()).unwrap();
    assert_eq!(port(&other, "HOST2").lid(), Lid(2));
    assert_eq!(port(&other, "host2").to_string(), "host2 softib0 port 1");
    assert_eq!(other.host_at(host_address(1).into()).unwrap().name(), "host2");
    assert!(other.host_named("host").is_none());
}

#[test]
fn data_needs_a_manager_but_directed_routes_do_not() {
    let subnet = Subnet::build(&Description::two_hosts(), LinkLayer::InfiniBand).unwrap();
    let source = port(&subnet, "host1");
    let loss = source.route_to_lid(Lid(2), DATA).unwrap_err();
    assert_eq!(loss.cause, LossCause::NotActive(PortState::Initialize));
    assert_eq!(source.route_directed(&[1, 2]).unwrap().destination, port(&subnet, "host2").id());
    assert_eq!(source.route_directed(&[1, 2, 1]).unwrap_err().cause, LossCause::NoSuchPort(1));
    assert!(source.set_state(PortState::Active).is_err());
}

#[test]
fn traffic_is_counted_along_the_route() {
    let subnet = two_hosts();
    let (source, destination) = (port(&subnet, "host1"), port(&subnet, "host2"));
    let route = source.route_to_lid(Lid(2), DATA).unwrap();
    subnet.count_traffic(&route.hops, 3, 400);
    assert_eq!(destination.counter(Counter::ReceivedBytes), 400);
    assert_eq!(destination.peer().unwrap().counter(Counter::TransmittedUnicastPackets), 3);
    assert_eq!(source.counter(Counter::ReceivedPackets), 0);
    destination.reset_counter(Counter::ReceivedBytes);
    assert_eq!(destination.counter(Counter::ReceivedBytes), 0);
}

#[test]
fn a_cut_cable_takes_both_ends_down_and_back_to_init() {
    let subnet = two_hosts();
    let adapter = port(&subnet, "host2");
    let switch_port = adapter.peer().unwrap();
    let (generation, status) = (subnet.generation(), adapter.status());
    switch_port.node().clear_port_state_change();
    assert!(!switch_port.node().has_port_state_change());

    adapter.set_cable_cut(true);
    assert_ne!(subnet.generation(), generation);
    assert_eq!(
        port(&subnet, "host1").route_to_lid(Lid(2), DATA).unwrap_err().to_string(),
        "the link between switch \"switch1\" port 2 and host2 softib0 port 1 is down"
    );
    switch_port.set_cable_cut(false);
    assert_eq!([adapter.state(), switch_port.state()], [PortState::Initialize; 2]);
    assert!(switch_port.node().has_port_state_change());
    assert_eq!(switch_port.counter(Counter::LinkDowned), 1);
    assert_eq!(
        adapter.status().changes_since(&status),
        PortChanges::LEFT_ACTIVE | PortChanges::LINK
    );
}

#[test]
fn only_the_disabled_end_reads_as_disabled() {
    let subnet = two_hosts();
    let adapter = port(&subnet, "host1");
    for (end, other) in [(adapter, adapter.peer().unwrap()), (adapter.peer().unwrap(), adapter)] {
        end.set_disabled(true);
        assert_eq!((end.state(), end.physical_state()), (PortState::Down, PhysicalState::Disabled));
        assert_eq!(other.physical_state(), PhysicalState::Polling);
        end.set_disabled(false);
    }
}

#[test]
fn wrong_tables_lose_packets() {
    let subnet = running(&leaves_and_spines(), LinkLayer::InfiniBand);
    let source = port(&subnet, "host1");
    let route = source.route_to_lid(Lid(16), DATA).unwrap();
    let spine_entry = subnet.port(route.hops[1].to).unwrap();
    for (exit, cause) in [
        (Node::NO_PORT, LossCause::NoEntry(Lid(16))),
        (9, LossCause::NoSuchPort(9)),
        (0, LossCause::WrongPort(Lid(16))),
        (spine_entry.number(), LossCause::Loop(Lid(16))),
    ] {
        spine_entry.node().set_unicast_block(0, &[exit; 64]);
        assert_eq!(source.route_to_lid(Lid(16), DATA).unwrap_err().cause, cause);
    }
}

#[test]
fn shortest_paths_load_the_links_between_switches_equally() {
    let subnet = running(&leaves_and_spines(), LinkLayer::InfiniBand);
    for source in subnet.hosts().flat_map(Host::ports) {
        for lid in 1..=16 {
            let route = source.route_to_lid(Lid(lid), DATA).unwrap();
            assert!(route.hops.len() <= 4);
            subnet.count_traffic(&route.hops, 1, 0);
        }
    }
    let is_trunk = |port: &Port<'_>| {
        port.node().is_switch() && port.peer().is_some_and(|peer| peer.node().is_switch())
    };
    let trunks = subnet.nodes().flat_map(Node::ports).filter(is_trunk);
    let loads: Vec<_> = trunks.map(|port| port.counter(Counter::TransmittedPackets)).collect();
    assert_eq!(loads, [12; 32]);
}

#[test]
fn a_switch_port_enforces_its_partitions_and_lanes() {
    let subnet = two_hosts();
    let source = port(&subnet, "host1");
    let exit = port(&subnet, "host2").peer().unwrap();
    let send = |pkey, service_level| {
        let flow = Flow::Data { pkey: PKey(pkey), service_level };
        source.route_to_lid(Lid(2), flow).err().map(|loss| loss.cause)
    };
    exit.change_settings(|settings| settings.enforcement = PortSettings::ENFORCE_OUTBOUND);
    assert_eq!(send(0x8001, 0), Some(LossCause::PartitionOutbound(PKey(0x8001))));
    exit.set_pkeys(5, &[PKey(1)]);
    assert_eq!(send(0x8001, 0), None);
    exit.set_lane_map(1, [0x0f, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(send(0xffff, 1), Some(LossCause::NoLane { service_level: 1 }));
}

#[test]
fn multicast_follows_the_masks() {
    let subnet = two_hosts();
    let (source, member) = (port(&subnet, "host1"), port(&subnet, "host2"));
    let copies = || source.route_multicast(Lid::FIRST_MULTICAST, DATA).unwrap().destinations;
    assert_eq!(copies(), []);
    source
        .peer()
        .unwrap()
        .node()
        .set_multicast_ports(Lid::FIRST_MULTICAST, PortMask([0b110, 0, 0, 0]));
    assert_eq!(copies(), [member.id()]);
}

#[test]
fn ethernet_finds_a_way_round_a_cut_link() {
    let subnet = running(&leaves_and_spines(), LinkLayer::Roce);
    let (source, destination) = (port(&subnet, "host1"), port(&subnet, "host16"));
    let gid = Gid::from(std::net::IpAddr::from(host_address(15)));
    let first = source.route_to_gid(gid).unwrap();
    subnet.port(first.hops[1].from).unwrap().set_cable_cut(true);
    let second = source.route_to_gid(destination.gid(0).unwrap()).unwrap();
    assert_eq!((second.destination, second.hops.len()), (destination.id(), 4));
    assert_ne!(first.hops, second.hops);
    assert_eq!(source.route_multicast(Lid(0), DATA).unwrap().destinations.len(), 15);
    destination.set_cable_cut(true);
    assert_eq!(source.route_to_gid(gid).unwrap_err().at, destination.peer().unwrap().id());
}

#[test]
fn adapters_can_be_plugged_and_unplugged_without_end() {
    let subnet = two_hosts();
    let host = subnet.host_named("host2").unwrap();
    for _ in 0..limits::SPARE_ADAPTERS + 2 {
        let adapter = host.plug_adapter(&host.unused_device_name(crate::DEVICE_PREFIX), 2).unwrap();
        assert_eq!(adapter.to_string(), "host2 softib1");
        assert!(adapter.ports().all(|port| port.state() == PortState::Initialize));
        assert!(matches!(host.plug_adapter("softib1", 1), Err(PlugError::NameTaken { .. })));
        adapter.unplug();
        assert!(adapter.ports().all(|port| port.state() == PortState::Down));
        assert_eq!(host.adapters().count(), 1);
        assert!(port(&subnet, "host1").route_to_lid(Lid(3), DATA).is_ok());
    }
}

#[test]
fn a_watch_wakes_and_names_the_changed_ports() {
    let subnet = two_hosts();
    let watch = Watch::start(&subnet, Watcher::HcaServer).unwrap();
    watch.take_changed();
    let adapter = port(&subnet, "host2");
    adapter.set_disabled(true);
    let patience = Timespec { tv_sec: 60, tv_nsec: 0 };
    assert_eq!(poll(&mut [PollFd::new(&watch, PollFlags::IN)], Some(&patience)), Ok(1));
    assert_eq!(watch.take_changed(), [adapter.peer().unwrap().id(), adapter.id()]);
    assert_eq!(watch.take_changed(), []);
    subnet.recover();
    assert_eq!(watch.take_changed().len(), 19);
}
