//! The public structures of libibverbs, `infiniband/verbs.h`. Programs have their offsets compiled
//! in, so they cannot change.

use std::ffi::{c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};
use softib_sdk::protocol::queues::Piece;

/// A slot of a function table that we only write.
pub type Slot = *const ();

pub type CreateCompletionQueue = unsafe extern "C" fn(
    *mut Context,
    *const CompletionQueueOptions,
) -> *mut ExtendedCompletionQueue;
pub type CreateQueuePair =
    unsafe extern "C" fn(*mut Context, *mut QueuePairOptions) -> *mut QueuePair;

structures! {
    [derive(Clone, Copy)]

    pub struct Operations = "ibv_context_ops..." {
        alloc_mw: Slot, bind_mw: Slot, _deallocate_window_and_create_queue: [Slot; 2], poll_cq: Slot,
        req_notify_cq: Slot, _queue_controls: [Slot; 7], post_srq_recv: Slot, _queue_pair_controls: [Slot; 4],
        post_send: Slot, post_recv: Slot,
    }
    pub struct Context = "ibv_context..." {
        device: *mut c_void, _first_operations: [Slot; 7], _operations: Operations,
        _last_operations: [Slot; 5], cmd_fd: c_int, async_fd: c_int,
    }
    /// What lies before every [`Context`]. It grows at its front.
    pub struct ExtendedOperations = "verbs_context..." {
        advise_mr: Slot, _memory_and_offloads: [Slot; 15], modify_cq: Slot, _work_queues: [Slot; 6],
        query_rt_values: Slot, create_cq_ex: Option<CreateCompletionQueue>, _flows: [Slot; 6], open_qp: Slot,
        create_qp_ex: Option<CreateQueuePair>, get_srq_num: Slot, create_srq_ex: Slot, open_xrcd: Slot,
        close_xrcd: Slot, _placeholder: u64, sz: usize,
    }
    pub struct ClockValues = "ibv_values_ex" { comp_mask: u32, raw_clock: libc::timespec }

    pub struct ProtectionDomain = "ibv_pd" { context: *mut Context, handle: u32 }
    pub struct XrcDomainOptions = "ibv_xrcd_init_attr" { comp_mask: u32, fd: c_int, oflags: c_int }
    pub struct Address = "ibv_ah" { context: *mut Context, pd: *mut ProtectionDomain, handle: u32 }
    pub struct Region = "ibv_mr" {
        context: *mut Context, pd: *mut ProtectionDomain, addr: u64, length: u64, handle: u32, lkey: u32,
        rkey: u32,
    }
    pub struct Window = "ibv_mw..." { context: *mut Context, pd: *mut ProtectionDomain, rkey: u32, handle: u32 }
    pub struct Binding = "ibv_mw_bind_info" { mr: *const Region, addr: u64, length: u64, mw_access_flags: u32 }
    pub struct BindRequest = "ibv_mw_bind" { wr_id: u64, send_flags: u32, bind_info: Binding }

    pub struct CompletionQueue = "ibv_cq" {
        context: *mut Context, channel: *mut c_void, cq_context: *mut c_void, handle: u32, cqe: c_int,
        mutex: pthread_mutex_t, cond: pthread_cond_t, _events_completed: [u32; 2],
    }
    pub struct ExtendedCompletionQueue = "ibv_cq_ex" {
        context: *mut Context, _rest_of_queue: [u8; size_of::<CompletionQueue>() - 8], comp_mask: u32,
        status: u32, wr_id: u64, start_poll: Slot, next_poll: Slot, end_poll: Slot, read_opcode: Slot,
        read_vendor_err: Slot, read_byte_len: Slot, read_imm_data: Slot, read_qp_num: Slot,
        read_src_qp: Slot, read_wc_flags: Slot, read_slid: Slot, read_sl: Slot, read_dlid_path_bits: Slot,
        read_completion_ts: Slot, _offloads: [Slot; 3], read_completion_wallclock_ns: Slot,
    }
    pub struct CompletionQueueOptions = "ibv_cq_init_attr_ex..." {
        cqe: u32, cq_context: *mut c_void, channel: *mut c_void, comp_vector: u32, wc_flags: u64,
        comp_mask: u32, flags: u32,
    }
    pub struct Moderation = "ibv_modify_cq_attr" { attr_mask: u32, moderate: [u16; 2] }
    pub struct Completion = "ibv_wc" {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32, qp_num: u32,
        src_qp: u32, wc_flags: u32, pkey_index: u16, slid: u16, sl: u8, dlid_path_bits: u8,
    }

    pub struct SharedQueue = "ibv_srq..." {
        context: *mut Context, srq_context: *mut c_void, pd: *mut ProtectionDomain, handle: u32,
    }
    pub struct QueuePair = "ibv_qp" {
        context: *mut Context, qp_context: *mut c_void, pd: *mut ProtectionDomain,
        send_cq: *mut CompletionQueue, recv_cq: *mut CompletionQueue, srq: *mut SharedQueue, handle: u32,
        qp_num: u32, state: u32, qp_type: u32, mutex: pthread_mutex_t, cond: pthread_cond_t,
        events_completed: u32,
    }
    pub struct ExtendedQueuePair = "ibv_qp_ex..." {
        qp_base: QueuePair, comp_mask: u64, wr_id: u64, wr_flags: u32, wr_atomic_cmp_swp: Slot,
        wr_atomic_fetch_add: Slot, wr_bind_mw: Slot, wr_local_inv: Slot, wr_rdma_read: Slot,
        wr_rdma_write: Slot, wr_rdma_write_imm: Slot, wr_send: Slot, wr_send_imm: Slot, wr_send_inv: Slot,
        wr_send_tso: Slot, wr_set_ud_addr: Slot, wr_set_xrc_srqn: Slot, wr_set_inline_data: Slot,
        wr_set_inline_data_list: Slot, wr_set_sge: Slot, wr_set_sge_list: Slot, wr_start: Slot,
        wr_complete: Slot, wr_abort: Slot, wr_atomic_write: Slot,
    }
    pub struct Capacity = "ibv_qp_cap" {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32,
    }
    /// A field after `comp_mask` exists only if the mask says so.
    pub struct QueuePairOptions = "ibv_qp_init_attr_ex" {
        qp_context: *mut c_void, send_cq: *mut CompletionQueue, recv_cq: *mut CompletionQueue,
        srq: *mut SharedQueue, cap: Capacity, qp_type: u32, sq_sig_all: c_int, comp_mask: u32,
        pd: *mut ProtectionDomain, xrcd: *mut XrcDomain, create_flags: u32, _offloads: [u64; 5],
        send_ops_flags: u64,
    }
    pub struct OpenQueuePair = "ibv_qp_open_attr" {
        comp_mask: u32, qp_num: u32, xrcd: *mut XrcDomain, qp_context: *mut c_void, qp_type: u32,
    }

    pub struct SendRequest = "ibv_send_wr" {
        wr_id: u64, next: *mut SendRequest, sg_list: *const Piece, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, wr: Target, qp_type: u32, bind_mw: WindowTarget,
    }
    pub struct ReceiveRequest = "ibv_recv_wr" {
        wr_id: u64, next: *mut ReceiveRequest, sg_list: *const Piece, num_sge: c_int,
    }
    pub struct Buffer = "ibv_data_buf" { addr: *const u8, length: usize }
}

/// `ibv_xrcd`, with the two private fields that libibverbs expects behind it.
#[repr(C)]
pub struct XrcDomain {
    pub context: *mut Context,
    pub private_mask: u32,
    pub handle: u32,
}

/// The `wr` union of a send request.
#[derive(Clone, Copy)]
#[repr(C)]
pub union Target {
    pub memory: MemoryTarget,
    pub atomic: AtomicTarget,
    pub datagram: DatagramTarget,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct MemoryTarget {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct AtomicTarget {
    pub address: u64,
    pub compare_or_add: u64,
    pub swap: u64,
    pub key: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct DatagramTarget {
    pub address: *const Address,
    pub queue_pair: u32,
    pub queue_key: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct WindowTarget {
    pub window: *const Window,
    pub new_key: u32,
    pub binding: Binding,
}
