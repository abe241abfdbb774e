//! Hands each message to the call that waits for it, or to its agent.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, ThreadId};

use softib_ipc::lock;
use softib_mad_protocol::{Address, AgentHandle, Client, EventKind, Message};
use softib_wire::mad::Header;
use softib_wire::{Gid, Lid};

use super::Failure;
use crate::{Error, Result};

/// Takes an agent's unsolicited messages, on the dispatcher's thread.
pub(super) type Sink = Arc<Mutex<dyn FnMut(Message) + Send>>;

/// Names a message whose fate a call waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Awaited {
    /// By the half of its transaction ID that the server leaves alone.
    Request(AgentHandle, u32),
    Response(AgentHandle, u64, Lid, Gid),
}

impl Awaited {
    pub fn of(agent: AgentHandle, address: &Address, header: &Header) -> Self {
        match header.is_response() {
            true => Self::Response(agent, header.transaction, address.lid, address.gid),
            false => Self::Request(agent, header.transaction as u32),
        }
    }
}

#[derive(Default)]
pub(super) struct Routes {
    pub sinks: HashMap<AgentHandle, Sink>,
    calls: HashMap<Awaited, SyncSender<Message>>,
    is_closed: bool,
}

pub(super) struct Dispatcher {
    pub client: Client,
    pub routes: Mutex<Routes>,
    pub next_transaction: AtomicU32,
    thread: OnceLock<ThreadId>,
}

impl Dispatcher {
    /// The thread ends with the client's connection.
    pub fn start(client: Client) -> Result<Arc<Self>> {
        let dispatcher = Arc::new(Self {
            client,
            routes: Mutex::default(),
            next_transaction: 1.into(),
            thread: OnceLock::new(),
        });
        let own = Running(dispatcher.clone());
        thread::Builder::new().name("softib-mad".into()).spawn(move || own.run())?;
        Ok(dispatcher)
    }

    /// Where the fate of a message that is about to be sent will come.
    pub fn expect(&self, awaited: Awaited) -> Result<Receiver<Message>> {
        if self.thread.get() == Some(&thread::current().id()) {
            return Err(Failure::WouldDeadlock.into());
        }
        let mut routes = lock(&self.routes);
        if routes.is_closed {
            return Err(Error::FabricGone);
        }
        if routes.calls.contains_key(&awaited) {
            return Err(Failure::Refused.into());
        }
        let (sender, receiver) = mpsc::sync_channel(1);
        routes.calls.insert(awaited, sender);
        Ok(receiver)
    }

    pub fn forget(&self, awaited: &Awaited) {
        lock(&self.routes).calls.remove(awaited);
    }

    /// Fails the calls that wait for an agent which is gone, and gives its sink back.
    pub fn remove_agent(&self, agent: AgentHandle) -> Option<Sink> {
        let mut routes = lock(&self.routes);
        routes.calls.retain(|(Awaited::Request(owner, _) | Awaited::Response(owner, ..)), _| {
            *owner != agent
        });
        routes.sinks.remove(&agent)
    }

    fn run(&self) {
        self.thread.get_or_init(|| thread::current().id());
        while let Ok(Some(message)) = self.client.wait(None) {
            self.dispatch(message);
        }
    }

    fn dispatch(&self, message: Message) {
        let header = message.mad.header();
        let awaited = match message.kind {
            EventKind::UNSOLICITED | EventKind::WANTED => None,
            EventKind::RESPONSE => Some(Awaited::Request(message.agent, header.transaction as u32)),
            _ => Some(Awaited::of(message.agent, &message.address, &header)),
        };
        let mut routes = lock(&self.routes);
        if let Some(call) = awaited.and_then(|awaited| routes.calls.remove(&awaited)) {
            let _caller_is_gone = call.send(message);
        } else if let Some(sink) = routes.sinks.get(&message.agent).cloned() {
            drop(routes);
            lock(&sink)(message);
        }
    }
}

/// Ends every wait when the thread ends, even by a callback's panic.
struct Running(Arc<Dispatcher>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.client.close();
        let closed = Routes { is_closed: true, ..Routes::default() };
        let _dropped_outside_the_lock = { std::mem::replace(&mut *lock(&self.0.routes), closed) };
    }
}

impl Running {
    fn run(self) {
        self.0.run();
    }
}
