//! Segments, and the places in them that requests name.

use softib_hca_protocol::queues::{Geometry, Placement, Ring, SEGMENT_BYTES_QUOTA};
use softib_hca_protocol::{AddSegment, AddedSegment, ObjectKind, Refusal, SegmentHandle};
use softib_ipc::memory::{MemoryError, SharedMemory};

use crate::Id;
use crate::hca::Turn;
use crate::hca::ledger::Draft;

impl Turn<'_> {
    pub fn add_segment(&mut self, call: &AddSegment) -> Result<AddedSegment, Refusal> {
        let bad = |problem: String| Refusal::BadDescriptor { problem };
        let file = self.enclosed.take().ok_or_else(|| bad("is missing".into()))?;
        if call.bytes > SEGMENT_BYTES_QUOTA - self.client().segment_bytes {
            let what = "bytes of segments".into();
            return Err(Refusal::QuotaExceeded { what, quota: SEGMENT_BYTES_QUOTA });
        }
        let memory = SharedMemory::map_at_most(&file, call.bytes as usize);
        let memory = memory.map_err(|error| bad(format!("cannot be mapped: {error}")))?;
        let number = self.ledger.new_id();
        let handle = SegmentHandle(self.admit(number, ObjectKind::Segment, Draft::default())?);
        self.client().segment_bytes += memory.len() as u64;
        self.ledger.segments.insert(number, memory);
        Ok(AddedSegment { handle, number })
    }

    pub fn free_segment(&mut self, id: Id) {
        let bytes = self.ledger.segments.remove(&id).map_or(0, |memory| memory.len());
        self.client().segment_bytes -= bytes as u64;
    }

    /// Makes something of the bytes at a placement, if they lie in a segment of the caller's.
    pub fn place_with<T>(
        &self,
        Placement { segment, offset, .. }: Placement,
        bytes: usize,
        make: impl FnOnce(SharedMemory) -> Result<T, MemoryError>,
    ) -> Result<T, Refusal> {
        let is_own = self.ledger.records.get(&segment).is_some_and(|it| it.holder == self.caller);
        let memory = self.ledger.segments.get(&segment).filter(|_| is_own);
        let made =
            memory.and_then(|memory| memory.range(offset as usize, bytes).and_then(make).ok());
        made.ok_or(Refusal::BadPlacement { segment, offset, bytes: bytes as u64 })
    }

    pub fn place_ring(&self, placement: Placement, geometry: Geometry) -> Result<Ring, Refusal> {
        self.place_with(placement, geometry.bytes(), |memory| Ring::new(&memory, 0, geometry))
    }
}
