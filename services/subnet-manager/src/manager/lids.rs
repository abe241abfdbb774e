//! Gives the ports their addresses, and moves them from INIT through ARMED to ACTIVE.

use softib_wire::mad::smp::{LinkState, PortInfo};
use softib_wire::{Gid, Lid};

use super::Manager;
use super::jobs::Task;
use super::stages::Stage;
use crate::administrator::PACKET_LIFE;
use crate::model::{Model, Place};

impl Manager {
    pub(super) fn begin_addressing(&mut self) -> Stage {
        let lids = assign(&mut self.model, &mut self.highest_lid);
        let manager_lid = lids
            .iter()
            .find(|(place, _)| *place == self.model.home)
            .map_or(Lid(0), |(_, lid)| *lid);
        for (place, lid) in lids {
            let info = addressed(self.model[place].info, lid, manager_lid);
            self.prepare(place, info);
        }
        let external: Vec<_> =
            self.model.places().filter(|place| self.model[*place].guid.is_none()).collect();
        external.into_iter().for_each(|place| self.prepare(place, self.model[place].info));
        Stage::Address
    }

    /// The switches go first, so that a program which sees its port active finds the way open.
    pub(super) fn begin_activation(&mut self) -> Stage {
        let armed =
            self.model.places().filter(|place| self.model[*place].info.state == LinkState::ARMED);
        let mut armed: Vec<_> = armed.collect();
        armed.sort_by_key(|place| !self.model.node(*place).is_switch());
        armed.into_iter().for_each(|place| self.plan(place, Task::WritePort(LinkState::ACTIVE)));
        Stage::Activate
    }

    /// Writes `info` if it is news to the port, and arms the port if its link has just come up.
    fn prepare(&mut self, place: Place, mut info: PortInfo) {
        let peer = self.model[place].peer.map(|peer| self.model[peer].info);
        let arm = info.state == LinkState::INITIALIZE && peer.is_some();
        if let Some(peer) = peer.filter(|_| arm) {
            info.neighbor_mtu = info.mtu_capacity.min(peer.mtu_capacity);
            info.operational_lanes = info.lane_capacity.min(peer.lane_capacity);
        }
        if arm || info != self.model[place].info {
            self.model[place].info = info;
            self.plan(
                place,
                Task::WritePort(if arm { LinkState::ARMED } else { LinkState::NO_CHANGE }),
            );
        }
    }
}

/// The clients of another manager must tell this one of their groups.
fn addressed(info: PortInfo, lid: Lid, manager_lid: Lid) -> PortInfo {
    PortInfo {
        lid,
        lmc: 0,
        manager_lid,
        manager_service_level: 0,
        gid_prefix: Gid::DEFAULT_PREFIX,
        subnet_timeout: PACKET_LIFE,
        client_reregister: info.manager_lid != Lid(0) && info.manager_lid != manager_lid,
        ..info
    }
}

/// A port keeps the LID that it has; of two with the same, the active one does. The others get
/// LIDs that no port has had, while there are any: a port that is away may come back. Adapters go
/// first, by GUID.
fn assign(model: &mut Model, highest: &mut Lid) -> Vec<(Place, Lid)> {
    let has_answered = |place: &Place| model[*place].info.state != LinkState::NO_CHANGE;
    let mut ports: Vec<_> = model
        .end_ports()
        .filter(has_answered)
        .map(|place| (place, model[place].info.lid))
        .collect();
    ports.sort_by_key(|(place, _)| model[*place].info.state != LinkState::ACTIVE);
    let taken = &mut model.ports_by_lid;
    for (place, lid) in &mut ports {
        if !lid.is_unicast() || *taken.entry(*lid).or_insert(*place) != *place {
            *lid = Lid(0);
        }
        *highest = (*highest).max(*lid);
    }
    ports.sort_by_key(|(place, _)| (model.node(*place).is_switch(), model[*place].guid));
    let mut candidates = (highest.0 + 1..Lid::FIRST_MULTICAST.0).chain(1..=highest.0).map(Lid);
    for (place, lid) in ports.iter_mut().filter(|(_, lid)| *lid == Lid(0)) {
        let Some(free) = candidates.find(|lid| !model.ports_by_lid.contains_key(lid)) else {
            break;
        };
        model.ports_by_lid.insert(free, *place);
        (*lid, *highest) = (free, (*highest).max(free));
    }
    ports
}
