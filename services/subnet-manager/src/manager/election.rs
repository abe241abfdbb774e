//! Which of several managers is the master (IBA vol. 1, 14.4.1).

use softib_wire::Lid;
use softib_wire::mad::Status;
use softib_wire::mad::smp::{ManagerInfo, ManagerState, capability};

use super::Manager;
use super::jobs::Task;
use super::stages::Stage;

/// The lowest, so that a user's manager can outrank this one.
const PRIORITY: u8 = 0;
/// OpenSM's default, without which it takes no command.
const KEY: u64 = 1;

/// The modifiers of `Set(SMInfo)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Control {
    HandOver = 1,
    Acknowledge = 2,
}

impl Manager {
    /// The key is not shown.
    pub(super) fn own_info(&self) -> ManagerInfo {
        ManagerInfo {
            guid: self.own_guid,
            sm_key: 0,
            activity_count: self.transaction,
            priority: PRIORITY,
            state: self.state,
        }
    }

    /// What goes with a command: a master hands over, and a standby acknowledges.
    pub(super) fn info_for(&self, control: Control) -> ManagerInfo {
        let state = match control {
            Control::HandOver => ManagerState::MASTER,
            Control::Acknowledge => ManagerState::STANDBY,
        };
        ManagerInfo { sm_key: KEY, state, ..self.own_info() }
    }

    pub(super) fn known_managers(&self) -> Vec<(Lid, ManagerInfo)> {
        let all =
            [(self.model.home, self.own_info())].into_iter().chain(self.rivals.iter().copied());
        all.map(|(place, info)| (self.model.lid(place), ManagerInfo { sm_key: 0, ..info }))
            .collect()
    }

    /// Another manager's command.
    pub(super) fn obey(&mut self, modifier: u32, sender: ManagerInfo) -> Status {
        if modifier == Control::HandOver as u32 && sender.state == ManagerState::MASTER {
            self.predecessor = Some(sender.guid);
            self.schedule.sweep_soon();
        } else if modifier != Control::Acknowledge as u32 {
            return Status::INVALID_VALUE;
        }
        Status::SUCCESS
    }

    pub(super) fn ask_rivals(&mut self, stage: Stage) -> Stage {
        let model = &self.model;
        let has_manager =
            |place: &_| model[*place].info.capability_mask & capability::IS_SUBNET_MANAGER != 0;
        let rivals: Vec<_> =
            model.end_ports().filter(has_manager).filter(|place| *place != model.home).collect();
        rivals.into_iter().for_each(|place| self.plan(place, Task::ReadRival));
        self.rivals.clear();
        stage
    }

    /// After a discovery.
    pub(super) fn elect(&mut self) -> ManagerState {
        let predecessor =
            self.predecessor.take().and_then(|guid| self.model.ports_by_guid.get(&guid).copied());
        if let Some(place) = predecessor {
            self.plan(place, Task::Command(Control::Acknowledge));
        }
        let yields = predecessor.is_none() && self.must_yield();
        self.state = if yields { ManagerState::STANDBY } else { ManagerState::MASTER };
        self.state
    }

    /// After a check.
    pub(super) fn review_rivals(&mut self) -> Stage {
        let waiting = |(_, rival): &&(_, ManagerInfo)| {
            rival.state == ManagerState::STANDBY && self.is_outranked_by(rival)
        };
        let successor = self.rivals.iter().filter(waiting).min_by_key(|(_, rival)| rank(rival));
        match (self.state, successor) {
            _ if self.must_yield() => self.state = ManagerState::STANDBY,
            (ManagerState::MASTER, Some(&(place, _))) => {
                self.plan(place, Task::Command(Control::HandOver))
            }
            (ManagerState::MASTER, None) => {}
            _ => self.schedule.sweep_soon(),
        }
        Stage::HandOver
    }

    /// A master yields only to a master that outranks it; any other manager to either.
    fn must_yield(&self) -> bool {
        self.rivals.iter().any(|(_, rival)| {
            let (rules, outranks) =
                (rival.state == ManagerState::MASTER, self.is_outranked_by(rival));
            if self.state == ManagerState::MASTER { rules && outranks } else { rules || outranks }
        })
    }

    fn is_outranked_by(&self, rival: &ManagerInfo) -> bool {
        rival.state != ManagerState::NOT_ACTIVE && rank(rival) < rank(&self.own_info())
    }
}

/// The higher priority comes first, then the lower GUID.
fn rank(manager: &ManagerInfo) -> impl Ord + use<> {
    (std::cmp::Reverse(manager.priority), manager.guid)
}
