//! QP1 in the HCA server, for MADs whose other end this server does not hold: an application's own
//! datagram queue pair, or a machine outside the fabric.
//!
//! Every position in the three rings follows from three counts in the store, and the HCA server
//! sees them move only once the step has committed. So a restart repeats nothing.

mod setup;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use softib_hca_protocol::queues::{
    Completion, CompletionFlags, CompletionRing, Doorbell, Ring, Route, SendFlags, SendHeader,
    SendOpcode, Status,
};
use softib_hca_protocol::{Hca, QueuePairHandle, QueuePairState};
use softib_ipc::channel::{ConnectionPosition, StoredConnection};
use softib_ipc::memory::SharedMemory;
use softib_ipc::store::{Layout, Step, Value};
use softib_mad_protocol::{Address, PortId};
use softib_subnet::Subnet;
use softib_wire::grh::GlobalRoute;
use softib_wire::mad::{MAD_SIZE, Mad};
use softib_wire::{PKey, QKey, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::link::{Arrival, QueuePair};

const SENDS: u32 = 512;
const RECEIVES: u32 = 512;
/// Room for the longest datagram: one that did not fit would break the queue pair.
const BUFFER_BYTES: usize = GlobalRoute::BYTES + 4096;

/// What the HCA server has granted. All zero until the gateway is set up.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Grant {
    queue_pair: QueuePairHandle,
    context: u32,
    slot: u32,
    key: u32,
    is_complete: u32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Counts {
    sent: u32,
    sends_completed: u32,
    received: u32,
}

/// The gateway's part of the store.
pub struct GatewayState {
    connection: Value<ConnectionPosition>,
    grant: Value<Grant>,
    counts: Value<Counts>,
}

impl GatewayState {
    pub fn new(layout: &mut Layout) -> Self {
        Self { connection: layout.value(), grant: layout.value(), counts: layout.value() }
    }
}

struct WorkQueues {
    sends: Ring,
    receives: Ring,
    doorbell: Arc<Doorbell>,
    slot: u32,
}

impl WorkQueues {
    /// Each buffer that has been read is posted again, in the entry that always names it.
    fn publish(&self, counts: Counts) {
        self.receives.publish_tail(counts.received.wrapping_add(RECEIVES));
        self.sends.publish_tail(counts.sent);
        if counts.sent != counts.sends_completed {
            self.doorbell.ring(self.slot);
        }
    }
}

/// A datagram that came to QP1.
pub enum Datagram {
    Mad(Arrival, Box<Mad>),
    /// It has this many bytes, which is not the size of a MAD.
    Misfit(PortId, usize),
}

/// Its descriptor is readable when there is something to [`take`](Self::take).
pub struct Gateway {
    connection: StoredConnection<Hca>,
    queue_pair: QueuePairHandle,
    counts: Value<Counts>,
    queues: Arc<WorkQueues>,
    completions: CompletionRing,
    buffers: SharedMemory,
    channel: OwnedFd,
}

impl Gateway {
    /// Sends a MAD from QP1 when the step commits, and tells whether there was room.
    pub fn send(&self, step: &Step<'_>, to: &Address, mad: &Mad) -> bool {
        let counts = self.counts.get();
        if counts.sent.wrapping_sub(counts.sends_completed) == SENDS {
            return false;
        }
        let route = Route {
            destination_gid: to.gid,
            destination_lid: to.lid,
            service_level: to.service_level & 0xf,
            source_path_bits: to.path_bits,
            global: to.global,
            source_gid_index: to.gid_index,
            ..Route::default()
        };
        let qkey = QueuePair::GENERAL_SERVICES.qkey_for(to);
        let header = SendHeader::new(0, SendOpcode::Send, SendFlags::SIGNALLED | SendFlags::INLINE);
        let header = SendHeader {
            count: MAD_SIZE as u16,
            ..header.special(to.port.0, to.pkey_index, &route, to.qpn, qkey)
        };
        self.queues.sends.write(counts.sent, 0, &header);
        self.queues.sends.write(counts.sent, SendHeader::BYTES, mad);
        self.advance(step, Counts { sent: counts.sent.wrapping_add(1), ..counts });
        true
    }

    /// The datagrams that have come, or `None` once the HCA server is gone for good.
    pub fn take(&mut self, step: &Step<'_>, subnet: &Subnet) -> Option<Vec<Datagram>> {
        if rustix::io::read(&self.channel, &mut [0; 256]) == Ok(0) {
            return None;
        }
        // Armed first, so that whatever the poll misses makes the descriptor readable.
        self.completions.arm(false);
        let mut completions = Vec::new();
        self.completions.poll(usize::MAX, |polled| completions.push(polled.completion));
        let (receives, sends): (Vec<_>, Vec<_>) =
            completions.into_iter().partition(Completion::is_receive);
        let mut counts = self.counts.get();
        counts.received = counts.received.wrapping_add(receives.len() as u32);
        counts.sends_completed = counts.sends_completed.wrapping_add(sends.len() as u32);
        self.advance(step, counts);
        if sends.iter().any(|send| !matches!(send.status(), Status::Success | Status::Flushed)) {
            // A send from a port that has just been unplugged fails, and stops the send queue.
            let _gone_for_good = setup::move_to(
                step,
                &self.connection,
                self.queue_pair,
                QueuePairState::SendQueueError,
                QueuePairState::ReadyToSend,
            );
        }
        let filled = receives.iter().filter(|receive| receive.status() == Status::Success);
        Some(filled.filter_map(|receive| self.read(subnet, receive)).collect())
    }

    fn read(&self, subnet: &Subnet, completion: &Completion) -> Option<Datagram> {
        let port = subnet.port(PortId(completion.port))?;
        let length = (completion.length as usize).saturating_sub(GlobalRoute::BYTES);
        if length != MAD_SIZE {
            return Some(Datagram::Misfit(port.id(), length));
        }
        let buffer = completion.id as usize * BUFFER_BYTES;
        let mut address = Address {
            qpn: completion.source_queue_pair,
            service_level: completion.service_level,
            path_bits: completion.destination_path_bits,
            ..Address::general_services(port.id(), completion.source_lid)
        };
        if completion.flags.contains(CompletionFlags::GRH) {
            let [source, destination] = GlobalRoute::addresses(&self.buffers.read(buffer).ok()?);
            address = address.with_gid(port.gid_index(destination)? as u8, source);
        }
        // The adapter has checked both keys.
        let pkey = PKey(port.pkey(completion.partition_index.into())?.0 | 0x8000);
        let arrival = Arrival::new(
            address,
            port.id(),
            QueuePair::new(Qpn::GENERAL_SERVICES, QKey::GENERAL_SERVICES, pkey),
        );
        Some(Datagram::Mad(arrival, Box::new(self.buffers.read(buffer + GlobalRoute::BYTES).ok()?)))
    }

    fn advance(&self, step: &Step<'_>, counts: Counts) {
        self.counts.set(step, &counts);
        let queues = self.queues.clone();
        step.after_commit(move || queues.publish(counts));
    }
}

impl AsFd for Gateway {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
