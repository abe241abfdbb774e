//! What each kind of SMP asks, and what its response means.

use softib_wire::mad::smp::*;
use softib_wire::mad::{Attribute, Mad, Method, Part};

use super::election::Control;
use super::{Manager, Postponed};
use crate::model::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    pub place: Place,
    pub task: Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// Finds the manager's own node. It has no place yet.
    FindHome,
    /// Finds the node behind the port.
    Probe,
    ReadDescription,
    ReadSwitch,
    /// Clears `PortStateChange` before the ports are read, so that no change falls in between.
    AcknowledgeLinks,
    ReadPort,
    WritePort(LinkState),
    WriteSwitch,
    WriteLinear {
        block: u16,
    },
    WriteMulticast {
        block: u16,
        position: u8,
    },
    CheckSwitch,
    CheckPort,
    ReadRival,
    Command(Control),
    /// One of the readings of the postponed query.
    Fetch(usize),
}

impl Manager {
    /// `None` if the job has become needless, or its node is too far for a directed route.
    pub(super) fn request(&self, Job { place, task }: Job) -> Option<Mad> {
        let model = &self.model;
        let smp = |method, attribute, modifier, path: &[u8]| {
            directed(method, attribute, modifier, self.transaction.into(), path)
        };
        let get =
            |attribute, modifier| smp(Method::GET, attribute, modifier, &model.path_to(place));
        match task {
            Task::FindHome => smp(Method::GET, NodeInfo::ID, 0, &[]),
            Task::Probe if model[place].peer.is_some() => None,
            Task::Probe => smp(Method::GET, NodeInfo::ID, 0, &model.path_through(place)),
            Task::ReadDescription => get(NodeDescription::ID, 0),
            Task::ReadSwitch | Task::CheckSwitch => get(SwitchInfo::ID, 0),
            Task::ReadPort | Task::CheckPort => get(PortInfo::ID, place.port.into()),
            Task::ReadRival => get(ManagerInfo::ID, 0),
            Task::AcknowledgeLinks | Task::WriteSwitch => {
                let port_state_change = matches!(task, Task::AcknowledgeLinks);
                self.set(place, 0, &SwitchInfo { port_state_change, ..model.node(place).switch })
            }
            Task::WritePort(state) => {
                self.set(place, place.port.into(), &with_state(model[place].info, state))
            }
            Task::WriteLinear { block } => {
                let ports = *model.node(place).tables.linear.get(usize::from(block))?;
                self.set(place, block.into(), &LinearForwardingTable { ports })
            }
            Task::WriteMulticast { block, position } => {
                let table = model.node(place).tables.multicast_block(block, position);
                self.set(place, u32::from(position) << 28 | u32::from(block), &table)
            }
            Task::Command(control) => self.set(place, control as u32, &self.info_for(control)),
            Task::Fetch(index) => {
                let Some((_, Postponed::Fetch(fetch))) = &self.postponed else { return None };
                get(fetch.attribute, fetch.readings[index].modifier)
            }
        }
    }

    fn set<A: Attribute + Part>(&self, place: Place, modifier: u32, attribute: &A) -> Option<Mad> {
        let path = self.model.path_to(place);
        directed(Method::SET, A::ID, modifier, self.transaction.into(), &path)
            .map(|mad| mad.with(attribute))
    }

    pub(super) fn accept(&mut self, Job { place, task }: Job, response: &Mad) {
        match task {
            Task::FindHome => self.found_home(response.get()),
            Task::Probe => self.found_behind(place, response.get()),
            Task::ReadDescription => self.model.nodes[place.node].description = response.get(),
            Task::ReadSwitch => self.found_switch(place, response.get()),
            Task::AcknowledgeLinks => self.read_switch_ports(place),
            Task::ReadPort => self.found_port(place, response.get()),
            Task::WritePort(_) => self.model[place].info = response.get(),
            Task::WriteSwitch | Task::WriteLinear { .. } | Task::WriteMulticast { .. } => {}
            Task::CheckSwitch if response.get::<SwitchInfo>().port_state_change => {
                self.schedule.sweep_soon()
            }
            Task::CheckSwitch => {}
            Task::CheckPort => self.checked_port(place, response.get()),
            Task::ReadRival => self.rivals.push((place, response.get())),
            Task::Command(Control::HandOver) => self.state = ManagerState::STANDBY,
            Task::Command(_) => {}
            Task::Fetch(index) => {
                if let Some((_, Postponed::Fetch(fetch))) = &mut self.postponed {
                    fetch.complete(index, &response.0[DATA]);
                }
            }
        }
    }

    /// The SMP was lost or refused, most likely because a link has just changed.
    pub(super) fn give_up(&mut self, Job { place, task }: Job) {
        match task {
            Task::ReadRival | Task::Command(_) | Task::Fetch(_) => return,
            Task::WriteSwitch | Task::WriteLinear { .. } | Task::WriteMulticast { .. } => {
                self.model.nodes[place.node].tables.written = false;
            }
            _ => {}
        }
        self.schedule.note_failure();
    }

    fn checked_port(&mut self, place: Place, info: PortInfo) {
        let known = &mut self.model[place].info;
        known.capability_mask = info.capability_mask;
        if (known.state, known.lid) != (info.state, info.lid) {
            self.schedule.sweep_soon();
        }
    }
}

/// Leaves alone the physical state and what is enabled, which an operator may be changing.
fn with_state(info: PortInfo, state: LinkState) -> PortInfo {
    PortInfo {
        state,
        physical_state: PhysicalLinkState::NO_CHANGE,
        width_enabled: 0,
        speed_enabled: 0,
        extended_speed_enabled: 0,
        ..info
    }
}
