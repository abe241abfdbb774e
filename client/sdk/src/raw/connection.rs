//! The channel to the HCA server.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{PTracer, set_ptracer};
use softib_hca_protocol::*;
use softib_ipc::channel::{self, CALL_TIMEOUT, CallError, Garbage};
use softib_ipc::event::EventReceiver;

use super::Events;
use crate::{Error, Host, Result};

/// A verb that involves none of the client's memory and none of its rings.
pub trait SimpleCall: Call + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! simple_calls {
    ($($call:ident),* $(,)?) => {$(
        impl sealed::Sealed for $call {}
        impl SimpleCall for $call {}
    )*};
}

simple_calls! {
    ListAdapters, QueryAdapter, QueryPort, AddAdapter, RemoveAdapter, ModifyAdapter, ModifyPort,
    ExportData, ImportData,
    CreateProtectionDomain, CreateDatagramDomain, CreateAddress, QueryAddress, ModifyAddress,
    QueryRegion, SyncRegions, PrefetchRegions, CreateWindow, QueryWindow, CreateRegionPool,
    FlushRegionPool,
    QueryCompletionQueue, ModifyCompletionQueue, CreateSchedulingGroup, QueryVector,
    QuerySharedReceiveQueue,
    ListQueuePairs, QueryQueuePair, AttachMulticast, DetachMulticast, LendQueuePair, RevokeLoans,
    CreateEndToEndContext, ModifyEndToEndContext, QueryEndToEndContext,
}

/// A connection to the HCA server. By itself it can ask about a host's adapters and follow their
/// events; a [`Context`](super::Context) is one that has opened an adapter.
#[derive(Debug)]
pub struct Connection {
    channel: channel::Connection<Hca>,
    /// The server would still take requests from the ring until it notices the hang-up.
    has_hung_up: AtomicBool,
    /// After `channel`: it may be what keeps a private fabric running.
    host: Host,
}

impl Connection {
    pub fn new(host: &Host) -> Result<Self> {
        Ok(Self {
            channel: host.connect()?,
            has_hung_up: AtomicBool::new(false),
            host: host.clone(),
        })
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn call<C: SimpleCall>(&self, call: C) -> Result<C::Output> {
        self.ask(call)
    }

    /// The host's adapters.
    pub fn adapters(&self) -> Result<Vec<AdapterInfo>> {
        every_page(|from| self.call(ListAdapters { from }))
    }

    /// The queue pairs of the whole fabric.
    pub fn queue_pairs(&self) -> Result<Vec<QueuePairSummary>> {
        every_page(|from| self.call(ListQueuePairs { from }))
    }

    /// Starts the connection's one queue of events.
    pub fn subscribe(&self) -> Result<Events> {
        let ((), descriptors) = self.exchange(Subscribe, &[])?;
        Ok(Events::new(EventReceiver::open(descriptors)?))
    }

    /// Under Yama, lets the supervisor's children reach this process's memory. Without Yama the
    /// call fails, and is not needed.
    pub(super) fn admit_servers(&self) {
        if let Some(supervisor) = self.channel.supervisor() {
            let _ = set_ptracer(PTracer::ProcessID(supervisor));
        }
    }

    /// Fails once the fabric is gone.
    pub fn check_alive(&self) -> Result<()> {
        if self.channel.is_closed() { Err(Error::FabricGone) } else { Ok(()) }
    }

    pub(super) fn hang_up(&self) {
        self.has_hung_up.store(true, Relaxed);
        self.channel.close();
    }

    /// Fails in a forked child, where a lock may be held by a thread that no longer exists.
    pub(super) fn check_process(&self) -> Result<()> {
        if self.channel.is_inherited() { Err(Error::Forked) } else { Ok(()) }
    }

    pub(super) fn ask<C: Call>(&self, call: C) -> Result<C::Output> {
        Ok(self.exchange(call, &[])?.0)
    }

    /// A call whose reply carries one descriptor.
    pub(super) fn fetch<C: Call>(&self, call: C) -> Result<(C::Output, OwnedFd)> {
        let (output, mut descriptors) = self.exchange(call, &[])?;
        // The kernel drops descriptors for which the process has no room.
        Ok((output, descriptors.pop().ok_or(rustix::io::Errno::MFILE)?))
    }

    pub(super) fn exchange<C: Call>(
        &self,
        call: C,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(C::Output, Vec<OwnedFd>)> {
        if self.has_hung_up.load(Relaxed) {
            return Err(Error::FabricGone);
        }
        let answer = self.channel.call_with(&call.into(), descriptors, Some(CALL_TIMEOUT));
        if let Err(CallError::TimedOut { .. }) = answer {
            // The call might yet take effect, on memory that has gone on to other uses.
            self.hang_up();
        }
        let answer = answer?;
        let output = C::output(answer.reply.decode()?).ok_or(CallError::from(Garbage::Archive))?;
        Ok((output, answer.descriptors))
    }
}

fn every_page<T>(mut page_from: impl FnMut(u32) -> Result<Page<T>>) -> Result<Vec<T>> {
    let (mut items, mut next) = (Vec::new(), Some(0));
    while let Some(from) = next {
        let page = page_from(from)?;
        items.extend(page.items);
        next = page.next;
    }
    Ok(items)
}
