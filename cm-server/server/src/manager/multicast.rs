//! Multicast groups. A port is a member for as long as one of its identifiers is.

use std::net::IpAddr;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use softib_cm_protocol::{
    Address, EventKind, Family, JoinMulticast, MembershipHandle, PortSpace, Refusal, Transport,
};
use softib_hca_protocol::queues::Route;
use softib_ipc::field;
use softib_runtime::{Explanation, LinkLayer};
use softib_subnet::PortId;
use softib_wire::mad::Method;
use softib_wire::sa::{self, JoinState, MemberComponents, MemberRecord};
use softib_wire::{Gid, Guid, Lid, PKey};
use zerocopy::FromZeros;

use super::administrator::{Failure, Question};
use super::routes::ETHERNET_HOP_LIMIT;
use super::{Manager, Resource, Result};
use crate::tables::{
    Group, GroupKey, GroupRow, Id, IdKey, Membership, MembershipKey, Phase, Standing, WaitingEvent,
};

/// A manager that has just taken over answers only after its first sweep.
const PATIENCE: Duration = Duration::from_secs(30);

/// A cache of the table of groups.
#[derive(Default)]
pub struct Groups {
    named: FxHashMap<(PortId, Gid, u8), GroupKey>,
    /// Those about which the administrator has an open question.
    asking: FxHashSet<GroupKey>,
}

impl Group {
    fn name(&self) -> (PortId, Gid, u8) {
        (self.port, self.gid, self.join_state)
    }
}

impl Manager<'_> {
    pub(super) fn recover_groups(&mut self) {
        let tables = self.around.tables;
        let groups = tables.groups.iter().filter(|(_, row)| row.group.gid != Gid::default());
        self.groups.named.extend(groups.map(|(key, row)| (row.group.name(), key)));
        for (_, membership) in tables.memberships.iter() {
            if let Some(id) = tables.id(membership.id) {
                self.usage.add(id.process, Resource::Membership);
            }
        }
    }

    pub(super) fn join_multicast(
        &mut self,
        key: IdKey,
        id: &Id,
        request: &JoinMulticast,
    ) -> Result<MembershipHandle> {
        if !id.is_tied() || !matches!(id.phase, Phase::BOUND | Phase::ADDRESS_RESOLVED) {
            return Err(id.cannot("join a multicast group"));
        }
        if id.transport() != Transport::Datagram {
            return Err(Refusal::invalid("only an identifier for datagrams can join a group"));
        }
        self.check_room_for_event(key, id)?;
        self.usage.check(id.process, Resource::Membership, self.settings)?;
        self.usage.check(id.process, Resource::Question, self.settings)?;
        let wanted = self.describe_group(id, request)?;
        let membership =
            Membership { id: key, user_data: request.user_data, ..FromZeros::new_zeroed() };
        let membership = self.tables.memberships.insert(self.step, &membership);
        let membership = membership.map_err(Resource::Membership.table_full())?;
        let group = self.find_or_add_group(wanted)?;
        self.tables.memberships.set_field(self.step, membership, field!(Membership, group), &group);
        self.tables.memberships_of(key).push_back(self.step, membership);
        self.tables.members_of(group).push_back(self.step, membership);
        self.usage.add(id.process, Resource::Membership);
        self.advance(group);
        Ok(MembershipHandle(membership.to_bits()))
    }

    fn describe_group(&self, id: &Id, request: &JoinMulticast) -> Result<Group> {
        let address = &request.group;
        let is_infiniband = self.subnet.link_layer() == LinkLayer::InfiniBand;
        let gid = match address.family {
            _ if address.is_wildcard() && is_infiniband => Gid::default(),
            Family::IPV4 | Family::IPV6 if is_infiniband => group_gid(address, id.space, id.pkey),
            Family::IPV4 | Family::IPV6 | Family::INFINIBAND if !address.is_wildcard() => {
                address.gid
            }
            _ => return Err(Refusal::invalid(format!("{address} names no multicast group"))),
        };
        let join_state =
            if request.send_only { JoinState::SEND_ONLY_FULL } else { JoinState::FULL };
        let port = self.port_along(id.port, &id.path)?;
        let route = Route {
            destination_gid: gid,
            port: port.number(),
            global: 1,
            source_gid_index: port.gid_index(id.path.local_gid).unwrap_or(0) as u8,
            hop_limit: ETHERNET_HOP_LIMIT,
            ..Route::default()
        };
        let (qkey, pkey, join_state) = (id.qkey, id.pkey, join_state.0);
        Ok(Group {
            gid,
            route,
            port: id.port,
            founder: id.process,
            qkey,
            pkey,
            join_state,
            standing: Standing::OUTSIDE,
        })
    }

    fn find_or_add_group(&mut self, group: Group) -> Result<GroupKey> {
        if let Some(&key) = self.groups.named.get(&group.name()) {
            return Ok(key);
        }
        let key =
            self.tables.groups.insert(self.step, &GroupRow { group, members: Default::default() });
        let key = key.map_err(Resource::Membership.table_full())?;
        self.save_group(key, &group);
        Ok(key)
    }

    fn save_group(&mut self, key: GroupKey, group: &Group) {
        self.tables.groups.set_field(self.step, key, field!(GroupRow, group), group);
        if group.gid != Gid::default() {
            self.groups.named.insert(group.name(), key);
        }
    }

    /// Returns how many of its events the client has taken.
    pub(super) fn leave_multicast(&mut self, key: MembershipKey) -> u32 {
        let Some(membership) = self.tables.memberships.get(key) else { return 0 };
        if let Some(id) = self.tables.id(membership.id) {
            self.discard_events(membership.id, id.channel, |event| event.membership == key);
            self.usage.remove(id.process, Resource::Membership);
        }
        self.tables.memberships_of(membership.id).remove(self.step, key);
        self.detach(key, membership.group);
        self.tables.memberships.remove(self.step, key);
        self.advance(membership.group);
        membership.events_taken
    }

    fn detach(&mut self, key: MembershipKey, group: GroupKey) {
        if !group.is_none() {
            self.tables.members_of(group).remove(self.step, key);
            let none = &GroupKey::NONE;
            self.tables.memberships.set_field(self.step, key, field!(Membership, group), none);
        }
    }

    /// Joins again on one adapter's port, or on all: a new manager knows of no members.
    pub(super) fn rejoin_groups(&mut self, only: Option<(Guid, u8)>) {
        let super::Surroundings { tables, subnet, step, .. } = self.around;
        for (key, GroupRow { group, .. }) in tables.groups.iter() {
            let port = subnet.port(group.port).map(|port| (port.node().guid(), port.number()));
            if only.is_none() || only == port {
                self.save_group(key, &Group { standing: Standing::UNSURE, ..group });
                self.advance(key);
                step.checkpoint();
            }
        }
    }

    /// Takes the next step that brings the port's standing in line with its members.
    fn advance(&mut self, key: GroupKey) {
        let row = self.tables.groups.get(key).filter(|_| !self.groups.asking.contains(&key));
        let Some(GroupRow { group, members }) = row else { return };
        let needs_administrator = self.subnet.link_layer() == LinkLayer::InfiniBand;
        match (members.is_empty(), group.standing) {
            (false, standing) if standing == Standing::INSIDE || !needs_administrator => {
                self.tell_members(key, &group);
            }
            (false, _) => self.ask_about(key, group, Method::SET, Question::Join(key)),
            (true, Standing::INSIDE | Standing::UNSURE)
                if needs_administrator && group.gid != Gid::default() =>
            {
                self.ask_about(key, group, Method::DELETE, Question::Leave(key));
            }
            (true, _) => {
                self.tables.groups.remove(self.step, key);
                self.groups.named.remove(&group.name());
            }
        }
    }

    fn ask_about(&mut self, key: GroupKey, group: Group, method: Method, question: Question) {
        let port = self.subnet.port(group.port);
        let port_gid = port.and_then(|port| port.gid(group.route.source_gid_index.into()));
        let record = MemberRecord {
            group_gid: group.gid,
            port_gid: port_gid.unwrap_or_default(),
            qkey: group.qkey,
            pkey: group.pkey,
            join_state: JoinState(group.join_state),
            ..MemberRecord::default()
        };
        let mut given = MemberComponents::MEMBERSHIP;
        given.set(MemberComponents::CREATION, method == Method::SET);
        self.save_group(key, &Group { standing: Standing::UNSURE, ..group });
        self.groups.asking.insert(key);
        let mad = sa::request(method, &record, given.bits(), 0);
        self.ask(group.founder, group.port, question, mad, PATIENCE);
    }

    pub(super) fn join_answered(&mut self, key: GroupKey, answer: Result<MemberRecord, Failure>) {
        self.groups.asking.remove(&key);
        let Some(GroupRow { mut group, .. }) = self.tables.groups.get(key) else { return };
        match answer {
            Ok(record) => {
                (group.gid, group.qkey) = (record.group_gid, record.qkey);
                group.standing = Standing::INSIDE;
                group.route = Route {
                    destination_gid: record.group_gid,
                    destination_lid: record.group_lid,
                    flow_label: record.flow_label,
                    service_level: record.service_level,
                    static_rate: record.rate.0,
                    hop_limit: record.hop_limit,
                    traffic_class: record.traffic_class,
                    ..group.route
                };
                self.save_group(key, &group);
            }
            Err(failure) => {
                // Those who are in outlast an outage: its end brings another join.
                let is_outage = matches!(failure.errno, Errno::NETDOWN | Errno::TIMEDOUT);
                let tables = self.around.tables;
                for member in tables.members_of(key).keys() {
                    if !is_outage || tables.memberships.rows().get(member.index()).joined == 0 {
                        self.expel(member, &group, &failure);
                    }
                }
                if tables.members_of(key).first().is_some() {
                    return;
                }
            }
        }
        self.advance(key);
    }

    pub(super) fn leave_answered(&mut self, key: GroupKey) {
        self.groups.asking.remove(&key);
        let standing = field!(GroupRow, group.standing);
        self.tables.groups.set_field(self.step, key, standing, &Standing::OUTSIDE);
        self.advance(key);
    }

    /// New members learn the way to the group. Old ones learn only if it has changed under them.
    fn tell_members(&mut self, key: GroupKey, group: &Group) {
        let tables = self.around.tables;
        for member in tables.members_of(key).keys() {
            let old = tables.memberships.rows().get(member.index());
            let (was, is): (Lid, Lid) = (old.route.destination_lid, group.route.destination_lid);
            if old.joined == 0 {
                let new = Membership { route: group.route, qkey: group.qkey, joined: 1, ..old };
                tables.memberships.set(self.step, member, &new);
                let event = WaitingEvent::new(old.id, EventKind::MULTICAST_JOINED);
                self.post(WaitingEvent { membership: member, ..event });
            } else if was != is {
                let cause = format!("the subnet manager has changed its LID from {was} to {is}");
                self.expel(member, group, &Failure { errno: Errno::NETRESET, cause });
            }
        }
        if tables.members_of(key).first().is_none() {
            self.advance(key);
        }
    }

    fn expel(&mut self, key: MembershipKey, group: &Group, Failure { errno, cause }: &Failure) {
        let membership = self.tables.memberships.rows().get(key.index());
        self.detach(key, membership.group);
        if let Some(id) = self.tables.id(membership.id) {
            let text = format!("the multicast group {} is not joined: {cause}", group.gid);
            let fix = "leave it and join again, with the Q_Key and P_Key of its other members";
            self.explain(id.process, Explanation::new("multicast-join", text).fix(fix));
        }
        let event = WaitingEvent::failed(membership.id, EventKind::MULTICAST_ERROR, *errno);
        self.post(WaitingEvent { membership: key, ..event });
    }
}

/// An IP group's GID (RFC 4391). The UDP port space has a signature of its own, apart from IPoIB's.
fn group_gid(address: &Address, space: PortSpace, pkey: PKey) -> Gid {
    let [first, flags, high, low, ..] = address.gid.0;
    let is_chosen_by_administrator = [first, flags & 0xf0, high, low] == [0xff, 0x10, 0xa0, 0x1b];
    let (signature, group) = match address.gid.address() {
        _ if is_chosen_by_administrator => return address.gid,
        IpAddr::V4(address) => (0x40, u128::from(address.to_bits() & 0x0fff_ffff)),
        IpAddr::V6(address) => (0x60, address.to_bits() & ((1 << 80) - 1)),
    };
    let mut gid = group.to_be_bytes();
    gid[..4].copy_from_slice(&[
        0xff,
        0x12,
        signature,
        if space == PortSpace::UDP { 0x01 } else { 0x1b },
    ]);
    gid[4..6].copy_from_slice(&(pkey.0 | 0x8000).to_be_bytes());
    Gid(gid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ip_groups_map_to_the_gids_that_linux_uses() {
        for (address, space, gid) in [
            ("225.1.2.3:0", PortSpace::UDP, "ff12:4001:ffff::101:203"),
            ("224.0.0.1:0", PortSpace::IPOIB, "ff12:401b:ffff::1"),
            ("[ff05::1:2:3:4:5]:0", PortSpace::UDP, "ff12:6001:ffff:1:2:3:4:5"),
            ("[ff15:a01b:1:2:3:4:5:6]:0", PortSpace::UDP, "ff15:a01b:1:2:3:4:5:6"),
        ] {
            let address = address.parse::<std::net::SocketAddr>().unwrap().into();
            assert_eq!(group_gid(&address, space, PKey::DEFAULT).to_string(), gid);
        }
    }
}
