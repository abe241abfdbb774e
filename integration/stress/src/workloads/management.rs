//! Management datagrams: a node's agent is asked, and two agents exchange long messages.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use softib_sdk::mad::wire::rmpp::{RmppHeader, RmppType};
use softib_sdk::mad::wire::{Attribute, Class, Header, Mad, Method, Status, VendorHeader, smp};
use softib_sdk::mad::{
    Address, Agent, Dispatch, Message, Port, Registration, Retries, Role, Sender,
};
use softib_sdk::{Guid, Lid};

use crate::dice::{self, same_bytes};
use crate::{PATIENCE, Setting, Workload};

/// A vendor's class that has RMPP.
const CLASS: Class = Class(0x35);
const OUI: u32 = 0x12_3456;
const ATTRIBUTE: u16 = 0x10;
const MOST_BYTES: usize = 2000;

pub struct Management {
    port: Port,
    prober: Agent,
    client: Agent,
    _mirror: Agent,
    peer: (Lid, Guid),
    retries: Retries,
}

impl Management {
    pub fn new(setting: &Setting) -> Result<Self> {
        let (near, far) = (setting.fabric.host("host1")?, setting.fabric.host("host2")?);
        let (port, far_port) = (Port::open(&near, None, 1)?, Port::open(&far, None, 1)?);
        let vendor =
            |port: &Port, role| Registration { oui: OUI, ..port.registration(CLASS, role) };
        let adapter = far.open()?;
        Ok(Self {
            prober: port
                .register(&port.registration(Class::SUBNET_DIRECTED_ROUTE, Role::REQUESTER))?,
            client: port.register(&vendor(&port, Role::REQUESTER))?,
            _mirror: far_port.serve(
                &vendor(&far_port, Role::AGENT),
                Dispatch::Offloaded,
                mirror,
            )?,
            peer: (adapter.query_port(1)?.lid, adapter.attributes().info.guid),
            // Without packet faults there is no second try: a kill must lose nothing.
            retries: match setting.is_lossy {
                true => Retries { timeout: Duration::from_millis(100), count: 1000 },
                false => Retries { timeout: PATIENCE, count: 0 },
            },
            port,
        })
    }

    /// Asks `host2`, at the second port of the switch, who it is.
    fn probe(&self) -> Result<()> {
        let request = smp::directed(Method::GET, smp::NodeInfo::ID, 0, 0, &[1, 2])
            .context("the path is too long")?;
        let response =
            self.prober.request(Address::directed(self.port.id()), &request.0, self.retries)?;
        let guid = response.mad.get::<smp::NodeInfo>().node_guid;
        ensure!(guid == self.peer.1, "node {guid} answered for {}", self.peer.1);
        Ok(())
    }

    fn exchange(&self, mut data: Vec<u8>) -> Result<()> {
        let head = Mad::new(Header::new(CLASS, Method::SET, ATTRIBUTE, 0))
            .with(&VendorHeader { oui: OUI });
        let address = Address::general_services(self.port.id(), self.peer.0);
        let response = self.client.request(address, &long_message(&head, &data), self.retries)?;
        data.reverse();
        same_bytes("a long response", data_of(&response), &data)
    }
}

/// Answers a request with its data reversed.
fn mirror(sender: &Sender, request: Message) {
    let data: Vec<u8> = data_of(&request).iter().rev().copied().collect();
    // It is refused while the answer to an earlier copy of the request is under way.
    let _ =
        sender.send(request.address, &long_message(&request.mad.response(Status::SUCCESS), &data));
}

fn long_message(head: &Mad, data: &[u8]) -> Vec<u8> {
    [&head.with(&RmppHeader::new(RmppType::DATA)).0[..CLASS.data_offset()], data].concat()
}

fn data_of(message: &Message) -> &[u8] {
    &message.bytes()[CLASS.data_offset()..]
}

impl Workload for Management {
    fn round(&mut self, dice: &mut Rng) -> Result<()> {
        self.probe()?;
        self.exchange(dice::message(dice, MOST_BYTES))
    }
}
