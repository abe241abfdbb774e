//! The functions that replace the provider's in libibverbs' public tables: the data path, which
//! goes straight to the SDK's rings, and the verbs that the rxe provider lacks.
//!
//! They are called by the inline functions of `infiniband/verbs.h`. The safety contract of each is
//! its manual page: pointers are valid, and no object is destroyed while it is in use.
#![allow(unsafe_code)]

mod builder;
mod memory;
mod poll;
mod post;
mod queue_pair;
mod slab;

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

pub use poll::CompletionQueue;
pub use post::QueuePair;
pub use slab::Slab;

use crate::abi::library::{Context, CreateCompletionQueue, CreateQueuePair, ExtendedOperations};
use crate::hooks::{as_system_call, set_errno};
use crate::user_memory::UserAddress;
use crate::uverbs::Verbs;
use crate::{Errno, Result, descriptors};

/// The `ibv_context` of an open adapter.
#[derive(Default)]
pub struct Library {
    context: AtomicPtr<Context>,
    provider: OnceLock<Provider>,
}

/// The provider's own functions, which still make the structures that libibverbs will free.
#[derive(Clone, Copy)]
struct Provider {
    create_completion_queue: Option<CreateCompletionQueue>,
    create_queue_pair: Option<CreateQueuePair>,
}

impl Library {
    /// Puts our functions into the context's tables, once, if its address is known.
    pub fn take_over(&self) {
        let context = self.context.load(Acquire);
        if !context.is_null() {
            // SAFETY: libibverbs frees the context only after it has closed the device.
            self.provider.get_or_init(|| unsafe { replace_functions(context) });
        }
    }

    /// The last chance before anything is posted or polled: an `ibv_cq` begins with its context.
    pub fn take_over_from_queue(&self, queue: u64) -> Result<()> {
        let context: usize = UserAddress::of(queue as *const u8).read()?;
        self.context.store(context as *mut Context, Release);
        self.take_over();
        Ok(())
    }

    fn provider(&self) -> Result<Provider> {
        self.provider.get().copied().ok_or(Errno::OPNOTSUPP)
    }
}

unsafe fn replace_functions(context: *mut Context) -> Provider {
    // SAFETY: every context lies at the end of a `verbs_context`.
    let (basic, extended) =
        unsafe { (&mut (*context)._operations, &mut *context.cast::<ExtendedOperations>().sub(1)) };
    basic.post_send = post::send as _;
    basic.post_recv = post::receive as _;
    basic.post_srq_recv = post::shared_receive as _;
    basic.bind_mw = post::bind_window as _;
    basic.poll_cq = poll::poll as _;
    basic.req_notify_cq = poll::arm as _;
    extended.modify_cq = poll::moderate as _;
    extended.query_rt_values = poll::read_clock as _;
    extended.advise_mr = memory::advise as _;
    extended.open_xrcd = queue_pair::open_xrc_domain as _;
    extended.close_xrcd = queue_pair::close_xrc_domain as _;
    extended.open_qp = queue_pair::open as _;
    extended.get_srq_num = queue_pair::shared_queue_number as _;
    Provider {
        create_completion_queue: extended.create_cq_ex.replace(poll::create_extended),
        create_queue_pair: extended.create_qp_ex.replace(queue_pair::create_extended),
    }
}

/// Every provider calls this function of libibverbs for a new context, even in a program that has
/// bypassed us with `dlopen` and `dlvsym`. It is how we learn the context's address in time.
#[unsafe(no_mangle)]
unsafe extern "C" fn verbs_set_ops(whole: *mut c_void, operations: *const c_void) {
    // SAFETY: this is the function's signature. `whole` is a `verbs_context`, which grows at its
    // front; the word before the context holds the whole size, and those before it are functions.
    unsafe {
        let next: Option<unsafe extern "C" fn(*mut c_void, *const c_void)> =
            library_function(c"verbs_set_ops");
        next.inspect(|next| next(whole, operations));
        if let Some(context) = context_within(whole)
            && let Some(verbs) = descriptors::device::<Verbs>((*context).cmd_fd)
        {
            verbs.library.context.store(context, Release);
        }
    }
}

/// Finds the `ibv_context` at the end of a `verbs_context`, by the size that precedes it.
unsafe fn context_within(whole: *mut c_void) -> Option<*mut Context> {
    const WORD: usize = size_of::<usize>();
    let tail = size_of::<Context>() + WORD + size_of::<libc::pthread_mutex_t>() + WORD;
    let mut offsets = (size_of::<ExtendedOperations>()..1024).step_by(WORD);
    // SAFETY: the search stops at the size, and so stays inside the structure.
    unsafe {
        let offset = offsets
            .find(|offset| whole.byte_add(offset - WORD).cast::<usize>().read() == offset + tail)?;
        Some(whole.byte_add(offset).cast())
    }
}

/// A function of libibverbs itself. `RTLD_NEXT` would miss a library that was opened locally.
///
/// # Safety
/// `F` is the function's type.
unsafe fn library_function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the library is only looked up, and stays loaded for whoever has called us.
    unsafe {
        let mut address = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        if address.is_null() {
            let library =
                libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if !library.is_null() {
                address = libc::dlsym(library, name.as_ptr());
                libc::dlclose(library);
            }
        }
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// Runs a verb of the control path.
unsafe fn with_adapter<T>(
    context: *mut Context,
    verb: impl FnOnce(&Verbs) -> Result<T>,
) -> Result<T> {
    // SAFETY: the program passes an open context.
    let descriptor = unsafe { (*context).cmd_fd };
    as_system_call(|| verb(&*descriptors::device::<Verbs>(descriptor).ok_or(Errno::ACCESS)?))
}

/// Most verbs return the error's number. Some programs look at `errno` instead.
#[inline]
fn error_number(result: Result<()>) -> c_int {
    result.inspect_err(|&errno| set_errno(errno)).map_or_else(|errno| errno.raw_os_error(), |()| 0)
}

/// A C array, which may be null if it is empty.
#[inline]
unsafe fn list<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the program passes that many.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}
