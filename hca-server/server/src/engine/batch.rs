//! A batch: what one queue pair does in one step.
//!
//! Planning changes only private copies, so a plan can be thrown away and made again, shorter.
//! That keeps the rules simple: whatever does not fit the batch, or is unusual, interrupts it
//! anywhere, and is the first burst of the next one. A batch that runs *alone*, with all other
//! engines paused, has one burst, copies at once, and may change any row.

use std::rc::Rc;

use softib_hca_protocol::queues::{Cause, Discard, MAX_PIECES, Piece};
use softib_hca_protocol::{EventKind, QueuePairState};
use softib_ipc::memory::clock;
use softib_ipc::store::{Key, Step};

use super::agenda::{Agenda, Task};
use super::memory::{Buffers, Fault, Mover, Order, Span};
use super::pace::Effort;
use super::packets::{self, Arrivals, Cursor, Departure, Frame};
use super::queues::{Inbox, Outbox, Staged};
use super::transfer::{Carried, Peer, PlannedAtomic};
use super::way::{Way, Ways};
use super::world::{Pair, Recollection};
use super::{Process, World, lock};
use crate::state::{HeldReceive, QueuePair, Sender, SharedQueue, Subject};

/// The most bursts in a batch.
const MOST_BURSTS: u32 = 128;
/// About the most bytes that a batch copies: they stay in the cache, and others get their turn.
pub const SLICE_BYTES: u32 = 256 << 10;

/// Why a burst cannot be part of this batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// It has other ends than the bursts before it.
    Different,
    /// It must run alone.
    Unusual,
    /// It was a look at whether the peer is ready, and the peer is not.
    Futile,
}

pub type Planning<T> = Result<T, Interruption>;

/// What a batch leaves to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    Nothing,
    More,
    Unusual,
}

/// Which way a burst's payload goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Heading {
    Outward,
    Back,
}

/// Rows that a batch has changed while alone.
#[derive(Default)]
pub struct Changes {
    pub queue_pairs: Vec<Key<QueuePair>>,
    pub shared_queues: Vec<Key<SharedQueue>>,
    pub has_notices: bool,
}

/// What an engine keeps from batch to batch, so that it allocates nothing.
#[derive(Default)]
pub struct Tools {
    pub buffers: Buffers,
    spans: [Vec<Span<'static>>; 2],
    pub bench: Bench,
}

/// The tools that a batch uses as they are.
#[derive(Default)]
pub struct Bench {
    pub ways: Ways,
    pub agenda: Agenda,
    pub changes: Changes,
    pub staged: Vec<Staged>,
    /// The pieces of the request in hand, and the receive that is being filled.
    pub pieces: [Piece; MAX_PIECES],
    pub receive: HeldReceive,
    /// The batch's packets, and the way that they all take.
    pub departures: Vec<Departure>,
    pub leaving_by: Option<Rc<Way>>,
    /// If a batch has used the network since the engine last asked, its bytes that are under way.
    pub on_network: Option<u32>,
    /// The time of the last timer that was set for kept packets.
    pub next_delivery: u64,
    /// What the last batch did.
    pub effort: Effort,
    pub desk: u8,
}

/// Packets and their bytes, headers included.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub packets: u64,
    pub bytes: u64,
}

/// The part of a batch that planning changes.
#[derive(Default)]
pub struct Plan<'a> {
    pub sender: Sender,
    /// The number of the burst that is being planned.
    pub burst: u32,
    pub outward: Traffic,
    pub back: Traffic,
    /// Why the oldest packet went unanswered, and its request's ID.
    pub discard: Option<(Discard, u64)>,
    /// Why the responder refused, which on a wire only it would know.
    pub refusal: Option<Cause>,
    pub atomic: Option<PlannedAtomic<'a>>,
    pub atomic_result: u64,
    /// Whether the last burst was a plain write that has been executed just now.
    pub leads_convoy: bool,
    pub carried: Option<Carried>,
    pub cursor: Cursor,
    /// The payload that the last request for an acknowledgement stands for.
    pub asked_for: u32,
    /// When the queue pair wants another turn, besides its requester's deadline.
    pub wake_at: Option<u64>,
}

pub struct Batch<'a> {
    pub world: &'a World,
    pub step: &'a Step<'a>,
    pub bench: &'a mut Bench,
    pub recollection: &'a mut Recollection,
    /// Whose send queue this is, and whose connection it uses: the same but for reliable datagrams.
    pub pair: &'a Pair,
    pub link: &'a Pair,
    /// The send ring's tail when the batch began.
    pub tail: u32,
    pub arrivals: Option<&'a [Frame<'a>]>,
    start: Cursor,
    pub plan: Plan<'a>,
    /// All of a batch's bursts go one way, to one receiving half.
    pub way: Option<Rc<Way>>,
    pub peer: Option<Peer<'a>>,
    pub inbox: Option<Inbox<'a>>,
    /// The burst's bytes at the requester and at the responder.
    pub near: Vec<Span<'a>>,
    pub far: Vec<Span<'a>>,
    pub mover: Mover<'a>,
    /// Whether its requests must be shown to the tap.
    pub is_tapped: bool,
    is_alone: bool,
    now: u64,
}

/// What a batch is to do.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub pair: &'a Pair,
    /// Packets for the queue pair to take, in place of working on its own queues.
    pub arrivals: Option<&'a Arrivals<'a>>,
    pub is_alone: bool,
}

/// Runs one batch, commits it, and sends its packets.
pub fn run(
    world: &World,
    step: &Step<'_>,
    tools: &mut Tools,
    recollection: &mut Recollection,
    job: Job<'_>,
) -> Rest {
    let Job { pair, arrivals, is_alone } = job;
    let is_tapped = arrivals.is_none() && world.link.is_tapped();
    // The tap counts what it is shown, so no plan may be thrown away.
    if is_tapped && !is_alone {
        return Rest::Unusual;
    }
    let [near, far] = std::mem::take(&mut tools.spans);
    let mut batch = Batch {
        world,
        step,
        bench: &mut tools.bench,
        recollection,
        pair,
        link: pair,
        tail: pair.sends.as_ref().map_or(0, |ring| ring.tail()),
        arrivals: arrivals.map(|arrivals| arrivals.frames),
        start: arrivals.map(|arrivals| arrivals.cursor.get()).unwrap_or_default(),
        plan: Plan::default(),
        way: None,
        peer: None,
        inbox: None,
        near,
        far,
        mover: Mover::new(&mut tools.buffers),
        is_tapped,
        is_alone,
        now: 0,
    };
    batch.rewind();
    let mut rest = batch.make_plan(if is_alone { 1 } else { MOST_BURSTS }, Rest::More);
    while let Err(fault) = batch.mover.run() {
        // The burst that failed will fail again, alone. Those before it are copied once more,
        // since a client's post in between can change their plan.
        batch.rewind();
        batch.make_plan(fault.burst, Rest::Unusual);
        rest = Rest::Unusual;
    }
    batch.commit();
    arrivals.inspect(|arrivals| arrivals.cursor.set(batch.plan.cursor));
    tools.spans =
        [recycle(std::mem::take(&mut batch.near)), recycle(std::mem::take(&mut batch.far))];
    drop(batch);
    if tools.bench.leaving_by.is_some() {
        packets::dispatch(world, tools, is_alone);
    }
    rest
}

/// Empties a vector, and keeps its memory for spans of another lifetime.
#[inline]
fn recycle<'b>(mut spans: Vec<Span<'_>>) -> Vec<Span<'b>> {
    spans.clear();
    spans.into_iter().map(|_| Span::foreign(0, 0)).collect()
}

impl<'a> Batch<'a> {
    /// Plans up to `most` bursts. `rest` is what is left if there are that many.
    fn make_plan(&mut self, mut most: u32, mut rest: Rest) -> Rest {
        while self.plan.burst < most {
            match self.advance() {
                Ok(true) => {
                    self.plan.burst += 1;
                    let requester = &self.plan.sender.requester;
                    if std::mem::take(&mut self.plan.leads_convoy)
                        && requester.is_idle()
                        && requester.oldest() != self.tail
                        && self.plan.burst < most
                    {
                        self.follow_write(most);
                    }
                }
                Ok(false) => return Rest::Nothing,
                Err(interruption) => {
                    most = self.plan.burst;
                    rest = match interruption {
                        Interruption::Different => Rest::More,
                        Interruption::Unusual => Rest::Unusual,
                        Interruption::Futile => Rest::Nothing,
                    };
                    self.rewind();
                }
            }
            if self.mover.bytes() >= SLICE_BYTES as usize || self.plan.atomic.is_some() {
                let is_done = self.plan.sender.requester.oldest() == self.tail;
                return if is_done && self.pair.row.state() == QueuePairState::ReadyToSend {
                    Rest::Nothing
                } else {
                    Rest::More
                };
            }
        }
        rest
    }

    #[inline]
    fn rewind(&mut self) {
        self.plan = Plan {
            sender: self.world.state.senders.get(self.pair.key.index()),
            cursor: self.start,
            ..Plan::default()
        };
        self.bench.staged.clear();
        self.bench.departures.clear();
        self.mover.rewind();
        if let Some(inbox) = &mut self.inbox {
            inbox.rewind(self.world);
        }
    }

    fn commit(&mut self) {
        let (world, step) = (self.world, self.step);
        self.arm_timer();
        world.state.senders.set(step, self.pair.key.index(), &self.plan.sender);
        if let Some(inbox) = &self.inbox {
            inbox.save(world, step, &self.bench.receive);
        }
        if let Some(atomic) = &self.plan.atomic {
            atomic.save(world, step);
        }
        let outbox = Outbox::write(world, step, &mut self.bench.staged, &mut self.bench.agenda);
        step.checkpoint();
        if let Some(atomic) = self.plan.atomic.take() {
            atomic.apply(world, step, &self.far);
        }
        if let Some(inbox) = self.inbox.take() {
            inbox.publish();
        }
        outbox.publish(world, &mut self.bench.agenda);
        self.account();
    }

    /// Counts the traffic, explains drops, and sets the timer.
    fn account(&mut self) {
        let Plan { outward, back, burst: bursts, .. } = self.plan;
        let (client, bytes) = (self.pair.row.context.index(), (outward.bytes + back.bytes) as u32);
        self.bench.effort = Effort { client, bytes, bursts };
        if let Some(way) = &self.way {
            self.bench.ways.count(way, self.plan.outward.packets, self.plan.outward.bytes);
        }
        if let Some(peer) = &self.peer {
            self.bench.ways.count(&peer.way_back, self.plan.back.packets, self.plan.back.bytes);
        }
        if let Some((discard, id)) = self.plan.discard {
            match self.arrivals {
                Some(frames) => self.explain_arrival(&frames[self.start.frame..], discard),
                None => {
                    *lock(&self.link.discard) = Some(discard);
                    self.explain_discard(discard, id);
                }
            }
        }
        if let Some(deadline) =
            self.plan.wake_at.into_iter().chain(self.plan.sender.requester.deadline()).min()
        {
            let timer = self.recollection.timer;
            if deadline < timer || timer <= self.now() {
                self.recollection.timer = deadline;
                self.bench.agenda.later(Task::Serve(self.pair.key.index()), deadline);
            }
        }
    }

    /// The time, read once a batch and only if needed.
    #[inline]
    pub fn now(&mut self) -> u64 {
        if self.now == 0 {
            self.now = clock::now();
        }
        self.now
    }

    /// The way of what the batch sends, be that requests or answers.
    #[inline]
    pub fn way_out(&self) -> Option<&Rc<Way>> {
        self.way.as_ref().or(self.peer.as_ref().map(|peer| &peer.way_back))
    }

    /// Goes on only if this batch runs alone.
    #[inline]
    pub fn alone(&self) -> Planning<()> {
        if self.is_alone { Ok(()) } else { Err(Interruption::Unusual) }
    }

    /// Locks the receiving half that the batch delivers to.
    #[inline]
    pub fn open_inbox(&mut self, pair: &'a Pair) -> Planning<&mut Inbox<'a>> {
        let inbox = self.inbox.get_or_insert_with(|| Inbox::open(self.world, pair));
        if inbox.pair.key == pair.key { Ok(inbox) } else { Err(Interruption::Different) }
    }

    /// Plans the copy between `near` and `far`. Only a batch that is alone learns of a fault.
    #[inline]
    pub fn copy(
        &mut self,
        heading: Heading,
        requester: &'a Process,
        responder: &'a Process,
        order: Order,
    ) -> Planning<Result<(), Fault>> {
        let ((source, from), (target, to)) = match heading {
            Heading::Outward => ((requester, &self.near), (responder, &self.far)),
            Heading::Back => ((responder, &self.far), (requester, &self.near)),
        };
        if !self.mover.connect(source, target, heading == Heading::Back) {
            return Err(Interruption::Different);
        }
        self.mover.plan(self.plan.burst, from, to, order);
        Ok(if self.is_alone { self.mover.run() } else { Ok(()) })
    }

    /// Changes a queue pair's row.
    pub fn change(&mut self, pair: &Pair, change: impl FnOnce(&mut QueuePair)) -> Planning<()> {
        self.alone()?;
        self.world.state.queue_pairs.update(self.step, pair.key, change);
        self.bench.changes.queue_pairs.push(pair.key);
        Ok(())
    }

    /// Moves a queue pair to the error state, with an event if no completion will tell why.
    pub fn break_pair(&mut self, pair: &Pair, event: Option<EventKind>) -> Planning<()> {
        self.change(pair, |row| row.enter(QueuePairState::Failed))?;
        event.map_or(Ok(()), |event| self.notify(event, Subject::QueuePair(pair.key)))
    }

    pub fn notify(&mut self, event: EventKind, subject: Subject) -> Planning<()> {
        self.alone()?;
        self.world.state.notices.push(self.step, event, subject);
        self.bench.changes.has_notices = true;
        Ok(())
    }
}
