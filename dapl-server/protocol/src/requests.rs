//! The requests.

use softib_hca_protocol::Ticket;
use softib_wire::Guid;

use crate::{
    Address, EndpointAttributes, EndpointParts, Kind, ObjectId, Quality, Streams, Watermarks,
};

messages! {
    /// Comes first. The answer is the adapter's dispatcher for asynchronous events, and carries the
    /// descriptors of its queue of [`Notice`](crate::Notice)s.
    #[derive(Copy)]
    pub struct Open {
        pub adapter: Guid,
    }

    /// Frees some of the adapter's objects; the client asks until all are gone. A graceful close is
    /// refused while there are objects that the client has made.
    #[derive(Copy)]
    pub struct Close {
        pub graceful: bool,
    }

    #[derive(Copy)]
    pub enum Closing {
        Partial,
        Complete,
    }

    /// Refused while another object uses this one. An endpoint is disconnected first.
    #[derive(Copy)]
    pub struct Free {
        pub object: ObjectId,
        pub kind: Kind,
    }

    #[derive(Copy)]
    pub struct CreateZone;

    /// Records a local or remote memory region, or a shared receive queue.
    #[derive(Copy)]
    pub struct CreateInZone {
        pub kind: Kind,
        pub zone: ObjectId,
    }

    #[derive(Copy)]
    pub struct CreateNotifier;

    #[derive(Copy)]
    pub struct CreateDispatcher {
        pub streams: Streams,
        pub notifier: Option<ObjectId>,
    }

    #[derive(Copy)]
    pub struct SetNotifier {
        pub dispatcher: ObjectId,
        pub notifier: Option<ObjectId>,
    }

    /// The answer has the attributes with which the client is to make its queue pair.
    #[derive(Copy)]
    pub struct CreateEndpoint {
        pub parts: EndpointParts,
        pub attributes: Option<EndpointAttributes>,
    }

    /// Replaces both. The shared receive queue cannot change.
    #[derive(Copy)]
    pub struct ModifyEndpoint {
        pub endpoint: ObjectId,
        pub parts: EndpointParts,
        pub attributes: EndpointAttributes,
    }

    #[derive(Copy)]
    pub struct QueryEndpoint {
        pub endpoint: ObjectId,
    }

    /// Makes a disconnected endpoint unconnected.
    #[derive(Copy)]
    pub struct ResetEndpoint {
        pub endpoint: ObjectId,
    }

    #[derive(Copy)]
    pub enum Reset {
        /// The client now takes its queue pair back to INIT.
        Done,
        /// The endpoint was unconnected already.
        Needless,
    }

    /// The queue pair is lent until the endpoint is disconnected.
    pub struct Connect {
        pub endpoint: ObjectId,
        pub ticket: Ticket,
        pub destination: Destination,
        pub timeout_microseconds: Option<u64>,
        pub quality: Quality,
        pub private_data: Vec<u8>,
    }

    #[derive(Copy)]
    pub enum Destination {
        At(Address),
        /// Where this connected endpoint is connected to.
        Like(ObjectId),
    }

    /// A graceful disconnect lets the posted requests complete first.
    #[derive(Copy)]
    pub struct Disconnect {
        pub endpoint: ObjectId,
        pub graceful: bool,
    }

    /// Says that a transfer has failed. If the queue pair is in error, the connection is broken.
    #[derive(Copy)]
    pub struct ReportFailure {
        pub endpoint: ObjectId,
    }

    /// Replaces both, in any state. The client then reports how many receives the endpoint holds.
    #[derive(Copy)]
    pub struct SetWatermarks {
        pub endpoint: ObjectId,
        pub watermarks: Watermarks,
    }

    /// Says that an endpoint holds, or has held, more receives than one of its watermarks.
    #[derive(Copy)]
    pub struct ReportReceives {
        pub endpoint: ObjectId,
        pub receives: u32,
    }

    /// Makes a service point. The answer has its qualifier.
    #[derive(Copy)]
    pub struct Listen {
        /// Without one, the server picks a free one.
        pub qualifier: Option<u64>,
        pub dispatcher: ObjectId,
        pub endpoints: EndpointSource,
    }

    /// Where the endpoints for a service point's requests come from.
    #[derive(Copy)]
    pub enum EndpointSource {
        /// The client names one when it accepts.
        Consumer,
        /// Each request comes with a new one, which has yet to be given its parts.
        Provider,
        /// The service point takes one request, for this endpoint.
        Reserved(ObjectId),
    }

    pub struct Accept {
        pub request: ObjectId,
        pub endpoint: ObjectId,
        pub ticket: Ticket,
        pub private_data: Vec<u8>,
    }

    pub struct Reject {
        pub request: ObjectId,
        pub private_data: Vec<u8>,
    }

    /// Passes a request to another service point of the same adapter, where it arrives anew.
    #[derive(Copy)]
    pub struct HandOff {
        pub request: ObjectId,
        pub qualifier: u64,
    }
}
