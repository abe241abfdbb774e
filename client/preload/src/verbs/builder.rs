//! The `ibv_wr_*` calls, which build a batch of send requests piece by piece.

use std::cell::UnsafeCell;
use std::ffi::c_int;

use arrayvec::ArrayVec;
use softib_sdk::protocol::queues::{
    ATOMIC_BYTES, MAX_INLINE_BYTES, MAX_PIECES, Piece, SendFlags, SendHeader, SendOpcode,
};
use softib_sdk::raw::SendBatch;

use super::post::{self, QueuePair, errno, send_flags};
use super::{error_number, list};
use crate::abi::library::{Address, Binding, Buffer, ExtendedQueuePair, Window};
use crate::{Errno, Result};

type Target = *mut ExtendedQueuePair;

/// A queue pair's batch between `ibv_wr_start` and its end.
#[derive(Default)]
pub(super) struct Builder(UnsafeCell<State>);

// SAFETY: a batch holds the send queue's lock, and begins and ends in the one thread that uses it.
unsafe impl Sync for Builder {}
// SAFETY: as above; a queue pair is not destroyed in the middle of a batch.
unsafe impl Send for Builder {}

#[derive(Default)]
struct State {
    batch: Option<SendBatch<'static>>,
    /// The first refusal, which fails the whole batch.
    refusal: Option<Errno>,
    /// The request that setters still add to.
    header: Option<SendHeader>,
    pieces: ArrayVec<Piece, MAX_PIECES>,
    bytes: ArrayVec<u8, MAX_INLINE_BYTES>,
}

impl State {
    #[inline]
    unsafe fn push_request(&mut self) -> Result<()> {
        let (Some(header), Some(batch)) = (self.header.take(), &mut self.batch) else {
            return Ok(());
        };
        // SAFETY: the memory that the request names is the program's.
        let pushed = unsafe {
            if self.bytes.is_empty() {
                batch.push(header, &self.pieces)
            } else {
                batch.push_inline(header, &self.bytes)
            }
        };
        pushed.map_err(errno)
    }
}

pub(super) fn install(queue_pair: &mut ExtendedQueuePair, has_atomic_write: bool) {
    queue_pair.wr_start = start as _;
    queue_pair.wr_complete = complete as _;
    queue_pair.wr_abort = abort as _;
    queue_pair.wr_send = send as _;
    queue_pair.wr_send_imm = send_with_immediate as _;
    queue_pair.wr_send_inv = send_with_invalidate as _;
    queue_pair.wr_rdma_write = write as _;
    queue_pair.wr_rdma_write_imm = write_with_immediate as _;
    queue_pair.wr_rdma_read = read as _;
    queue_pair.wr_atomic_cmp_swp = compare_and_swap as _;
    queue_pair.wr_atomic_fetch_add = fetch_and_add as _;
    queue_pair.wr_bind_mw = bind_window as _;
    queue_pair.wr_local_inv = invalidate as _;
    queue_pair.wr_set_ud_addr = set_address as _;
    queue_pair.wr_set_xrc_srqn = set_shared_queue as _;
    queue_pair.wr_set_sge = set_piece as _;
    queue_pair.wr_set_sge_list = set_pieces as _;
    queue_pair.wr_set_inline_data = set_buffer as _;
    queue_pair.wr_set_inline_data_list = set_buffers as _;
    // An older libibverbs has something else in this slot.
    if has_atomic_write {
        queue_pair.wr_atomic_write = atomic_write as _;
    }
}

/// The batch that the calling thread has begun, unless that was refused.
#[inline]
unsafe fn state<'a>(target: Target) -> Option<&'a mut State> {
    // SAFETY: the caller is between `ibv_wr_start` and the batch's end, and so holds the lock.
    let state = unsafe { &mut *QueuePair::of(target.cast()).ok()?.builder.get()?.0.get() };
    state.batch.is_some().then_some(state)
}

#[inline]
unsafe fn change(target: Target, change: impl FnOnce(&mut State) -> Result<()>) {
    // SAFETY: as for `state`.
    if let Some(state) = unsafe { state(target) }.filter(|state| state.refusal.is_none()) {
        state.refusal = change(state).err();
    }
}

#[inline]
unsafe fn begin(
    target: Target,
    opcode: SendOpcode,
    describe: impl FnOnce(SendHeader) -> SendHeader,
) {
    // SAFETY: as for `state`.
    unsafe {
        change(target, |state| {
            state.push_request()?;
            // Here it is the setter that says whether data is inline.
            let flags = send_flags((*target).wr_flags) - SendFlags::INLINE;
            state.header = Some(describe(SendHeader::new((*target).wr_id, opcode, flags)));
            state.pieces.clear();
            state.bytes.clear();
            Ok(())
        });
    }
}

#[inline]
unsafe fn amend(target: Target, amend: impl FnOnce(SendHeader) -> Result<SendHeader>) {
    // SAFETY: as for `state`.
    unsafe {
        change(target, |state| {
            state.header = Some(amend(state.header.ok_or(Errno::INVAL)?)?);
            Ok(())
        });
    }
}

unsafe extern "C" fn start(target: Target) {
    // SAFETY: the state is touched only once the batch has the send queue's lock.
    unsafe {
        if let Ok(queue_pair) = QueuePair::of(target.cast())
            && let Ok(batch) = queue_pair.raw.sends()
        {
            let state = &mut *queue_pair.builder.get_or_init(Box::default).0.get();
            (state.batch, state.refusal, state.header) = (Some(batch), None, None);
        }
    }
}

unsafe extern "C" fn complete(target: Target) -> c_int {
    // SAFETY: as for `state`.
    let Some(state) = (unsafe { state(target) }) else { return error_number(Err(Errno::INVAL)) };
    // SAFETY: as for `state`.
    let result = state.refusal.map_or_else(|| unsafe { state.push_request() }, Err);
    match state.batch.take() {
        Some(batch) if result.is_err() => batch.abort(),
        published => drop(published),
    }
    error_number(result)
}

unsafe extern "C" fn abort(target: Target) {
    // SAFETY: as for `state`.
    if let Some(batch) = unsafe { state(target) }.and_then(|state| state.batch.take()) {
        batch.abort();
    }
}

/// Each line is a function that begins a request with an opcode, and how it fills the header in.
macro_rules! operations {
    ($($name:ident($($parameter:ident: $type:ty),*) = $opcode:ident, $describe:expr;)*) => {$(
        unsafe extern "C" fn $name(target: Target, $($parameter: $type),*) {
            // SAFETY: as for `state`.
            unsafe { begin(target, SendOpcode::$opcode, $describe) }
        }
    )*};
}

operations! {
    send() = Send, |header| header;
    send_with_immediate(data: u32) = SendWithImmediate, |header| header.immediate(u32::from_be(data));
    send_with_invalidate(key: u32) = SendWithInvalidate, |header| header.invalidate(key);
    write(key: u32, address: u64) = Write, |header| header.remote(address, key);
    write_with_immediate(key: u32, address: u64, data: u32) =
        WriteWithImmediate, |header| header.remote(address, key).immediate(u32::from_be(data));
    read(key: u32, address: u64) = Read, |header| header.remote(address, key);
    compare_and_swap(key: u32, address: u64, compare: u64, swap: u64) =
        CompareAndSwap, |header| header.remote(address, key).operands(compare, swap);
    fetch_and_add(key: u32, address: u64, add: u64) =
        FetchAndAdd, |header| header.remote(address, key).operands(add, 0);
    bind_window(window: &Window, new_key: u32, binding: &Binding) =
        BindWindow, |header| post::bind(header, window, new_key, binding);
    invalidate(key: u32) = LocalInvalidate, |header| header.invalidate(key);
}

unsafe extern "C" fn atomic_write(target: Target, key: u32, address: u64, value: *const u8) {
    // SAFETY: as for `state`; the value has an atomic's size.
    unsafe {
        begin(target, SendOpcode::AtomicWrite, |header| header.remote(address, key));
        set_buffer(target, value, ATOMIC_BYTES as usize);
    }
}

unsafe extern "C" fn set_address(target: Target, address: *const Address, number: u32, key: u32) {
    // SAFETY: as for `state`.
    unsafe { amend(target, |header| post::addressed(header, address, number, key)) }
}

unsafe extern "C" fn set_shared_queue(target: Target, number: u32) {
    // SAFETY: as for `state`.
    unsafe { amend(target, |header| Ok(header.shared_queue(number))) }
}

unsafe extern "C" fn set_piece(target: Target, key: u32, address: u64, length: u32) {
    // SAFETY: as for `state`.
    unsafe { set_pieces(target, 1, &Piece { address, length, key }) }
}

#[inline]
unsafe extern "C" fn set_pieces(target: Target, count: usize, first: *const Piece) {
    // SAFETY: as for `state`.
    unsafe {
        change(target, |state| {
            state.pieces.try_extend_from_slice(list(first, count)).map_err(|_| Errno::INVAL)
        })
    }
}

unsafe extern "C" fn set_buffer(target: Target, addr: *const u8, length: usize) {
    // SAFETY: as for `state`.
    unsafe { set_buffers(target, 1, &Buffer { addr, length }) }
}

#[inline]
unsafe extern "C" fn set_buffers(target: Target, count: usize, first: *const Buffer) {
    // SAFETY: as for `state`; the buffers are readable now.
    unsafe {
        change(target, |state| {
            let append = |buffer: &Buffer| {
                state.bytes.try_extend_from_slice(list(buffer.addr, buffer.length))
            };
            list(first, count).iter().try_for_each(append).map_err(|_| Errno::INVAL)
        });
    }
}
