//! The server's ends of the three kinds of ring.

mod completions;
mod inbox;
mod requests;

pub(super) use completions::{Completions, Outbox, Staged};
pub(super) use inbox::{Inbox, Taken};
pub(super) use requests::{Request, SendQueue};
