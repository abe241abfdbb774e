//! Keys that work requests point at new memory: windows and reserved keys.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use softib_hca_protocol::Object;

use super::Slice;
use super::backing::AreaList;
use crate::raw::lock;
use crate::{Context, ProtectionDomain, Resource};

/// The byte of a key that its holder chooses.
const TAG: u32 = 0xff;

/// The memory that a key is pointed at.
#[derive(Debug)]
pub(super) enum Target {
    Nothing,
    Slice(#[expect(dead_code, reason = "it keeps its region registered")] Slice),
    List(AreaList),
}

/// A key, and all the memory that the adapter may reach through it.
#[derive(Debug)]
pub(super) struct Changeable {
    pub object: Object,
    state: Mutex<State>,
    pub domain: ProtectionDomain,
}

#[derive(Debug)]
struct State {
    /// The last key given to a request.
    issued: u32,
    /// The key after the last change that has completed.
    confirmed: u32,
    /// The key once all posted changes have succeeded.
    expected: u32,
    /// The targets that the key may have now, or come to have.
    targets: VecDeque<Held>,
    /// Counts posts and completions.
    clock: u64,
}

/// Changes on different queue pairs run in any order. So a target is let go only when a change has
/// succeeded that was posted after its own had completed.
#[derive(Debug)]
struct Held {
    target: Arc<Target>,
    posted: u64,
    completed: Option<u64>,
}

/// One change of a [`Changeable`], from the making of its request to its completion.
#[derive(Debug)]
pub(crate) struct Rekeying {
    subject: Arc<Changeable>,
    target: Arc<Target>,
    pub(super) new_key: u32,
}

impl Changeable {
    pub fn new(domain: &ProtectionDomain, object: impl Into<Object>, key: u32) -> Arc<Self> {
        let state = State {
            issued: key,
            confirmed: key,
            expected: key,
            targets: VecDeque::new(),
            clock: 0,
        };
        Arc::new(Self { object: object.into(), state: Mutex::new(state), domain: domain.clone() })
    }

    pub fn key(&self) -> u32 {
        lock(&self.state).expected
    }

    pub fn point_at(self: &Arc<Self>, target: Target) -> Rekeying {
        let mut state = lock(&self.state);
        state.issued = state.issued & !TAG | state.issued.wrapping_add(1) & TAG;
        Rekeying { subject: self.clone(), target: Arc::new(target), new_key: state.issued }
    }
}

impl Drop for Changeable {
    fn drop(&mut self) {
        if self.domain.context().raw().destroy(self.object).is_err() {
            for Held { target, .. } in &lock(&self.state).targets {
                if let Target::List(list) = &**target {
                    list.abandon();
                }
            }
        }
    }
}

impl Rekeying {
    pub(crate) fn context(&self) -> &Context {
        self.subject.domain.context()
    }

    /// The key that the adapter will find when it comes to this change.
    pub(crate) fn old_key(&self) -> u32 {
        self.subject.key()
    }

    pub(crate) fn posted(&self) {
        let mut state = lock(&self.subject.state);
        state.expected = self.new_key;
        state.clock += 1;
        let held = Held { target: self.target.clone(), posted: state.clock, completed: None };
        state.targets.push_back(held);
    }

    pub(crate) fn completed(&self, succeeded: bool) {
        let mut state = lock(&self.subject.state);
        let place = state.targets.iter().position(|held| Arc::ptr_eq(&held.target, &self.target));
        if succeeded {
            state.confirmed = self.new_key;
            state.clock += 1;
            let now = state.clock;
            if let Some(held) = place.map(|place| &mut state.targets[place]) {
                held.completed = Some(now);
                let posted = held.posted;
                state
                    .targets
                    .retain(|other| other.completed.is_none_or(|completed| completed > posted));
            }
        } else {
            state.expected = state.confirmed;
            place.map(|place| state.targets.remove(place));
        }
    }
}
