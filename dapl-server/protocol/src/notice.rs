//! What the server tells a client unasked.

use softib_wire::codes;

use crate::{Address, ObjectId};

codes! {
    /// The connection events of `DAT_EVENT_NUMBER`. All but the first leave the endpoint
    /// disconnected.
    pub struct ConnectionChange(u32) {
        ESTABLISHED = 0x4001,
        /// The program at the other end has rejected the request.
        PEER_REJECTED = 0x4002,
        /// Nobody listens there, or the listener went away without an answer.
        NON_PEER_REJECTED = 0x4003,
        /// The requester gave up before the acceptance was complete.
        ACCEPT_FAILED = 0x4004,
        DISCONNECTED = 0x4005,
        BROKEN = 0x4006,
        TIMED_OUT = 0x4007,
        UNREACHABLE = 0x4008,
    }
}

messages! {
    /// An event for one of the client's dispatchers.
    pub struct Notice {
        pub dispatcher: ObjectId,
        pub news: News,
    }

    pub enum News {
        Request(ConnectionRequest),
        Connection(ConnectionEvent),
        /// An endpoint takes no more receives from its shared queue.
        LastReceive(ObjectId),
        /// An endpoint has gone above its soft high watermark.
        HighWatermark(ObjectId),
    }

    /// It waits until it is accepted, rejected or handed off.
    pub struct ConnectionRequest {
        pub id: ObjectId,
        pub service_point: ObjectId,
        pub qualifier: u64,
        pub remote: Address,
        /// The endpoint that the service point had reserved, or has made.
        pub endpoint: Option<ObjectId>,
        /// The whole field, padded with zeros: the sender's length is not on the wire.
        pub private_data: Vec<u8>,
    }

    pub struct ConnectionEvent {
        pub endpoint: ObjectId,
        pub change: ConnectionChange,
        /// The peer's, with its acceptance or its rejection; padded like a request's.
        pub private_data: Vec<u8>,
    }
}
