//! Verbs with the caller's own addresses and keys: the layer under the safe SDK, the preload
//! library and the DAT provider.
//!
//! Requests and their answers are the [`protocol`](crate::protocol)'s own types. A verb that leaves
//! nothing behind in the client is a [`Context::call`], and its object goes by
//! [`Context::destroy`]. Regions and queues have methods and types of their own. Those types are
//! shared handles: `destroy` can be refused, and dropping the last clone tries it too.
//!
//! Everything is thread-safe. Posting and polling allocate nothing and take one lock, the queue's.
//! In a forked child every call fails, and dropping a handle leaves the parent's object alone.

mod channel;
mod completion_queue;
mod connection;
mod context;
mod events;
mod fences;
mod lifetime;
mod memory;
mod queue_pair;
mod receive_queue;
mod refusals;
mod send_queue;
mod shared_receive_queue;
mod strict;

pub(crate) use softib_ipc::lock;

pub use channel::CompletionChannel;
pub use completion_queue::{CompletionQueue, CompletionQueueOptions};
pub use connection::{Connection, SimpleCall};
pub use context::Context;
pub use events::Events;
pub use memory::Block;
pub use memory::guarded::catch_faults_of_copies;
pub use queue_pair::{QueuePair, QueuePairOptions, Receives};
pub use receive_queue::ReceiveBatch;
pub use send_queue::SendBatch;
pub use shared_receive_queue::{SharedReceiveQueue, SharedReceiveQueueOptions};
