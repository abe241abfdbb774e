//! The subnet manager: a state machine without I/O.
//!
//! It does one thing at a time, in [`Stage`]s. A stage plans [`Job`]s, each of which is one SMP;
//! many are in flight at once, and the next stage begins when the last has been answered.
//!
//! After each `handle_*`, drain [`Manager::poll_smp`], then [`Manager::take_changes`], and only
//! once those changes are stored [`Manager::take_replies`].

mod discovery;
mod election;
mod jobs;
mod lids;
mod multicast;
mod routes;
mod stages;
mod stragglers;

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use rustc_hash::FxHashMap;
use softib_mad_protocol::Address;
use softib_wire::mad::smp::{ManagerInfo, ManagerState};
use softib_wire::mad::{Attribute, Mad, Method, Notice, Status, TrapNumber};
use softib_wire::{Guid, Lid};

use self::jobs::{Job, Task};
use self::stages::Stage;
use crate::administrator::{Administrator, Answer, Change, Fetch};
use crate::model::{Model, Place, Tables};

/// How many SMPs are in flight at most.
const WINDOW: usize = 1024;

/// How long an SMP waits for a node's agent before it is sent again.
pub const AGENT_TIMEOUT_MS: u32 = 50;

/// Times count from any fixed moment, which must be the same after a restart.
pub type Time = Duration;

pub struct Reply {
    pub address: Address,
    pub message: Vec<u8>,
}

#[derive(Default)]
pub struct Manager {
    model: Model,
    /// False from the start of a discovery until one has seen the whole subnet.
    is_surveyed: bool,
    administrator: Administrator,
    own_guid: Guid,
    state: ManagerState,
    stage: Stage,
    planned: VecDeque<Job>,
    /// With the time at which each was sent.
    in_flight: FxHashMap<u32, (Job, Time)>,
    stragglers: stragglers::Stragglers,
    /// The transaction of the latest SMP, and so the activity count of `SMInfo`.
    transaction: u32,
    schedule: stages::Schedule,

    /// No LID above this has been given out.
    highest_lid: Lid,
    /// The last sweep's tables, while this one has not yet found their switches again.
    old_tables: FxHashMap<Guid, Tables>,
    /// The other managers that have answered in this stage.
    rivals: Vec<(Place, ManagerInfo)>,
    /// The manager that has handed over, until it has been acknowledged.
    predecessor: Option<Guid>,
    /// The ports that have told of a change in themselves.
    changed_ports: Vec<Lid>,

    /// The reply that waits for the stage's end.
    postponed: Option<(Address, Postponed)>,
    replies: Vec<Reply>,
}

enum Postponed {
    Message(Vec<u8>),
    Fetch(Box<Fetch>),
}

impl Manager {
    /// `administrator` and `highest_lid` are what an earlier process left, if there was one.
    /// The transactions count on from `transaction`.
    pub fn new(administrator: Administrator, highest_lid: Lid, transaction: u32) -> Self {
        Self {
            administrator,
            highest_lid,
            transaction,
            state: ManagerState::DISCOVERING,
            ..Self::default()
        }
    }

    /// Whether the subnet has been brought up once, as far as it can be.
    pub fn is_ready(&self) -> bool {
        self.schedule.is_ready
    }

    /// Queries must wait while this holds.
    pub fn is_busy(&self) -> bool {
        !matches!(self.stage, Stage::Idle) || !self.is_surveyed
    }

    /// Whether a query has been taken and not yet answered.
    pub fn is_serving(&self) -> bool {
        self.postponed.is_some()
    }

    pub fn highest_lid(&self) -> Lid {
        self.highest_lid
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        matches!(self.stage, Stage::Idle).then(|| self.schedule.next())
    }

    pub fn handle_timeout(&mut self, now: Time) {
        if self.poll_timeout().is_some_and(|due| due <= now) {
            self.begin_what_is_due(now);
        }
    }

    /// The next directed-route SMP to send. Each must get its [`Self::handle_outcome`].
    pub fn poll_smp(&mut self, now: Time) -> Option<Mad> {
        while self.in_flight.len() < WINDOW {
            let Some(job) = self.planned.pop_front() else {
                if self.plan_more(now) { continue } else { return None }
            };
            self.transaction = self.transaction.wrapping_add(1);
            if let Some(request) = self.request(job) {
                self.in_flight.insert(self.transaction, (job, now));
                return Some(request);
            }
        }
        None
    }

    /// `mad` is the response to an SMP, or the request itself if none came.
    pub fn handle_outcome(&mut self, now: Time, mad: &Mad) {
        let header = mad.header();
        let Some((job, sent)) = self.in_flight.remove(&(header.transaction as u32)) else { return };
        if now >= sent + Duration::from_millis(AGENT_TIMEOUT_MS.into()) {
            self.note_straggler(now, job, mad);
        }
        if header.is_response() && header.outcome() == Status::SUCCESS {
            self.accept(job, mad);
        } else {
            self.give_up(job);
        }
    }

    /// A trap, or a request for `SMInfo`. Returns what to send back.
    pub fn handle_unsolicited(&mut self, request: &Mad) -> Mad {
        let header = request.header();
        match (header.method, header.attribute) {
            (Method::TRAP, _) => {
                self.note_trap(request.data());
                request.response(Status::SUCCESS)
            }
            (Method::GET, ManagerInfo::ID) => {
                request.response(Status::SUCCESS).with(&self.own_info())
            }
            (Method::SET, ManagerInfo::ID) => {
                let status = self.obey(header.modifier, request.get());
                request.response(status).with(&self.own_info())
            }
            _ => request.response(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    /// A request to the administrator, while the manager [is not busy](Self::is_busy).
    pub fn handle_query(&mut self, now: Time, address: Address, query: &Mad) {
        if self.state != ManagerState::MASTER || query.header().is_response() {
            return;
        }
        let managers = self.known_managers();
        let postponed = match self.administrator.answer(now, &self.model, &managers, query) {
            Answer::Now(message) => return self.replies.push(Reply { address, message }),
            Answer::AfterRouting(message) => {
                self.plan_changed_groups();
                Postponed::Message(message)
            }
            Answer::AfterReading(fetch) => {
                let places = fetch.readings.iter().map(|reading| reading.place).enumerate();
                self.planned
                    .extend(places.map(|(index, place)| Job { place, task: Task::Fetch(index) }));
                Postponed::Fetch(fetch)
            }
        };
        self.postponed = Some((address, postponed));
        self.stage = Stage::Serve;
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        self.administrator.take_changes()
    }

    pub fn take_replies(&mut self) -> Vec<Reply> {
        mem::take(&mut self.replies)
    }

    fn note_trap(&mut self, notice: Notice) {
        match notice.trap {
            _ if !notice.is_generic || self.state == ManagerState::STANDBY => {}
            TrapNumber::LINK_STATE_CHANGED | TrapNumber::SYSTEM_IMAGE_CHANGED => {
                self.schedule.sweep_soon()
            }
            TrapNumber::LOCAL_CHANGES if self.changed_ports.len() >= WINDOW => {
                self.schedule.sweep_soon()
            }
            TrapNumber::LOCAL_CHANGES => {
                self.changed_ports.push(notice.issuer_lid);
                self.schedule.check_soon();
            }
            _ => {}
        }
    }

    fn plan(&mut self, place: Place, task: Task) {
        self.planned.push_back(Job { place, task });
    }
}
