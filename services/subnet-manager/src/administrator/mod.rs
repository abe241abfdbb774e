//! The subnet administrator: answers queries from the model, and keeps groups and services.

mod groups;
mod inventory;
mod paths;
mod query;
mod services;
mod tables;

use std::mem;

use softib_wire::Lid;
use softib_wire::mad::smp::ManagerInfo;
use softib_wire::mad::{Attribute, BASE_VERSION, Class, ClassPortInfo, Mad, Method, Status};
use softib_wire::sa::*;

use self::groups::Groups;
use self::query::Query;
use self::services::Services;
pub use self::tables::Fetch;
use crate::manager::Time;
use crate::model::Model;

/// The exponent of the time that a packet may take across the subnet: about a second, as with
/// OpenSM, since the fabric's processes may have to wait for a core.
pub const PACKET_LIFE: u8 = 18;

pub const MOST_REGISTRATIONS: usize = groups::MOST_MEMBERSHIPS + services::MOST_SERVICES;

/// Subscriptions to notices are not offered, so the table of these records is always empty.
const SUBSCRIPTION_RECORD: u16 = 0xf3;

/// Bits of `ClassPortInfo`'s two masks.
const DATAGRAM_MULTICAST: u16 = 1 << 9;
const CAPABILITY_MASK_MATCHING: u16 = 1 << 13;
const MULTICAST_TABLE_TOP: u32 = 1 << 3;
const EXTENDED_SPEEDS: u32 = 1 << 7;
const SEND_ONLY_FULL_MEMBERS: u32 = 1 << 12;

pub enum Answer {
    Now(Vec<u8>),
    /// A group has changed. Its members may send once they have this, so the switches come first.
    AfterRouting(Vec<u8>),
    AfterReading(Box<Fetch>),
}

/// Something that a client has registered, and that must outlive the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Registration {
    /// It carries its group's parameters, so a group needs no entry of its own.
    Member(MemberRecord),
    Service {
        record: ServiceRecord,
        expiry: Time,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added(Registration),
    Removed(Registration),
}

#[derive(Default)]
pub struct Administrator {
    pub groups: Groups,
    services: Services,
    changes: Vec<Change>,
}

impl Administrator {
    pub fn restore(&mut self, registration: Registration) {
        match registration {
            Registration::Member(record) => self.groups.restore(record),
            Registration::Service { record, expiry } => self.services.restore(record, expiry),
        }
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        mem::take(&mut self.changes)
    }

    pub fn answer(
        &mut self,
        now: Time,
        model: &Model,
        managers: &[(Lid, ManagerInfo)],
        mad: &Mad,
    ) -> Answer {
        let query = Query::new(mad);
        let answer = match query.header.method {
            _ if query.header.class_version != Class::SUBNET_ADMINISTRATION.current_version() => {
                Err(Status::BAD_VERSION)
            }
            Method::GET | Method::GET_TABLE => self.look_up(now, model, managers, &query),
            Method::SET | Method::DELETE => self.change(now, model, &query),
            _ => Err(Status::UNSUPPORTED_METHOD),
        };
        answer.unwrap_or_else(|status| Answer::Now(query.refusal(status)))
    }

    fn look_up(
        &self,
        now: Time,
        model: &Model,
        managers: &[(Lid, ManagerInfo)],
        query: &Query,
    ) -> Result<Answer, Status> {
        let message = match query.header.attribute {
            PathRecord::ID => paths::look_up(model, &self.groups, query)?,
            MemberRecord::ID => self.groups.look_up(query),
            ServiceRecord::ID => query.select(self.services.current(now)),
            NodeRecord::ID => inventory::nodes(model, query),
            PortRecord::ID => inventory::ports(model, query),
            SwitchRecord::ID => inventory::switches(model, query),
            LinkRecord::ID => inventory::links(model, query),
            ManagerRecord::ID => {
                query.select(managers.iter().map(|&(lid, info)| ManagerRecord { lid, info }))
            }
            ClassPortInfo::ID => query.single(&class_port_info()),
            SUBSCRIPTION_RECORD => query.respond(std::iter::empty::<LinkRecord>()),
            _ => return tables::plan(model, query).map(Box::new).map(Answer::AfterReading),
        };
        Ok(Answer::Now(message))
    }

    fn change(&mut self, now: Time, model: &Model, query: &Query) -> Result<Answer, Status> {
        let changes = &mut self.changes;
        let (routed, plain) = (Answer::AfterRouting, Answer::Now);
        Ok(match (query.header.attribute, query.header.method) {
            (MemberRecord::ID, Method::SET) => {
                routed(query.single(&self.groups.join(model, query, changes)?))
            }
            (MemberRecord::ID, _) => routed(query.single(&self.groups.leave(query, changes)?)),
            (ServiceRecord::ID, Method::SET) => {
                plain(query.single(&self.services.add(now, query, changes)?))
            }
            (ServiceRecord::ID, _) => plain(query.single(&self.services.remove(query, changes)?)),
            _ => return Err(Status::UNSUPPORTED_ATTRIBUTE),
        })
    }
}

fn class_port_info() -> ClassPortInfo {
    ClassPortInfo {
        base_version: BASE_VERSION,
        class_version: Class::SUBNET_ADMINISTRATION.current_version(),
        capability_mask: DATAGRAM_MULTICAST | CAPABILITY_MASK_MATCHING,
        capability_mask2: MULTICAST_TABLE_TOP | EXTENDED_SPEEDS | SEND_ONLY_FULL_MEMBERS,
        response_time: PACKET_LIFE,
        ..ClassPortInfo::default()
    }
}
