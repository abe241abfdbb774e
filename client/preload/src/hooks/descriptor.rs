//! Calls on an open descriptor.

use std::ffi::{c_int, c_uint, c_ulong, c_void};
use std::os::fd::{BorrowedFd, RawFd};
use std::slice;

use rustix::fs::{OFlags, fcntl_getfl};

use super::{as_system_call, finish, interface, last_errno};
use crate::descriptors::{self, is_ours};
use crate::device::Device;
use crate::user_memory::UserAddress;
use crate::{Errno, Result};

intercept! {
    fn [write](descriptor: RawFd, bytes: *const u8, length: usize) -> isize =
        is_ours(descriptor).then(|| write_device(descriptor, bytes, length));
    fn [ioctl](descriptor: RawFd, request: c_ulong, argument: *mut c_void) -> c_int =
        control(descriptor, request as u32, UserAddress::of(argument))
            .or_else(|| interface::describe(request, argument.cast()));
}

wrap! {
    fn [read](descriptor: RawFd, buffer: *mut u8, length: usize) -> isize = |next| match is_ours(descriptor) {
        true => finish(read_device(descriptor, buffer, length, |length| next(descriptor, buffer, length))),
        false => next(descriptor, buffer, length),
    };
    fn [__read_chk](descriptor: RawFd, buffer: *mut u8, length: usize, room: usize) -> isize = |next| {
        if length <= room { read(descriptor, buffer, length) } else { next(descriptor, buffer, length, room) }
    };
    fn [close](descriptor: RawFd) -> c_int = |next| {
        closing(descriptor);
        next(descriptor)
    };
    fn [close_range](first: c_uint, last: c_uint, flags: c_uint) -> c_int = |next| {
        if flags & libc::CLOSE_RANGE_CLOEXEC == 0 {
            closing_range(first, last);
        }
        next(first, last, flags)
    };
    fn [closefrom](first: RawFd) -> () = |next| {
        closing_range(first.max(0) as c_uint, c_uint::MAX);
        next(first)
    };
    fn [dup](original: RawFd) -> RawFd = |next| duplicated(original, next(original));
    fn [dup2](original: RawFd, copy: RawFd) -> RawFd = |next| duplicated(original, next(original, copy));
    fn [dup3](original: RawFd, copy: RawFd, flags: c_int) -> RawFd =
        |next| duplicated(original, next(original, copy, flags));
    fn [fcntl, fcntl64](descriptor: RawFd, command: c_int, argument: usize) -> c_int = |next| {
        let result = next(descriptor, command, argument);
        let duplicates = matches!(command, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC);
        if duplicates { duplicated(descriptor, result) } else { result }
    };
}

pub(super) fn closing(descriptor: RawFd) {
    if is_ours(descriptor) {
        closing_range(descriptor as c_uint, descriptor as c_uint);
    }
}

fn closing_range(first: c_uint, last: c_uint) {
    if descriptors::any_open() {
        let [first, last] = [first, last].map(|end| RawFd::try_from(end).unwrap_or(RawFd::MAX));
        _ = as_system_call(|| {
            descriptors::forget(first..=last);
            Ok(())
        });
    }
}

fn duplicated(original: RawFd, copy: RawFd) -> RawFd {
    if copy < 0 || !(is_ours(original) || is_ours(copy)) {
        return copy;
    }
    finish(as_system_call(|| descriptors::duplicated(original, copy)).map(|()| copy))
}

fn with_device<T>(descriptor: RawFd, call: impl FnOnce(&dyn Device) -> Result<T>) -> Result<T> {
    as_system_call(|| {
        crate::recent::forget();
        call(&*descriptors::get(descriptor).ok_or(Errno::BADF)?.device)
    })
}

/// # Safety
/// `buffer` is null or has room for `length` bytes.
unsafe fn read_device(
    descriptor: RawFd,
    buffer: *mut u8,
    length: usize,
    read_really: impl Fn(usize) -> isize,
) -> Result<isize> {
    if buffer.is_null() {
        return Err(Errno::FAULT);
    }
    // SAFETY: the caller's promise.
    let read =
        |device: &dyn Device| device.read(unsafe { slice::from_raw_parts_mut(buffer, length) });
    let token_bytes = descriptors::get(descriptor).map_or(0, |file| file.device.token_bytes());
    if token_bytes == 0 {
        return blocking(descriptor, read);
    }
    loop {
        match read_really(token_bytes.min(length)) {
            -1 => return Err(last_errno()),
            0 => return Err(Errno::IO),
            _ => match with_device(descriptor, read) {
                Err(Errno::AGAIN) => {}
                result => return result.map(|length| length as isize),
            },
        }
    }
}

/// # Safety
/// `bytes` is null or holds `length` bytes.
unsafe fn write_device(descriptor: RawFd, bytes: *const u8, length: usize) -> Result<isize> {
    if bytes.is_null() {
        return Err(Errno::FAULT);
    }
    // A copy, because a command's response may overlap the command.
    // SAFETY: the caller's promise.
    let copy = || unsafe { slice::from_raw_parts(bytes, length) }.to_vec();
    blocking(descriptor, |device| device.write(&copy()))
}

fn control(descriptor: RawFd, request: u32, argument: UserAddress) -> Option<Result<c_int>> {
    let of_any_file = [libc::FIONBIO, libc::FIOASYNC, libc::FIOCLEX, libc::FIONCLEX];
    (is_ours(descriptor) && !of_any_file.contains(&request.into()))
        .then(|| with_device(descriptor, |device| device.ioctl(request, argument)).map(|()| 0))
}

fn blocking(
    descriptor: RawFd,
    mut call: impl FnMut(&dyn Device) -> Result<usize>,
) -> Result<isize> {
    let mut result = with_device(descriptor, &mut call);
    while result == Err(Errno::AGAIN) {
        result = match wait_until_readable(descriptor) {
            Ok(()) => with_device(descriptor, &mut call),
            Err(Errno::AGAIN) => break,
            // The other end is gone, and the device may have a last word on that.
            Err(Errno::IO) => with_device(descriptor, &mut call).map_err(|_| Errno::IO),
            Err(errno) => Err(errno),
        };
        if result.is_err() && !is_ours(descriptor) {
            return Err(wait_for_ever());
        }
    }
    result.map(|length| length as isize)
}

/// Another thread has closed the descriptor. In Linux that does not end a call that waits, and
/// programs such as `rping` exit with a thread still in one.
fn wait_for_ever() -> Errno {
    unsafe extern "C-unwind" {
        safe fn pause() -> c_int;
    }
    pause();
    last_errno()
}

/// Waits as a blocked `read` does. Peeking at a socket leaves `O_NONBLOCK`, `SA_RESTART` and
/// cancellation to the kernel and the C library, and consumes nothing.
fn wait_until_readable(descriptor: RawFd) -> Result<()> {
    unsafe extern "C-unwind" {
        fn recv(socket: RawFd, buffer: *mut u8, length: usize, flags: c_int) -> isize;
        fn poll(watched: *mut libc::pollfd, count: libc::nfds_t, timeout: c_int) -> c_int;
    }
    // SAFETY: the buffer has room for the one byte.
    match unsafe { recv(descriptor, &mut 0, 1, libc::MSG_PEEK) } {
        1 => return Ok(()),
        0 => return Err(Errno::IO),
        _ if last_errno() != Errno::NOTSOCK => return Err(last_errno()),
        _ => {}
    }
    // SAFETY: the program keeps a descriptor open during its own call on it.
    if fcntl_getfl(unsafe { BorrowedFd::borrow_raw(descriptor) })?.contains(OFlags::NONBLOCK) {
        return Err(Errno::AGAIN);
    }
    let mut watched = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
    // SAFETY: the array has the one entry.
    match unsafe { poll(&mut watched, 1, -1) } {
        -1 => Err(last_errno()),
        _ if watched.revents & libc::POLLIN == 0 => Err(Errno::IO),
        _ => Ok(()),
    }
}
