//! The data path: work requests go from the clients' rings to the adapter, and completions back.
//!
//! No payload passes through here, but for what a request carries inline. The [`engine`]s run the
//! relay while there is traffic; when they sleep, the adapter's interrupts reach the control thread.

mod completions;
mod engine;
mod notices;
mod pair;
mod pool;
mod receives;
mod sends;
mod slots;
mod tag;
mod targets;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

pub use completions::CompletionQueue;
pub use pair::{Loan, Pair};
pub use receives::{Receives, SharedQueue};
use rustc_hash::FxHashMap;
pub use sends::Sends;
use softib_hca_protocol::Features;
use softib_hca_protocol::queues::{Abilities, Board, DoorbellPage};
use softib_ipc::memory::View;
use softib_runtime::{Explanation, Logbook};
use softib_wire::Qpn;
pub use targets::{Address, Domain, Extent, Region, Window};

use self::completions::Completions;
use self::notices::Notices;
use self::pool::Pool;
use self::slots::Slots;
use self::tag::Tag;
use self::targets::Targets;
use crate::Id;
use crate::model::Model;
use crate::system::Finished;

/// How many rounds the control thread does before it leaves the rest to an engine.
const MOST_ROUNDS: u32 = 4;

/// The program that explanations name.
#[derive(Clone, Copy)]
pub struct Owner {
    pub host: u32,
    pub process: u32,
}

pub struct Relay {
    pub pairs: FxHashMap<Id, Pair>,
    pub shared_queues: FxHashMap<Id, SharedQueue>,
    pub completions: Completions,
    pub targets: Targets,
    pub pool: Pool,
    pub slots: Slots,
    /// By the numbers of their contexts.
    pub doorbells: FxHashMap<u32, View<DoorbellPage>>,
    pub notices: Notices,

    numbers: FxHashMap<Qpn, Id>,
    board: View<Board>,
    desks: usize,
    abilities: Abilities,
    logbook: Logbook,
    /// The queues whose sends the next round takes.
    rung: Vec<Id>,
    /// Kept from round to round for their room alone.
    due: Vec<Id>,
    finished: Vec<Finished>,
    /// Whether an engine is awake, and will ask for interrupts before it sleeps.
    is_polled: bool,
}

impl Relay {
    /// Starts an engine for each processor.
    pub fn start(
        model: &Model,
        board: View<Board>,
        logbook: Logbook,
    ) -> Result<Arc<Mutex<Self>>, Box<dyn std::error::Error>> {
        let processors = board.share_out_processors()?;
        let atomics = model.attributes.features.contains(Features::ATOMICS);
        let relay = Arc::new(Mutex::new(Self {
            pairs: FxHashMap::default(),
            shared_queues: FxHashMap::default(),
            completions: Completions::default(),
            targets: Targets::default(),
            pool: Pool::new(model)?,
            slots: Slots::default(),
            doorbells: FxHashMap::default(),
            notices: Notices::new()?,
            numbers: FxHashMap::default(),
            board: board.clone(),
            desks: processors.len(),
            abilities: Abilities { message_bytes: model.limits().message_bytes, atomics },
            logbook,
            rung: Vec::new(),
            due: Vec::new(),
            finished: Vec::new(),
            is_polled: false,
        }));
        for (desk, processors) in (0..).zip(processors) {
            engine::start(relay.clone(), board.clone(), desk, processors)?;
        }
        Ok(relay)
    }

    /// Readable when the adapter has completions that no engine is polling for.
    pub fn interrupts(&self) -> BorrowedFd<'_> {
        self.pool.as_fd()
    }

    pub fn take_interrupts(&mut self) {
        self.pool.take_interrupts();
        self.catch_up();
    }

    /// Looks at every client, since anyone can wipe the board, and retries full channels.
    pub fn sweep(&mut self) {
        for page in self.doorbells.values() {
            page.slots.drain(|slot| self.rung.extend(self.slots.get(slot)));
        }
        self.completions.retry_announcements();
        self.catch_up();
    }

    /// Does the engines' work on the control thread.
    pub fn catch_up(&mut self) {
        if !self.is_polled {
            self.pool.arm();
        }
        let is_done = (0..MOST_ROUNDS).any(|_| {
            self.work(u8::MAX);
            self.rung.is_empty()
        });
        if !is_done {
            self.board.desks[0].wake();
        }
    }

    /// One round, on the engine at `desk`. Tells whether there was anything to do.
    fn work(&mut self, desk: u8) -> bool {
        let has_posted = self.post();
        let has_completed = self.harvest();
        self.publish(desk);
        has_posted || has_completed
    }

    /// A receive must reach the adapter before any send that was posted after it, by whomever. So
    /// the bells are heard once more after it is settled which sends go in this round.
    fn post(&mut self) -> bool {
        self.hear_bells();
        if self.rung.is_empty() {
            return false;
        }
        let mut due = std::mem::replace(&mut self.rung, std::mem::take(&mut self.due));
        for &id in &due {
            self.note_sends(id);
            self.post_receives(id);
        }
        self.hear_bells();
        (0..self.rung.len()).for_each(|index| self.post_receives(self.rung[index]));
        due.drain(..).for_each(|id| self.post_sends(id));
        self.due = due;
        true
    }

    fn hear_bells(&mut self) {
        for desk in &self.board.desks[..self.desks] {
            desk.clients.drain(|client| {
                if let Some(page) = self.doorbells.get(&client) {
                    page.slots.drain(|slot| self.rung.extend(self.slots.get(slot)));
                }
            });
        }
    }

    /// Empties the adapter's completion queues. Nothing is posted meanwhile, so that comes to an end.
    fn harvest(&mut self) -> bool {
        let mut finished = std::mem::take(&mut self.finished);
        self.pool.drain(&mut finished);
        let has_found = !finished.is_empty();
        for request in finished.drain(..) {
            let tag = Tag::from_bits(request.completion.id);
            if tag.is_receive {
                self.finish_receive(tag, &request)
            } else {
                self.finish_send(tag, &request)
            }
        }
        self.finished = finished;
        has_found
    }

    fn publish(&mut self, desk: u8) {
        for (queue, feeder) in self.completions.publish(desk) {
            self.fail_feeders(queue, feeder);
        }
    }
}

impl Owner {
    pub fn explain(self, explanation: Explanation) -> Explanation {
        explanation.host(self.host).process(self.process)
    }
}
