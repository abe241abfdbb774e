//! What all objects of one open adapter share: its two connections, and the way of its events.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec};
use softib_dapl_protocol::{
    Call, Close, Closing, Dapl, News, Notice, ObjectId, Open, Refusal, ReportFailure,
    ReportReceives,
};
use softib_hca_protocol::EventKind;
use softib_hca_protocol::queues::EventToken;
use softib_ipc::channel::{CALL_TIMEOUT, CallError, Connection, Garbage};
use softib_ipc::event::EventReceiver;
use softib_runtime::Explanation;
use softib_wire::Guid;

use super::dispatcher::Inbox;
use super::sleep::Sleepers;
use super::{Alarm, Error, Event, Result};
use crate::Host;
use crate::raw::{
    CompletionChannel, CompletionQueue, CompletionQueueOptions, Context, Events, lock,
};

pub(super) struct Session {
    server: Connection<Dapl>,
    notices: EventReceiver<Notice>,
    adapter_events: Events,
    /// Held while events are passed to their dispatchers, so that they keep their order.
    sorting: Mutex<()>,
    pub dispatchers: Mutex<FxHashMap<ObjectId, Weak<Inbox>>>,
    pub asynchronous: ObjectId,
    pub sleepers: Sleepers,
    is_closed: AtomicBool,
    is_lost: AtomicBool,
    /// For the queues that have no dispatcher, and so never a completion.
    pub spare_queue: CompletionQueue,
    /// The one channel of all dispatchers.
    pub channel: CompletionChannel,
    pub context: Context,
}

impl Session {
    pub fn open(host: &Host, adapter: Guid) -> Result<Arc<Self>> {
        let context = Context::open(host, adapter)?;
        let channel = context.create_completion_channel()?;
        rustix::io::ioctl_fionbio(&channel, true).map_err(crate::Error::from)?;
        let server = host.connect::<Dapl>()?;
        let answer = server.call_with(&Open { adapter }.into(), &[], Some(CALL_TIMEOUT))?;
        Ok(Arc::new(Self {
            asynchronous: Open::output(answer.reply.decode()?)
                .ok_or(CallError::from(Garbage::Archive))?,
            notices: EventReceiver::open(answer.descriptors).map_err(crate::Error::from)?,
            server,
            adapter_events: context.subscribe()?,
            sorting: Mutex::default(),
            dispatchers: Mutex::default(),
            sleepers: Sleepers::new().map_err(crate::Error::from)?,
            is_closed: AtomicBool::new(false),
            is_lost: AtomicBool::new(false),
            spare_queue: context.create_completion_queue(CompletionQueueOptions::new(1))?,
            channel,
            context,
        }))
    }

    pub fn call<C: Call>(&self, call: C) -> Result<C::Output> {
        let reply = self.server.call(&call.into())?.decode()?;
        self.sort_events();
        Ok(C::output(reply).ok_or(CallError::from(Garbage::Archive))?)
    }

    #[cold]
    pub fn report_failure(&self, endpoint: ObjectId) {
        // Without a server there is no connection left to break.
        let _ = self.server.post(&ReportFailure { endpoint }.into());
    }

    /// An endpoint has taken one receive from its shared queue, and was to take none.
    #[cold]
    pub fn report_shared_receive(&self, endpoint: ObjectId) {
        let _ = self.server.post(&ReportReceives { endpoint, receives: 1 }.into());
    }

    /// Explains a refusal that the server never sees.
    #[cold]
    pub fn refuse(&self, refusal: Refusal) -> Error {
        self.context.host().explain(Explanation::new(refusal.rule(), &refusal).fix(refusal.fix()));
        refusal.into()
    }

    pub fn close(&self, graceful: bool) -> Result<()> {
        while self.call(Close { graceful })? == Closing::Partial {}
        self.is_closed.store(true, SeqCst);
        self.sleepers.ring_all();
        Ok(())
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Fails if no event can come any more.
    #[inline]
    pub fn check_alive(&self) -> Result<()> {
        match (self.is_closed.load(SeqCst), self.is_lost.load(SeqCst)) {
            (true, _) => Err(Refusal::Aborted.into()),
            (_, true) => Err(crate::Error::FabricGone.into()),
            _ => Ok(()),
        }
    }

    /// Passes the servers' events to their dispatchers. If there are none, it makes no system call.
    #[inline]
    pub fn sort_events(&self) {
        if !self.notices.is_empty() {
            self.sort_notices();
        }
        if !self.adapter_events.is_empty() {
            self.sort_adapter_events();
        }
    }

    fn sort_notices(&self) {
        let _order = lock(&self.sorting);
        while let Some(notice) = self.unless_lost(self.notices.pop()) {
            let Notice { dispatcher, news } = notice.decode();
            self.deliver(
                dispatcher,
                match news {
                    News::Request(request) => Event::Request(Box::new(request)),
                    News::Connection(event) => Event::Connection(event),
                    News::LastReceive(endpoint) => Event::Alarm(Alarm::LastReceive(endpoint)),
                    News::HighWatermark(endpoint) => Event::Alarm(Alarm::HighWatermark(endpoint)),
                },
            );
            if self.notices.is_empty() {
                break;
            }
        }
    }

    /// The events of queue pairs are the DAT server's to deal with.
    fn sort_adapter_events(&self) {
        let _order = lock(&self.sorting);
        while let Some(event) = self.unless_lost(self.adapter_events.try_next()) {
            let alarm = match event.kind() {
                Some(EventKind::CompletionQueueError) => Alarm::Overflow(ObjectId(event.user_data)),
                Some(EventKind::SharedReceiveQueueLimit) => {
                    Alarm::LowWatermark(ObjectId(event.user_data))
                }
                Some(EventKind::AdapterFatal) => Alarm::Catastrophe,
                _ => continue,
            };
            self.deliver(self.asynchronous, Event::Alarm(alarm));
        }
    }

    fn unless_lost<T, E>(&self, taken: Result<Option<T>, E>) -> Option<T> {
        taken.inspect_err(|_| self.lose()).ok()?
    }

    fn lose(&self) {
        if !self.is_closed() && !self.is_lost.load(SeqCst) {
            self.deliver(self.asynchronous, Event::Alarm(Alarm::Catastrophe));
        }
        self.is_lost.store(true, SeqCst);
        self.sleepers.ring_all();
    }

    fn inbox(&self, dispatcher: ObjectId) -> Option<Arc<Inbox>> {
        lock(&self.dispatchers).get(&dispatcher)?.upgrade()
    }

    fn deliver(&self, dispatcher: ObjectId, event: Event) {
        if let Some(inbox) = self.inbox(dispatcher) {
            inbox.deliver(self, event);
        }
    }

    /// Sleeps until an event of the adapter comes, another thread wakes it or `timeout` passes.
    /// Returns which of the three sources of events are ready, for [`Self::sort_ready`].
    pub fn poll(&self, timeout: Option<Duration>) -> [bool; 3] {
        let sources = [
            self.channel.as_fd(),
            self.notices.as_fd(),
            self.adapter_events.as_fd(),
            self.sleepers.as_fd(),
        ];
        let mut polled = sources.each_ref().map(|source| PollFd::new(source, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // After a signal the caller comes again.
        let _ = rustix::event::poll(&mut polled, timeout.as_ref());
        let [completions, notices, adapter_events, woken] =
            polled.map(|it| !it.revents().is_empty());
        if woken {
            self.sleepers.clear_wake_up();
        }
        [completions, notices, adapter_events]
    }

    pub fn sort_ready(&self, [completions, notices, adapter_events]: [bool; 3]) {
        if completions {
            self.sort_announcements();
        }
        if notices {
            self.sort_notices();
        }
        if adapter_events {
            self.sort_adapter_events();
        }
    }

    fn sort_announcements(&self) {
        let mut bytes = [0; 64 * size_of::<EventToken>()];
        let length = match rustix::io::read(&self.channel, &mut bytes) {
            Ok(0) => return self.lose(),
            read => read.unwrap_or(0),
        };
        for &token in bytes[..length].as_chunks().0 {
            let queue = self.channel.redeem(EventToken::from_ne_bytes(token));
            if let Some(inbox) = queue.and_then(|queue| self.inbox(ObjectId(queue.user_data()))) {
                inbox.ring(self);
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.is_closed() {
            // Merely hanging up would look to the peers as if the process had been killed.
            let _ = self.close(false);
        }
    }
}
