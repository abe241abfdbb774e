//! Multicast groups and their members (IBA vol. 1, 15.2.5.17).
//!
//! A group begins with the join of its first full member, and ends, freeing its LID, when the last
//! has left. Only the broadcast group of IP over InfiniBand, whose parameters `rdma_cm` copies,
//! is always there.

use std::collections::{BTreeMap, BTreeSet};
use std::{iter, mem};

use softib_subnet::limits;
use softib_wire::mad::Status;
use softib_wire::sa::{
    Filter, JoinState, MemberComponents as Components, MemberRecord, Rate, Selector, status,
};
use softib_wire::{Gid, Guid, Lid, Mtu, PKey, QKey};

use super::paths::Capacity;
use super::query::{Query, Wish};
use super::{Change, PACKET_LIFE, Registration};
use crate::model::{Model, Place};

pub const MOST_MEMBERSHIPS: usize = 1 << 17;

const LINK_LOCAL: u8 = 2;
const BROADCAST: Gid = Gid(0xff12_401b_ffff_0000_0000_0000_ffff_ffff_u128.to_be_bytes());
/// A group whose creator leaves its GID to the administrator gets this prefix.
const ASSIGNED_PREFIX: u64 = 0xff12_a01b_fe80_0000;

/// What a selector compares.
const SELECTED: Components = Components::MTU_SELECTOR
    .union(Components::MTU)
    .union(Components::RATE_SELECTOR)
    .union(Components::RATE)
    .union(Components::PACKET_LIFE_SELECTOR)
    .union(Components::PACKET_LIFE);

struct Group {
    /// With no port and no join state.
    parameters: MemberRecord,
    members: BTreeMap<Gid, JoinState>,
}

pub struct Groups {
    by_lid: BTreeMap<Lid, Group>,
    /// The groups whose trees must be found anew.
    changed: BTreeSet<Lid>,
}

impl Default for Groups {
    fn default() -> Self {
        let parameters = MemberRecord {
            group_gid: BROADCAST,
            group_lid: Lid::FIRST_MULTICAST,
            qkey: QKey(0xb1b),
            pkey: PKey::DEFAULT,
            ..exactly(Mtu::Bytes2048 as u8, Rate::at_most(10_000), PACKET_LIFE)
        };
        let broadcast = Group { parameters, members: BTreeMap::new() };
        Self { by_lid: [(parameters.group_lid, broadcast)].into(), changed: BTreeSet::new() }
    }
}

impl Group {
    fn record(&self, port_gid: Gid, join_state: JoinState) -> MemberRecord {
        MemberRecord { port_gid, join_state, ..self.parameters }
    }

    fn records(&self) -> impl Iterator<Item = MemberRecord> {
        self.members.iter().map(|(port, state)| self.record(*port, *state))
    }

    /// An empty state takes the port out.
    fn set_state(&mut self, port: Gid, state: JoinState, changes: &mut Vec<Change>) {
        let new = Some(state).filter(|state| state.0 != 0);
        let old = match new {
            Some(state) => self.members.insert(port, state),
            None => self.members.remove(&port),
        };
        let registration = |state| Registration::Member(self.record(port, state));
        changes.extend(old.map(registration).map(Change::Removed));
        changes.extend(new.map(registration).map(Change::Added));
    }
}

impl Groups {
    pub fn restore(&mut self, record: MemberRecord) {
        let parameters =
            MemberRecord { port_gid: Gid::default(), join_state: JoinState(0), ..record };
        let group = self
            .by_lid
            .entry(record.group_lid)
            .or_insert(Group { parameters, members: BTreeMap::new() });
        group.members.insert(record.port_gid, record.join_state);
    }

    pub fn lids(&self) -> impl Iterator<Item = Lid> {
        self.by_lid.keys().copied()
    }

    pub fn take_changed_lids(&mut self) -> BTreeSet<Lid> {
        mem::take(&mut self.changed)
    }

    /// The members that can be reached, and whether each receives. A port whose link is down stays
    /// a member, and so needs no new join when it comes back.
    pub fn members(&self, lid: Lid, model: &Model) -> Vec<(Place, bool)> {
        let members = self.by_lid.get(&lid).into_iter().flat_map(|group| &group.members);
        members
            .filter_map(|(port, state)| Some((model.port_with_gid(*port)?, state.receives())))
            .collect()
    }

    /// The parameters of the group that a path's destination names.
    pub fn addressed_by(&self, gid: Option<Gid>, lid: Option<Lid>) -> Option<&MemberRecord> {
        let lid = match gid {
            Some(gid) => self.lid_of(gid).filter(|own| lid.is_none_or(|lid| lid == *own))?,
            None => lid?,
        };
        self.by_lid.get(&lid).map(|group| &group.parameters)
    }

    /// Lists members for a query that names a port or shows a key, and otherwise groups.
    pub fn look_up(&self, query: &Query) -> Vec<u8> {
        let shows_members = query.has_key || query.mask & Components::PORT_GID.bits() != 0;
        let groups = self.by_lid.values().filter(|group| is_as_wished(&group.parameters, query));
        let records = groups.flat_map(|group| match shows_members && !group.members.is_empty() {
            true => group.records().collect(),
            false => vec![group.parameters],
        });
        query.select_by(query.mask & !SELECTED.bits(), records)
    }

    /// Joining again changes nothing, so a request can be repeated.
    pub fn join(
        &mut self,
        model: &Model,
        query: &Query,
        changes: &mut Vec<Change>,
    ) -> Result<MemberRecord, Status> {
        let wanted = membership(query)?;
        let port = model.port_with_gid(wanted.port_gid).ok_or(status::INVALID_GID)?;
        if self.by_lid.values().map(|group| group.members.len()).sum::<usize>() >= MOST_MEMBERSHIPS
        {
            return Err(status::NO_RESOURCES);
        }
        let lid = match self.lid_of(wanted.group_gid) {
            Some(lid) => Some(lid)
                .filter(|lid| agrees(&self.by_lid[lid].parameters, query))
                .ok_or(status::INVALID_REQUEST)?,
            None => self.create(
                model,
                new_parameters(query, Capacity::across(model, [port]))?,
                changes,
            )?,
        };
        let group = self.by_lid.get_mut(&lid).ok_or(status::NO_RECORDS)?;
        let state = JoinState(
            wanted.join_state.0 | group.members.get(&wanted.port_gid).map_or(0, |old| old.0),
        );
        group.set_state(wanted.port_gid, state, changes);
        self.changed.insert(lid);
        Ok(group.record(wanted.port_gid, state))
    }

    pub fn leave(
        &mut self,
        query: &Query,
        changes: &mut Vec<Change>,
    ) -> Result<MemberRecord, Status> {
        let wanted = membership(query)?;
        let lid = self.lid_of(wanted.group_gid).ok_or(status::INVALID_REQUEST)?;
        let group = self.by_lid.get_mut(&lid).ok_or(status::INVALID_REQUEST)?;
        let old = group.members.get(&wanted.port_gid).map_or(0, |old| old.0);
        if old & wanted.join_state.0 == 0 {
            return Err(status::INVALID_REQUEST);
        }
        group.set_state(wanted.port_gid, JoinState(old & !wanted.join_state.0), changes);
        let record = group.record(wanted.port_gid, JoinState(old & wanted.join_state.0));
        self.end_unless_kept(lid, |_| true, changes);
        self.changed.insert(lid);
        Ok(record)
    }

    fn lid_of(&self, gid: Gid) -> Option<Lid> {
        let mut groups = self.by_lid.values().take_while(|_| gid.is_multicast());
        groups
            .find(|group| group.parameters.group_gid == gid)
            .map(|group| group.parameters.group_lid)
    }

    fn create(
        &mut self,
        model: &Model,
        mut parameters: MemberRecord,
        changes: &mut Vec<Change>,
    ) -> Result<Lid, Status> {
        if self.by_lid.len() >= limits::MULTICAST_ENTRIES {
            for lid in self.lids().collect::<Vec<_>>() {
                self.end_unless_kept(lid, |port| model.port_with_gid(port).is_some(), changes);
            }
        }
        let mut lids = (Lid::FIRST_MULTICAST.0..).take(limits::MULTICAST_ENTRIES).map(Lid);
        let lid = lids.find(|lid| !self.by_lid.contains_key(lid)).ok_or(status::NO_RESOURCES)?;
        parameters.group_lid = lid;
        if parameters.group_gid == Gid::default() {
            let serials =
                iter::successors(Some(u64::from(lid.0)), |serial| Some(serial + (1 << 16)));
            let mut gids = serials.map(|serial| Gid::new(ASSIGNED_PREFIX, Guid(serial)));
            parameters.group_gid = gids.find(|gid| self.lid_of(*gid).is_none()).unwrap_or_default();
        }
        parameters.scope = parameters.group_gid.0[1] & 0xf;
        self.by_lid.insert(lid, Group { parameters, members: BTreeMap::new() });
        Ok(lid)
    }

    /// Ends the group unless it has a full member that `counts`.
    fn end_unless_kept(
        &mut self,
        lid: Lid,
        counts: impl Fn(Gid) -> bool,
        changes: &mut Vec<Change>,
    ) {
        let is_kept = |group: &Group| {
            group.parameters.group_gid == BROADCAST
                || group.members.iter().any(|(port, state)| state.is_full() && counts(*port))
        };
        if !self.by_lid.get(&lid).is_some_and(is_kept)
            && let Some(group) = self.by_lid.remove(&lid)
        {
            changes.extend(group.records().map(Registration::Member).map(Change::Removed));
            self.changed.insert(lid);
        }
    }
}

fn exactly(mtu: u8, rate: Rate, packet_life: u8) -> MemberRecord {
    MemberRecord {
        mtu_selector: Selector::EXACTLY,
        mtu,
        rate_selector: Selector::EXACTLY,
        rate,
        packet_life_selector: Selector::EXACTLY,
        packet_life,
        scope: LINK_LOCAL,
        ..MemberRecord::default()
    }
}

/// The record of a request to join or to leave.
fn membership(query: &Query) -> Result<MemberRecord, Status> {
    let wanted: MemberRecord = query.template();
    let given = Components::from_bits_retain(query.mask);
    if !given.contains(Components::PORT_GID | Components::JOIN_STATE) {
        return Err(status::INSUFFICIENT_COMPONENTS);
    }
    let group_gid =
        if given.contains(Components::GROUP_GID) { wanted.group_gid } else { Gid::default() };
    let is_valid =
        wanted.join_state.0 != 0 && (group_gid.0[0] == 0xff || group_gid == Gid::default());
    is_valid.then_some(MemberRecord { group_gid, ..wanted }).ok_or(status::INVALID_REQUEST)
}

/// For the MTU, the rate and the packet life.
fn wishes(query: &Query) -> [Wish; 3] {
    let wanted: MemberRecord = query.template();
    [
        Wish::new(query.mask, Components::MTU.bits(), wanted.mtu_selector, wanted.mtu),
        Wish::new(
            query.mask,
            Components::RATE.bits(),
            wanted.rate_selector,
            wanted.rate.megabits(),
        ),
        Wish::new(
            query.mask,
            Components::PACKET_LIFE.bits(),
            wanted.packet_life_selector,
            wanted.packet_life,
        ),
    ]
}

fn is_as_wished(group: &MemberRecord, query: &Query) -> bool {
    let [mtu, rate, life] = wishes(query);
    mtu.admits(group.mtu) && rate.admits(group.rate.megabits()) && life.admits(group.packet_life)
}

/// Whether a request to join says nothing against the group's parameters.
fn agrees(group: &MemberRecord, query: &Query) -> bool {
    let wanted: MemberRecord = query.template();
    let compared = query.mask & (Components::CREATION - Components::PKEY).bits();
    let in_partition = query.mask & Components::PKEY.bits() == 0 || wanted.pkey.admits(group.pkey);
    in_partition && is_as_wished(group, query) && Filter::new(&wanted, compared).admits(group)
}

/// The parameters of the group that a request creates, all but its LID.
fn new_parameters(query: &Query, capacity: Capacity) -> Result<MemberRecord, Status> {
    let wanted = membership(query)?;
    let given = Components::from_bits_retain(query.mask);
    if !wanted.join_state.is_full() {
        return Err(status::INVALID_REQUEST);
    }
    if !given.contains(Components::CREATION) {
        return Err(status::INSUFFICIENT_COMPONENTS);
    }
    let [mtu, rate, life] = wishes(query);
    let chosen = capacity.choose(mtu, rate).filter(|_| wanted.pkey.admits(PKey::DEFAULT));
    let (mtu, rate) = chosen.ok_or(status::INVALID_REQUEST)?;
    let packet_life =
        (PACKET_LIFE..64).chain((0..PACKET_LIFE).rev()).find(|offer| life.admits(*offer));
    Ok(MemberRecord {
        group_gid: wanted.group_gid,
        qkey: wanted.qkey,
        pkey: PKey::DEFAULT,
        service_level: wanted.service_level,
        flow_label: wanted.flow_label,
        traffic_class: wanted.traffic_class,
        hop_limit: if given.contains(Components::HOP_LIMIT) { wanted.hop_limit } else { 0 },
        ..exactly(mtu, rate, packet_life.ok_or(status::INVALID_REQUEST)?)
    })
}
