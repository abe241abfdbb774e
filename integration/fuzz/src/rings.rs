//! Entries of a send ring and a receive ring, as the engines read them.
#![allow(unsafe_code)]

use std::time::Instant;

use softib_hca_protocol::queues::{Control, Geometry, Placement};
use softib_sdk::*;

use crate::Target;
use crate::fabric::{Fabric, PATIENCE};

const KINDS: [QueuePairKind; 3] = [
    QueuePairKind::ReliableConnected,
    QueuePairKind::UnreliableConnected,
    QueuePairKind::UnreliableDatagram,
];
const QKEY: QKey = QKey(7);
const DEPTH: u32 = 16;
const PIECES: u32 = 4;
/// The number of the request that comes last, and is left intact.
const LAST: u64 = u64::MAX;

/// Keys and addresses differ each time, so an input is not the entries but damage to right ones.
/// Its first byte chooses the transport. Then each three bytes are a place in the rings, of which
/// the top bit chooses the receive ring, and the bits to flip there.
pub struct RingEntries {
    contexts: [Context; 2],
    _fabric: Fabric,
}

struct End {
    context: Context,
    domain: ProtectionDomain,
    completions: CompletionQueue,
    queue_pair: QueuePair,
    region: Region,
    /// A bind holds its window only until it completes, and the invalidation comes later.
    window: Window,
}

impl End {
    fn new(context: &Context, kind: QueuePairKind) -> Result<Self> {
        let (domain, completions) = (context.protection_domain()?, context.completion_queue(64)?);
        let builder = domain.queue_pair(kind, &completions);
        let queue_pair = builder.sends(DEPTH, PIECES).receives(DEPTH, PIECES).build()?;
        let rights = Access::LOCAL_WRITE | Access::REMOTE | Access::WINDOW_BIND;
        let region = domain.region(16 << 10, rights)?;
        let window = domain.window(WindowKind::Type2)?;
        Ok(Self { context: context.clone(), domain, completions, queue_pair, region, window })
    }

    fn connect(&self, peer: &Self) -> Result<()> {
        if self.queue_pair.kind() == QueuePairKind::UnreliableDatagram {
            return self.queue_pair.activate(QKEY);
        }
        let impatient = PathOptions { timeout: 8, rnr_retry: 0, ..PathOptions::default() };
        let (here, there) = (self.queue_pair.endpoint()?, peer.queue_pair.endpoint()?);
        self.queue_pair.connect_with(&here, &there, &impatient)
    }

    /// One of each operation that the transport has, and then the last.
    fn requests(&self, peer: &Self) -> Result<Vec<Request<'static>>> {
        let (part, remote) = (|bytes| self.region.slice(..bytes), peer.region.remote());
        let mut requests =
            vec![Request::send(b"inline"), Request::send_with_immediate(part(300), 1)];
        let last = Request::send(()).id(LAST);
        if self.queue_pair.kind() == QueuePairKind::UnreliableDatagram {
            let route = self.queue_pair.endpoint()?.route_to(&peer.queue_pair.endpoint()?);
            let (address, number) = (self.domain.address(route)?, peer.queue_pair.number());
            let requests = requests.into_iter().chain([last]);
            return Ok(requests.map(|request| request.to(&address, number, QKEY)).collect());
        }
        requests.push(Request::write_with_immediate(part(9000), remote, 2));
        if self.queue_pair.kind() == QueuePairKind::ReliableConnected {
            let key = self.domain.reserve_key(2)?;
            let (bind, opened) = self.window.bind(part(64), Access::REMOTE_WRITE)?;
            let (register, _) =
                key.register(&[self.context.allocate(4096)?], 0, Access::LOCAL_WRITE)?;
            requests.extend([
                Request::read(part(5000), remote),
                Request::fetch_and_add(part(8), remote, 1).fenced(),
                bind,
                Request::invalidate(opened.key),
                register,
            ]);
        }
        requests.push(last);
        Ok(requests)
    }

    /// Flips bits at `offset` of the first `count` entries of a ring, as a stray pointer would.
    fn damage(&self, ring: Placement, entry: Geometry, count: usize, offset: usize, bits: u8) {
        let landmark = self.context.raw().allocate(1).unwrap();
        assert_eq!(landmark.placement().segment, ring.segment);
        let start = landmark.address() - landmark.placement().offset + ring.offset;
        let stride = entry.bytes() - size_of::<Control>();
        let address = start as usize + size_of::<Control>() + offset % (count * stride);
        // SAFETY: the byte lies in a ring of the mapped segment, which is only ever copied from.
        unsafe { *std::ptr::with_exposed_provenance_mut::<u8>(address) ^= bits };
    }

    /// Whether the last request succeeds.
    fn finish(&self) -> Result<bool> {
        let (start, mut has_succeeded) = (Instant::now(), None);
        while has_succeeded.is_none() && self.queue_pair.state()? == QueuePairState::ReadyToSend {
            assert!(start.elapsed() < PATIENCE, "the requests never end");
            let last = std::iter::from_fn(|| self.completions.poll()).find(|it| it.id == LAST);
            has_succeeded = last.map(|last| last.status() == Status::Success);
        }
        Ok(has_succeeded == Some(true))
    }
}

impl RingEntries {
    fn play(&self, kind: QueuePairKind, damage: &[[u8; 3]]) -> Result<bool> {
        let sender = End::new(&self.contexts[0], kind)?;
        let receiver = End::new(&self.contexts[1], kind)?;
        sender.connect(&receiver)?;
        receiver.connect(&sender)?;
        sender.queue_pair.modify(Changes::to(QueuePairState::SendQueueDrained))?;
        let requests = sender.requests(&receiver)?;
        let damageable = requests.len() - 1;
        sender.queue_pair.post_all(requests)?;
        receiver.queue_pair.post_receives((0..DEPTH).map(|_| receiver.region.slice(..1024)))?;

        let sends = sender.queue_pair.export_data()?.rings[0];
        let receives = receiver.queue_pair.export_data()?.rings[1];
        for &[high, low, bits] in damage {
            let offset = u16::from_be_bytes([high & 0x7f, low]).into();
            match high & 0x80 {
                0 => sender.damage(sends, Geometry::send(1, PIECES, 0), damageable, offset, bits),
                _ => receiver.damage(receives, Geometry::receive(1, PIECES), 4, offset, bits),
            }
        }
        sender.queue_pair.modify(Changes::to(QueuePairState::ReadyToSend))?;
        sender.finish()
    }
}

impl Target for RingEntries {
    fn start() -> Self {
        let fabric = Fabric::unmanaged();
        Self { contexts: [0, 1].map(|host| fabric.host(host).open().unwrap()), _fabric: fabric }
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        (0..KINDS.len() as u8).map(|kind| [&[kind][..], &[0; 24]].concat()).collect()
    }

    fn run(&self, input: &[u8]) -> bool {
        let Some((&kind, damage)) = input.split_first() else { return false };
        self.play(KINDS[usize::from(kind) % KINDS.len()], damage.as_chunks().0).unwrap()
    }
}
