//! Runs of MADs from a program on the first host, through the MAD server to whoever answers them.

use std::net::SocketAddr;

use softib_cm_protocol::{ConnectionManager, ListListeners, Path};
use softib_mad_protocol::{Address, Client, Expect, Outgoing, Ports, Registration, Role};
use softib_sdk::cm::Listener;
use softib_wire::cm::{IpHeader, Message, Packet, PortSpace, Request};
use softib_wire::mad::rmpp::{self, RmppHeader, RmppType};
use softib_wire::mad::{Class, Header, MAD_SIZE, Mad, Method, VendorHeader, smp};
use softib_wire::sa::{self, MemberRecord, PathComponents, PathRecord};
use softib_wire::{Layout, Lid, PKey};

use crate::Target;
use crate::fabric::Fabric;

const VENDOR: Class = Class(0x35);
const OUI: u32 = 0x12_3456;
const LISTENING_PORT: u16 = 7471;

/// Sends the input's MADs as they are. Tells whether the server carried them all.
fn send(fabric: &Fabric, class: Class, input: &[u8], address: impl Fn(&Mad) -> Address) -> bool {
    let client = Client::over(fabric.connect()).unwrap();
    let registration = Registration::new(Ports::One(fabric.port(0).id()), class, Role::REQUESTER);
    let agent = client.register(&Registration { rmpp: false, ..registration }).unwrap().agent;
    let mads = input.chunks(MAD_SIZE).map(Mad::from_prefix);
    let count = mads.len() as u64;
    client
        .send_all(mads.map(|mad| Outgoing::new(agent, address(&mad), Expect::Nothing, mad)))
        .unwrap();
    client.statistics(None).unwrap().sent == count
}

/// For the agents of the switch and of both adapters.
pub struct Smps(Fabric);

impl Target for Smps {
    fn start() -> Self {
        Self(Fabric::unmanaged())
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        let get_and_set = |attribute| {
            let directed = |method, path| smp::directed(method, attribute, 0, 1, path).unwrap();
            let by_lid = smp::lid_routed(Method::GET, attribute, 0, 1);
            [by_lid, directed(Method::GET, &[1, 2]), directed(Method::SET, &[1])].map(|mad| mad.0)
        };
        (0x10..=0x1b).map(|attribute| get_and_set(attribute).concat()).collect()
    }

    fn run(&self, input: &[u8]) -> bool {
        let Self(fabric) = self;
        // The last input may have locked the ports, or taken their addresses.
        for port in fabric.subnet.end_ports() {
            port.change_settings(|settings| settings.m_key = 0);
        }
        fabric.subnet.configure_without_manager();
        let (port, lid) = (fabric.port(0).id(), fabric.port(1).lid());
        send(fabric, Class::SUBNET_LID_ROUTED, input, |mad| {
            let is_directed = mad.class() == Class::SUBNET_DIRECTED_ROUTE;
            Address::subnet_management(port, if is_directed { Lid::PERMISSIVE } else { lid })
        })
    }
}

/// For the subnet administrator; and on the second host, for the performance agent, a listener of
/// the CM server and an agent that takes RMPP.
pub struct Mads(Fabric);

impl Mads {
    fn connection_request(&self) -> Mad {
        let [here, there] = [0, 1].map(|host| self.0.port(host));
        let path = Path {
            local_lid: here.lid(),
            remote_lid: there.lid(),
            local_gid: here.gid(0).unwrap(),
            remote_gid: there.gid(0).unwrap(),
            ..Path::default()
        };
        let mut request = Request {
            local_id: 1,
            service: PortSpace::TCP.service(LISTENING_PORT),
            pkey: PKey::DEFAULT,
            mtu: 3,
            primary: path.describe(),
            ..Request::default()
        };
        let [source, destination] = [0, 1].map(|host| self.0.host(host).address().into());
        let header = IpHeader::new(SocketAddr::new(source, 1), destination).to_bytes();
        request.private_data[..IpHeader::SIZE].copy_from_slice(&header);
        Packet { transaction: 1, message: Message::Request(request) }.emit()
    }
}

impl Target for Mads {
    fn start() -> Self {
        Self(Fabric::whole())
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        let plain = |class, method, attribute| Mad::new(Header::new(class, method, attribute, 1));
        let path = PathRecord { source_lid: self.0.port(0).lid(), ..PathRecord::default() };
        let member =
            MemberRecord { port_gid: self.0.port(0).gid(0).unwrap(), ..MemberRecord::default() };
        let singles = [
            self.connection_request(),
            sa::request(Method::GET_TABLE, &path, PathComponents::SOURCE_LID.bits(), 1),
            sa::request(Method::SET, &member, 0x1_30c7, 1),
            plain(Class::SUBNET_ADMINISTRATION, Method::GET_TABLE, 0x11),
            plain(Class::SUBNET_ADMINISTRATION, Method::SET, 0x31),
            plain(Class::PERFORMANCE, Method::SET, 0x12),
        ];
        let first = plain(VENDOR, Method::SET, 0x10)
            .with(&VendorHeader { oui: OUI })
            .with(&RmppHeader::new(RmppType::DATA));
        let transfer = rmpp::segments(&[first.0; 2].concat()).flat_map(|mad| mad.0).collect();
        singles.iter().map(|mad| mad.0.to_vec()).chain([transfer]).collect()
    }

    fn run(&self, input: &[u8]) -> bool {
        let Self(fabric) = self;
        let (port, peer) = (fabric.port(0), fabric.port(1));
        // The last input's listener and agent may not be gone yet.
        let listener = Listener::bind_on(&fabric.host(1), LISTENING_PORT);
        let vendor = Client::over(fabric.host(1).connect().unwrap()).unwrap();
        let registration = Registration::new(Ports::One(peer.id()), VENDOR, Role::AGENT);
        let _ = vendor.register(&Registration { oui: OUI, ..registration });

        let is_carried = send(fabric, Class::PERFORMANCE, input, |mad| {
            let is_query = mad.class() == Class::SUBNET_ADMINISTRATION;
            let lid = if is_query { port.settings().sm_lid } else { peer.lid() };
            Address::general_services(port.id(), lid)
        });
        fabric.connect::<ConnectionManager>().call(&ListListeners::default().into()).unwrap();
        if let Ok(Some(request)) = listener.and_then(|listener| listener.try_next_request()) {
            let _ = request.reject(b"no");
        }
        is_carried
    }
}
