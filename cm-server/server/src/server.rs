//! The loop that gives clients, packets and timers their turns.
//!
//! Each kind of work has a kind of turn to itself. The turn that a crash interrupts is the first
//! to run again, and so repeats the same calls to the HCA server, which then take effect once.

use softib_cm_protocol::{ConnectionManager, Reply};
use softib_hca_protocol::{self as hca, Hca};
use softib_ipc::broker::{DepositKey, Vault};
use softib_ipc::channel::{
    CALL_TIMEOUT, ConnectionPosition, Endpoint, Incoming, Request, Roster, StoredConnection,
};
use softib_ipc::event::StoredEventReceiver;
use softib_ipc::store::{Layout, Step, Store, Value};
use softib_runtime::{Outcome, Startup};
use softib_subnet::Subnet;

use crate::Deposit;
use crate::manager::{Manager, Surroundings};
use crate::post_office::{self, Delivery, PostOffice};
use crate::tables::Tables;

const MADS: u64 = 0;
const ADAPTER_EVENTS: u64 = 1;
/// How many MADs or events one turn takes, and how many MADs one step sends.
const BATCH: usize = 64;

/// The server's places in its connections to the other servers.
struct Positions {
    mad: Value<post_office::Stored>,
    hca: Value<ConnectionPosition>,
    hca_events: Value<u64>,
    is_subscribed: Value<u8>,
}

fn lay_out(layout: &mut Layout) -> (Roster, Positions, Tables) {
    let positions = Positions {
        mad: layout.value(),
        hca: layout.value(),
        hca_events: layout.value(),
        is_subscribed: layout.value(),
    };
    (Roster::new(layout), positions, Tables::new(layout))
}

pub fn serve(startup: Startup) -> Outcome {
    let Startup { settings, subnet, logbook, link, readiness, .. } = startup;
    let (store, (roster, positions, tables)) = Store::open(link.store_file(), 1, lay_out)?;
    let (subnet, vault) = (&Subnet::open(subnet)?, &link.vault().clone());
    let mut journal = store.journal(0);
    let step = &journal.step();

    let key = DepositKey::new(Deposit::HcaServer as u32, 0);
    let hca = &StoredConnection::open(vault, key, 0, positions.hca.clone())?;
    let adapter_events = subscribe(step, vault, hca, &positions)?;
    let post_office = PostOffice::open(step, vault, subnet, &positions.mad)?;
    let (tables, settings, logbook) = (&tables, &settings, &logbook);
    let around = Surroundings { step, tables, subnet, settings, logbook, vault, hca };
    let manager = Manager::recover(around);

    let mut endpoint = Endpoint::new(link, roster)?;
    endpoint.watch(&post_office, MADS)?;
    endpoint.watch(&adapter_events, ADAPTER_EVENTS)?;
    readiness.announce();
    Server { step, endpoint, manager, post_office, adapter_events, has_resumed: false }.run()
}

fn subscribe(
    step: &Step<'_>,
    vault: &Vault,
    hca: &StoredConnection<Hca>,
    positions: &Positions,
) -> Result<StoredEventReceiver<hca::Event>, Box<dyn std::error::Error>> {
    let (key, head) = (DepositKey::new(Deposit::HcaEvents as u32, 0), positions.hca_events.clone());
    if positions.is_subscribed.get() != 0 {
        return Ok(StoredEventReceiver::recover(vault, key, head)?);
    }
    let answer = hca.call_with(step, &hca::Subscribe.into(), &[], Some(CALL_TIMEOUT))?;
    answer.reply.decode()?;
    positions.is_subscribed.set(step, &1);
    Ok(StoredEventReceiver::create(step, vault, key, head, answer.descriptors)?)
}

struct Server<'a> {
    step: &'a Step<'a>,
    endpoint: Endpoint<ConnectionManager>,
    manager: Manager<'a>,
    post_office: PostOffice<'a>,
    adapter_events: StoredEventReceiver<hca::Event>,
    has_resumed: bool,
}

impl Server<'_> {
    fn run(mut self) -> Outcome {
        loop {
            match self.endpoint.next(self.step, self.deadline()) {
                Incoming::Connected(_) => {}
                Incoming::Request(request) => self.answer(request),
                Incoming::Disconnected(client, _) => self.manager.client_left(client),
                Incoming::Ready(MADS) => self.take_mads()?,
                Incoming::Ready(_) => self.take_adapter_events()?,
                Incoming::Timeout => self.do_chores(),
                Incoming::Shutdown => return Ok(()),
            }
            self.finish_step()?;
        }
    }

    fn deadline(&self) -> Option<u64> {
        let has_chores = !self.has_resumed
            || !self.manager.outbox.is_empty()
            || self.manager.has_closing_channels();
        if has_chores { Some(0) } else { self.manager.deadline() }
    }

    fn finish_step(&mut self) -> Outcome {
        let count = self.manager.outbox.len().min(BATCH);
        for outgoing in self.manager.outbox.drain(..count) {
            self.post_office.send(outgoing)?;
        }
        self.manager.show_events();
        Ok(())
    }

    fn answer(&mut self, request: Request<ConnectionManager>) {
        let Some(badge) = self.endpoint.badge(request.client) else { return };
        let caller = request.reply_to.defer();
        let Some(answer) = self.manager.serve(badge, caller, request.message.decode()) else {
            return;
        };
        let descriptor = match answer {
            Ok(Reply::CreateChannel(channel)) => self.manager.descriptor_of(channel),
            _ => None,
        };
        self.endpoint.reply_with(self.step, caller, &answer, descriptor.as_slice());
    }

    fn take_mads(&mut self) -> Outcome {
        for _ in 0..BATCH {
            match self.post_office.receive()? {
                Some(Delivery::Packet(way, mad)) => self.manager.handle_packet(way, &mad),
                Some(Delivery::Answer(mad)) => self.manager.handle_answer(&mad, true),
                Some(Delivery::Silence(mad)) => self.manager.handle_answer(&mad, false),
                None => break,
            }
            if self.post_office.is_idle() {
                break;
            }
        }
        Ok(())
    }

    fn take_adapter_events(&mut self) -> Outcome {
        let mut is_review_due = false;
        for _ in 0..BATCH {
            let Some(event) = self.adapter_events.pop(self.step)? else { break };
            is_review_due |= self.manager.handle_adapter_event(&event.decode());
        }
        if is_review_due {
            self.manager.review_identifiers();
        }
        Ok(())
    }

    fn do_chores(&mut self) {
        if !std::mem::replace(&mut self.has_resumed, true) {
            self.manager.resume();
        }
        self.manager.handle_timeouts();
        if let Some(closer) = self.manager.close_some() {
            self.endpoint.reply(self.step, closer, &Ok(Reply::DestroyChannel(())));
        }
    }
}
