//! The adapter's completion queues, and the channel of their interrupts.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_sys::*;
use softib_hca_protocol::queues::{Completion, CompletionFlags, CompletionOpcode};
use softib_wire::{Lid, Qpn};

use super::{Device, Raw, Result, check, never_block};

const POLL_BATCH: usize = 32;

pub struct CompletionChannel {
    raw: Raw<ibv_comp_channel>,
    device: Arc<Device>,
}

pub struct CompletionQueue {
    pub(super) raw: Raw<ibv_cq>,
    _channel: Arc<CompletionChannel>,
}

/// A request that the adapter is done with. If it failed, only `id`, `status` and `queue_pair`
/// count; the opcode is set as for a receive.
pub struct Finished {
    pub completion: Completion,
    pub vendor_error: u32,
}

impl CompletionChannel {
    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        // SAFETY: the device is open.
        let raw =
            Raw::new("ibv_create_comp_channel", unsafe { ibv_create_comp_channel(device.raw()) })?;
        let channel = Self { raw, device: device.clone() };
        never_block(channel.as_fd())?;
        Ok(Arc::new(channel))
    }

    /// Takes every interrupt that waits. The queues that raised them are no longer armed.
    pub fn clear(&self) {
        let (mut queue, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel is alive, and a queue lasts until its events are acknowledged.
        unsafe {
            while ibv_get_cq_event(self.raw.get(), &mut queue, &mut context) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
        }
    }
}

impl CompletionQueue {
    pub fn new(channel: &Arc<CompletionChannel>, entries: u32) -> Result<Arc<Self>> {
        let (device, raw_channel) = (channel.device.raw(), channel.raw.get());
        // SAFETY: the device and the channel are alive.
        let raw = unsafe { ibv_create_cq(device, entries as _, null_mut(), raw_channel, 0) };
        Ok(Arc::new(Self { raw: Raw::new("ibv_create_cq", raw)?, _channel: channel.clone() }))
    }

    /// Asks for an interrupt at the next completion.
    pub fn arm(&self) -> Result<()> {
        // SAFETY: the queue is alive.
        check("ibv_req_notify_cq", unsafe { ibv_req_notify_cq(self.raw.get(), 0) })
    }

    /// Appends some of the completions that wait, and tells whether there may be more.
    pub fn poll(&self, finished: &mut Vec<Finished>) -> bool {
        let mut batch = MaybeUninit::<[ibv_wc; POLL_BATCH]>::zeroed();
        // SAFETY: the batch has the room that the call is told, and all zeros is a completion.
        let (count, batch) = unsafe {
            let count = ibv_poll_cq(self.raw.get(), POLL_BATCH as _, batch.as_mut_ptr().cast());
            (count.max(0) as usize, batch.assume_init_ref())
        };
        finished.extend(batch.iter().take(count).map(convert));
        count == POLL_BATCH
    }
}

fn convert(given: &ibv_wc) -> Finished {
    let flags = CompletionFlags::from_bits_truncate(given.wc_flags as u8);
    // SAFETY: both members are the same four bytes.
    let word = unsafe { given.imm_data_invalidated_rkey_union.imm_data };
    let opcode = match given.opcode {
        ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM => CompletionOpcode::ReceiveWriteWithImmediate,
        _ => CompletionOpcode::Receive,
    };
    let completion = Completion {
        id: given.wr_id,
        status: given.status.try_into().unwrap_or(u8::MAX),
        opcode: opcode as u8,
        flags,
        service_level: given.sl,
        length: given.byte_len,
        immediate: if flags.contains(CompletionFlags::IMMEDIATE) {
            u32::from_be(word)
        } else {
            word
        },
        queue_pair: Qpn(given.qp_num),
        source_queue_pair: Qpn(given.src_qp),
        source_lid: Lid(given.slid),
        partition_index: given.pkey_index,
        destination_path_bits: given.dlid_path_bits,
        ..Completion::default()
    };
    Finished { completion, vendor_error: given.vendor_err }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps the descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.raw.get()).fd) }
    }
}

impl Drop for CompletionChannel {
    fn drop(&mut self) {
        // SAFETY: its queues held it, and so are gone.
        unsafe { ibv_destroy_comp_channel(self.raw.get()) };
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it, and so are gone.
        unsafe { ibv_destroy_cq(self.raw.get()) };
    }
}
