//! The HCA server for a real adapter.
//!
//! One thread answers calls: [`verbs`] checks each against the [`ledger`] and passes it on to the
//! adapter. The [`relay`] carries work requests from the clients' rings to the adapter's, and
//! completions back. It runs on whichever thread holds its lock.

mod dispatch;
mod events;
mod handles;
mod ledger;
mod relay;
mod stored;
mod turn;
mod verbs;

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use softib_hca_protocol::Hca;
use softib_hca_protocol::queues::Board;
use softib_ipc::channel::{ClientId, Departure, Endpoint, Incoming, Request};
use softib_ipc::lock;
use softib_ipc::memory::{SharedMemory, clock};
use softib_ipc::store::Store;
use softib_runtime::{Explanation, Outcome, Startup};

use self::ledger::{Client, Ledger};
use self::relay::Relay;
use self::stored::Stored;
use self::turn::{Surroundings, Turn};
use crate::model::Model;

/// The tokens under which the endpoint watches descriptors.
const INTERRUPTS: u64 = 0;
const ADAPTER_EVENTS: u64 = 1;
const NOTICES: u64 = 2;

/// How often, in nanoseconds, every client is looked at, whatever the board says.
const SWEEP_INTERVAL: u64 = 200_000_000;

struct Server<'a> {
    around: Surroundings<'a>,
    endpoint: Endpoint<Hca>,
    ledger: Ledger,
    relay: Arc<Mutex<Relay>>,
}

pub fn serve(startup: Startup) -> Outcome {
    let Startup { settings, logbook, link, readiness, .. } = startup;
    let (store, (roster, stored)) = Store::open(link.store_file(), 1, Stored::lay_out)?;
    let mut journal = store.journal(0);
    let step = &journal.step();
    let (vault, mut endpoint) = (link.vault().clone(), Endpoint::new(link, roster)?);
    // First, because the adapter's own end may be why the last process went.
    let ledger = stored.take_over(step, &mut endpoint, &logbook);

    let model = Model::open(settings.real_adapter.ok_or("the fabric has no real adapter")?)?;
    let (memory, board) = SharedMemory::create("softib-board", size_of::<Board>())?;
    let relay = Relay::start(&model, memory.owned_view(0)?, logbook.clone())?;
    endpoint.watch(lock(&relay).interrupts(), INTERRUPTS)?;
    endpoint.watch(&*model.device, ADAPTER_EVENTS)?;
    endpoint.watch(&lock(&relay).notices, NOTICES)?;
    readiness.announce();
    let around =
        Surroundings { step, stored, vault, model, quotas: settings.quotas, logbook, board };
    Server { around, endpoint, ledger, relay }.run()
}

impl Server<'_> {
    fn run(mut self) -> Outcome {
        let mut next_sweep = 0;
        loop {
            match self.endpoint.next(self.around.step, Some(next_sweep)) {
                Incoming::Connected(client) => self.welcome(client),
                Incoming::Request(request) => self.answer(request),
                Incoming::Disconnected(client, cause) => self.see_off(client, cause),
                Incoming::Ready(INTERRUPTS) => lock(&self.relay).take_interrupts(),
                Incoming::Ready(ADAPTER_EVENTS) => {
                    self.take_turn(ClientId::NONE, |turn, _| turn.pass_on_adapter_events())?;
                }
                Incoming::Ready(_) => {
                    self.take_turn(ClientId::NONE, |turn, _| turn.pass_on_notices())
                }
                Incoming::Timeout => {
                    next_sweep = clock::now() + SWEEP_INTERVAL;
                    lock(&self.relay).sweep();
                }
                Incoming::Shutdown => return Ok(()),
            }
        }
    }

    /// What a client has posted takes effect before its call, and what the call has caused is in
    /// the rings before its reply.
    fn take_turn<T>(
        &mut self,
        caller: ClientId,
        work: impl FnOnce(&mut Turn<'_>, &mut Endpoint<Hca>) -> T,
    ) -> T {
        let (around, ledger, relay) = (&self.around, &mut self.ledger, &mut *lock(&self.relay));
        relay.catch_up();
        let mut turn =
            Turn { around, ledger, relay, caller, enclosed: None, enclosures: Vec::new() };
        let outcome = work(&mut turn, &mut self.endpoint);
        turn.relay.catch_up();
        outcome
    }

    fn welcome(&mut self, client: ClientId) {
        if let Some(badge) = self.endpoint.badge(client) {
            self.ledger.clients.insert(client, Client::new(badge));
        }
    }

    fn answer(&mut self, request: Request<Hca>) {
        let Request { client, message, descriptors, reply_to } = request;
        self.take_turn(client, |turn, endpoint| {
            turn.enclosed = descriptors.into_iter().next();
            let answer = turn.answer(&message.decode());
            let enclosures: Vec<_> = turn.enclosures.iter().map(AsFd::as_fd).collect();
            endpoint.reply_with(turn.around.step, reply_to, &answer, &enclosures);
        });
    }

    fn see_off(&mut self, client: ClientId, cause: Departure) {
        self.take_turn(client, |turn, _| {
            if !matches!(cause, Departure::Left | Departure::Dismissed) {
                let text = format!("the HCA server dropped a client: {cause}");
                turn.explain(Explanation::new("client-dropped", text));
            }
            turn.forget_client();
        });
    }
}
