//! `ibv_post_send`, `ibv_post_recv` and their kin.

use std::ffi::c_int;
use std::sync::OnceLock;

use softib_sdk::protocol::QueuePairKind;
use softib_sdk::protocol::queues::{Access, Piece, SendFlags, SendHeader, SendOpcode};
use softib_sdk::raw::{self, ReceiveBatch, SharedReceiveQueue};
use softib_sdk::{PostError, QKey, Qpn};

use super::builder::Builder;
use super::{error_number, list};
use crate::abi::library::{
    self, Address, BindRequest, Binding, ReceiveRequest, SendRequest, Window,
};
use crate::fabric::{invalid, unsupported};
use crate::process::Process;
use crate::{Errno, Result};

/// Our side of an `ibv_qp`.
pub struct QueuePair {
    /// Before `raw`, which it borrows from.
    pub(super) builder: OnceLock<Box<Builder>>,
    pub(super) raw: raw::QueuePair,
}

impl QueuePair {
    pub fn new(raw: raw::QueuePair) -> Self {
        Self { builder: OnceLock::new(), raw }
    }

    #[inline]
    pub(super) unsafe fn of(queue_pair: *const library::QueuePair) -> Result<&'static Self> {
        // SAFETY: the program passes a living queue pair.
        let find = |process: &'static Process| unsafe {
            process.queue_pairs.get((*queue_pair).handle, queue_pair)
        };
        Process::existing().and_then(find).ok_or(Errno::INVAL)
    }
}

#[inline]
pub(super) unsafe fn shared_queue(
    queue: *const library::SharedQueue,
) -> Result<&'static SharedReceiveQueue> {
    // SAFETY: the program passes a living queue.
    let find =
        |process: &'static Process| unsafe { process.shared_queues.get((*queue).handle, queue) };
    Process::existing().and_then(find).ok_or(Errno::INVAL)
}

#[inline]
pub(super) fn errno(error: PostError) -> Errno {
    error.errno()
}

#[inline]
pub(super) fn send_flags(flags: u32) -> SendFlags {
    SendFlags::from_bits_truncate(flags as u8)
}

/// Posts a list through `post`, which leaves its cursor at the request that it refuses.
#[inline]
unsafe fn post_list<T>(
    mut cursor: *mut T,
    refused: *mut *mut T,
    post: impl FnOnce(&mut *mut T) -> Result<()>,
) -> c_int {
    let result = post(&mut cursor);
    if result.is_err() && !refused.is_null() {
        // SAFETY: the program passes room for a pointer.
        unsafe { refused.write(cursor) };
    }
    error_number(result)
}

pub(super) unsafe extern "C" fn send(
    queue_pair: *const library::QueuePair,
    first: *mut SendRequest,
    refused: *mut *mut SendRequest,
) -> c_int {
    // SAFETY: the list is the program's, and so is the memory that it names.
    unsafe {
        post_list(first, refused, |cursor| {
            let queue_pair = &QueuePair::of(queue_pair)?.raw;
            let (kind, mut batch) = (queue_pair.kind(), queue_pair.sends().map_err(errno)?);
            while let Some(request) = cursor.as_ref() {
                batch
                    .push(header(request, kind)?, pieces(request.sg_list, request.num_sge)?)
                    .map_err(errno)?;
                *cursor = request.next;
            }
            Ok(())
        })
    }
}

pub(super) unsafe extern "C" fn receive(
    queue_pair: *const library::QueuePair,
    first: *mut ReceiveRequest,
    refused: *mut *mut ReceiveRequest,
) -> c_int {
    // SAFETY: as for a send.
    unsafe {
        post_list(first, refused, |cursor| {
            push_receives(QueuePair::of(queue_pair)?.raw.receives().map_err(errno)?, cursor)
        })
    }
}

pub(super) unsafe extern "C" fn shared_receive(
    queue: *const library::SharedQueue,
    first: *mut ReceiveRequest,
    refused: *mut *mut ReceiveRequest,
) -> c_int {
    // SAFETY: as for a send.
    unsafe {
        post_list(first, refused, |cursor| push_receives(shared_queue(queue)?.receives(), cursor))
    }
}

#[inline]
unsafe fn push_receives(
    mut batch: ReceiveBatch<'_>,
    cursor: &mut *mut ReceiveRequest,
) -> Result<()> {
    // SAFETY: as for a send.
    unsafe {
        while let Some(request) = cursor.as_ref() {
            batch.push(request.wr_id, pieces(request.sg_list, request.num_sge)?).map_err(errno)?;
            *cursor = request.next;
        }
    }
    Ok(())
}

/// `ibv_bind_mw`: for a window of type 1, the library chooses the new key.
pub(super) unsafe extern "C" fn bind_window(
    queue_pair: *const library::QueuePair,
    window: &mut Window,
    request: &BindRequest,
) -> c_int {
    let new_key = window.rkey & !0xff | window.rkey.wrapping_add(1) & 0xff;
    let header =
        SendHeader::new(request.wr_id, SendOpcode::BindWindow, send_flags(request.send_flags));
    // SAFETY: the queue pair and the region are the program's.
    let post = |window: &Window| unsafe {
        let mut batch = QueuePair::of(queue_pair)?.raw.sends().map_err(errno)?;
        batch.push(bind(header, window, new_key, &request.bind_info), &[]).map_err(errno)
    };
    error_number(post(window).map(|()| window.rkey = new_key))
}

#[inline]
unsafe fn pieces<'a>(first: *const Piece, count: c_int) -> Result<&'a [Piece]> {
    let count = usize::try_from(count).map_err(|_| invalid("num_sge", count))?;
    // SAFETY: the program passes that many.
    Ok(unsafe { list(first, count) })
}

#[inline]
unsafe fn header(request: &SendRequest, kind: QueuePairKind) -> Result<SendHeader> {
    use SendOpcode::*;
    let opcode = match u8::try_from(request.opcode).map(SendOpcode::try_from) {
        Ok(Ok(opcode)) if opcode != FastRegister => opcode,
        _ => {
            unsupported(format_args!("work requests with opcode {}", request.opcode));
            return Err(Errno::INVAL);
        }
    };
    let mut header = SendHeader::new(request.wr_id, opcode, send_flags(request.send_flags));
    header = match opcode {
        SendWithImmediate | WriteWithImmediate => header.immediate(u32::from_be(request.imm_data)),
        SendWithInvalidate | LocalInvalidate => header.invalidate(request.imm_data),
        _ => header,
    };
    // SAFETY: the opcode and the kind of queue pair say which members of the unions are set.
    unsafe {
        let SendRequest { wr: target, bind_mw: window, .. } = request;
        if kind == QueuePairKind::UnreliableDatagram {
            return addressed(
                header,
                target.datagram.address,
                target.datagram.queue_pair,
                target.datagram.queue_key,
            );
        }
        header = match opcode {
            Write | WriteWithImmediate | Read | AtomicWrite => {
                header.remote(target.memory.address, target.memory.key)
            }
            CompareAndSwap | FetchAndAdd => header
                .remote(target.atomic.address, target.atomic.key)
                .operands(target.atomic.compare_or_add, target.atomic.swap),
            BindWindow => {
                let old = window.window.as_ref().ok_or_else(|| invalid("bind_mw.mw", "null"))?;
                bind(header, old, window.new_key, &window.binding)
            }
            _ => header,
        };
    }
    Ok(if kind == QueuePairKind::XrcSend { header.shared_queue(request.qp_type) } else { header })
}

#[inline]
pub(super) unsafe fn addressed(
    header: SendHeader,
    address: *const Address,
    number: u32,
    key: u32,
) -> Result<SendHeader> {
    // SAFETY: the program passes a living address handle, or none.
    let address = unsafe { address.as_ref() }.ok_or_else(|| invalid("wr.ud.ah", "null"))?;
    Ok(header.datagram(address.handle, Qpn(number), QKey(key)))
}

pub(super) unsafe fn bind(
    header: SendHeader,
    window: &Window,
    new_key: u32,
    binding: &Binding,
) -> SendHeader {
    // SAFETY: the program passes a living region, or none to unbind.
    let region = unsafe { binding.mr.as_ref() }.map_or(0, |region| region.lkey);
    let access = Access::from_bits_retain(binding.mw_access_flags);
    header.bind(window.rkey, new_key, region, binding.addr, binding.length, access)
}
