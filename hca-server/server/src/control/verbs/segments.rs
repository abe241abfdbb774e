//! Segments, and the places in them that requests name.

use std::os::fd::AsFd;

use softib_hca_protocol::queues::{Geometry, Placement, Ring, SEGMENT_BYTES_QUOTA};
use softib_hca_protocol::{AddSegment, AddedSegment, ObjectKind, Refusal, SegmentHandle};
use softib_ipc::field;
use softib_ipc::memory::{MemoryError, SharedMemory};
use softib_ipc::store::Key;

use crate::control::ledger::{Client, Deposit, Record, Segment, Uses, number_of};
use crate::control::objects::Held;
use crate::control::turn::{Change, Turn, no_descriptors};
use crate::state::StoredRing;

impl Turn<'_> {
    pub fn add_segment(&mut self, call: &AddSegment) -> Result<AddedSegment, Refusal> {
        let bad = |problem: String| Refusal::BadDescriptor { problem };
        let client = self.client();
        let file = self.enclosed.take().ok_or_else(|| bad("is missing".into()))?;
        if call.bytes > SEGMENT_BYTES_QUOTA - client.segment_bytes {
            let what = "bytes of segments".into();
            return Err(Refusal::QuotaExceeded { what, quota: SEGMENT_BYTES_QUOTA });
        }
        let memory = match SharedMemory::map_at_most(&file, call.bytes as usize) {
            Err(MemoryError::System(errno @ rustix::io::Errno::NOMEM)) => {
                Err(no_descriptors(errno))
            }
            mapped => mapped.map_err(|error| bad(format!("cannot be mapped: {error}"))),
        }?;
        let row = Segment {
            bytes: call.bytes,
            context: client.context,
            record: Key::NONE,
            client: self.caller,
        };
        let key = self.insert(&self.ledger.segments, &row, "segments")?;
        let held = self.make(ObjectKind::Segment, key, Uses::default())?;
        self.ledger.segments.set_field(self.step, key, field!(Segment, record), &held.key);
        self.update_client(|client| client.segment_bytes += call.bytes);
        self.deposit(Deposit::Segment, key.to_bits(), file.as_fd())?;
        self.changes.push(Change::SegmentAdded(number_of(key), client.context, memory));
        Ok(AddedSegment { handle: SegmentHandle(held.handle.to_bits()), number: number_of(key) })
    }

    pub fn free_segment(&mut self, key: Key<Segment>) {
        if let Some(Segment { client, bytes, .. }) = self.ledger.segments.remove(self.step, key) {
            let total = field!(Client, segment_bytes);
            self.ledger
                .clients
                .update_field(self.step, client.index(), total, |total| *total -= bytes);
            self.withdraw(Deposit::Segment, key.to_bits());
            self.changes.push(Change::SegmentRemoved(number_of(key)));
        }
    }

    /// The caller's segment that has `bytes` at a placement, and those bytes.
    pub fn place(
        &self,
        placement: Placement,
        bytes: usize,
    ) -> Result<(Key<Record>, SharedMemory), Refusal> {
        let memory = self.world.memory(self.client().context, placement, bytes);
        let memory = memory.ok_or(misplaced(placement, bytes))?;
        Ok((self.ledger.segments.rows().get(placement.segment - 1).record, memory))
    }

    /// Like [`place`](Self::place), for something that begins on a cache line.
    pub fn place_aligned(
        &self,
        placement: Placement,
        bytes: usize,
    ) -> Result<(Key<Record>, SharedMemory), Refusal> {
        if !placement.offset.is_multiple_of(Geometry::ALIGNMENT as u64) {
            return Err(misplaced(placement, bytes));
        }
        self.place(placement, bytes)
    }

    pub fn place_ring(
        &self,
        placement: Placement,
        geometry: Geometry,
    ) -> Result<(Key<Record>, Ring), Refusal> {
        let (segment, memory) = self.place_aligned(placement, geometry.bytes())?;
        let ring =
            Ring::new(&memory, 0, geometry).map_err(|_| misplaced(placement, geometry.bytes()))?;
        Ok((segment, ring))
    }

    /// Copies what waits in an object's ring to a new one, whose depth `field` asked for.
    pub fn move_ring(
        &mut self,
        held: &Held,
        old: Option<Ring>,
        new: StoredRing,
        field: &str,
    ) -> Result<(), Refusal> {
        let (segment, ring) = self.place_ring(new.placement, new.geometry)?;
        let (value, waiting) = (new.geometry.depth, old.as_ref().map_or(0, Ring::waiting));
        if value < waiting {
            return Err(Refusal::TooSmall { field: field.into(), value, waiting });
        }
        old.iter().for_each(|old| ring.take_over(old));
        self.change_uses(held.key, Uses { segment, ..held.record.uses });
        Ok(())
    }
}

fn misplaced(placement: Placement, bytes: usize) -> Refusal {
    Refusal::BadPlacement {
        segment: placement.segment,
        offset: placement.offset,
        bytes: bytes as u64,
    }
}
