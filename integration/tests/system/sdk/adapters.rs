//! Adapters and ports: queries, changes and hot-plug.

use softib_integration::DEADLINE;
use softib_sdk::protocol::{LinkLayer, ModifyAdapter, ModifyPort, PortState};
use softib_sdk::*;

use super::rig::*;

#[test]
fn a_port_has_an_address_of_its_link_layer() {
    let infiniband = Rig::new("");
    let context = infiniband.host("host2").open().unwrap();
    let port = context.query_port(1).unwrap();
    assert_eq!(
        (port.state, port.link_layer, port.pkeys[0]),
        (PortState::Active, LinkLayer::InfiniBand, PKey::DEFAULT)
    );
    assert!(port.lid.is_unicast() && port.gids[0] == Gid::new(Gid::DEFAULT_PREFIX, port.guid));
    [0, 2].into_iter().for_each(|port| drop(refused(context.query_port(port), "no-such-port")));

    let ethernet = Rig::new("--link roce");
    let host = ethernet.host("host2");
    let port = host.open().unwrap().query_port(1).unwrap();
    assert_eq!((port.link_layer, port.lid), (LinkLayer::Ethernet, Lid(0)));
    assert!(port.gids.contains(&std::net::IpAddr::from(host.address()).into()));
}

#[test]
fn changes_to_an_adapter_and_a_port_are_seen_by_other_contexts() {
    const VENDOR_CLASS_SUPPORTED: u32 = 1 << 20;
    let rig = Rig::new("");
    let [changer, observer] = [(); 2].map(|()| rig.host("host1").open().unwrap());
    changer
        .modify(ModifyAdapter { system_image: Some(Guid(77)), description: Some("renamed".into()) })
        .unwrap();
    let attributes = observer.query().unwrap();
    assert_eq!((attributes.system_image, &*attributes.description), (Guid(77), "renamed"));
    changer
        .modify_port(ModifyPort {
            port: 1,
            set_capabilities: VENDOR_CLASS_SUPPORTED,
            ..Default::default()
        })
        .unwrap();
    assert_ne!(observer.query_port(1).unwrap().capabilities & VENDOR_CLASS_SUPPORTED, 0);
}

#[test]
fn a_port_s_changes_raise_events() {
    let (rig, subnet) = Rig::unmanaged();
    let node = rig.node("host1");
    let port = subnet.port_with_lid(node.context.query_port(1).unwrap().lid).unwrap();
    port.set_pkeys(1, &[PKey(0x8005)]);
    assert_eq!(node.event(EventKind::PKeyChanged).port, 1);
    assert_eq!(node.context.query_port(1).unwrap().pkeys[1], PKey(0x8005));
    port.set_cable_cut(true);
    node.event(EventKind::PortError);
    assert_eq!(node.context.query_port(1).unwrap().state, PortState::Down);
    port.set_cable_cut(false);
    subnet.configure_without_manager();
    node.event(EventKind::PortActive);
}

#[test]
fn events_carry_an_object_s_imported_data() {
    let rig = Rig::new("");
    let [end, _peer] = rig.pair(RC);
    end.import_data(0xfeed).unwrap();
    let data = end.export_data().unwrap();
    assert_eq!((data.user_data, data.number, data.rings.len()), (0xfeed, end.number().0, 2));
    end.modify(Changes::to(QueuePairState::SendQueueDrained).notify_when_drained(true)).unwrap();
    assert_eq!(end.node.event(EventKind::SendQueueDrained).user_data, 0xfeed);
}

/// The next arrival or removal, as `+name` or `-name`.
fn next_change(subscription: &mut Subscription<String>) -> String {
    loop {
        match subscription.wait(DEADLINE).unwrap() {
            Notice::Added(name) => return format!("+{name}"),
            Notice::Removed(name) => return format!("-{name}"),
            _ => {}
        }
    }
}

#[test]
fn an_added_adapter_is_announced_carries_data_and_leaves_when_unused() {
    let (rig, subnet) = Rig::unmanaged();
    let host = rig.host("host1");
    let mut subscription = host.subscribe(|adapter| adapter.name.clone()).unwrap();
    assert_eq!(subscription.adapters().count(), 1);
    assert_eq!(host.add_adapter(Some("extra"), 2).unwrap().ports, 2);
    assert_eq!(next_change(&mut subscription), "+extra");
    refused(host.add_adapter(Some("extra"), 1), "cannot-add-adapter");
    {
        subnet.configure_without_manager();
        let node = Node::new(host.open_adapter("extra").unwrap());
        let [one, other] = pair(&[node, rig.node("host2")], RC, &PathOptions::default());
        one.reaches(&other);
        refused(host.remove_adapter("extra", false), "adapter-in-use");
        other.reaches(&one);
    }
    host.remove_adapter("extra", false).unwrap();
    assert_eq!(next_change(&mut subscription), "-extra");
    refused(host.open_adapter("extra"), "no-such-adapter");
}

#[test]
fn a_forced_removal_is_fatal_to_its_users_who_can_still_clean_up() {
    let rig = Rig::new("");
    let [user, peer] =
        pair(&rig.nodes(), RC, &PathOptions { timeout: 8, ..PathOptions::default() });
    user.expect_message(8);
    rig.host("host1").remove_adapter(&user.node.context.attributes().info.name, true).unwrap();
    user.node.event(EventKind::AdapterFatal);
    let _ = user.node.failed(Status::Flushed);
    refused(user.node.context.protection_domain(), "adapter-gone");
    peer.fails(Request::send(b"anyone?"), Status::RetriesExceeded);
    user.raw().destroy().unwrap();
    user.node.completions.raw().destroy().unwrap();
    assert_eq!(rig.host("host1").adapters().unwrap(), []);
}
