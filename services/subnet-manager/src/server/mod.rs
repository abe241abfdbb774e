//! The process: it carries MADs between the MAD server and the managers.
//!
//! It has two stored connections, each with a journal of its own. Queries wait in one while a
//! manager sweeps or the process starts again, and each leaves it in the step that stores its
//! effect and sends its reply. SMPs flow through the other meanwhile.

mod homes;
mod stored;

use std::error::Error;
use std::iter;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use softib_ipc::memory::clock;
use softib_ipc::store::{Step, Store};
use softib_mad_protocol::{
    Address, AgentHandle, Event, EventKind, Expect, Outgoing, PortId, Ports, Registration, Role,
    StoredClient,
};
use softib_runtime::{LinkLayer, Outcome, Startup, SubnetManager};
use softib_subnet::Subnet;
use softib_wire::Lid;
use softib_wire::mad::smp::ManagerInfo;
use softib_wire::mad::{Attribute, Class, Mad};
use zerocopy::FromZeros;

use self::stored::{Registry, Seat, Stored};
use crate::administrator::Administrator;
use crate::manager::{AGENT_TIMEOUT_MS, Manager, Reply, Time};

const QUERIES_DEPOSIT: u32 = 1;
const SMPS_DEPOSIT: u32 = 2;
/// How many SMPs' outcomes, or queries, are taken in one turn.
const BATCH: usize = 256;
/// Each process has transactions of its own, since responses to its predecessor may still come.
const TRANSACTIONS_PER_PROCESS: u32 = 1 << 24;

/// A node's agent answers at once or never.
const FROM_AGENT: Expect = Expect::Response { timeout_ms: AGENT_TIMEOUT_MS, retries: 7 };
/// Another manager is a process that may have to wait for a core.
const FROM_MANAGER: Expect = Expect::Response { timeout_ms: 500, retries: 3 };

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

pub fn serve(startup: Startup) -> Outcome {
    let settings = &startup.settings;
    if settings.subnet_manager == SubnetManager::None || settings.link == LinkLayer::Roce {
        startup.readiness.announce();
        loop {
            std::thread::park();
        }
    }
    let (store, stored) = Store::open(startup.link.store_file(), 2, Stored::lay_out)?;
    let [mut query_journal, mut smp_journal] = [0, 1].map(|index| store.journal(index));
    let (query_step, smp_step) = (query_journal.step(), smp_journal.step());
    let vault = startup.link.vault();
    let queries = StoredClient::open(&query_step, vault, QUERIES_DEPOSIT, &stored.queries)?;
    let smps = StoredClient::open(&query_step, vault, SMPS_DEPOSIT, &stored.smps)?;
    // Only a query that changes nothing has a long reply, so it can be answered anew.
    let interrupted = Some(stored.answering.get()).filter(|query| query.length != 0);
    if interrupted.is_some() {
        queries.abandon_message(&query_step)?;
    }
    let mut server = Server {
        stored,
        interrupted,
        query: Event::new_zeroed(),
        registry: Registry::default(),
        queries,
        smps,
        query_step,
        smp_step,
        seated: Vec::new(),
    };
    if server.stored.seat_count.get() == 0 {
        server.register(&Subnet::open(startup.subnet)?)?;
    }
    server.query_step.checkpoint();
    server.seat_managers(startup.restarts.wrapping_mul(TRANSACTIONS_PER_PROCESS));

    while !server.seated.iter().all(|seated| seated.manager.is_ready()) {
        server.turn()?;
    }
    startup.readiness.announce();
    loop {
        server.turn()?;
    }
}

struct Seated {
    manager: Manager,
    seat: Seat,
}

struct Server<'a> {
    stored: Stored,
    /// The query whose reply a predecessor left unfinished.
    interrupted: Option<Event>,
    /// The query taken last. None is taken before it has its reply.
    query: Event,
    registry: Registry,
    queries: StoredClient,
    smps: StoredClient,
    query_step: Step<'a>,
    smp_step: Step<'a>,
    seated: Vec<Seated>,
}

impl Server<'_> {
    /// The first process does this for all that follow it.
    fn register(&self, subnet: &Subnet) -> Result<()> {
        let step = &self.query_step;
        for (index, home) in (0..).zip(homes::homes(subnet)) {
            let register = |client: &StoredClient, class, role| -> Result<AgentHandle> {
                Ok(client.register(step, &Registration::new(Ports::One(home), class, role))?.agent)
            };
            self.smps.claim_manager_port(step, home)?;
            register(&self.smps, Class::SUBNET_LID_ROUTED, Role::MANAGER)?;
            let directed = register(&self.smps, Class::SUBNET_DIRECTED_ROUTE, Role::MANAGER)?;
            let administrator = register(&self.queries, Class::SUBNET_ADMINISTRATION, Role::AGENT)?;
            self.stored.seats.set(
                step,
                index,
                &Seat { administrator, directed, home, highest_lid: Lid(0), reserved: 0 },
            );
            self.stored.seat_count.set(step, &(index + 1));
        }
        Ok(())
    }

    fn seat_managers(&mut self, transaction: u32) {
        let mut administrators: Vec<_> =
            (0..self.stored.seat_count.get()).map(|_| Administrator::default()).collect();
        self.registry = Registry::load(&self.stored, &mut administrators);
        for (index, administrator) in (0..).zip(administrators) {
            let seat = self.stored.seats.get(index);
            self.seated.push(Seated {
                manager: Manager::new(administrator, seat.highest_lid, transaction),
                seat,
            });
        }
    }

    fn turn(&mut self) -> Result<()> {
        self.wait()?;
        let now = now();
        let mut outgoing = self.take_smps()?;
        self.take_queries(now)?;
        for Seated { manager, seat } in &mut self.seated {
            manager.handle_timeout(now);
            let smps = iter::from_fn(|| manager.poll_smp(now));
            outgoing.extend(smps.map(|smp| {
                Outgoing::new(seat.directed, Address::directed(seat.home), patience(&smp), smp)
            }));
        }
        self.store_and_reply()?;
        self.smps.send_all(&self.smp_step, outgoing)?;
        self.smp_step.checkpoint();
        Ok(())
    }

    /// Returns the answers to traps and to other managers.
    fn take_smps(&mut self) -> Result<Vec<Outgoing>> {
        let mut answers = Vec::new();
        for _ in 0..BATCH {
            let Some(event) = self.smps.receive(&self.smp_step)? else { break };
            let Some(manager) = self.manager_at(event.address.port) else { continue };
            if event.kind == EventKind::UNSOLICITED {
                let answer = manager.handle_unsolicited(&event.mad);
                answers.push(Outgoing::new(event.agent, event.address, Expect::Nothing, answer));
            } else {
                manager.handle_outcome(now(), &event.mad);
            }
        }
        Ok(answers)
    }

    fn take_queries(&mut self, now: Time) -> Result<()> {
        for _ in 0..BATCH {
            let Some(event) = self.next_query()? else { break };
            self.query = event;
            // Of a long message the MAD server passes on only the last segment, which has its headers.
            let is_query = event.kind == EventKind::UNSOLICITED;
            if let Some(manager) = self.manager_at(event.address.port).filter(|_| is_query) {
                manager.handle_query(now, event.address, &event.mad);
                self.store_and_reply()?;
            }
        }
        Ok(())
    }

    fn next_query(&mut self) -> Result<Option<Event>> {
        if !self.takes_queries() {
            return Ok(None);
        }
        match self.interrupted.take() {
            None => Ok(self.queries.receive(&self.query_step)?),
            interrupted => Ok(interrupted),
        }
    }

    fn store_and_reply(&mut self) -> Result<()> {
        let step = &self.query_step;
        for (index, Seated { manager, seat }) in (0..).zip(&mut self.seated) {
            if seat.highest_lid != manager.highest_lid() {
                seat.highest_lid = manager.highest_lid();
                self.stored.seats.set(step, index, seat);
            }
            for change in manager.take_changes() {
                self.registry.apply(step, &self.stored, index, change)?;
            }
            for Reply { address, message } in manager.take_replies() {
                self.stored.answering.set(step, &self.query);
                self.queries.send_all(
                    step,
                    Outgoing::segments(seat.administrator, address, Expect::Nothing, &message),
                )?;
                self.stored.answering.set(step, &Event::new_zeroed());
            }
        }
        // A query whose reply is postponed stays in the queue, for a successor to take again.
        if !self.seated.iter().any(|seated| seated.manager.is_serving()) {
            step.checkpoint();
        }
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        let takes_queries = self.takes_queries();
        let has_query = self.interrupted.is_some() || !self.queries.is_idle();
        if !self.smps.is_idle() || (takes_queries && has_query) {
            return Ok(());
        }
        let due = self.seated.iter().filter_map(|seated| seated.manager.poll_timeout()).min();
        let timeout = due.and_then(|due| due.saturating_sub(now()).try_into().ok());
        let mut descriptors =
            [&self.smps, &self.queries].map(|client| PollFd::new(client, PollFlags::IN));
        match poll(&mut descriptors[..=usize::from(takes_queries)], timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn takes_queries(&self) -> bool {
        !self.seated.iter().any(|seated| seated.manager.is_busy())
    }

    fn manager_at(&mut self, port: PortId) -> Option<&mut Manager> {
        self.seated
            .iter_mut()
            .find(|seated| seated.seat.home == port)
            .map(|seated| &mut seated.manager)
    }
}

fn patience(request: &Mad) -> Expect {
    if request.header().attribute == ManagerInfo::ID { FROM_MANAGER } else { FROM_AGENT }
}

fn now() -> Time {
    Duration::from_nanos(clock::now())
}
