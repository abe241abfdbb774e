//! The data path's half of the protocol: rings in the client's segments, and the doorbell.
//!
//! Each ring has one layout and two ends. The client's ends are [`SendRing`], [`ReceiveRing`] and
//! [`CompletionRing`]. The server uses [`Ring`] directly, copies each entry once, and trusts
//! nothing that it reads.

mod access;
mod board;
mod cause;
mod completion;
mod completion_ring;
mod doorbell;
mod hand_off;
mod intake;
mod receive_ring;
mod request;
mod ring;
mod route;
mod send_ring;

pub use access::Access;
pub use board::{Board, Desk, Pending};
pub use cause::{Cause, Discard, KeyProblem, Side};
pub use completion::{Completion, CompletionFlags, CompletionOpcode, Status};
pub use completion_ring::{Announced, Arming, CompletionRing, EventToken, Polled};
pub use doorbell::{Doorbell, DoorbellPage};
pub use intake::Abilities;
pub use receive_ring::{ReceiveHeader, ReceiveRing};
pub use request::{ListEntry, Payload, Piece, SendFlags, SendHeader, SendOpcode};
pub use ring::{Control, Geometry, Placement, PostError, Ring};
pub use route::Route;
pub use send_ring::SendRing;

/// The most payload that travels inside any work request or completion, asked for or not.
pub const CARRIED_BYTES: usize = 64;
/// The most pieces that one work request gathers or scatters.
pub const MAX_PIECES: usize = 32;
/// The most inline data that a send queue can be made for.
pub const MAX_INLINE_BYTES: usize = 1024;
/// The room at the head of a datagram's receive buffer for its global route header.
pub const GRH_BYTES: u32 = softib_wire::grh::GlobalRoute::BYTES as u32;
/// The size and alignment of an atomic operation's operand.
pub const ATOMIC_BYTES: u32 = 8;
/// How many queue pairs a fabric has room for. Each has a *slot* below this, its doorbell's number.
pub const SLOTS: usize = Pending::CAPACITY;
/// How much of the server's address space one context may take.
pub const SEGMENT_BYTES_QUOTA: u64 = 1 << 40;
