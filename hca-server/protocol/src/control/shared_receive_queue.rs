//! Shared receive queues, plain and XRC.

use super::{
    CompletionQueueHandle, ProtectionDomainHandle, SharedReceiveQueueHandle, XrcDomainHandle,
};
use crate::queues::Placement;

messages! {
    #[derive(Copy)]
    pub struct CreateSharedReceiveQueue {
        pub domain: ProtectionDomainHandle,
        pub work_requests: u32,
        pub pieces: u32,
        pub ring: Placement,
        pub xrc: Option<XrcReceiver>,
        /// Comes back in its events.
        pub user_data: u64,
    }

    /// What lets senders name a shared receive queue by its number.
    #[derive(Copy)]
    pub struct XrcReceiver {
        pub domain: XrcDomainHandle,
        pub completion_queue: CompletionQueueHandle,
    }

    #[derive(Copy)]
    pub struct SharedReceiveQueueAttributes {
        pub handle: SharedReceiveQueueHandle,
        pub domain: ProtectionDomainHandle,
        pub number: u32,
        pub work_requests: u32,
        pub pieces: u32,
        /// Zero unless the limit event is armed.
        pub limit: u32,
    }

    #[derive(Copy)]
    pub struct QuerySharedReceiveQueue {
        pub queue: SharedReceiveQueueHandle,
    }

    #[derive(Copy)]
    pub struct ModifySharedReceiveQueue {
        pub queue: SharedReceiveQueueHandle,
        pub resize: Option<Resize>,
        /// Arms one event for when fewer receives than this are left; zero disarms it.
        pub limit: Option<u32>,
    }

    /// Moves a queue, with the receives that wait in it, to a new ring.
    /// The caller must not post meanwhile.
    #[derive(Copy)]
    pub struct Resize {
        pub work_requests: u32,
        pub ring: Placement,
    }
}
