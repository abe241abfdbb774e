//! The C library functions that this library takes over.
//!
//! A hook decides without a lock or an allocation whether a call concerns us. If not, the next
//! definition of the symbol gets it unchanged. Hooks are `C-unwind`, because cancelling a thread
//! unwinds through them. Variadic functions are declared with their optional argument, which the
//! 64-bit Linux calling conventions pass like any other.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::{Errno, Result};

/// Exports each name as a function whose body can call `next`, the definition that it hides.
macro_rules! wrap {
    ($(fn [$($name:ident),+] $parameters:tt -> $output:ty = |$next:ident| $body:expr;)+) => {
        $($(wrap!(@one $name $parameters $output, $next, $body);)+)+
    };
    (@one $name:ident ($($parameter:ident: $type:ty),*) $output:ty, $next:ident, $body:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name($($parameter: $type),*) -> $output {
            type Signature = unsafe extern "C-unwind" fn($($type),*) -> $output;
            static NEXT: $crate::hooks::Next = $crate::hooks::Next::new(concat!(stringify!($name), "\0"));
            // `dlsym` is not safe in a signal handler, so it is called when the library is loaded.
            #[used]
            #[unsafe(link_section = ".init_array")]
            static RESOLVE: extern "C" fn() = {
                extern "C" fn resolve() {
                    NEXT.address();
                }
                resolve
            };
            // SAFETY: the hidden function has this signature, and the caller keeps its contract,
            // which is all that the body relies on.
            unsafe {
                match std::mem::transmute::<*mut std::ffi::c_void, Option<Signature>>(NEXT.address()) {
                    Some($next) => $body,
                    None => $crate::hooks::finish(Err($crate::Errno::NOSYS)),
                }
            }
        }
    };
}

/// Like `wrap!`, for a body that gives `Some` result, or `None` to pass the call on.
macro_rules! intercept {
    ($(fn [$($name:ident),+] $parameters:tt -> $output:ty = $body:expr;)+) => {
        $($(intercept!(@one $name $parameters $output, $body);)+)+
    };
    (@one $name:ident ($($parameter:ident: $type:ty),*) $output:ty, $body:expr) => {
        wrap! {
            fn [$name]($($parameter: $type),*) -> $output = |next| match $body {
                Some(result) => $crate::hooks::finish::<$output>(result),
                None => next($($parameter),*),
            };
        }
    };
}

mod address_space;
mod datagram;
mod descriptor;
mod interface;
mod listing;
mod names;
mod path;
mod status;

/// The definition of a symbol that ours hides.
struct Next {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    const fn new(name_with_nul: &'static str) -> Self {
        Self { name: name_with_nul, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    #[inline]
    fn address(&self) -> *mut c_void {
        let known = self.address.load(Relaxed);
        if known.is_null() { self.resolve() } else { known }
    }

    #[cold]
    fn resolve(&self) -> *mut c_void {
        // SAFETY: the name ends in a NUL.
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast()) };
        if address.is_null() {
            // SAFETY: only clears the error, which is not the program's.
            unsafe { libc::dlerror() };
        }
        self.address.store(address, Relaxed);
        address
    }
}

/// What a C function returns when it sets `errno`.
pub trait Failure {
    const FAILURE: Self;
}

impl Failure for c_int {
    const FAILURE: Self = -1;
}

impl Failure for isize {
    const FAILURE: Self = -1;
}

impl Failure for () {
    const FAILURE: Self = ();
}

impl<T> Failure for *mut T {
    const FAILURE: Self = std::ptr::null_mut();
}

pub fn set_errno(errno: Errno) {
    // SAFETY: the C library gives every thread a valid location.
    unsafe { *libc::__errno_location() = errno.raw_os_error() };
}

pub fn last_errno() -> Errno {
    crate::device::errno_of(std::io::Error::last_os_error())
}

/// Turns a result into C's convention.
pub fn finish<T: Failure>(result: Result<T>) -> T {
    result.unwrap_or_else(|errno| {
        set_errno(errno);
        T::FAILURE
    })
}

/// Runs our own code as the kernel would run a system call: the thread cannot be cancelled in the
/// middle, `errno` is left alone, and a panic does not reach the program.
pub fn as_system_call<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    const CANCEL_DISABLE: c_int = 1;
    unsafe extern "C-unwind" {
        fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
    }
    let mut state = 0;
    // SAFETY: both calls only touch this thread's own state.
    let errno = unsafe {
        pthread_setcancelstate(CANCEL_DISABLE, &mut state);
        *libc::__errno_location()
    };
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Errno::IO));
    // SAFETY: as above.
    unsafe {
        *libc::__errno_location() = errno;
        pthread_setcancelstate(state, &mut state);
    }
    result
}

pub fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

/// # Safety
/// `text` is null or a C string that outlives `'a`.
unsafe fn c_string<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// AddressSanitizer stops a program in which another library is loaded before its own. These hooks
/// pass calls on to it, so that check has nothing to protect.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
