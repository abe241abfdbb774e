//! DAT: two endpoints are connected, write and send, and disconnect.

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use softib_sdk::dat::{
    Adapter, Address, CompletionFlags, ConnectionChange, Dispatcher, Endpoint, Event, Manner,
    Memory, Parts, Privileges, Quality, ServicePoint, Streams, Transfer, Zone,
};

use softib_sdk::Status;

use crate::dice::{self, same_bytes};
use crate::{PATIENCE, Setting, Workload};

const GREETING_BYTES: usize = 16;
const MOST_BYTES: usize = 10_000;

pub struct Dat {
    point: ServicePoint,
    client: Party,
    server: Party,
}

struct Party {
    /// A message's room, then a write's.
    memory: Memory,
    connections: Dispatcher,
    transfers: Dispatcher,
    zone: Zone,
    adapter: Adapter,
}

impl Party {
    fn open(setting: &Setting, host: &str) -> Result<Self> {
        let adapter = Adapter::open(&setting.fabric.host(host)?, None)?;
        let zone = adapter.zone()?;
        Ok(Self {
            memory: zone.allocate(2 * MOST_BYTES as u32, Privileges::all())?,
            connections: adapter.dispatcher(16, Streams::all(), None)?,
            transfers: adapter.dispatcher(16, Streams::all(), None)?,
            zone,
            adapter,
        })
    }

    fn endpoint(&self) -> Result<Endpoint> {
        let parts = Parts {
            connections: Some(self.connections.clone()),
            ..Parts::new(&self.zone, &self.transfers)
        };
        Ok(self.adapter.endpoint(parts, None)?)
    }

    /// Takes the next connection event, which must be `change`, and returns its private data.
    fn expect(&self, change: ConnectionChange) -> Result<Vec<u8>> {
        match next(&self.connections)? {
            Event::Connection(event) if event.change == change => Ok(event.private_data),
            event => bail!("{event:?} came where {change:?} was due"),
        }
    }

    /// Takes the next completion, which must be the success of `cookie`, and returns its length.
    fn completed(&self, cookie: u64) -> Result<usize> {
        match next(&self.transfers)? {
            Event::Completion(done) if (done.cookie, done.status) == (cookie, Status::Success) => {
                Ok(done.length as usize)
            }
            event => bail!("{event:?} came where the completion of {cookie} was due"),
        }
    }
}

fn next(dispatcher: &Dispatcher) -> Result<Event> {
    dispatcher.wait(Some(PATIENCE))?.context("an event is missing")
}

impl Dat {
    pub fn new(setting: &Setting) -> Result<Self> {
        let (server, client) = (Party::open(setting, "host1")?, Party::open(setting, "host2")?);
        Ok(Self { point: server.adapter.listen(None, &server.connections)?, client, server })
    }

    fn connect(&self, caller: &Endpoint, callee: &Endpoint, dice: &mut Rng) -> Result<()> {
        let Self { point, client, server } = self;
        let (greeting, answer) =
            (dice::bytes(dice, GREETING_BYTES), dice::bytes(dice, GREETING_BYTES));
        caller.connect(
            Address::new(server.adapter.address(), point.qualifier()),
            None,
            &greeting,
            Quality::empty(),
        )?;
        let Event::Request(request) = next(&server.connections)? else {
            bail!("another event came before the request")
        };
        ensure!(request.private_data.starts_with(&greeting), "a request has the wrong data");
        server.adapter.accept(&request, callee, &answer)?;
        ensure!(
            client.expect(ConnectionChange::ESTABLISHED)?.starts_with(&answer),
            "an acceptance has the wrong data"
        );
        server.expect(ConnectionChange::ESTABLISHED).map(drop)
    }

    fn transfer(&self, caller: &Endpoint, dice: &mut Rng) -> Result<()> {
        let Self { client, server, .. } = self;
        let (message, written) = (dice::message(dice, MOST_BYTES), dice::message(dice, MOST_BYTES));
        let place = MOST_BYTES..MOST_BYTES + written.len();
        server.memory.write(0, &[0xee; 2 * MOST_BYTES]);
        client.memory.write(0, &message);
        client.memory.write(place.start, &written);
        let write = Transfer::Write(server.memory.remote(place.clone()));
        caller.post(write, &[client.memory.local(place.clone())], 2, CompletionFlags::empty())?;
        caller.post(
            Transfer::Send,
            &[client.memory.local(..message.len())],
            3,
            CompletionFlags::empty(),
        )?;
        [2, 3].into_iter().try_for_each(|cookie| client.completed(cookie).map(drop))?;
        same_bytes("a message", &server.memory.read(..server.completed(1)?), &message)?;
        same_bytes("what was written", &server.memory.read(place), &written)
    }
}

impl Workload for Dat {
    fn round(&mut self, dice: &mut Rng) -> Result<()> {
        let (caller, callee) = (self.client.endpoint()?, self.server.endpoint()?);
        callee.post_receive(&[self.server.memory.local(..MOST_BYTES)], 1)?;
        self.connect(&caller, &callee, dice)?;
        self.transfer(&caller, dice)?;
        (if dice.bool() { &caller } else { &callee }).disconnect(Manner::Abrupt)?;
        [&self.client, &self.server]
            .into_iter()
            .try_for_each(|party| party.expect(ConnectionChange::DISCONNECTED).map(drop))
    }
}
