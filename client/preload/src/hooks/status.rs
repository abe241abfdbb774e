//! The `stat` family.

use std::ffi::{c_char, c_int, c_uint};
use std::os::fd::RawFd;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};

use super::c_string;
use super::path::status_at;
use crate::tree::Status;
use crate::{Errno, Result, descriptors};

type Text = *const c_char;
type Stat = *mut libc::stat;

/// The size that sysfs reports for every file.
const FILE_SIZE: u16 = 4096;

intercept! {
    fn [stat, stat64, lstat, lstat64](path: Text, output: Stat) -> c_int =
        status_at(AT_FDCWD, path).map(|status| fill_stat(status?, output));
    fn [fstat, fstat64](descriptor: RawFd, output: Stat) -> c_int =
        status_of(descriptor).map(|status| fill_stat(status, output));
    fn [fstatat, fstatat64](base: RawFd, path: Text, output: Stat, flags: c_int) -> c_int =
        status_with_flags(base, path, flags).map(|status| fill_stat(status?, output));
    fn [statx](base: RawFd, path: Text, flags: c_int, mask: c_uint, output: *mut libc::statx) -> c_int =
        status_with_flags(base, path, flags).map(|status| fill_statx(status?, output));
}

/// Programs built against glibc before 2.33 call these, which `dlsym` no longer finds.
macro_rules! with_version_argument {
    ($(fn [$($name:ident),+] $parameters:tt = $body:expr;)+) => {
        $($(with_version_argument!(@one $name $parameters $body);)+)+
    };
    (@one $name:ident ($($parameter:ident: $type:ty),*) $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(_version: c_int, $($parameter: $type),*) -> c_int {
            // SAFETY: both functions have the same contract.
            unsafe { $body }
        }
    };
}

with_version_argument! {
    fn [__xstat, __xstat64](path: Text, output: Stat) = stat(path, output);
    fn [__lxstat, __lxstat64](path: Text, output: Stat) = fstatat(AT_FDCWD, path, output, AT_SYMLINK_NOFOLLOW);
    fn [__fxstat, __fxstat64](descriptor: RawFd, output: Stat) = fstat(descriptor, output);
    fn [__fxstatat, __fxstatat64](base: RawFd, path: Text, output: Stat, flags: c_int) =
        fstatat(base, path, output, flags);
}

fn status_of(descriptor: RawFd) -> Option<Status> {
    descriptors::get(descriptor)?.status
}

/// # Safety
/// `path` is null or a C string.
unsafe fn status_with_flags(base: RawFd, path: Text, flags: c_int) -> Option<Result<Status>> {
    // SAFETY: the caller's promise.
    unsafe {
        if flags & AT_EMPTY_PATH != 0 && c_string(path).is_none_or(<[u8]>::is_empty) {
            return status_of(base).map(Ok);
        }
        status_at(base, path)
    }
}

/// Every time is zero: libibverbs takes a device whose time has changed for a new one.
///
/// # Safety
/// `output` is null or has room for a `T`, which is made of integers.
unsafe fn cleared<'a, T>(output: *mut T) -> Result<&'a mut T> {
    if output.is_null() {
        return Err(Errno::FAULT);
    }
    // SAFETY: the caller's promise.
    unsafe {
        output.write_bytes(0, 1);
        Ok(&mut *output)
    }
}

unsafe fn fill_stat(status: Status, output: Stat) -> Result<c_int> {
    // SAFETY: the program passes room for the result.
    let output = unsafe { cleared(output) }?;
    output.st_mode = status.file_type.as_raw_mode() | status.permissions;
    output.st_ino = status.inode;
    output.st_nlink = 1;
    output.st_rdev = libc::makedev(status.number.major, status.number.minor);
    output.st_size = if status.file_type.is_file() { FILE_SIZE.into() } else { 0 };
    output.st_blksize = FILE_SIZE.into();
    Ok(0)
}

unsafe fn fill_statx(status: Status, output: *mut libc::statx) -> Result<c_int> {
    // SAFETY: the program passes room for the result.
    let output = unsafe { cleared(output) }?;
    output.stx_mask = libc::STATX_BASIC_STATS;
    output.stx_mode = (status.file_type.as_raw_mode() | status.permissions) as u16;
    output.stx_ino = status.inode;
    output.stx_nlink = 1;
    output.stx_rdev_major = status.number.major;
    output.stx_rdev_minor = status.number.minor;
    output.stx_size = if status.file_type.is_file() { FILE_SIZE.into() } else { 0 };
    output.stx_blksize = FILE_SIZE.into();
    Ok(0)
}
