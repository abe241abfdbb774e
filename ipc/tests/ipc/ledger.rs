//! The server under test. It keeps a total, or, as the front, has the back keep it.

use std::os::fd::{AsFd, OwnedFd};

use rkyv::{Archive, Deserialize, Serialize};
use softib_ipc::broker::{DepositKey, Link};
use softib_ipc::channel::{
    Connection, ConnectionPosition, DeferredReply, Endpoint, Incoming, Protocol, Roster,
    StoredConnection,
};
use softib_ipc::event::{EventError, EventReceiver, EventSender, StoredEventReceiver};
use softib_ipc::memory::clock;
use softib_ipc::rig::Rig;
use softib_ipc::store::{Layout, Step, Store, Value};

pub enum Ledger<const IS_FRONT: bool> {}
pub type Front = Ledger<true>;
pub type Back = Ledger<false>;

impl<const IS_FRONT: bool> Protocol for Ledger<IS_FRONT> {
    const SERVICE: &'static str = if IS_FRONT { "front" } else { "back" };
    const RING_SIZE: u32 = 4096;
    type Request = Request;
    type Reply = Reply;
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum Request {
    /// Answers with the new total, which is also an event.
    Add(u64),
    Subscribe,
    Unsubscribe,
    /// Answers with the same bytes and descriptors.
    Echo(Vec<u8>),
    /// Is answered by the next `Add`.
    AwaitAdd,
    /// Is answered when this time has come.
    AwaitTime(u64),
    Identify,
    Panic,
}

#[derive(Debug, PartialEq, Archive, Serialize, Deserialize)]
pub enum Reply {
    Total(u64),
    QueueFull,
    Done,
    Bytes(Vec<u8>),
    Identity { host: u32, pid: u32, service: Option<String>, clients: u32 },
}

const QUEUE: DepositKey = DepositKey::new(1, 0);
const BACK: DepositKey = DepositKey::new(2, 0);
const BACK_QUEUE: DepositKey = DepositKey::new(3, 0);

struct State {
    roster: Roster,
    total: Value<u64>,
    waiter: Value<DeferredReply>,
    is_subscribed: Value<u8>,
    queue_tail: Value<u64>,
    back_position: Value<ConnectionPosition>,
    back_queue_head: Value<u64>,
}

impl State {
    fn new(layout: &mut Layout) -> Self {
        Self {
            roster: Roster::new(layout),
            total: layout.value(),
            waiter: layout.value(),
            is_subscribed: layout.value(),
            queue_tail: layout.value(),
            back_position: layout.value(),
            back_queue_head: layout.value(),
        }
    }
}

struct Server {
    state: State,
    endpoint: Endpoint<Back>,
    deadline: Option<u64>,
    queue: Option<EventSender<u64>>,
    back: Option<StoredConnection<Back>>,
    back_queue: Option<StoredEventReceiver<u64>>,
}

pub fn serve(link: Link, is_front: bool) {
    let (store, state) = Store::open(link.store_file(), 1, State::new).unwrap();
    let mut server = Server::recover(link, state, is_front);
    let mut journal = store.journal(0);
    let step = journal.step();
    loop {
        match server.endpoint.next(&step, server.deadline) {
            Incoming::Request(request) => server.handle(&step, request),
            Incoming::Ready(_) => server.relay_event(&step),
            Incoming::Timeout
                if server.deadline.take_if(|time| *time <= clock::now()).is_some() =>
            {
                server.answer_waiter(&step, &Reply::Done);
            }
            Incoming::Shutdown => return,
            _ => {}
        }
    }
}

impl Server {
    fn recover(link: Link, state: State, is_front: bool) -> Self {
        let vault = link.vault().clone();
        let mut endpoint = Endpoint::new(link, state.roster.clone()).unwrap();
        let is_subscribed = state.is_subscribed.get() != 0;
        let queue = is_subscribed
            .then(|| EventSender::recover(&vault, QUEUE, state.queue_tail.clone()).unwrap());
        let back = is_front
            .then(|| StoredConnection::open(&vault, BACK, 9, state.back_position.clone()).unwrap());
        let back_queue = (is_front && is_subscribed).then(|| {
            StoredEventReceiver::recover(&vault, BACK_QUEUE, state.back_queue_head.clone()).unwrap()
        });
        back_queue.iter().for_each(|queue| endpoint.watch(queue, 0).unwrap());
        Self { state, endpoint, deadline: None, queue, back, back_queue }
    }

    fn handle(&mut self, step: &Step, request: softib_ipc::channel::Request<Back>) {
        let mut descriptors = request.descriptors;
        let reply = match (request.message.decode(), &self.back) {
            // Two calls, so that a crash can fall between them.
            (Request::Add(amount), Some(back)) => {
                back.call(step, &Request::Add(amount / 2)).unwrap();
                back.call(step, &Request::Add(amount - amount / 2)).unwrap().decode()
            }
            (Request::Identify, Some(back)) => {
                back.call(step, &Request::Identify).unwrap().decode()
            }
            (Request::Add(amount), None) => self.add(step, amount),
            (Request::Identify, None) => {
                let badge = self.endpoint.badge(request.client).unwrap().clone();
                let clients = self.endpoint.clients().count() as u32;
                Reply::Identity {
                    host: badge.host,
                    pid: badge.pid,
                    service: badge.service,
                    clients,
                }
            }
            (Request::Subscribe, _) => {
                descriptors = self.subscribe(step).into();
                Reply::Done
            }
            (Request::Unsubscribe, _) => {
                self.queue.take().unwrap().close(step);
                self.state.is_subscribed.set(step, &0);
                Reply::Done
            }
            (Request::Echo(bytes), _) => Reply::Bytes(bytes),
            (Request::AwaitAdd, _) => {
                return self.state.waiter.set(step, &request.reply_to.defer());
            }
            (Request::AwaitTime(time), _) => {
                self.deadline = Some(time);
                return self.state.waiter.set(step, &request.reply_to.defer());
            }
            (Request::Panic, _) => panic!("as requested"),
        };
        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        self.endpoint.reply_with(step, request.reply_to, &reply, &descriptors);
    }

    fn add(&mut self, step: &Step, amount: u64) -> Reply {
        let total = self.state.total.get() + amount;
        let added = step.attempt(|| {
            self.state.total.set(step, &total);
            self.queue.iter().try_for_each(|queue| queue.push(step, &total))
        });
        if let Err(EventError::Full { .. }) = added {
            return Reply::QueueFull;
        }
        self.answer_waiter(step, &Reply::Total(total));
        Reply::Total(total)
    }

    fn answer_waiter(&mut self, step: &Step, reply: &Reply) {
        self.endpoint.reply(step, self.state.waiter.update(step, std::mem::take), reply);
    }

    fn subscribe(&mut self, step: &Step) -> [OwnedFd; 2] {
        let vault = self.endpoint.vault().clone();
        if let Some(back) = &self.back {
            let descriptors =
                back.call_with(step, &Request::Subscribe, &[], None).unwrap().descriptors;
            let head = self.state.back_queue_head.clone();
            let queue =
                StoredEventReceiver::create(step, &vault, BACK_QUEUE, head, descriptors).unwrap();
            self.endpoint.watch(&queue, 0).unwrap();
            self.back_queue = Some(queue);
        }
        let (queue, descriptors) =
            EventSender::create(step, &vault, QUEUE, self.state.queue_tail.clone(), 1024).unwrap();
        self.queue = Some(queue);
        self.state.is_subscribed.set(step, &1);
        descriptors
    }

    fn relay_event(&mut self, step: &Step) {
        if let Ok(Some(total)) = self.back_queue.as_ref().unwrap().pop(step) {
            self.queue.as_ref().unwrap().push(step, &total.decode()).unwrap();
        }
    }
}

/// A rig whose back runs on a thread.
pub fn start() -> Rig {
    let rig = Rig::new(&[Front::SERVICE, Back::SERVICE]);
    rig.spawn(Back::SERVICE, |link| serve(link, false));
    rig
}

#[track_caller]
pub fn ask<const IS_FRONT: bool>(
    connection: &Connection<Ledger<IS_FRONT>>,
    request: Request,
) -> Reply {
    connection.call(&request).unwrap().decode()
}

pub fn subscribe<const IS_FRONT: bool>(
    connection: &Connection<Ledger<IS_FRONT>>,
) -> EventReceiver<u64> {
    let answer = connection.call_with(&Request::Subscribe, &[], Some(crate::PATIENCE)).unwrap();
    EventReceiver::open(answer.descriptors).unwrap()
}
