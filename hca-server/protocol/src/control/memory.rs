//! Segments, regions, windows and pools.
//!
//! A process has no physical addresses, so its virtual ones stand in for them: a "physical"
//! buffer is one that the caller owns.

use super::{ProtectionDomainHandle, RegionHandle, RegionPoolHandle, SegmentHandle, WindowHandle};
use crate::queues::{Access, Placement};

numbered! {
    pub enum WindowKind {
        /// Bound by a verb, for the whole protection domain.
        Type1 = 1 => "type 1",
        /// Bound by a work request, for that queue pair alone.
        Type2 = 2 => "type 2",
    }
}

messages! {
    /// Hands over the memfd that the request carries. It must be sealed against shrinking.
    #[derive(Copy)]
    pub struct AddSegment {
        pub bytes: u64,
    }

    #[derive(Copy)]
    pub struct AddedSegment {
        pub handle: SegmentHandle,
        /// What a [`Placement`] calls it.
        pub number: u32,
    }

    /// The memory behind a region.
    #[derive(Copy)]
    pub enum Memory {
        /// A range of the caller's addresses. With [`Access::ON_DEMAND`] it need not be mapped,
        /// and address 0 with length `u64::MAX` is the whole address space.
        Range { address: u64, length: u64 },
        /// The same, where the caller has mapped a segment: the server then copies directly.
        Segment { address: u64, length: u64, placement: Placement },
        /// The same, where only `mapped` bytes, after the first `skipped`, are the segment's.
        PartlySegment { address: u64, length: u64, skipped: u64, mapped: u64, placement: Placement },
        Buffers(BufferList),
        /// All of the caller's memory, by its own addresses: a DMA region.
        AddressSpace,
        /// The memory of another region, without locking it again: a shared region.
        SameAs(RegionHandle),
    }

    /// Pieces of the caller's memory that together look like one range.
    #[derive(Copy)]
    pub struct BufferList {
        /// Where the [`ListEntry`](crate::queues::ListEntry)s lie, while the region is valid.
        pub list: Placement,
        pub entries: u32,
    }

    #[derive(Copy)]
    pub struct RegisterRegion {
        pub domain: ProtectionDomainHandle,
        pub memory: Memory,
        /// The address by which work requests name the first byte; unless given, its own.
        pub iova: Option<u64>,
        pub access: Access,
    }

    /// Changes what is given and keeps the rest. A refusal leaves the region as it was.
    #[derive(Copy)]
    pub struct ReregisterRegion {
        pub region: RegionHandle,
        pub domain: Option<ProtectionDomainHandle>,
        pub memory: Option<Memory>,
        /// Counts only with `memory`.
        pub iova: Option<u64>,
        pub access: Option<Access>,
    }

    /// Makes a region without memory, for a fast-registration work request to fill.
    #[derive(Copy)]
    pub struct ReserveKey {
        pub domain: ProtectionDomainHandle,
        pub max_buffers: u32,
    }

    #[derive(Copy)]
    pub struct QueryRegion {
        pub region: RegionHandle,
    }

    #[derive(Copy)]
    pub struct RegionAttributes {
        pub handle: RegionHandle,
        pub domain: ProtectionDomainHandle,
        pub local_key: u32,
        pub remote_key: u32,
        pub iova: u64,
        pub length: u64,
        pub access: Access,
        /// False for a reserved key that is not registered now.
        pub valid: bool,
    }

    /// Part of a region, by one of its keys.
    #[derive(Copy)]
    pub struct RegionRange {
        pub key: u32,
        pub iova: u64,
        pub length: u64,
    }

    /// Returns once the adapter and the caller agree on these bytes.
    pub struct SyncRegions {
        pub ranges: Vec<RegionRange>,
    }

    /// Announces the use of parts of on-demand regions, which must be mapped.
    pub struct PrefetchRegions {
        pub domain: ProtectionDomainHandle,
        pub ranges: Vec<RegionRange>,
        pub for_writing: bool,
    }

    #[derive(Copy)]
    pub struct CreateWindow {
        pub domain: ProtectionDomainHandle,
        pub kind: WindowKind,
    }

    #[derive(Copy)]
    pub struct QueryWindow {
        pub window: WindowHandle,
    }

    #[derive(Copy)]
    pub struct WindowAttributes {
        pub handle: WindowHandle,
        pub domain: ProtectionDomainHandle,
        pub kind: WindowKind,
        pub remote_key: u32,
        pub bound: bool,
    }

    /// Makes a pool of fast memory regions (FMRs).
    ///
    /// A region that goes back to its pool is *dirty*: its key works until the pool is flushed.
    #[derive(Copy)]
    pub struct CreateRegionPool {
        pub domain: ProtectionDomainHandle,
        pub regions: u32,
        pub max_buffers: u32,
        pub access: Access,
        /// The pool flushes itself when this many regions are dirty.
        pub dirty_watermark: u32,
    }

    /// Takes a region from a pool; [`Destroy`](super::Destroy) gives it back.
    #[derive(Copy)]
    pub struct MapPooledRegion {
        pub pool: RegionPoolHandle,
        pub buffers: BufferList,
        pub iova: u64,
    }

    #[derive(Copy)]
    pub struct FlushRegionPool {
        pub pool: RegionPoolHandle,
    }
}
