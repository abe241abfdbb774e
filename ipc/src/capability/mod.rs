//! Handles that can be passed, weakened and revoked.
//!
//! A server gives out a [`Handle`] for each object that it makes. The handle works only for the
//! client that holds it, so knowing its bits gives no power. A holder passes it on by having the
//! server make a [`Ticket`], with the same rights or fewer, for which others get handles of their
//! own; revoking a capability revokes all that descend from it.

mod handle;
mod table;

pub use handle::{Handle, Kind, Rights, Ticket};
pub use table::{Capabilities, Capability, MAX_DESCENDANTS};

/// Why a handle or a ticket gives no access.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    thiserror::Error,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize
)]
#[rkyv(derive(Debug))]
pub enum CapabilityError {
    /// Stale, forged, foreign or of another kind. Saying which would tell of others' objects.
    #[error("{handle:#x} is not a {kind} that this client holds")]
    NotHeld { kind: String, handle: u64 },
    #[error("the {kind} handle has rights {held:#x}; this needs {needed:#x}")]
    Rights { kind: String, held: u32, needed: u32 },
    #[error("the ticket for a {kind} is revoked or forged")]
    Ticket { kind: String },
    #[error("the client holds {max} handles, which is the maximum")]
    Quota { max: u32 },
    #[error("the server holds {max} handles, which is the maximum")]
    Full { max: u32 },
    #[error("the {kind} has been passed on {max} times, which is the maximum")]
    Descendants { kind: String, max: u32 },
    #[error("the system gave no random bytes for a ticket")]
    NoRandomness,
}
