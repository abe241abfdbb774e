//! A port, opened for management datagrams.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;

use softib_ipc::lock;
use softib_mad_protocol::{Client, Message, PortId, Ports, Registration, Role, Statistics};
use softib_wire::mad::Class;

use super::dispatcher::{Dispatcher, Sink};
use super::{Agent, Sender};
use crate::{Host, Result};

/// So many unsolicited messages wait for a slow agent. Further ones are dropped, as a full receive
/// queue would drop them.
const WAITING_MESSAGES: usize = 4096;

/// Where an agent's callback runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dispatch {
    /// On the port's thread. That is the faster way, but the callback holds up all the port's
    /// agents, and it cannot wait for an answer.
    InLine,
    /// On a thread of the agent's own.
    Offloaded,
}

/// Ends the connection, and thus the dispatcher's thread.
struct Lifetime(Arc<Dispatcher>);

impl Drop for Lifetime {
    fn drop(&mut self) {
        self.0.client.close();
    }
}

/// Clones share one connection, which lasts as long as any of them or of their agents.
#[derive(Clone)]
pub struct Port {
    id: PortId,
    lifetime: Arc<Lifetime>,
}

impl Port {
    /// Ports count from 1. Without a name, the host's first adapter is meant.
    pub fn open(host: &Host, adapter: Option<&str>, number: u8) -> Result<Self> {
        let client = super::connect(host)?;
        let id = client.find_port(adapter, number)?;
        Ok(Self { id, lifetime: Arc::new(Lifetime(Dispatcher::start(client)?)) })
    }

    /// For [`Address`](super::Address)es.
    pub fn id(&self) -> PortId {
        self.id
    }

    /// The usual registration on this port.
    pub fn registration(&self, class: Class, role: Role) -> Registration {
        Registration::new(Ports::One(self.id), class, role)
    }

    /// An agent whose unsolicited messages wait for [`Agent::receive`].
    pub fn register(&self, registration: &Registration) -> Result<Agent> {
        let (sink, inbox) = queue();
        Ok(self.add_agent(registration, |_| sink)?.with_inbox(inbox))
    }

    /// An agent whose unsolicited messages go to `callback`, one at a time and in order.
    pub fn serve(
        &self,
        registration: &Registration,
        dispatch: Dispatch,
        mut callback: impl FnMut(&Sender, Message) + Send + 'static,
    ) -> Result<Agent> {
        if dispatch == Dispatch::InLine {
            return self.add_agent(registration, |sender| {
                Arc::new(Mutex::new(move |message| callback(&sender, message)))
            });
        }
        let (sink, inbox) = queue();
        let agent = self.add_agent(registration, |_| sink)?;
        let sender = Sender::clone(&agent);
        let work = move || inbox.into_iter().for_each(|message| callback(&sender, message));
        thread::Builder::new().name("softib-mad-agent".into()).spawn(work)?;
        Ok(agent)
    }

    /// Calls `start` when a request finds no agent for `registration`, and keeps the agent that it
    /// returns. That request is not delivered: its sender repeats it, after an answer of BUSY if
    /// the class is mandatory. If `start` fails, the next request calls it again.
    pub fn start_on_demand(
        &self,
        registration: &Registration,
        mut start: impl FnMut(&Self) -> Result<Agent> + Send + 'static,
    ) -> Result<Agent> {
        let (port, mut started) = (self.clone(), None);
        self.serve(
            &Registration { on_demand: true, ..*registration },
            Dispatch::Offloaded,
            move |_, _| {
                if started.is_none() {
                    started = start(&port).ok();
                }
            },
        )
    }

    /// Announces a subnet manager on this port, for as long as the connection lasts.
    pub fn claim_for_manager(&self) -> Result<()> {
        Ok(self.client().claim_manager_port(self.id)?)
    }

    /// Of the port, whoever used it.
    pub fn statistics(&self) -> Result<Statistics> {
        Ok(self.client().statistics(Some(self.id))?)
    }

    /// Of the agents on this connection.
    pub fn own_statistics(&self) -> Result<Statistics> {
        Ok(self.client().statistics(None)?)
    }

    fn client(&self) -> &Client {
        &self.lifetime.0.client
    }

    fn add_agent(
        &self,
        registration: &Registration,
        sink: impl FnOnce(Sender) -> Sink,
    ) -> Result<Agent> {
        let dispatcher = &self.lifetime.0;
        // Held across the call, so that the agent's first message finds its sink.
        let mut routes = lock(&dispatcher.routes);
        let registered = self.client().register(registration)?;
        let sender = Sender::new(dispatcher.clone(), registered, registration.rmpp);
        routes.sinks.insert(registered.agent, sink(sender.clone()));
        Ok(Agent::new(self.clone(), sender))
    }
}

fn queue() -> (Sink, Receiver<Message>) {
    let (sender, receiver) = mpsc::sync_channel(WAITING_MESSAGES);
    (Arc::new(Mutex::new(move |message| drop(sender.try_send(message)))), receiver)
}
