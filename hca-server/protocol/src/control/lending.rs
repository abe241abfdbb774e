//! Lending a queue pair to a service that connects it.
//!
//! The holder asks for a [`Ticket`] and sends it to the service, which redeems it for a handle of
//! its own. With that handle the service can query and modify the queue pair, gets its events, and
//! can pass the ticket on; it gives the queue pair back by destroying the handle.
//!
//! While a queue pair is borrowed its holder cannot modify it. If the holder destroys it, it lets
//! go of the holder's rings and objects and rests in RESET, and its number stays taken until the
//! last borrower gives it back. If the holder dies, the borrowers' handles are void at once. Either
//! way they get [`EventKind::LenderGone`](super::EventKind::LenderGone).

use softib_ipc::capability;
use softib_wire::{Guid, Qpn};

use super::{Capacity, QueuePairHandle, QueuePairKind};

messages! {
    /// The right to borrow one queue pair. It cannot be guessed.
    #[derive(Copy, Default, Hash)]
    #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
    #[repr(C)]
    pub struct Ticket {
        pub object: u64,
        pub secret: u64,
    }

    /// Asks for the queue pair's ticket. Nothing changes until a service redeems it.
    #[derive(Copy)]
    pub struct LendQueuePair {
        pub queue_pair: QueuePairHandle,
    }

    /// Voids the ticket and the handles of all who redeemed it. Only the holder can.
    #[derive(Copy)]
    pub struct RevokeLoans {
        pub queue_pair: QueuePairHandle,
    }

    /// Redeems a ticket. Only a service can, and it needs no open adapter.
    #[derive(Copy)]
    pub struct BorrowQueuePair {
        pub ticket: Ticket,
        /// Comes back in the borrower's events.
        pub user_data: u64,
        /// As [`HoldNotifications`], from the start.
        pub hold_notifications: bool,
    }

    #[derive(Copy)]
    pub struct BorrowedQueuePair {
        pub handle: QueuePairHandle,
        pub number: Qpn,
        pub kind: QueuePairKind,
        pub adapter: Guid,
        pub host: u32,
        pub capacity: Capacity,
        pub shares_receives: bool,
    }

    /// Holds back, or lets go, the notifications of a borrowed queue pair's completion queues.
    /// Completions can still be polled. Giving the queue pair back lets them go too.
    #[derive(Copy)]
    pub struct HoldNotifications {
        pub queue_pair: QueuePairHandle,
        pub held: bool,
    }
}

impl<K> From<capability::Ticket<K>> for Ticket {
    fn from(ticket: capability::Ticket<K>) -> Self {
        Self { object: ticket.to_bits() as u64, secret: (ticket.to_bits() >> 64) as u64 }
    }
}

impl<K> From<Ticket> for capability::Ticket<K> {
    fn from(Ticket { object, secret }: Ticket) -> Self {
        Self::from_bits(u128::from(secret) << 64 | u128::from(object))
    }
}
