//! Work requests, from their making to their completion.

mod completion;
mod ledger;
mod parts;
mod posting;
mod request;

pub use completion::{Completion, Failure, Source};
pub(super) use ledger::Ledger;
pub use parts::{Data, Part, Parts};
pub use posting::Rejected;
pub(super) use posting::{post_receives, post_sends};
pub use request::{Receive, Request};
