//! The list of a fabric's faults.

use std::collections::BTreeMap;

use softib_runtime::control::Reply;
use softib_runtime::fault::{Fault, FaultRequest, FaultState, FaultStatus, Faults};
use softib_runtime::{Explanation, Severity};
use softib_tap::Tally;

use crate::actions::{Action, Actor, Surroundings};
use crate::check;
use crate::schedule::{Move, Schedule};

/// How many faults the list holds. When it is full, the oldest one that is over makes room.
pub const MOST_FAULTS: usize = softib_tap::RULES;
/// A fault is listed with at most this many characters.
const LONGEST_TEXT: usize = 160;

struct Entry {
    text: String,
    action: Action,
    schedule: Schedule,
    /// What a rule came to, once it has left the tap.
    tally: Option<Tally>,
}

/// Times are those of [`clock::now`](softib_ipc::memory::clock::now). Call
/// [`handle_timeout`](Self::handle_timeout) when [`poll_timeout`](Self::poll_timeout) has come.
pub struct Injector {
    actor: Actor,
    entries: BTreeMap<u32, Entry>,
    last_id: u32,
    has_used_chance: bool,
}

impl Injector {
    pub fn new(fabric: Surroundings) -> Self {
        Self {
            actor: Actor::new(fabric),
            entries: BTreeMap::new(),
            last_id: 0,
            has_used_chance: false,
        }
    }

    pub fn handle_request(&mut self, request: FaultRequest, now: u64) -> Reply {
        let reply = match request {
            FaultRequest::Add(fault) => self.add(&fault, now).map(Reply::FaultAdded),
            FaultRequest::Clear(id) => self.clear(id).map(|()| Reply::Done),
            FaultRequest::List => Ok(Reply::Faults(self.list())),
        };
        reply.unwrap_or_else(Reply::Refused)
    }

    pub fn poll_timeout(&self) -> Option<u64> {
        self.entries.values().filter_map(|entry| entry.schedule.poll_timeout()).min()
    }

    pub fn handle_timeout(&mut self, now: u64) {
        for id in self.ids() {
            if let Err(problem) = self.advance(id, now) {
                self.record(Explanation::new(
                    "fault-failed",
                    format!("fault {id} could not act: {problem}"),
                ));
            }
        }
    }

    fn add(&mut self, fault: &Fault, now: u64) -> Result<u32, String> {
        let fabric = &self.actor.fabric;
        let checked =
            check(fault, &fabric.subnet, &fabric.services).map_err(|mistake| mistake.problem)?;
        self.make_room()?;
        self.has_used_chance |= checked.uses_chance();
        let (id, text) = (self.last_id + 1, fault.to_string().chars().take(LONGEST_TEXT).collect());
        let schedule = Schedule::new(checked.timing, now);
        self.entries.insert(id, Entry { text, action: checked.action, schedule, tally: None });
        self.advance(id, now).inspect_err(|_| drop(self.entries.remove(&id)))?;
        self.last_id = id;
        Ok(id)
    }

    fn make_room(&mut self) -> Result<(), String> {
        if self.entries.len() < MOST_FAULTS {
            return Ok(());
        }
        let over = self.list().faults.into_iter().find(|fault| fault.state == FaultState::Over);
        let over =
            over.ok_or(format!("{MOST_FAULTS} faults are in force, which is the maximum"))?;
        self.clear(Some(over.id))
    }

    fn clear(&mut self, chosen: Option<u32>) -> Result<(), String> {
        if let Some(id) = chosen.filter(|id| !self.entries.contains_key(id)) {
            return Err(format!("there is no fault {id}; `softib fault list` shows them"));
        }
        for id in chosen.map_or_else(|| self.ids(), |id| vec![id]) {
            self.stop(id);
            self.entries.remove(&id);
        }
        Ok(())
    }

    fn list(&self) -> Faults {
        let status = |(&id, entry): (&u32, &Entry)| {
            let (mut state, mut tally) = (entry.schedule.state(), None);
            if let Action::Rule { rule, .. } = entry.action {
                let so_far = self
                    .actor
                    .fabric
                    .tap
                    .tally(id)
                    .or(entry.tally)
                    .unwrap_or(Tally { matches: 0, hits: 0 });
                state = if rule.times != 0 && so_far.hits >= rule.times {
                    FaultState::Over
                } else {
                    state
                };
                tally = Some(so_far);
            }
            let hits = tally.map_or(entry.schedule.applications(), |tally| tally.hits);
            FaultStatus {
                id,
                fault: entry.text.clone(),
                state,
                matches: tally.map(|it| it.matches),
                hits,
            }
        };
        let seed = self.has_used_chance.then_some(self.actor.fabric.seed);
        Faults { faults: self.entries.iter().map(status).collect(), seed }
    }

    /// Makes a fault's next move, if it is due.
    fn advance(&mut self, id: u32, now: u64) -> Result<(), String> {
        let Some(entry) = self.entries.get_mut(&id) else { return Ok(()) };
        match entry.schedule.poll(now) {
            Some(Move::Apply) => {
                let (action, text) =
                    (entry.action.clone(), format!("fault {id} came into force: {}", entry.text));
                if let Action::Up(places) = &action {
                    self.stop_where(|action| matches!(action, Action::Down(held) if held.iter().any(|it| places.contains(it))));
                }
                self.actor.apply(id, &action).map_err(|error| error.to_string())?;
                self.record(Explanation::new("fault", text).severity(Severity::Warning));
            }
            Some(Move::Lift) => self.lift(id),
            None => {}
        }
        Ok(())
    }

    /// Stops the chosen faults, unless they have yet to begin.
    fn stop_where(&mut self, is_chosen: impl Fn(&Action) -> bool) {
        for id in self.ids() {
            let entry = &self.entries[&id];
            if is_chosen(&entry.action) && entry.schedule.state() == FaultState::Active {
                self.stop(id);
            }
        }
    }

    fn stop(&mut self, id: u32) {
        if self.entries.get_mut(&id).and_then(|entry| entry.schedule.stop()).is_some() {
            self.lift(id);
        }
    }

    fn lift(&mut self, id: u32) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.tally = self.actor.fabric.tap.tally(id);
            self.actor.lift(id, &entry.action);
        }
    }

    fn ids(&self) -> Vec<u32> {
        self.entries.keys().copied().collect()
    }

    fn record(&self, explanation: Explanation) {
        self.actor.fabric.logbook.record(explanation);
    }
}
