//! What an endpoint may ask for.

use softib_dapl_protocol::{
    CompletionFlags, EndpointAttributes, EndpointParts, NO_WATERMARK, Quality, Refusal,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Result;

/// Those of an adapter's limits that bear on endpoints.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Limits {
    message_bytes: u32,
    transfers: u32,
    segments: u32,
    reads_in: u16,
    reads_out: u16,
}

impl From<&softib_hca_protocol::Limits> for Limits {
    fn from(limits: &softib_hca_protocol::Limits) -> Self {
        Self {
            message_bytes: limits.message_bytes,
            transfers: limits.work_requests,
            segments: limits.pieces,
            reads_in: limits.responder_depth.into(),
            reads_out: limits.initiator_depth.into(),
        }
    }
}

impl Limits {
    /// The standard attributes, as far as the adapter has them. A queue without a dispatcher takes
    /// no transfers.
    pub fn defaults(&self, parts: &EndpointParts) -> EndpointAttributes {
        let standard = EndpointAttributes::STANDARD;
        let transfers = |count: u32| count.min(self.transfers);
        EndpointAttributes {
            message_bytes: standard.message_bytes.min(self.message_bytes),
            rdma_bytes: standard.rdma_bytes.min(self.message_bytes),
            receives: parts.receives.map_or(0, |_| transfers(standard.receives)),
            requests: parts.requests.map_or(0, |_| transfers(standard.requests)),
            receive_segments: standard.receive_segments.min(self.segments),
            request_segments: standard.request_segments.min(self.segments),
            reads_in: standard.reads_in.min(self.reads_in.into()),
            reads_out: standard.reads_out.min(self.reads_out.into()),
            ..standard
        }
    }

    /// `argument` is the place of the attributes among the C function's arguments.
    pub fn check(
        &self,
        asked: &EndpointAttributes,
        parts: &EndpointParts,
        argument: u8,
    ) -> Result<()> {
        let within = |field, value: u32, range| Refusal::check_range(argument, field, value, range);
        let check_queue = |field, count, has_dispatcher: bool| match count {
            0 if !has_dispatcher => Ok(()),
            _ if has_dispatcher => within(field, count, 1..=self.transfers),
            _ => Err(Refusal::argument(
                argument,
                format!("`{field}` is {count}, but that queue has no dispatcher; it must be 0"),
            )),
        };
        within("service_type", asked.service_type, 0..=0)?;
        check_queue("max_request_dtos", asked.requests, parts.requests.is_some())?;
        within("max_request_iov", asked.request_segments, 1..=self.segments)?;
        check_quality(asked.quality, argument)?;
        check_receive_flags(asked.receive_flags, argument)?;
        if parts.shared_queue.is_none() {
            check_queue("max_recv_dtos", asked.receives, parts.receives.is_some())?;
            within("max_recv_iov", asked.receive_segments, 1..=self.segments)?;
        } else {
            check_watermark(argument, "srq_soft_hw", asked.soft_high_watermark)?;
        }
        within("max_message_size", asked.message_bytes, 0..=self.message_bytes)?;
        within("max_rdma_size", asked.rdma_bytes, 0..=self.message_bytes)?;
        within("max_rdma_read_in", asked.reads_in, 0..=self.reads_in.into())?;
        within("max_rdma_read_out", asked.reads_out, 0..=self.reads_out.into())
    }
}

pub fn check_quality(quality: Quality, argument: u8) -> Result<()> {
    if Quality::all().contains(quality) {
        return Ok(());
    }
    let (bits, known) = (quality.bits(), Quality::all().bits());
    Err(Refusal::argument(argument, format!("`qos` is {bits:#x}; only {known:#x} is defined")))
}

/// Of the negative counts, only `DAT_WATERMARK_INFINITE` has a meaning.
pub fn check_watermark(argument: u8, field: &str, value: u32) -> Result<()> {
    match value {
        NO_WATERMARK => Ok(()),
        _ => Refusal::check_range(argument, field, value, 0..=i32::MAX as u32),
    }
}

fn check_receive_flags(flags: CompletionFlags, argument: u8) -> Result<()> {
    if !flags.intersects(CompletionFlags::SUPPRESS | CompletionFlags::UNSIGNALLED) {
        return Ok(());
    }
    let problem = format!(
        "`recv_completion_flags` is {:#x}; a receive can be neither suppressed nor unsignalled",
        flags.bits()
    );
    Err(Refusal::argument(argument, problem))
}
