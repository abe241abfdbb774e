//! Extended queue pairs and XRC.
//!
//! libibverbs hands every queue pair back to the provider in the end, so the provider must make the
//! structure. It is asked for a plain one, while [`STANDS_FOR`] tells the device what to create.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use softib_sdk::Qpn;
use softib_sdk::protocol::queues::ATOMIC_BYTES;
use softib_sdk::protocol::{OpenXrcDomain, QueuePairFlags, QueuePairKind};

use super::{builder, error_number, post, with_adapter};
use crate::abi::kernel::CreateQueuePair;
use crate::abi::library::{
    Capacity, CompletionQueue, Context, OpenQueuePair, ProtectionDomain, QueuePair,
    QueuePairOptions, SharedQueue, XrcDomain, XrcDomainOptions,
};
use crate::fabric::{invalid, unsupported};
use crate::hooks::{finish, last_errno};
use crate::uverbs::{QueuePairRequest, STANDS_FOR, Verbs};
use crate::{Errno, Result};

/// `ibv_qp_init_attr_mask`.
const HAS_DOMAIN: u32 = 1;
const HAS_XRC_DOMAIN: u32 = 1 << 1;
const HAS_FLAGS: u32 = 1 << 2;
const HAS_OPERATIONS: u32 = 1 << 6;

/// `ibv_qp_create_send_ops_flags`.
const WRITES: u64 = 0b11;
const SENDS: u64 = 0b11 << 2;
const READS_AND_ATOMICS: u64 = 0b111 << 4;
const WINDOWS: u64 = 0b111 << 7;
const ATOMIC_WRITE: u64 = 1 << 12;

const XRC_RECEIVE: u32 = QueuePairKind::XrcReceive as u32;

fn operations_of(kind: u8) -> u64 {
    use QueuePairKind::*;
    match kind.try_into() {
        Ok(UnreliableDatagram) => SENDS,
        Ok(UnreliableConnected) => SENDS | WRITES | WINDOWS,
        _ => SENDS | WRITES | WINDOWS | READS_AND_ATOMICS | ATOMIC_WRITE,
    }
}

/// The fields of the options that the mask vouches for, with the others zero.
unsafe fn given(options: *const QueuePairOptions) -> Result<QueuePairOptions> {
    // SAFETY: the structure is made of integers and pointers, and only existing fields are read.
    unsafe {
        let mask = (*options).comp_mask;
        if mask & !(HAS_DOMAIN | HAS_XRC_DOMAIN | HAS_FLAGS | HAS_OPERATIONS) != 0 {
            return Err(unsupported(format_args!("queue pairs with `comp_mask` {mask:#x}")));
        }
        let mut given: QueuePairOptions = std::mem::zeroed();
        let always = std::mem::offset_of!(QueuePairOptions, pd);
        (&raw mut given).cast::<u8>().copy_from(options.cast(), always);
        let has = |bit: u32| mask & bit != 0;
        given.pd = if has(HAS_DOMAIN) { (*options).pd } else { null_mut() };
        given.xrcd = if has(HAS_XRC_DOMAIN) { (*options).xrcd } else { null_mut() };
        given.create_flags = if has(HAS_FLAGS) { (*options).create_flags } else { 0 };
        given.send_ops_flags = if has(HAS_OPERATIONS) { (*options).send_ops_flags } else { 0 };
        if given.qp_type == XRC_RECEIVE {
            given.send_cq = null_mut();
        }
        if given.qp_type == XRC_RECEIVE || given.qp_type == QueuePairKind::XrcSend as u32 {
            (given.recv_cq, given.srq) = (null_mut(), null_mut());
        }
        Ok(given)
    }
}

unsafe fn request(options: &QueuePairOptions) -> Result<QueuePairRequest> {
    /// No object has this handle.
    const MISSING: u32 = u32::MAX;
    let qp_type = u8::try_from(options.qp_type).map_err(|_| invalid("qp_type", options.qp_type))?;
    let lacking = options.send_ops_flags & !operations_of(qp_type);
    if lacking != 0 {
        return Err(unsupported(format_args!(
            "`send_ops_flags` {lacking:#x} on this type of queue pair"
        )));
    }
    if options.create_flags & !QueuePairFlags::BLOCK_MULTICAST_LOOPBACK.bits() != 0 {
        return Err(unsupported(format_args!("`create_flags` {:#x}", options.create_flags)));
    }
    let Capacity { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } =
        options.cap;
    let least_inline = if options.send_ops_flags & ATOMIC_WRITE != 0 { ATOMIC_BYTES } else { 0 };
    // SAFETY: each pointer is null or one of the program's living objects.
    let request = unsafe {
        CreateQueuePair {
            pd_handle: match options.qp_type {
                XRC_RECEIVE => options.xrcd.as_ref().map_or(MISSING, |domain| domain.handle),
                _ => options.pd.as_ref().map_or(MISSING, |domain| domain.handle),
            },
            send_cq_handle: options.send_cq.as_ref().map_or(MISSING, |queue| queue.handle),
            recv_cq_handle: options.recv_cq.as_ref().map_or(MISSING, |queue| queue.handle),
            srq_handle: options.srq.as_ref().map_or(MISSING, |queue| queue.handle),
            max_send_wr,
            max_recv_wr,
            max_send_sge,
            max_recv_sge,
            max_inline_data: max_inline_data.max(least_inline),
            sq_sig_all: (options.sq_sig_all != 0).into(),
            qp_type,
            is_srq: (!options.srq.is_null()).into(),
            ..Default::default()
        }
    };
    Ok(QueuePairRequest::Create {
        request,
        flags: QueuePairFlags::from_bits_retain(options.create_flags),
    })
}

/// Has the provider make the structure for `request`, and corrects it to match `options`.
unsafe fn make(
    verbs: &Verbs,
    context: *mut Context,
    request: QueuePairRequest,
    options: &mut QueuePairOptions,
) -> Result<*mut QueuePair> {
    let create = verbs.library.provider()?.create_queue_pair.ok_or(Errno::OPNOTSUPP)?;
    // SAFETY: libibverbs only reads the handles of the stand-ins, which are integers and pointers.
    unsafe {
        let mut domain = ProtectionDomain { context, handle: 0 };
        let mut queue: CompletionQueue = std::mem::zeroed();
        let mut plain = QueuePairOptions {
            qp_context: options.qp_context,
            send_cq: &raw mut queue,
            recv_cq: &raw mut queue,
            qp_type: QueuePairKind::ReliableConnected as u32,
            comp_mask: HAS_DOMAIN | options.comp_mask & HAS_OPERATIONS,
            pd: &raw mut domain,
            ..std::mem::zeroed()
        };
        STANDS_FOR.set(Some(request));
        let made = create(context, &mut plain);
        STANDS_FOR.set(None);
        let queue_pair = made.as_mut().ok_or_else(last_errno)?;
        (queue_pair.pd, queue_pair.srq, queue_pair.qp_type) =
            (options.pd, options.srq, options.qp_type);
        (queue_pair.send_cq, queue_pair.recv_cq) = (options.send_cq, options.recv_cq);
        options.cap = plain.cap;
        builder::install(&mut *made.cast(), options.send_ops_flags & ATOMIC_WRITE != 0);
        Ok(made)
    }
}

pub(super) unsafe extern "C" fn create_extended(
    context: *mut Context,
    options: *mut QueuePairOptions,
) -> *mut QueuePair {
    // SAFETY: the program passes its options, and expects the granted capacity in them.
    finish(unsafe {
        with_adapter(context, |verbs| {
            let mut given = given(options)?;
            make(verbs, context, request(&given)?, &mut given)
                .inspect(|_| (*options).cap = given.cap)
        })
    })
}

/// `ibv_open_qp`.
pub(super) unsafe extern "C" fn open(
    context: *mut Context,
    wanted: &OpenQueuePair,
) -> *mut QueuePair {
    const NUMBER_DOMAIN_AND_TYPE: u32 = 0b1011;
    const USER_CONTEXT: u32 = 0b100;
    // SAFETY: the domain is the program's, and the options are made of integers and pointers.
    finish(unsafe {
        with_adapter(context, |verbs| {
            if wanted.comp_mask & !USER_CONTEXT != NUMBER_DOMAIN_AND_TYPE {
                return Err(invalid("comp_mask", wanted.comp_mask));
            }
            if wanted.qp_type != XRC_RECEIVE {
                return Err(invalid("qp_type", wanted.qp_type));
            }
            let xrc_domain = wanted.xrcd.as_ref().ok_or_else(|| invalid("xrcd", "null"))?.handle;
            let qp_context = if wanted.comp_mask & USER_CONTEXT != 0 {
                wanted.qp_context
            } else {
                null_mut::<c_void>()
            };
            let mut options =
                QueuePairOptions { qp_context, qp_type: XRC_RECEIVE, ..std::mem::zeroed() };
            make(
                verbs,
                context,
                QueuePairRequest::Open { xrc_domain, number: Qpn(wanted.qp_num) },
                &mut options,
            )
        })
    })
}

pub(super) unsafe extern "C" fn open_xrc_domain(
    context: *mut Context,
    options: &XrcDomainOptions,
) -> *mut XrcDomain {
    const FILE_AND_FLAGS: u32 = 0b11;
    let has = |flag: c_int| options.oflags & flag != 0;
    let request = OpenXrcDomain { create: has(libc::O_CREAT), exclusive: has(libc::O_EXCL) };
    // SAFETY: the program keeps its descriptor open during the call.
    finish(unsafe {
        with_adapter(context, |verbs| {
            if options.comp_mask != FILE_AND_FLAGS {
                return Err(invalid("comp_mask", options.comp_mask));
            }
            let file = (options.fd != -1).then(|| BorrowedFd::borrow_raw(options.fd));
            file.map(rustix::io::fcntl_getfd).transpose()?;
            let handle = verbs.open_xrc_domain(request, file)?;
            Ok(Box::into_raw(Box::new(XrcDomain { context, private_mask: 0, handle })))
        })
    })
}

pub(super) unsafe extern "C" fn close_xrc_domain(domain: *mut XrcDomain) -> c_int {
    // SAFETY: the domain is a box from `open_xrc_domain`.
    unsafe {
        let closed =
            with_adapter((*domain).context, |verbs| verbs.close_xrc_domain((*domain).handle));
        error_number(closed.map(|()| drop(Box::from_raw(domain))))
    }
}

pub(super) unsafe extern "C" fn shared_queue_number(
    queue: *const SharedQueue,
    number: &mut u32,
) -> c_int {
    // SAFETY: the program passes a living queue.
    error_number(unsafe { post::shared_queue(queue) }.map(|queue| *number = queue.number()))
}
