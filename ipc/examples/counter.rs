//! A server of counters, and a client of it: calls, a capability and an event queue.

use std::collections::HashMap;
use std::error::Error;
use std::os::fd::{AsFd, OwnedFd};

use rkyv::{Archive, Deserialize, Serialize};
use softib_ipc::broker::{DepositKey, Link, Vault};
use softib_ipc::capability::{Capabilities, Handle, Kind, Rights};
use softib_ipc::channel::{ClientId, Endpoint, Incoming, Protocol, Roster};
use softib_ipc::event::{EventReceiver, EventSender};
use softib_ipc::field;
use softib_ipc::rig::Rig;
use softib_ipc::store::{Key, Step, Store, Table};
use zerocopy::{FromBytes, Immutable, IntoBytes};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

enum Counting {}

impl Protocol for Counting {
    const SERVICE: &'static str = "counter";
    type Request = Request;
    type Reply = std::result::Result<Handle<Counter>, String>;
}

#[derive(Debug, Archive, Serialize, Deserialize)]
enum Request {
    /// The reply brings a queue, which reports each new total.
    Create,
    Add(Handle<Counter>, u64),
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Counter {
    total: u64,
    event_tail: u64,
}

impl Kind for Counter {
    const ID: u32 = 1;
    const NAME: &'static str = "counter";
}

struct Server {
    counters: Table<Counter>,
    capabilities: Capabilities,
    vault: Vault,
    /// A cache, rebuilt at every start.
    queues: HashMap<Key<Counter>, EventSender<u64>>,
}

fn queue_key(counter: Key<Counter>) -> DepositKey {
    DepositKey::new(Counter::ID, counter.to_bits())
}

impl Server {
    fn recover(&mut self) -> Result<()> {
        for counter in self.counters.keys() {
            let tail = self.counters.rows().value(counter.index(), field!(Counter, event_tail));
            self.queues
                .insert(counter, EventSender::recover(&self.vault, queue_key(counter), tail)?);
        }
        Ok(())
    }

    fn create(&mut self, step: &Step, client: ClientId) -> Result<(Handle<Counter>, Vec<OwnedFd>)> {
        let counter = self.counters.insert(step, &Counter { total: 0, event_tail: 0 })?;
        let handle = self.capabilities.create(step, client, counter, Rights::ALL)?;
        let tail = self.counters.rows().value(counter.index(), field!(Counter, event_tail));
        let (queue, descriptors) =
            EventSender::create(step, &self.vault, queue_key(counter), tail, 4096)?;
        self.queues.insert(counter, queue);
        Ok((handle, descriptors.into()))
    }

    fn add(
        &self,
        step: &Step,
        client: ClientId,
        handle: Handle<Counter>,
        amount: u64,
    ) -> Result<()> {
        let key = self.capabilities.check(client, handle, Rights::ALL)?.key();
        let total = self.counters.rows().get(key.index()).total.wrapping_add(amount);
        self.counters.set_field(step, key, field!(Counter, total), &total);
        Ok(self.queues[&key].push(step, &total)?)
    }

    /// Frees one of a dead client's counters, and tells whether there was one.
    fn release_one(&mut self, step: &Step, client: ClientId) -> bool {
        let Some(capability) = self.capabilities.release_newest(step, client) else { return false };
        self.counters.remove(step, capability.key());
        self.queues.remove(&capability.key()).inspect(|queue| queue.close(step));
        true
    }
}

fn serve(link: Link) -> Result<()> {
    let (store, (roster, counters, capabilities)) = Store::open(link.store_file(), 1, |layout| {
        (Roster::new(layout), layout.table(1000), Capabilities::new(layout, 1000, 100))
    })?;
    let mut server =
        Server { counters, capabilities, vault: link.vault().clone(), queues: HashMap::new() };
    server.recover()?;
    let mut endpoint = Endpoint::<Counting>::new(link, roster)?;
    let mut journal = store.journal(0);
    let step = journal.step();
    loop {
        // Commits the last turn, which sends its reply and its events.
        match endpoint.next(&step, None) {
            Incoming::Request(request) => {
                let outcome = step.attempt(|| match request.message.decode() {
                    Request::Create => server.create(&step, request.client),
                    Request::Add(handle, amount) => {
                        server.add(&step, request.client, handle, amount).map(|()| (handle, vec![]))
                    }
                });
                let (reply, descriptors) = match outcome {
                    Ok((handle, descriptors)) => (Ok(handle), descriptors),
                    Err(error) => (Err(error.to_string()), vec![]),
                };
                let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
                endpoint.reply_with(&step, request.reply_to, &reply, &descriptors);
            }
            Incoming::Disconnected(client, _) if server.release_one(&step, client) => {
                endpoint.repeat_disconnected()
            }
            Incoming::Shutdown => return Ok(()),
            _ => {}
        }
    }
}

fn main() -> Result<()> {
    let rig = Rig::new(&[Counting::SERVICE]);
    rig.spawn(Counting::SERVICE, |link| serve(link).expect("the server runs"));

    let connection = rig.connect::<Counting>(0);
    let answer = connection.call_with(&Request::Create, &[], None)?;
    let counter = answer.reply.decode()?;
    let totals = EventReceiver::<u64>::open(answer.descriptors)?;
    connection.post(&Request::Add(counter, 2))?;
    connection.call(&Request::Add(counter, 3))?.decode()?;
    println!("totals: {}, {}", *totals.wait(None)?, *totals.wait(None)?);

    let stranger = rig.connect::<Counting>(1);
    println!("another client: {:?}", stranger.call(&Request::Add(counter, 1))?);
    Ok(())
}
