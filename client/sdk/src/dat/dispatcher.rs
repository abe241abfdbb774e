//! Event dispatchers.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::FxHashMap;
use softib_dapl_protocol::{CreateDispatcher, Kind, ObjectId, Refusal, SetNotifier, Streams};
use softib_wire::Qpn;

use super::cookies::Cookies;
use super::record::{Record, named};
use super::session::Session;
use super::sleep::{Awaited, Bell};
use super::{Adapter, Completion, Event, Notifier, Result};
use crate::Status;
use crate::raw::{CompletionQueue, CompletionQueueOptions, lock};

/// The length of an adapter's own dispatcher.
const ASYNCHRONOUS_LENGTH: u32 = 1023;
/// The streams that the servers feed.
const SERVED: Streams = Streams::REQUESTS.union(Streams::CONNECTIONS).union(Streams::ASYNCHRONOUS);

/// A queue of events. Its length bounds completions and software events; no other event is lost.
#[derive(Clone)]
pub struct Dispatcher(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub record: Record,
    pub inbox: Arc<Inbox>,
    notifier: Mutex<Option<Notifier>>,
}

/// The part of a dispatcher that others deliver to. Dropping it makes no call to the DAT server.
pub(super) struct Inbox {
    pub id: ObjectId,
    streams: Streams,
    pub completions: Option<CompletionQueue>,
    queue: Mutex<Queue>,
    length: AtomicU32,
    is_enabled: AtomicBool,
    is_waitable: AtomicBool,
    has_waiter: AtomicBool,
    bell: Arc<Bell>,
    notifier_bell: Mutex<Option<Arc<Bell>>>,
}

#[derive(Default)]
struct Queue {
    /// These come before what is still in the completion queue.
    events: VecDeque<Event>,
    feeders: FxHashMap<Qpn, Arc<Cookies>>,
    /// Whether the last `dequeue` found an event.
    is_draining: bool,
}

impl Adapter {
    /// It gets room for at least `length` events.
    pub fn dispatcher(
        &self,
        length: u32,
        streams: Streams,
        notifier: Option<&Notifier>,
    ) -> Result<Dispatcher> {
        let (session, length) = (&self.session, round_length(&self.session, length)?);
        let request =
            CreateDispatcher { streams, notifier: notifier.map(|it| it.0.record.id_for(session)) };
        let record = Record::new(session, session.call(request)?, Kind::DISPATCHER);
        let options = CompletionQueueOptions {
            channel: Some(&session.channel),
            user_data: record.id.0,
            ..CompletionQueueOptions::new(length)
        };
        let completions = (streams.intersects(Streams::TRANSFERS | Streams::BINDS))
            .then(|| session.context.create_completion_queue(options))
            .transpose()?;
        let dispatcher = Dispatcher::new(record, streams, length, completions);
        dispatcher.attach(notifier);
        Ok(dispatcher)
    }
}

/// As adapters do, to one less than a power of two.
fn round_length(session: &Session, length: u32) -> Result<u32> {
    let most = session.context.attributes().limits.completions;
    Refusal::check_range(2, "evd_min_qlen", length, 1..=most).map_err(|it| session.refuse(it))?;
    Ok(((length + 1).next_power_of_two() - 1).min(most))
}

named!(Dispatcher);

impl Dispatcher {
    fn new(
        record: Record,
        streams: Streams,
        length: u32,
        completions: Option<CompletionQueue>,
    ) -> Self {
        let inbox = Arc::new(Inbox {
            id: record.id,
            streams,
            completions,
            queue: Mutex::default(),
            length: length.into(),
            is_enabled: true.into(),
            is_waitable: true.into(),
            has_waiter: false.into(),
            bell: Arc::default(),
            notifier_bell: Mutex::default(),
        });
        lock(&record.session.dispatchers).insert(record.id, Arc::downgrade(&inbox));
        Self(Arc::new(Shared { record, inbox, notifier: Mutex::default() }))
    }

    pub(super) fn asynchronous(session: &Arc<Session>) -> Self {
        let record = Record::new(session, session.asynchronous, Kind::DISPATCHER);
        Self::new(record, Streams::ASYNCHRONOUS, ASYNCHRONOUS_LENGTH, None)
    }

    pub fn streams(&self) -> Streams {
        self.0.inbox.streams
    }

    pub fn length(&self) -> u32 {
        self.0.inbox.length.load(Relaxed)
    }

    /// Takes the oldest event. If there is none, the thread may give up its processor for a moment.
    #[inline]
    pub fn dequeue(&self) -> Result<Option<Event>> {
        let Shared { record, inbox, .. } = &*self.0;
        record.check_live()?;
        inbox.sort_events(&record.session);
        let mut queue = lock(&inbox.queue);
        let mut event = queue.events.pop_front();
        if event.is_none() {
            inbox.take_completions(&record.session, &queue.feeders, 1, |it| {
                event = Some(Event::Completion(it))
            });
        }
        // A program that dequeues until none is left has work in hand when it first finds none.
        let was_draining = std::mem::replace(&mut queue.is_draining, event.is_some());
        drop(queue);
        if event.is_none() && !was_draining {
            record.session.spare_queue.idle();
        }
        Ok(event)
    }

    /// Waits for an event; `None` if `timeout` passes first.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<Event>> {
        Ok(self.wait_for(1, timeout)?.0)
    }

    /// Waits until there are `threshold` events, and takes the oldest. Also tells how many are left.
    /// Only one thread can wait at a time.
    #[inline]
    pub fn wait_for(
        &self,
        threshold: u32,
        timeout: Option<Duration>,
    ) -> Result<(Option<Event>, u32)> {
        let Shared { record, inbox, .. } = &*self.0;
        let session = &record.session;
        record.check_live()?;
        Refusal::check_range(3, "threshold", threshold, 1..=self.length())
            .map_err(|it| session.refuse(it))?;
        if inbox.has_waiter.swap(true, Acquire) {
            return Err(session.refuse(Refusal::OtherWaiter));
        }
        let found = session.wait_for(&Threshold { dispatcher: &self.0, threshold }, timeout);
        inbox.has_waiter.store(false, Release);
        Ok(match found? {
            Some((event, left)) => (Some(event), left),
            None => (None, lock(&inbox.queue).events.len() as u32),
        })
    }

    /// Adds an [`Event::Software`].
    pub fn post(&self, word: u64) -> Result<()> {
        let Shared { record, inbox, .. } = &*self.0;
        record.check_live()?;
        if !inbox.streams.contains(Streams::SOFTWARE) {
            let problem = "the dispatcher takes no software events (DAT_EVD_SOFTWARE_FLAG)";
            return Err(record.session.refuse(Refusal::argument(1, problem)));
        }
        let mut queue = inbox.gathered(&record.session, usize::MAX);
        if queue.events.len() >= self.length() as usize {
            return Err(record.session.refuse(Refusal::DispatcherFull(self.length())));
        }
        queue.events.push_back(Event::Software(word));
        drop(queue);
        inbox.ring(&record.session);
        Ok(())
    }

    /// Keeps the events, and is refused if they would not fit.
    pub fn resize(&self, length: u32) -> Result<()> {
        let Shared { record, inbox, .. } = &*self.0;
        record.check_live()?;
        let rounded = round_length(&record.session, length)?;
        let queue = inbox.gathered(&record.session, usize::MAX);
        let held = queue.events.len() as u32;
        if held > length {
            return Err(record.session.refuse(Refusal::WouldLose { held, asked: length }));
        }
        inbox.completions.as_ref().map(|completions| completions.resize(rounded)).transpose()?;
        inbox.length.store(rounded, Relaxed);
        Ok(())
    }

    pub fn notifier(&self) -> Option<Notifier> {
        lock(&self.0.notifier).clone()
    }

    pub fn set_notifier(&self, notifier: Option<&Notifier>) -> Result<()> {
        let session = &self.0.record.session;
        let id = notifier.map(|it| it.0.record.id_for(session));
        session.call(SetNotifier { dispatcher: self.id(), notifier: id })?;
        self.attach(notifier);
        Ok(())
    }

    fn attach(&self, notifier: Option<&Notifier>) {
        let (mut attached, inbox) = (lock(&self.0.notifier), &self.0.inbox);
        attached.iter().for_each(|old| old.dismiss(inbox.id));
        *attached = notifier.cloned();
        attached.iter().for_each(|new| new.admit(inbox));
        *lock(&inbox.notifier_bell) = notifier.map(|it| it.0.bell.clone());
        inbox.ring(&self.0.record.session);
    }

    pub fn is_enabled(&self) -> bool {
        self.0.inbox.is_enabled.load(SeqCst)
    }

    /// A disabled dispatcher does not trigger its notification object.
    pub fn set_enabled(&self, enabled: bool) {
        self.0.inbox.is_enabled.store(enabled, SeqCst);
        self.0.inbox.ring(&self.0.record.session);
    }

    pub fn is_waitable(&self) -> bool {
        self.0.inbox.is_waitable.load(SeqCst)
    }

    /// A wait on an unwaitable dispatcher fails, also one that has begun.
    pub fn set_waitable(&self, waitable: bool) {
        self.0.inbox.is_waitable.store(waitable, SeqCst);
        self.0.inbox.ring(&self.0.record.session);
    }

    /// Refused while an endpoint or a service point uses it. A wait on it is aborted.
    pub fn free(&self) -> Result<()> {
        self.0.record.free()?;
        self.attach(None);
        Ok(self.0.inbox.completions.as_ref().map_or(Ok(()), CompletionQueue::destroy)?)
    }

    pub(super) fn add_feeder(&self, queue_pair: Qpn, cookies: &Arc<Cookies>) {
        lock(&self.0.inbox.queue).feeders.insert(queue_pair, cookies.clone());
    }

    pub(super) fn remove_feeder(&self, queue_pair: Qpn, cookies: &Arc<Cookies>) {
        let feeders = &mut lock(&self.0.inbox.queue).feeders;
        // Another thread's new queue pair may have the number already.
        if feeders.get(&queue_pair).is_some_and(|known| Arc::ptr_eq(known, cookies)) {
            feeders.remove(&queue_pair);
        }
    }

    /// Takes all completions out of the adapter's ring, where a queue pair's end would discard them.
    pub(super) fn keep_completions(&self) {
        drop(self.0.inbox.gathered(&self.0.record.session, usize::MAX));
        self.0.inbox.ring(&self.0.record.session);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        lock(&self.record.session.dispatchers).remove(&self.record.id);
        lock(&self.notifier).iter().for_each(|notifier| notifier.dismiss(self.record.id));
    }
}

impl Inbox {
    pub fn deliver(&self, session: &Session, event: Event) {
        self.gathered(session, usize::MAX).events.push_back(event);
        self.ring(session);
    }

    pub fn ring(&self, session: &Session) {
        session.sleepers.ring(&self.bell);
        lock(&self.notifier_bell).iter().for_each(|bell| session.sleepers.ring(bell));
    }

    pub fn arm(&self) {
        self.completions.iter().for_each(|completions| completions.arm(false));
    }

    /// Whether it has events for its notification object to announce.
    pub fn triggers(&self, session: &Session) -> bool {
        self.is_enabled.load(SeqCst)
            && !self.has_waiter.load(Relaxed)
            && !self.gathered(session, 1).events.is_empty()
    }

    #[inline]
    fn sort_events(&self, session: &Session) {
        if self.streams.intersects(SERVED) {
            session.sort_events();
        }
    }

    /// The queue, with completions added until it holds `wanted` events.
    #[inline]
    fn gathered(&self, session: &Session, wanted: usize) -> std::sync::MutexGuard<'_, Queue> {
        let mut queue = lock(&self.queue);
        let Queue { events, feeders, .. } = &mut *queue;
        let missing = wanted.saturating_sub(events.len());
        self.take_completions(session, feeders, missing, |it| {
            events.push_back(Event::Completion(it))
        });
        queue
    }

    #[inline]
    fn take_completions(
        &self,
        session: &Session,
        feeders: &FxHashMap<Qpn, Arc<Cookies>>,
        most: usize,
        mut each: impl FnMut(Completion),
    ) {
        let Some(completions) = self.completions.as_ref().filter(|_| most > 0) else { return };
        completions.take(most, |completion, _| {
            let Some(cookies) = feeders.get(&completion.queue_pair) else { return };
            let is_reported = completion.is_receive() && cookies.reports_receives.load(Relaxed);
            let completion = cookies.translate(completion);
            if is_reported {
                session.report_shared_receive(completion.endpoint);
            }
            if !matches!(completion.status, Status::Success | Status::Flushed) {
                session.report_failure(completion.endpoint);
            }
            each(completion);
        });
    }
}

struct Threshold<'a> {
    dispatcher: &'a Shared,
    threshold: u32,
}

impl Awaited for Threshold<'_> {
    type Found = (Event, u32);

    fn bell(&self) -> &Arc<Bell> {
        &self.dispatcher.inbox.bell
    }

    fn has_completions(&self) -> bool {
        self.dispatcher.inbox.completions.is_some()
    }

    fn arm(&self) {
        self.dispatcher.inbox.arm();
    }

    #[inline]
    fn look(&self) -> Result<Option<Self::Found>> {
        let Shared { record, inbox, .. } = self.dispatcher;
        if record.is_freed() {
            return Err(Refusal::Aborted.into());
        }
        if !inbox.is_waitable.load(SeqCst) {
            return Err(Refusal::Unwaitable.into());
        }
        inbox.sort_events(&record.session);
        let events =
            &mut inbox.gathered(&record.session, inbox.length.load(Relaxed) as usize).events;
        let event = (events.len() >= self.threshold as usize).then(|| events.pop_front()).flatten();
        Ok(event.map(|event| (event, events.len() as u32)))
    }
}
