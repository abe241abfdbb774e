//! Subnet and performance management, as adapters and switches answer them.

use softib_integration::wait_until;
use softib_sdk::mad::wire::performance::{ExtendedPortCounters, PortCounters};
use softib_sdk::mad::wire::smp::*;
use softib_sdk::mad::wire::*;
use softib_sdk::mad::{Address, Agent, Failure, Port, PortId, Refusal, Role};
use softib_sdk::{Error, Lid, PKey};

use super::rig::{BRIEF, PATIENT, Rig, next};

const SWITCH: &[u8] = &[1];
const PEER: &[u8] = &[1, 2];

/// Does a manager's work, as far as SMPs need it: the first host has LID 1, the switch LID 3.
fn unmanaged_rig() -> Rig {
    let rig = Rig::new("--sm none");
    for (path, lid) in [(&[][..], 1), (PEER, 2), (SWITCH, 3)] {
        rig.one.change(path, 0, |port: &mut PortInfo| {
            (port.lid, port.manager_lid) = (Lid(lid), Lid(1))
        });
    }
    rig.one.change(SWITCH, 0, |table: &mut LinearForwardingTable| {
        table.ports[1..4].copy_from_slice(&[1, 2, 0])
    });
    rig.one.change(SWITCH, 0, |switch: &mut SwitchInfo| switch.linear_table_top = Lid(3));
    rig
}

fn manager(rig: &Rig) -> Agent {
    rig.one
        .port
        .register(&rig.one.port.registration(Class::SUBNET_LID_ROUTED, Role::MANAGER))
        .unwrap()
}

#[test]
fn directed_routes_reach_each_node_and_record_the_way_back() {
    let rig = Rig::new("--sm none");
    let own: NodeInfo = rig.two.get(&[], 0);
    assert_eq!(rig.one.get::<NodeInfo>(PEER, 0), own);
    let switch: NodeInfo = rig.two.get(SWITCH, 0);
    assert_eq!((switch.node_type, switch.local_port), (NodeType::SWITCH, 2));

    let response = rig
        .one
        .directed(&directed(Method::GET, NodeInfo::ID, 0, 0, PEER).unwrap(), PATIENT)
        .unwrap();
    let route = DirectedRoute::of(&response);
    assert_eq!(
        (route.returning, route.hop_pointer, &route.return_path[1..3]),
        (true, 0, &[1, 1][..])
    );

    let through_an_adapter = directed(Method::GET, NodeInfo::ID, 0, 0, &[1, 2, 1]).unwrap();
    assert!(matches!(
        rig.one.directed(&through_an_adapter, BRIEF),
        Err(Error::Mad(Failure::TimedOut))
    ));
    rig.fabric.explanation("mad-dropped").mentions("host2").mentions("cannot forward");
}

#[test]
fn routes_by_lid_follow_the_tables_and_combine_with_directed_ones() {
    let rig = unmanaged_rig();
    let peer: NodeInfo = rig.two.get(&[], 0);
    let ask = |lid, mad: Mad, retries| {
        let address = Address::subnet_management(rig.one.port.id(), Lid(lid));
        rig.one
            .prober
            .request(address, &mad.0, retries)
            .map(|response| response.mad.get::<NodeInfo>())
    };
    let by_lid = lid_routed(Method::GET, NodeInfo::ID, 0, 0);
    assert_eq!(ask(2, by_lid, PATIENT).unwrap(), peer);
    let lid_first = directed(Method::GET, NodeInfo::ID, 0, 0, &[2])
        .unwrap()
        .with(&DirectedLids { source: Lid(1), destination: Lid::PERMISSIVE });
    assert_eq!(ask(3, lid_first, PATIENT).unwrap(), peer);
    let lid_last = directed(Method::GET, NodeInfo::ID, 0, 0, &[1])
        .unwrap()
        .with(&DirectedLids { source: Lid::PERMISSIVE, destination: Lid(2) });
    assert_eq!(ask(0xffff, lid_last, PATIENT).unwrap(), peer);

    rig.one.change(SWITCH, 0, |table: &mut LinearForwardingTable| table.ports[2] = 0xff);
    assert!(ask(2, by_lid, BRIEF).is_err());
    rig.fabric.explanation("mad-dropped").mentions("no forwarding entry for LID 2");
}

#[test]
fn port_states_advance_in_order_and_a_refused_set_changes_nothing() {
    let rig = Rig::new("--sm none");
    rig.one.change(&[], 0, |port: &mut PortInfo| port.state = LinkState::DOWN);
    let before: PortInfo = rig.one.get(&[], 0);
    assert_eq!(before.state, LinkState::INITIALIZE);
    for wrong in [
        PortInfo { state: LinkState::ACTIVE, ..before },
        PortInfo { neighbor_mtu: 6, ..before },
        PortInfo { manager_lid: Lid::FIRST_MULTICAST, ..before },
    ] {
        assert_eq!(
            rig.one.try_set(&[], 0, &PortInfo { lid: Lid(77), ..wrong }),
            Status::INVALID_VALUE
        );
        assert_eq!(rig.one.get::<PortInfo>(&[], 0), before);
    }
    for state in [LinkState::ARMED, LinkState::ACTIVE] {
        rig.one.change(&[], 0, |port: &mut PortInfo| port.state = state);
        assert_eq!(rig.one.get::<PortInfo>(&[], 0).state, state);
    }
}

#[test]
fn tables_keep_what_a_manager_writes_and_have_an_end() {
    let rig = Rig::new("--sm none");
    fn check<A: Part + Attribute + PartialEq + std::fmt::Debug>(
        rig: &Rig,
        path: &[u8],
        [inside, beyond]: [u32; 2],
        value: A,
    ) {
        assert_eq!(rig.one.try_set(path, inside, &value), Status::SUCCESS);
        assert_eq!(rig.one.get::<A>(path, inside), value);
        assert_eq!(rig.one.try_set(path, beyond, &value), Status::INVALID_VALUE);
    }
    let pkeys = PKeyTable { pkeys: std::array::from_fn(|index| PKey(0x8001 + index as u16)) };
    check(&rig, PEER, [1, 2], pkeys);
    check(&rig, SWITCH, [2 << 16, 2 << 16 | 1], pkeys);
    check(
        &rig,
        SWITCH,
        [0x102, 0xff02],
        LaneMappingTable { lanes: std::array::from_fn(|level| level as u8 % 3) },
    );
    check(
        &rig,
        SWITCH,
        [700, 768],
        LinearForwardingTable { ports: std::array::from_fn(|lid| lid as u8 % 3) },
    );
    check(&rig, SWITCH, [31, 32], MulticastForwardingTable { port_masks: [0b110; 32] });
    let mut arbitration = ArbitrationTable::default();
    arbitration.entries[7] = ArbitrationEntry { lane: 3, weight: 200 };
    check(&rig, PEER, [3 << 16, 4 << 16], arbitration);
    assert_eq!(rig.one.try_set(PEER, 0, &SwitchInfo::default()), Status::UNSUPPORTED_ATTRIBUTE);
}

#[test]
fn a_trap_repeats_until_it_is_repressed() {
    let rig = unmanaged_rig();
    let manager = manager(&rig);
    rig.one.change(SWITCH, 0, |switch: &mut SwitchInfo| switch.port_state_change = true);
    assert!(!rig.one.get::<SwitchInfo>(SWITCH, 0).port_state_change);
    rig.one
        .change(SWITCH, 2, |port: &mut PortInfo| port.physical_state = PhysicalLinkState::DISABLED);

    let trap = next(&manager);
    let notice: Notice = trap.mad.data();
    assert_eq!(
        (notice.trap, notice.details()),
        (TrapNumber::LINK_STATE_CHANGED, LinkStateDetails { switch_lid: Lid(3) })
    );
    assert!(rig.one.get::<SwitchInfo>(SWITCH, 0).port_state_change);
    rig.fabric.kill("mad");
    while manager.receive(std::time::Duration::ZERO).unwrap().is_some() {}
    assert_eq!(next(&manager).mad, trap.mad);

    // The node takes the first repress. The second finds no trap, and so is left over.
    let observer = softib_sdk::mad::connect(&rig.one.host).unwrap();
    let counts = || (0..64).filter_map(|port| observer.statistics(Some(PortId(port))).ok());
    let total = || counts().map(|counts| counts.unclaimed).sum::<u64>();
    let before = total();
    for left_over in 0..2 {
        manager.send(trap.address, &trap.mad.response(Status::SUCCESS).0).unwrap();
        rig.one.port.own_statistics().expect("a call returns once all before it is done");
        assert_eq!(total() - before, left_over);
    }
}

#[test]
fn a_second_manager_is_announced_and_can_be_asked() {
    let rig = unmanaged_rig();
    let manager = manager(&rig);
    let second = Port::open(&rig.two.host, None, 1).unwrap();
    let responder =
        second.register(&second.registration(Class::SUBNET_DIRECTED_ROUTE, Role::MANAGER)).unwrap();
    second.claim_for_manager().unwrap();
    assert!(matches!(
        rig.two.port.claim_for_manager(),
        Err(Error::MadRefused(Refusal::ManagerPresent))
    ));
    let details: LocalChangeDetails = next(&manager).mad.data::<Notice>().details();
    assert_eq!(
        (details.lid, details.capability_mask & capability::IS_SUBNET_MANAGER),
        (Lid(2), capability::IS_SUBNET_MANAGER)
    );

    let info = ManagerInfo { priority: 9, state: ManagerState::STANDBY, ..ManagerInfo::default() };
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(rig.one.get::<ManagerInfo>(PEER, 0), info));
        let request = next(&responder);
        responder
            .send(request.address, &request.mad.response(Status::SUCCESS).with(&info).0)
            .unwrap();
    });
    drop((second, responder));
    wait_until("the port to be free", || {
        rig.one.get::<PortInfo>(PEER, 0).capability_mask & capability::IS_SUBNET_MANAGER == 0
    });
}

#[test]
fn an_m_key_protects_a_port_until_its_lease_runs_out() {
    const KEY: u64 = 0x5ec2e7;
    let rig = unmanaged_rig();
    let manager = manager(&rig);
    let ask = |method, m_key, info: &PortInfo, retries| {
        let request = directed(method, PortInfo::ID, 0, 0, PEER)
            .unwrap()
            .with(info)
            .with(&ManagementKey { m_key });
        rig.one.directed(&request, retries).map(|response| response.get::<PortInfo>())
    };
    let locked = PortInfo { m_key: KEY, m_key_protection: 1, ..rig.one.get(PEER, 0) };
    ask(Method::SET, 0, &locked, PATIENT).unwrap();
    assert_eq!(ask(Method::GET, 0, &locked, PATIENT).unwrap().m_key, 0);
    assert!(ask(Method::SET, 1, &PortInfo { lid: Lid(9), ..locked }, BRIEF).is_err());
    let seen = ask(Method::GET, KEY, &locked, PATIENT).unwrap();
    assert_eq!((seen.m_key, seen.lid, seen.m_key_violations), (KEY, Lid(2), 1));
    let notice: Notice = next(&manager).mad.data();
    assert_eq!((notice.trap, notice.details::<BadMKeyDetails>().m_key), (TrapNumber::BAD_M_KEY, 1));
    rig.fabric.explanation("m-key").mentions("host2");

    ask(
        Method::SET,
        KEY,
        &PortInfo { m_key_protection: 2, m_key_lease_period: 1, ..locked },
        PATIENT,
    )
    .unwrap();
    assert!(ask(Method::GET, 0, &locked, BRIEF).is_err());
    wait_until("the lease to run out", || {
        ask(Method::GET, 0, &locked, BRIEF).is_ok_and(|info| info.m_key == KEY)
    });
}

#[test]
fn counters_count_the_packets_that_pass_and_can_be_cleared() {
    let rig = Rig::new("");
    let agent = rig
        .one
        .port
        .register(&rig.one.port.registration(Class::PERFORMANCE, Role::REQUESTER))
        .unwrap();
    let address = rig.forward();
    let ask = |method, attribute, data: &[u8]| {
        let mut request = Mad::new(Header::new(Class::PERFORMANCE, method, attribute, 0));
        request.0[64..][..data.len()].copy_from_slice(data);
        agent.request(address, &request.0, PATIENT).unwrap().mad
    };
    let everything =
        ExtendedPortCounters { port: 1, select: 0xff, ..Default::default() }.to_bytes();
    // A sweep may pass meanwhile; an attempt without one shows exactly the test's own packets.
    wait_until("the exact counts", || {
        ask(Method::SET, ExtendedPortCounters::ID, &everything);
        let plain: PortCounters = ask(Method::GET, PortCounters::ID, &everything).get();
        let extended: ExtendedPortCounters =
            ask(Method::GET, ExtendedPortCounters::ID, &everything).get();
        (plain.received_packets, plain.transmitted_words) == (1, 72)
            && (extended.received_unicast, extended.received_words) == (2, 144)
    });
    assert_eq!(ask(Method::GET, PortCounters::ID, &[0, 9]).header().status, Status::INVALID_VALUE);
    assert_eq!(ask(Method::GET, 0x77, &[]).header().status, Status::UNSUPPORTED_ATTRIBUTE);
}
