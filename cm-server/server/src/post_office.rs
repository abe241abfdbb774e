//! MADs to and from the MAD server, addressed by paths.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use softib_cm_protocol::Path;
use softib_ipc::broker::Vault;
use softib_ipc::field;
use softib_ipc::store::{Step, Value};
use softib_mad_protocol::{
    self as mad, Address, AgentHandle, EventKind, Expect, MadError, Methods, Ports, Registration,
    Role, StoredClient, StoredPosition,
};
use softib_subnet::Subnet;
use softib_wire::Lid;
use softib_wire::mad::{Class, Mad};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Deposit;
use crate::manager::{Outgoing, Way, path_bits, pkey_index};

/// A question is repeated after this long, so that one lost packet does not fail it.
const RETRY_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Stored {
    position: StoredPosition,
    /// For connection management, and for asking the subnet administrator.
    agents: [AgentHandle; 2],
}

pub enum Delivery {
    Packet(Way, Mad),
    Answer(Mad),
    /// The question that got no answer.
    Silence(Mad),
}

pub struct PostOffice<'a> {
    client: StoredClient,
    agents: [AgentHandle; 2],
    step: &'a Step<'a>,
    subnet: &'a Subnet,
}

impl<'a> PostOffice<'a> {
    pub fn open(
        step: &'a Step<'a>,
        vault: &Vault,
        subnet: &'a Subnet,
        stored: &Value<Stored>,
    ) -> Result<Self, MadError> {
        let position = stored.field(field!(Stored, position));
        let client = StoredClient::open(step, vault, Deposit::MadServer as u32, &position)?;
        let agents = stored.field(field!(Stored, agents));
        if agents.get()[0].is_none() {
            let register = |class, role| {
                let registration = Registration::new(Ports::All, class, role);
                let methods = if role == Role::BOTH { Methods::ALL } else { Methods(0) };
                client.register(step, &Registration { methods, ..registration }).map(|it| it.agent)
            };
            let connections = register(Class::COMMUNICATION, Role::BOTH)?;
            agents.set(
                step,
                &[connections, register(Class::SUBNET_ADMINISTRATION, Role::REQUESTER)?],
            );
        }
        Ok(Self { client, agents: agents.get(), step, subnet })
    }

    pub fn send(&self, Outgoing { way, mad, patience, trace }: Outgoing) -> Result<(), MadError> {
        trace.resume();
        let (agent, expect) = match patience {
            None => (self.agents[0], Expect::Nothing),
            Some(patience) => {
                let retries = patience.as_millis() / RETRY_AFTER.as_millis();
                (self.agents[1], Expect::response(RETRY_AFTER, retries as u32))
            }
        };
        self.client.send(self.step, mad::Outgoing::new(agent, self.address_of(way), expect, mad))
    }

    pub fn receive(&self) -> Result<Option<Delivery>, MadError> {
        Ok(self.client.receive(self.step)?.map(|event| match event.kind {
            EventKind::UNSOLICITED => Delivery::Packet(self.way_of(&event.address), event.mad),
            EventKind::RESPONSE => Delivery::Answer(event.mad),
            _ => Delivery::Silence(event.mad),
        }))
    }

    pub fn is_idle(&self) -> bool {
        self.client.is_idle()
    }

    fn address_of(&self, Way { port, path }: Way) -> Address {
        let mut address = Address::general_services(port, path.remote_lid);
        address.service_level = path.service_level;
        let Some(port) = self.subnet.port(port) else { return address };
        address.pkey_index = pkey_index(port, path.pkey).unwrap_or(0);
        address.path_bits = path_bits(port, &path);
        if !path.is_global() {
            return address;
        }
        let gid_index = port.gid_index(path.local_gid).unwrap_or(0) as u8;
        Address {
            hop_limit: path.hop_limit,
            traffic_class: path.traffic_class,
            flow_label: path.flow_label,
            ..address.with_gid(gid_index, path.remote_gid)
        }
    }

    fn way_of(&self, address: &Address) -> Way {
        let port = self.subnet.port(address.port);
        let base_lid = port.map_or(0, |port| port.lid().0);
        let gid_index = if address.is_global() { address.gid_index } else { 0 };
        let path = Path {
            local_gid: port.and_then(|port| port.gid(gid_index.into())).unwrap_or_default(),
            remote_gid: address.gid,
            flow_label: address.flow_label,
            local_lid: Lid(base_lid | u16::from(address.path_bits)),
            remote_lid: address.lid,
            pkey: port.and_then(|port| port.pkey(address.pkey_index.into())).unwrap_or_default(),
            service_level: address.service_level,
            traffic_class: address.traffic_class,
            hop_limit: if address.is_global() { u8::MAX } else { 0 },
            ..Path::default()
        };
        Way { port: address.port, path }
    }
}

impl AsFd for PostOffice<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.client.as_fd()
    }
}
