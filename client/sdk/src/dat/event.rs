//! What dispatchers deliver.

use softib_dapl_protocol::{ConnectionEvent, ConnectionRequest, ObjectId};

use crate::Status;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Completion(Completion),
    Request(Box<ConnectionRequest>),
    Connection(ConnectionEvent),
    Alarm(Alarm),
    /// The word that [`Dispatcher::post`](super::Dispatcher::post) was given.
    Software(u64),
}

/// The end of a transfer, or of a bind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub endpoint: ObjectId,
    pub cookie: u64,
    pub status: Status,
    pub operation: Operation,
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    Write,
    WriteWithImmediate,
    Read,
    FetchAndAdd,
    CompareAndSwap,
    /// Of this remote region.
    Bind(ObjectId),
    Receive,
    /// A message that came with immediate data.
    ReceiveWithImmediate(u32),
    /// A receive that the peer's write with immediate data has used up.
    WrittenWithImmediate(u32),
}

/// An event of the adapter's own dispatcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    /// This dispatcher has lost a completion, and the connections that feed it break.
    Overflow(ObjectId),
    /// This shared receive queue has fewer receives than its low watermark.
    LowWatermark(ObjectId),
    /// This endpoint has gone above its soft high watermark.
    HighWatermark(ObjectId),
    /// This endpoint is disconnected, and takes no more receives from its shared queue.
    LastReceive(ObjectId),
    /// The adapter has failed or was removed, or the fabric has ended.
    Catastrophe,
}
