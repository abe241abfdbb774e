//! Notification objects, with which one thread waits on many dispatchers.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use softib_dapl_protocol::{CreateNotifier, Kind, ObjectId, Refusal};

use super::dispatcher::Inbox;
use super::record::{Record, named};
use super::sleep::{Awaited, Bell};
use super::{Adapter, Result};
use crate::raw::lock;

#[derive(Clone)]
pub struct Notifier(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub record: Record,
    pub bell: Arc<Bell>,
    /// The one that triggered last is at the back, so that each gets its turn.
    members: Mutex<VecDeque<Arc<Inbox>>>,
}

impl Adapter {
    pub fn notifier(&self) -> Result<Notifier> {
        let record = Record::new(&self.session, self.session.call(CreateNotifier)?, Kind::NOTIFIER);
        Ok(Notifier(Arc::new(Shared { record, bell: Arc::default(), members: Mutex::default() })))
    }
}

named!(Notifier);

impl Notifier {
    /// Waits until one of its enabled dispatchers has an event and no waiter of its own, and names
    /// that dispatcher. `None` if `timeout` passes first.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<ObjectId>> {
        self.wait_unless(&AtomicBool::new(false), timeout)
    }

    /// Like [`wait`](Self::wait), but aborted once [`cancel`](Self::cancel) has set the flag.
    #[doc(hidden)]
    pub fn wait_unless(
        &self,
        cancelled: &AtomicBool,
        timeout: Option<Duration>,
    ) -> Result<Option<ObjectId>> {
        self.0.record.check_live()?;
        self.0.record.session.wait_for(&Trigger { notifier: &self.0, cancelled }, timeout)
    }

    #[doc(hidden)]
    pub fn cancel(&self, cancelled: &AtomicBool) {
        cancelled.store(true, SeqCst);
        self.0.record.session.sleepers.ring(&self.0.bell);
    }

    /// Refused while a dispatcher uses it. Waits on it are aborted.
    pub fn free(&self) -> Result<()> {
        self.0.record.free()?;
        self.0.record.session.sleepers.ring(&self.0.bell);
        Ok(())
    }

    pub(super) fn admit(&self, inbox: &Arc<Inbox>) {
        lock(&self.0.members).push_back(inbox.clone());
    }

    pub(super) fn dismiss(&self, dispatcher: ObjectId) {
        lock(&self.0.members).retain(|member| member.id != dispatcher);
    }
}

struct Trigger<'a> {
    notifier: &'a Shared,
    cancelled: &'a AtomicBool,
}

impl Awaited for Trigger<'_> {
    type Found = ObjectId;

    fn bell(&self) -> &Arc<Bell> {
        &self.notifier.bell
    }

    fn has_completions(&self) -> bool {
        lock(&self.notifier.members).iter().any(|member| member.completions.is_some())
    }

    fn arm(&self) {
        lock(&self.notifier.members).iter().for_each(|member| member.arm());
    }

    fn look(&self) -> Result<Option<ObjectId>> {
        let Shared { record, members, .. } = self.notifier;
        if record.is_freed() || self.cancelled.load(SeqCst) {
            return Err(Refusal::Aborted.into());
        }
        record.session.sort_events();
        let mut members = lock(members);
        let Some(place) = members.iter().position(|it| it.triggers(&record.session)) else {
            return Ok(None);
        };
        members.rotate_left(place + 1);
        Ok(members.back().map(|member| member.id))
    }
}
