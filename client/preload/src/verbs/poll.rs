//! Polling a completion queue, in the plain and in the extended way.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard};

use rustix::time::{ClockId, clock_gettime};
use softib_sdk::protocol::queues::{Completion, CompletionFlags};
use softib_sdk::protocol::{Moderation, ModifyCompletionQueue};
use softib_sdk::raw;

use super::{error_number, with_adapter};
use crate::abi::library::{
    self, ClockValues, CompletionQueueOptions, Context, ExtendedCompletionQueue,
};
use crate::fabric::{OrErrno, invalid};
use crate::hooks::{finish, last_errno};
use crate::process::Process;
use crate::uverbs::WANTS_TIMESTAMPS;
use crate::{Errno, Result, lock};

type Target = *mut ExtendedCompletionQueue;

/// Our side of an `ibv_cq`.
pub struct CompletionQueue {
    /// Holds `current` from `ibv_start_poll` to `ibv_end_poll`.
    polling: UnsafeCell<Option<MutexGuard<'static, Completion>>>,
    current: Mutex<Completion>,
    raw: raw::CompletionQueue,
}

// SAFETY: `polling` is touched only by the thread that has locked `current`.
unsafe impl Sync for CompletionQueue {}
// SAFETY: as above; a queue is not destroyed in the middle of a poll.
unsafe impl Send for CompletionQueue {}

impl CompletionQueue {
    pub fn new(raw: raw::CompletionQueue) -> Self {
        Self { polling: UnsafeCell::new(None), current: Mutex::default(), raw }
    }

    #[inline]
    unsafe fn of(queue: *const library::CompletionQueue) -> Result<&'static Self> {
        // SAFETY: the program passes a living queue.
        let find = |process: &'static Process| unsafe {
            process.completion_queues.get((*queue).handle, queue)
        };
        Process::existing().and_then(find).ok_or(Errno::INVAL)
    }

    /// Makes the next completion the current one.
    #[inline]
    unsafe fn advance(&self, target: Target, current: &mut Completion) -> c_int {
        if self.raw.take(1, |completion, _| *current = *completion) == 0 {
            return libc::ENOENT;
        }
        // SAFETY: these fields are the poller's.
        unsafe { ((*target).wr_id, (*target).status) = (current.id, current.status.into()) };
        0
    }
}

/// Immediate data is in network byte order, but an invalidated key is not.
#[inline]
fn immediate(completion: &Completion) -> u32 {
    let is_data = completion.flags.contains(CompletionFlags::IMMEDIATE);
    if is_data { completion.immediate.to_be() } else { completion.immediate }
}

#[inline]
fn translate(completion: &Completion) -> library::Completion {
    library::Completion {
        wr_id: completion.id,
        status: completion.status.into(),
        opcode: completion.opcode.into(),
        vendor_err: 0,
        byte_len: completion.length,
        imm_data: immediate(completion),
        qp_num: completion.queue_pair.0,
        src_qp: completion.source_queue_pair.0,
        wc_flags: completion.flags.bits().into(),
        pkey_index: completion.partition_index,
        slid: completion.source_lid.0,
        sl: completion.service_level,
        dlid_path_bits: completion.destination_path_bits,
    }
}

pub(super) unsafe extern "C" fn poll(
    queue: *const library::CompletionQueue,
    most: c_int,
    mut output: *mut library::Completion,
) -> c_int {
    // SAFETY: the program passes room for `most` completions.
    unsafe {
        finish(CompletionQueue::of(queue).map(|queue| {
            queue.raw.poll(most.max(0) as usize, |completion, _| {
                output.write(translate(completion));
                output = output.add(1);
            }) as c_int
        }))
    }
}

pub(super) unsafe extern "C" fn arm(
    queue: *const library::CompletionQueue,
    solicited_only: c_int,
) -> c_int {
    // SAFETY: the program passes a living queue.
    error_number(
        unsafe { CompletionQueue::of(queue) }.map(|queue| queue.raw.arm(solicited_only != 0)),
    )
}

pub(super) unsafe extern "C" fn moderate(
    queue: *const library::CompletionQueue,
    wish: &library::Moderation,
) -> c_int {
    const MODERATE: u32 = 1;
    let [completions, microseconds] = wish.moderate;
    // SAFETY: the program passes a living queue.
    error_number(unsafe {
        with_adapter((*queue).context, |verbs| {
            if wish.attr_mask != MODERATE {
                return Err(invalid("attr_mask", wish.attr_mask));
            }
            let moderation = Some(Moderation { completions, microseconds });
            let queue = CompletionQueue::of(queue)?.raw.handle();
            verbs.context.call(ModifyCompletionQueue { queue, moderation, vector: None }).or_errno()
        })
    })
}

/// `ibv_query_rt_values_ex`: the clock that timestamps come from.
pub(super) extern "C" fn read_clock(_context: *mut Context, values: &mut ClockValues) -> c_int {
    const RAW_CLOCK: u32 = 1;
    values.comp_mask &= RAW_CLOCK;
    // As with hardware, the whole count of ticks is in the second field.
    values.raw_clock = libc::timespec { tv_sec: 0, tv_nsec: nanoseconds(ClockId::Monotonic) };
    0
}

fn nanoseconds(clock: ClockId) -> i64 {
    let now = clock_gettime(clock);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

pub(super) unsafe extern "C" fn create_extended(
    context: *mut Context,
    options: *const CompletionQueueOptions,
) -> Target {
    /// `IBV_WC_EX_WITH_COMPLETION_TIMESTAMP`, and its wall-clock form.
    const TIMESTAMPS: u64 = 1 << 7 | 1 << 11;
    // SAFETY: the provider gets the program's options, less what it would refuse.
    finish(unsafe {
        with_adapter(context, |verbs| {
            let create =
                verbs.library.provider()?.create_completion_queue.ok_or(Errno::OPNOTSUPP)?;
            let wanted = (*options).wc_flags;
            let plain = PlainOptions(
                CompletionQueueOptions { wc_flags: wanted & !TIMESTAMPS, ..*options },
                0,
            );
            WANTS_TIMESTAMPS.set(wanted & TIMESTAMPS != 0);
            let queue = create(context, (&raw const plain).cast());
            WANTS_TIMESTAMPS.set(false);
            install(queue.as_mut().ok_or_else(last_errno)?);
            Ok(queue)
        })
    })
}

/// The options, with a null parent domain behind them.
#[repr(C)]
struct PlainOptions(CompletionQueueOptions, usize);

unsafe extern "C" fn start(target: Target, _options: *const u32) -> c_int {
    // SAFETY: `polling` is set with `current` locked.
    unsafe {
        let Ok(queue) = CompletionQueue::of(target.cast()) else { return libc::EINVAL };
        let mut current = lock(&queue.current);
        let result = queue.advance(target, &mut current);
        if result == 0 {
            *queue.polling.get() = Some(current);
        } else {
            drop(current);
            queue.raw.idle();
        }
        result
    }
}

unsafe extern "C" fn next(target: Target) -> c_int {
    // SAFETY: the caller has started a poll.
    unsafe {
        let Ok(queue) = CompletionQueue::of(target.cast()) else { return libc::EINVAL };
        let Some(current) = &mut *queue.polling.get() else { return libc::EINVAL };
        let result = queue.advance(target, current);
        // Some programs wait by calling this in a loop.
        if result != 0 {
            queue.raw.idle();
        }
        result
    }
}

unsafe extern "C" fn end(target: Target) {
    // SAFETY: the caller has started a poll.
    drop(unsafe { CompletionQueue::of(target.cast()).map(|queue| (*queue.polling.get()).take()) });
}

#[inline]
unsafe fn read<T: Default>(target: Target, field: impl FnOnce(&Completion) -> T) -> T {
    // SAFETY: the caller has started a poll.
    let current = unsafe {
        CompletionQueue::of(target.cast()).ok().and_then(|queue| (*queue.polling.get()).as_deref())
    };
    current.map(field).unwrap_or_default()
}

fn install(queue: &mut ExtendedCompletionQueue) {
    macro_rules! readers {
        ($($slot:ident: $type:ty = $field:expr;)*) => {$(
            unsafe extern "C" fn $slot(target: Target) -> $type {
                // SAFETY: the caller has started a poll.
                unsafe { read(target, $field) }
            }
            queue.$slot = $slot as _;
        )*};
    }
    (queue.start_poll, queue.next_poll, queue.end_poll) = (start as _, next as _, end as _);
    readers! {
        read_opcode: u32 = |completion| translate(completion).opcode;
        read_vendor_err: u32 = |completion| translate(completion).vendor_err;
        read_byte_len: u32 = |completion| completion.length;
        read_imm_data: u32 = immediate;
        read_qp_num: u32 = |completion| completion.queue_pair.0;
        read_src_qp: u32 = |completion| completion.source_queue_pair.0;
        read_wc_flags: u32 = |completion| translate(completion).wc_flags;
        read_slid: u32 = |completion| completion.source_lid.0.into();
        read_sl: u8 = |completion| completion.service_level;
        read_dlid_path_bits: u8 = |completion| completion.destination_path_bits;
        read_completion_ts: u64 = |completion| completion.timestamp;
        read_completion_wallclock_ns: u64 = |completion| {
            completion.timestamp.wrapping_add_signed(nanoseconds(ClockId::Realtime) - nanoseconds(ClockId::Monotonic))
        };
    }
}
