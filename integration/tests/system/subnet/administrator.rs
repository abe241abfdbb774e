use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use softib_integration::{DEADLINE, Fabric, Sandbox, wait_until};
use softib_sdk::Location;
use softib_sdk::mad::{Address, Agent, Expect, Outgoing, Port, Retries, Role};
use softib_wire::mad::rmpp::{RmppHeader, RmppType};
use softib_wire::mad::smp::{self, LinearForwardingTable};
use softib_wire::mad::{Attribute, Class, Mad, Method, Part, Status};
use softib_wire::sa::*;
use softib_wire::{Gid, Guid, Lid, PKey, QKey};

use super::rig::{TREE, field, start_with_file, tool, try_pingpong};

const PATIENT: Retries = Retries { timeout: DEADLINE, count: 0 };
const GROUP: Gid = Gid(0xff12_0000_0000_0000_0000_0000_0000_0007_u128.to_be_bytes());
const FIRST_FREE_LID: Lid = Lid(0xc001);

/// A client of the administrator on `host1` of `TREE`, where host N has LID N.
struct Rig {
    agent: Agent,
    port: Port,
    manager: Lid,
    fabric: Fabric,
}

impl Rig {
    fn new() -> Self {
        Self::on(TREE, Lid(9))
    }

    fn on(options: &str, manager: Lid) -> Self {
        let fabric = Fabric::for_this_process(options);
        let hosts = softib_sdk::Fabric::at(Location::at(fabric.directory())).unwrap();
        let port = Port::open(&hosts.host("host1").unwrap(), None, 1).unwrap();
        let agent = port
            .register(&port.registration(Class::SUBNET_ADMINISTRATION, Role::REQUESTER))
            .unwrap();
        Self { agent, port, manager, fabric }
    }

    fn exchange(&self, request: &Mad) -> Vec<u8> {
        let address = Address::general_services(self.port.id(), self.manager);
        self.agent.request(address, &request.0, PATIENT).unwrap().bytes().into()
    }

    fn ask<R: Record + Part>(&self, method: Method, record: R, mask: u64) -> Result<R, Status> {
        let response = Mad::from_prefix(&self.exchange(&request(method, &record, mask, 0)));
        Some(response.header().status)
            .filter(|status| *status != Status::SUCCESS)
            .map_or(Ok(response.get()), Err)
    }

    fn list<R: Record + Part>(&self, record: R, mask: u64) -> Vec<R> {
        table(&self.exchange(&request(Method::GET_TABLE, &record, mask, 0))).collect()
    }

    fn gid(&self, host: u16) -> Gid {
        let node = self
            .ask(Method::GET, NodeRecord { lid: Lid(host), ..NodeRecord::default() }, 1)
            .unwrap();
        Gid::new(Gid::DEFAULT_PREFIX, node.info.port_guid)
    }

    fn membership(
        &self,
        method: Method,
        host: u16,
        join_state: JoinState,
    ) -> Result<MemberRecord, Status> {
        let record = MemberRecord {
            group_gid: GROUP,
            port_gid: self.gid(host),
            join_state,
            qkey: QKey(7),
            pkey: PKey::DEFAULT,
            ..MemberRecord::default()
        };
        self.ask(method, record, (MemberComponents::MEMBERSHIP | MemberComponents::CREATION).bits())
    }

    /// The hosts that a packet from `sender` reaches, by the switches' own tables.
    fn receivers(&self, sender: u16) -> Vec<u16> {
        let links = self.list(LinkRecord::default(), 0);
        let tables = self.list(MulticastTableRecord::default(), 0);
        let mut arrivals: Vec<_> =
            links.iter().filter(|link| link.from_lid == Lid(sender)).collect();
        let mut reached = Vec::new();
        while let Some(arrival) = arrivals.pop() {
            reached.push(arrival.to_lid.0);
            assert!(reached.len() <= links.len(), "the tables have a cycle");
            let table = tables.iter().find(|table| table.lid == arrival.to_lid);
            let mask = table.map_or(0, |table| table.table.port_masks[1]) & !(1 << arrival.to_port);
            arrivals.extend(
                links.iter().filter(|link| {
                    link.from_lid == arrival.to_lid && mask >> link.from_port & 1 != 0
                }),
            );
        }
        reached.retain(|lid| *lid <= 8);
        reached.sort_unstable();
        reached
    }
}

#[test]
fn a_path_fits_its_route_and_the_wishes() {
    let rig = Rig::new();
    let ends =
        PathRecord { source_gid: rig.gid(1), destination_gid: rig.gid(8), ..PathRecord::default() };
    let ask = |path, more: PathComponents| {
        rig.ask(
            Method::GET,
            path,
            (PathComponents::SOURCE_GID | PathComponents::DESTINATION_GID | more).bits(),
        )
    };
    let path = ask(ends, PathComponents::empty()).unwrap();
    assert_eq!((path.source_lid, path.destination_lid, path.pkey), (Lid(1), Lid(8), PKey::DEFAULT));
    assert_eq!((path.mtu, path.rate.megabits()), (5, 100_000));

    let mtu = PathComponents::MTU | PathComponents::MTU_SELECTOR;
    assert_eq!(
        ask(PathRecord { mtu: 4, mtu_selector: Selector::LESS_THAN, ..ends }, mtu).unwrap().mtu,
        3
    );
    for (impossible, more) in [
        (PathRecord { mtu: 5, mtu_selector: Selector::GREATER_THAN, ..ends }, mtu),
        (PathRecord { pkey: PKey(0x8001), ..ends }, PathComponents::PKEY),
        (
            PathRecord { destination_gid: Gid::new(Gid::DEFAULT_PREFIX, Guid(1)), ..ends },
            PathComponents::empty(),
        ),
    ] {
        assert_eq!(ask(impossible, more), Err(status::NO_RECORDS));
    }
    assert_eq!(rig.list(ends, 0).len(), 14 * 14);
}

#[test]
fn a_path_has_the_rate_of_its_slowest_link() {
    let fabric =
        start_with_file(include_str!("../../../../services/topology/tests/files/cluster.topo"), "");
    let rate = |ends| {
        field(&tool(&fabric, "node7", format!("saquery --src-to-dst {ends}")).stdout, "rate")
            .to_owned()
    };
    // 100 Gb/s over the adapter's two lanes; 40 to the far adapter.
    assert_eq!([rate("1:2"), rate("1:4")], ["0x90", "0x87"]);
}

#[test]
fn a_group_reaches_its_members_and_ends_with_the_last() {
    let rig = Rig::new();
    assert_eq!(rig.membership(Method::SET, 1, JoinState::NON_MEMBER), Err(status::INVALID_REQUEST));
    for host in [1, 4, 8] {
        assert_eq!(
            rig.membership(Method::SET, host, JoinState::FULL).unwrap().group_lid,
            FIRST_FREE_LID
        );
    }
    rig.membership(Method::SET, 5, JoinState::SEND_ONLY_NON_MEMBER).unwrap();
    assert_eq!([rig.receivers(1), rig.receivers(5)], [vec![4, 8], vec![1, 4, 8]]);

    rig.fabric.kill("sm");
    assert_eq!(rig.receivers(8), [1, 4]);
    rig.membership(Method::DELETE, 4, JoinState::FULL).unwrap();
    assert_eq!(rig.membership(Method::DELETE, 4, JoinState::FULL), Err(status::INVALID_REQUEST));
    assert_eq!(rig.receivers(8), [1]);

    for host in [1, 8] {
        rig.membership(Method::DELETE, host, JoinState::FULL).unwrap();
    }
    assert_eq!(rig.receivers(5), [0; 0]);
    rig.fabric.kill("sm");
    assert_eq!(rig.list(MemberRecord::default(), 0).len(), 1, "only the broadcast group is left");
    assert_eq!(rig.membership(Method::SET, 2, JoinState::FULL).unwrap().group_lid, FIRST_FREE_LID);
}

#[test]
fn each_join_and_leave_takes_effect_once_while_the_manager_is_killed() {
    let rig = Rig::new();
    let killer = rig.fabric.keep_killing(&["sm"]);
    while killer.kills() < 5 {
        for method in [Method::SET, Method::DELETE] {
            assert_eq!(
                rig.membership(method, 3, JoinState::FULL).unwrap().group_lid,
                FIRST_FREE_LID
            );
        }
    }
    killer.stop();
    assert_eq!(rig.list(MemberRecord::default(), 0).len(), 1);
}

#[test]
fn a_long_reply_arrives_whole_when_the_manager_is_killed_in_the_middle() {
    let rig = Rig::on("--topology fat-tree:72", Lid(73));
    let paths = || rig.list(PathRecord::default(), 0);
    let whole = paths();
    assert!(whole.len() > 4096, "the reply must not fit the channel to the MAD server");
    let pids = ["sm", "mad"].map(|name| rig.fabric.service(name).pid.unwrap() as i32);
    let [manager, carrier] =
        pids.map(|pid| pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap());
    // The supervisor replaces a server that stays stopped, which spoils the aim but not the outcome.
    let signal = |process, signal| _ = pidfd_send_signal(process, signal);
    let manager_sleeps = || {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", pids[0]));
        status.map_or(true, |status| status.contains(") S "))
    };
    let sent = || rig.port.own_statistics().unwrap().sent;

    let before = sent();
    signal(&manager, Signal::STOP);
    std::thread::scope(|scope| {
        let asker = scope.spawn(paths);
        wait_until("the query to be sent", || sent() > before);
        signal(&carrier, Signal::STOP);
        signal(&manager, Signal::CONT);
        wait_until("the manager to wait for room", manager_sleeps);
        signal(&manager, Signal::KILL);
        signal(&carrier, Signal::CONT);
        assert!(asker.join().unwrap() == whole);
    });
    assert_eq!(rig.list(NodeRecord { lid: Lid(1), ..NodeRecord::default() }, 1).len(), 1);
}

#[test]
fn a_flood_of_queries_holds_up_only_its_sender() {
    const FLOOD: u64 = 300;
    let rig = Rig::new();
    let service = ServiceRecord { gid: rig.gid(1), ..ServiceRecord::default() };
    let hosts = softib_sdk::Fabric::at(Location::at(rig.fabric.directory())).unwrap();
    let host = hosts.host("host1").unwrap();
    let address = Address::general_services(rig.port.id(), rig.manager);
    let send = |queries: Vec<Mad>, expect| {
        let client = softib_sdk::mad::connect(&host).unwrap();
        let registration = rig.port.registration(Class::SUBNET_ADMINISTRATION, Role::REQUESTER);
        let agent = client.register(&registration).unwrap().agent;
        let outgoing = |query| Outgoing::new(agent, address, expect, query);
        client.send_all(queries.into_iter().map(outgoing)).unwrap();
        // The reply to a call comes after the server has dealt with all that was posted.
        client.statistics(None).unwrap();
        client
    };

    let pid = rig.fabric.service("sm").pid.unwrap() as i32;
    let manager = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap();
    pidfd_send_signal(&manager, Signal::STOP).unwrap();
    wait_until("the manager to stop", || {
        let status = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        status.map_or(true, |status| status.contains(") T "))
    });
    let register = |id| request(Method::SET, &ServiceRecord { id, ..service }, 0b11, id);
    let _flooder = send((0..FLOOD).map(register).collect(), Expect::Nothing);
    rig.fabric.kill("mad");
    let list = request(Method::GET_TABLE, &service, 0, 0);
    let other = send(vec![list], Expect::response(DEADLINE, 0));
    _ = pidfd_send_signal(&manager, Signal::CONT);

    let answer = other.wait(Some(DEADLINE)).unwrap().unwrap();
    let served_before = table::<ServiceRecord>(answer.bytes()).count();
    // The supervisor replaces a server that stays stopped, and its successor begins on the flood.
    let was_replaced = rig.fabric.service("sm").pid != Some(pid as u32);
    assert!(served_before <= 9 || was_replaced, "{served_before} queries came first");
    wait_until("the whole flood to be served", || rig.list(service, 0).len() == FLOOD as usize);
}

#[test]
fn a_query_of_many_segments_gets_one_response() {
    let rig = Rig::new();
    let query = request(Method::GET_MULTI, &PathRecord::default(), 0, 0);
    let long = [&query.with(&RmppHeader::new(RmppType::DATA)).0[..], &[0; 5000]].concat();
    let address = Address::general_services(rig.port.id(), rig.manager);
    let response = rig.agent.request(address, &long, PATIENT).unwrap();
    assert_eq!(response.mad.header().status, Status::UNSUPPORTED_METHOD);
}

#[test]
fn a_service_is_listed_until_it_is_withdrawn() {
    let rig = Rig::new();
    let service =
        ServiceRecord { id: 42, gid: rig.gid(1), name: [b'x'; 64], ..ServiceRecord::default() };
    let registered = rig.ask(Method::SET, service, 0b11).unwrap();
    rig.ask(Method::SET, ServiceRecord { id: 43, lease: 0, ..service }, 0b1_0011).unwrap();
    rig.fabric.kill("sm");
    assert_eq!(rig.list(service, 0), [registered]);
    rig.ask(Method::DELETE, service, 0b11).unwrap();
    assert_eq!(rig.ask(Method::GET, service, 1), Err(status::NO_RECORDS));
}

#[test]
fn saquery_lists_every_kind_of_record() {
    let fabric = Fabric::start(TREE);
    for (query, title, count) in [
        ("NR", "NodeRecord dump", 14),
        ("LR", "LinkRecord dump", 32),
        ("PIR", "PortInfoRecord dump", 8 + 4 * 7 + 2 * 5),
        ("-s", "PortInfoRecord dump", 1),
        ("SWIR", "SwitchInfoRecord dump", 6),
        ("SMIR", "SMInfoRecord dump", 1),
        ("LFTR", "LFT Record dump", 6),
        ("PKTR 1", "PKeyTableRecord dump", 2),
        ("GIR", "GUIDInfo Record dump", 14),
        ("SL2VL 13/1", "SL2VLTableRecord dump", 5),
        ("VLAR 1", "VLArbTableRecord dump", 2),
        ("-g", "MCMemberRecord group dump", 1),
    ] {
        let output = tool(&fabric, "host8", format!("saquery {query}"));
        assert_eq!(output.stdout.matches(title).count(), count, "{output}");
    }
}

#[test]
fn every_odd_query_gets_a_response() {
    let rig = Rig::new();
    let mut seed = 1u64;
    let mut random = || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        seed >> 24
    };
    for attribute in (0..0x40).chain([0xf3]) {
        for method in
            [Method::GET, Method::SET, Method::GET_TABLE, Method::DELETE, Method::GET_MULTI]
        {
            let mut query = request(method, &PathRecord::default(), random() & random(), 0);
            query.0[16..18].copy_from_slice(&u16::to_be_bytes(attribute));
            query.0[DATA_OFFSET..].fill_with(|| (random() & random()) as u8);
            assert_eq!(Mad::from_prefix(&rig.exchange(&query)).header().method, method.response());
        }
    }
    assert_eq!(rig.fabric.service("sm").restarts, 0);
}

#[test]
fn a_wrong_table_loses_packets() {
    // The manager does not read tables back, so nothing mends this one.
    let fabric = Fabric::start_in(Sandbox::as_own_user(), "");
    let hosts = softib_sdk::Fabric::at(Location::at(fabric.directory())).unwrap();
    let port = Port::open(&hosts.host("host1").unwrap(), None, 1).unwrap();
    let agent =
        port.register(&port.registration(Class::SUBNET_DIRECTED_ROUTE, Role::REQUESTER)).unwrap();
    let mut ports = [0xff; 64];
    ports[1..=3].copy_from_slice(&[0xff, 2, 0]);
    let write = smp::directed(Method::SET, LinearForwardingTable::ID, 0, 0, &[1]).unwrap();
    agent
        .request(
            Address::directed(port.id()),
            &write.with(&LinearForwardingTable { ports }).0,
            PATIENT,
        )
        .unwrap();

    let (_server, client) = try_pingpong(&fabric, "host1", "host2");
    client.says("retry counter exceeded");
    fabric.softib("why").succeeds().prints("switch \"switch1\" has no forwarding entry for LID 1");
}
