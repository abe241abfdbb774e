//! Keys that work requests point at new memory: windows and reserved keys.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use softib_hca_protocol::{
    Object, ObjectKind, QueryRegion, QueryWindow, RegionHandle, WindowHandle,
};

use super::Slice;
use super::backing::AreaList;
use crate::raw::lock;
use crate::{Context, ProtectionDomain, Resource, Result};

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

    fn ask_for_key(&self) -> Result<u32> {
        let (context, Object { kind, handle }) = (self.domain.context().raw(), self.object);
        Ok(match kind {
            ObjectKind::Window => {
                context.call(QueryWindow { window: WindowHandle(handle) })?.remote_key
            }
            _ => context.call(QueryRegion { region: RegionHandle(handle) })?.local_key,
        })
    }
}

impl State {
    fn place_of(&self, target: &Arc<Target>) -> Option<usize> {
        self.targets.iter().position(|held| Arc::ptr_eq(&held.target, target))
    }

    /// Notes that the change at `place` can no longer run, and tells when it was posted.
    fn close(&mut self, place: usize) -> u64 {
        self.clock += 1;
        self.targets[place].completed = Some(self.clock);
        self.targets[place].posted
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
        let Some(place) = state.place_of(&self.target) else { return };
        if succeeded {
            state.confirmed = self.new_key;
            let posted = state.close(place);
            state
                .targets
                .retain(|other| other.completed.is_none_or(|completed| completed > posted));
        } else {
            state.expected = state.confirmed;
            state.targets.remove(place);
        }
    }
}

impl Drop for Rekeying {
    /// If it was posted and has no completion, its queue pair was reset or destroyed. Only the
    /// adapter knows whether it ran before that, so its target stays, and so do the earlier ones.
    fn drop(&mut self) {
        let mut state = lock(&self.subject.state);
        let place = state.place_of(&self.target);
        let Some(place) = place.filter(|&place| state.targets[place].completed.is_none()) else {
            return;
        };
        state.close(place);
        state.confirmed = self.subject.ask_for_key().unwrap_or(state.confirmed);
        if state.expected == self.new_key {
            state.expected = state.confirmed;
        }
    }
}
