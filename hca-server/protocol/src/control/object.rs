//! Handles, and the calls that take a handle of any kind.

use crate::queues::Placement;

macro_rules! objects {
    ($($(#[$doc:meta])* $kind:ident($handle:ident) => $text:literal,)*) => {
        numbered! {
            /// The kinds of object that a context can hold.
            pub enum ObjectKind {
                $($(#[$doc])* $kind => $text,)*
            }
        }

        $(
            messages! {
                #[doc = concat!("Names a ", $text, " to the server, for its holder alone.")]
                #[derive(Copy, Hash, PartialOrd, Ord)]
                #[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
                #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
                #[repr(transparent)]
                pub struct $handle(pub u64);
            }

            impl From<$handle> for Object {
                fn from(handle: $handle) -> Self {
                    Self { kind: ObjectKind::$kind, handle: handle.0 }
                }
            }
        )*
    };
}

objects! {
    /// Shared memory that a client has handed over.
    Segment(SegmentHandle) => "segment",
    ProtectionDomain(ProtectionDomainHandle) => "protection domain",
    XrcDomain(XrcDomainHandle) => "XRC domain",
    DatagramDomain(DatagramDomainHandle) => "reliable-datagram domain",
    Address(AddressHandle) => "address handle",
    Region(RegionHandle) => "memory region",
    Window(WindowHandle) => "memory window",
    RegionPool(RegionPoolHandle) => "fast-region pool",
    CompletionChannel(CompletionChannelHandle) => "completion channel",
    CompletionQueue(CompletionQueueHandle) => "completion queue",
    SchedulingGroup(SchedulingGroupHandle) => "scheduling group",
    SharedReceiveQueue(SharedReceiveQueueHandle) => "shared receive queue",
    QueuePair(QueuePairHandle) => "queue pair",
    /// The number of a queue pair that is gone, kept from reuse.
    ReservedNumber(ReservedNumberHandle) => "reserved queue-pair number",
    EndToEndContext(EndToEndContextHandle) => "end-to-end context",
}

messages! {
    /// A handle of any kind.
    #[derive(Copy, Hash)]
    pub struct Object {
        pub kind: ObjectKind,
        pub handle: u64,
    }

    /// Gives up a handle. An object that others depend on is refused as [`InUse`].
    ///
    /// An object with several holders (an XRC domain, an XRC receive queue pair) goes with the
    /// last one. A borrower gives a queue pair back this way, and a region returns to its pool.
    /// After the reply the server no longer touches the object's rings or memory.
    ///
    /// [`InUse`]: super::Refusal::InUse
    #[derive(Copy)]
    pub struct Destroy {
        pub object: Object,
    }

    /// Reads what the adapter keeps about an object on its holder's behalf.
    #[derive(Copy)]
    pub struct ExportData {
        pub object: Object,
    }

    /// Replaces the word that an object's events carry.
    #[derive(Copy)]
    pub struct ImportData {
        pub object: Object,
        pub user_data: u64,
    }

    pub struct ObjectData {
        /// The object's name on the adapter: a queue-pair number, a key, or else an index.
        pub number: u32,
        pub user_data: u64,
        /// Where its rings lie; the send ring first.
        pub rings: Vec<Placement>,
    }
}
