//! Shared receive queues.

use std::sync::Arc;

use softib_dapl_protocol::{Kind, Refusal};

use super::record::{Record, named};
use super::transfer::receive;
use super::{Result, Segment, Zone};
use crate::raw::{SharedReceiveQueue, SharedReceiveQueueOptions};

/// Receives for many endpoints of one zone.
#[derive(Clone)]
pub struct SharedQueue(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub record: Record,
    pub queue: SharedReceiveQueue,
    zone: Zone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedQueueStatus {
    pub receives: u32,
    pub segments: u32,
    /// Zero if none is set, or its alarm has been raised.
    pub low_watermark: u32,
}

impl Zone {
    /// A queue of up to `receives` receives, with up to `segments` segments each.
    pub fn shared_queue(&self, receives: u32, segments: u32) -> Result<SharedQueue> {
        let (session, limits) = (self.session(), &self.session().context.attributes().limits);
        Refusal::check_range(3, "max_recv_dtos", receives, 1..=limits.shared_work_requests)
            .and_then(|()| {
                Refusal::check_range(3, "max_recv_iov", segments, 1..=limits.shared_pieces)
            })
            .map_err(|refusal| session.refuse(refusal))?;
        let record = self.record_member(Kind::SHARED_QUEUE)?;
        let queue = session.context.create_shared_receive_queue(SharedReceiveQueueOptions {
            domain: self.0.domain,
            work_requests: receives,
            pieces: segments,
            xrc: None,
            user_data: record.id.0,
        })?;
        Ok(SharedQueue(Arc::new(Shared { record, queue, zone: self.clone() })))
    }
}

named!(SharedQueue);

impl SharedQueue {
    pub fn zone(&self) -> &Zone {
        &self.0.zone
    }

    /// Its completion comes to the dispatcher of the endpoint that uses it up.
    #[inline]
    pub fn post_receive(&self, segments: &[Segment], cookie: u64) -> Result<()> {
        self.0.record.check_live()?;
        receive(self.0.queue.receives(), segments, cookie)
    }

    pub fn query(&self) -> Result<SharedQueueStatus> {
        self.0.record.check_live()?;
        let found = self.0.queue.query()?;
        Ok(SharedQueueStatus {
            receives: found.work_requests,
            segments: found.pieces,
            low_watermark: found.limit,
        })
    }

    /// Keeps the receives, and is refused if they would not fit.
    pub fn resize(&self, receives: u32) -> Result<()> {
        let most = self.0.queue.context().attributes().limits.shared_work_requests;
        self.check("srq_max_recv_dto", receives, self.query()?.low_watermark.max(1)..=most)?;
        Ok(self.0.queue.modify(Some(receives), None).map(drop)?)
    }

    /// Asks for one [`Alarm::LowWatermark`](super::Alarm::LowWatermark), when a message leaves fewer
    /// receives than this. Zero asks for none.
    pub fn set_low_watermark(&self, receives: u32) -> Result<()> {
        self.check("low_watermark", receives, 0..=self.query()?.receives)?;
        Ok(self.0.queue.modify(None, Some(receives)).map(drop)?)
    }

    fn check(&self, field: &str, value: u32, range: std::ops::RangeInclusive<u32>) -> Result<()> {
        Refusal::check_range(2, field, value, range).map_err(|it| self.0.record.session.refuse(it))
    }

    /// Refused while an endpoint uses it.
    pub fn free(&self) -> Result<()> {
        self.0.record.free()?;
        Ok(self.0.queue.destroy()?)
    }
}
