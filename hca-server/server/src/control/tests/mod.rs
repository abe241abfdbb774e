//! The control plane behind a real broker, with clients that speak its protocol directly.

mod crashes;
mod lending;
mod random_calls;
mod xrc;

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use softib_hca_protocol::queues::{Access, Doorbell, Placement};
use softib_hca_protocol::*;
use softib_ipc::broker::Link;
use softib_ipc::channel::{Connection, Protocol};
use softib_ipc::event::EventReceiver;
use softib_ipc::memory::SharedMemory;
use softib_ipc::rig::Rig;
use softib_ipc::store::Journal;
use softib_runtime::{LinkLayer, Logbook, Settings};
use softib_subnet::{Description, Subnet};
use softib_tap::Tap;

use super::Server;
use super::ledger::Ledger;
use crate::state::State;

const PATIENCE: Duration = Duration::from_secs(180);
const SEGMENT_BYTES: usize = 64 << 20;
/// Enough for any ring that the tests make.
const RING_BYTES: u64 = 16 << 10;

fn new_subnet() -> Subnet {
    let subnet = Subnet::build(&Description::two_hosts(), LinkLayer::InfiniBand).unwrap();
    subnet.configure_without_manager();
    subnet
}

fn start(link: Link, subnet: Subnet) -> (Server, Journal) {
    let tap = Tap::open(Tap::create_file(0).unwrap()).unwrap();
    Server::start(link, subnet, Settings::default(), Logbook::create().unwrap(), tap).unwrap()
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The tables of a server that runs on a thread.
struct Tables(State, Ledger);

impl Tables {
    fn serve(rig: &Rig, subnet: Subnet) -> Self {
        let (sender, receiver) = std::sync::mpsc::channel();
        rig.spawn(Hca::SERVICE, move |link| {
            let (server, journal) = start(link, subnet);
            sender.send(Self(server.fabric.state.clone(), server.fabric.ledger.clone())).unwrap();
            server.run(journal);
        });
        receiver.recv().unwrap()
    }

    /// Waits until every client has been seen off, and checks that none has left anything.
    #[track_caller]
    fn assert_all_freed(&self, rig: &Rig) {
        wait_until(|| rig.with_broker(|broker| broker.client_count(Hca::SERVICE)) == 0);
        let Self(state, ledger) = self;
        let rows = [
            ("capabilities", ledger.capabilities.len()),
            ("records", ledger.records.len()),
            ("holders", ledger.holders.len()),
            ("segments", ledger.segments.len()),
            ("channels", ledger.channels.len()),
            ("XRC domains", ledger.xrc_domains.len()),
            ("pools", ledger.region_pools.len()),
            ("scheduling groups", ledger.scheduling_groups.len()),
            ("contexts", state.contexts.len()),
            ("keys", state.keys.len()),
            ("addresses", state.addresses.len()),
            ("completion queues", state.completion_queues.len()),
            ("shared queues", state.shared_queues.len()),
            ("queue pairs", state.queue_pairs.len()),
            ("attachments", state.attachments.len()),
        ];
        assert_eq!(rows.into_iter().filter(|row| row.1 != 0).collect::<Vec<_>>(), []);
        assert_eq!([0, 1].map(|host| ledger.locked_bytes.get(host)), [0; 2]);
        for adapter in (0..ledger.adapters.len()).map(|node| ledger.adapters.get(node)) {
            assert_eq!(adapter.counts.nonzero().collect::<Vec<_>>(), []);
            assert_eq!([adapter.contexts, adapter.attachments, adapter.pooled_regions], [0; 3]);
        }
        assert_eq!(
            rig.with_broker(|broker| broker.deposit_count(Hca::SERVICE)),
            1,
            "only the board"
        );
    }
}

/// A context on the first host, with one segment.
struct Client {
    connection: Connection<Hca>,
    events: EventReceiver<Event>,
    memory: SharedMemory,
    segment: AddedSegment,
    used: Cell<u64>,
}

fn exchange<C: Call>(
    connection: &Connection<Hca>,
    call: C,
    files: &[BorrowedFd<'_>],
) -> Result<(C::Output, Vec<OwnedFd>), Refusal> {
    let answer = connection.call_with(&call.into(), files, Some(PATIENCE)).unwrap();
    Ok((C::output(answer.reply.decode()?).unwrap(), answer.descriptors))
}

impl Client {
    fn open(rig: &Rig) -> Self {
        let connection = rig.connect::<Hca>(0);
        let adapter = exchange(&connection, ListAdapters::default(), &[]).unwrap().0.items[0].guid;
        exchange(&connection, Open { adapter }, &[]).unwrap();
        let events = EventReceiver::open(exchange(&connection, Subscribe, &[]).unwrap().1).unwrap();
        let (memory, file) = SharedMemory::create("test", SEGMENT_BYTES).unwrap();
        let add = AddSegment { bytes: SEGMENT_BYTES as u64 };
        let segment = exchange(&connection, add, &[file.as_fd()]).unwrap().0;
        exchange(&connection, SetDoorbell { page: Placement::new(segment.number, 0) }, &[])
            .unwrap();
        Self { connection, events, memory, segment, used: Cell::new(Doorbell::BYTES as u64) }
    }

    fn try_call<C: Call>(&self, call: C) -> Result<C::Output, Refusal> {
        exchange(&self.connection, call, &[]).map(|(output, _)| output)
    }

    #[track_caller]
    fn call<C: Call>(&self, call: C) -> C::Output {
        self.try_call(call).unwrap()
    }

    fn destroy(&self, object: impl Into<Object>) -> Result<(), Refusal> {
        self.try_call(Destroy { object: object.into() })
    }

    fn place(&self) -> Placement {
        Placement::new(self.segment.number, self.used.replace(self.used.get() + RING_BYTES))
    }

    fn completion_queue(&self, channel: Option<CompletionChannelHandle>) -> CreateCompletionQueue {
        let (ring, vector, flags) =
            (self.place(), Vector::Number(0), CompletionQueueFlags::empty());
        CreateCompletionQueue { entries: 8, ring, channel, token: 1, vector, flags, user_data: 0 }
    }

    fn queue_pair(
        &self,
        kind: QueuePairKind,
        domain: ProtectionDomainHandle,
        completion_queue: CompletionQueueHandle,
    ) -> CreateQueuePair {
        let queue = || WorkQueue { ring: self.place(), completion_queue };
        CreateQueuePair {
            kind,
            domain: Some(domain),
            sends: Some(queue()),
            receives: Receives::Own(queue()),
            datagram_domain: None,
            capacity: Capacity { sends: 4, receives: 4, ..Capacity::default() },
            flags: QueuePairFlags::empty(),
            user_data: 0,
        }
    }

    fn region(&self, domain: ProtectionDomainHandle) -> RegisterRegion {
        let memory = Memory::Range { address: self.memory.as_ptr() as u64, length: 100 };
        RegisterRegion { domain, memory, iova: None, access: Access::LOCAL_WRITE }
    }
}

/// From RESET to INIT, for a connected kind.
fn initialise(queue_pair: QueuePairHandle) -> ModifyQueuePair {
    let state = QueuePairState::Init;
    let mask = AttributeMask::STATE
        | AttributeMask::PORT
        | AttributeMask::PKEY_INDEX
        | AttributeMask::ACCESS_FLAGS;
    ModifyQueuePair {
        queue_pair,
        mask,
        attributes: QueuePairAttributes { state, port: 1, ..Default::default() },
    }
}
