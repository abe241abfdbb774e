//! Queue pairs, their paths and their progress.

use softib_hca_protocol::queues::{Access, MAX_PIECES, Piece, Route};
use softib_hca_protocol::{MigrationState, QueuePairFlags, QueuePairKind, QueuePairState};
use softib_ipc::store::{Key, Links, Step};
use softib_transport::{Requester, Responder};
use softib_wire::{Gid, Lid, Mtu, Psn, QKey, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{CompletionQueue, Context, SharedQueue, State, StoredRing};

/// A queue pair's way out. A datagram queue pair uses only the port and the P_Key index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Path {
    pub route: Route,
    pub pkey_index: u16,
    pub port: u8,
    pub timeout: u8,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    pub domain: u64,
    pub route: Route,
}

/// A queue pair's membership of a multicast group.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Attachment {
    pub group: Gid,
    pub queue_pair: Key<QueuePair>,
    /// Its place among the queue pair's attachments.
    pub links: Links,
    pub lid: Lid,
    pub reserved: u16,
}

/// A queue pair or an end-to-end context. The default is one in RESET that has no parts.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct QueuePair {
    pub send_ring: StoredRing,
    pub receive_ring: StoredRing,
    /// The protection domain, and the XRC or reliable-datagram domain: values that no other
    /// domain has, or 0.
    pub domain: u64,
    pub wider_domain: u64,
    /// It need not exist: an XRC receive queue pair may outlive its maker.
    pub context: Key<Context>,
    pub send_completions: Key<CompletionQueue>,
    pub receive_completions: Key<CompletionQueue>,
    pub shared_queue: Key<SharedQueue>,
    /// Its adapter's node in the subnet.
    pub node: u32,
    pub number: Qpn,
    pub flags: QueuePairFlags,
    pub access: Access,
    pub qkey: QKey,
    pub destination: Qpn,
    pub path: Path,
    pub alternate: Path,
    /// A [`QueuePairKind`], a [`QueuePairState`], an [`Mtu`] and a [`MigrationState`].
    pub kind: u8,
    pub state: u8,
    pub mtu: u8,
    pub migration: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    pub initiator_depth: u8,
    pub responder_depth: u8,
    /// Events that an engine is to raise once: on the first packet in RTR, when SQD has drained,
    /// and when a queue pair with a shared queue has been flushed. It clears each as it does.
    pub owes_established: u8,
    pub owes_drained: u8,
    pub owes_last_receive: u8,
    pub reserved: u32,
}

impl QueuePair {
    #[inline]
    pub fn kind(&self) -> QueuePairKind {
        self.kind.try_into().unwrap_or(QueuePairKind::ReliableConnected)
    }

    #[inline]
    pub fn state(&self) -> QueuePairState {
        self.state.try_into().unwrap_or(QueuePairState::Failed)
    }

    #[inline]
    pub fn mtu(&self) -> Mtu {
        self.mtu.try_into().unwrap_or(Mtu::Bytes256)
    }

    pub fn migration(&self) -> MigrationState {
        self.migration.try_into().unwrap_or(MigrationState::Migrated)
    }

    /// Changes the state, and notes the events that go with the new one.
    pub fn enter(&mut self, state: QueuePairState) {
        if state != self.state() {
            self.owes_established = u8::from(state == QueuePairState::ReadyToReceive);
            self.owes_last_receive =
                u8::from(state == QueuePairState::Failed && !self.shared_queue.is_none());
            self.owes_drained = 0;
            self.state = state as u8;
        }
    }

    /// Makes the alternate path the one in use.
    pub fn migrate(&mut self) {
        (self.path, self.migration) = (self.alternate, MigrationState::Migrated as u8);
    }
}

/// The progress of a send queue.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
pub struct Sender {
    pub requester: Requester,
    /// When the peer was first found to have no receive for the oldest request, or 0.
    pub starved_since: u64,
    /// An end-to-end context: the queue pair whose request it carries. And the other way round.
    pub partner: Key<QueuePair>,
    /// The last member to get the multicast datagram that is being copied: its slot plus one.
    pub last_member: u32,
    /// The sequence number that it started with.
    pub first_psn: Psn,
}

impl Sender {
    /// One that has sent nothing, and whose first request lies at `position`.
    pub fn at(position: u32) -> Self {
        Self { requester: Requester::new(position, Psn(0)), ..Self::default() }
    }
}

/// The progress of a queue pair's receiving half.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
pub struct Receiver {
    pub responder: Responder,
    /// The position of the next receive in its own ring, and the ring's tail when last read.
    pub head: u32,
    pub known_tail: u32,
    /// Nonzero while a [`HeldReceive`] is being filled.
    pub holds: u32,
    /// Nonzero once its slot's [`Replays`](softib_transport::Replays) are its own.
    pub has_replays: u32,
    /// Where the held receive came from, if not from its own ring.
    pub held_from: Key<SharedQueue>,
    /// Reliable datagrams: the end-to-end context that fills the held receive.
    pub held_for: Key<QueuePair>,
}

impl Receiver {
    /// One that has received nothing, and whose first receive lies at `position`.
    pub fn at(position: u32) -> Self {
        Self { head: position, known_tail: position, ..Self::default() }
    }
}

/// A receive that has left its ring, for a message that takes several steps.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct HeldReceive {
    pub id: u64,
    pub count: u64,
    pub pieces: [Piece; MAX_PIECES],
}

impl State {
    /// Sets the sequence number that the queue pair expects first.
    pub fn start_receiving(&self, step: &Step<'_>, key: Key<QueuePair>, psn: Psn) {
        self.receivers
            .update(step, key.index(), |receiver| receiver.responder = Responder::new(psn));
    }

    /// Sets the sequence number of the queue pair's first request.
    pub fn start_sending(&self, step: &Step<'_>, key: Key<QueuePair>, psn: Psn) {
        self.senders.update(step, key.index(), |sender| {
            (sender.requester, sender.first_psn) =
                (Requester::new(sender.requester.oldest(), psn), psn);
        });
    }

    /// The next sequence numbers to send and to receive.
    pub fn sequence_numbers(&self, key: Key<QueuePair>) -> (Psn, Psn) {
        let slot = key.index();
        (self.senders.get(slot).requester.next_psn(), self.receivers.get(slot).responder.expected())
    }

    /// Whether a send has begun and is not complete.
    pub fn is_sending(&self, key: Key<QueuePair>) -> bool {
        let sender = self.senders.get(key.index());
        !sender.requester.is_idle() || !sender.partner.is_none()
    }
}
