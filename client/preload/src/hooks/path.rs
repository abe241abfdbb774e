//! Calls that open or resolve a path.

use std::ffi::{c_char, c_int, c_uint};
use std::os::fd::{IntoRawFd, RawFd};
use std::sync::Arc;

use libc::{AT_FDCWD, FILE};
use rustix::fs::{MemfdFlags, OFlags, memfd_create};

use super::{as_system_call, c_string, last_errno};
use crate::descriptors::{self, OpenFile};
use crate::device::Device;
use crate::directory::Directory;
use crate::tree::{self, Node, Status};
use crate::user_memory::UserAddress;
use crate::{Errno, Result};

type Text = *const c_char;

intercept! {
    fn [open, open64](path: Text, flags: c_int, mode: c_uint) -> RawFd = open_at(AT_FDCWD, path, flags);
    fn [__open_2, __open64_2](path: Text, flags: c_int) -> RawFd = open_at(AT_FDCWD, path, flags);
    fn [openat, openat64](base: RawFd, path: Text, flags: c_int, mode: c_uint) -> RawFd =
        open_at(base, path, flags);
    fn [__openat_2, __openat64_2](base: RawFd, path: Text, flags: c_int) -> RawFd =
        open_at(base, path, flags);
    fn [fopen, fopen64](path: Text, mode: Text) -> *mut FILE = open_stream(path, mode);
    fn [access, eaccess, euidaccess](path: Text, mode: c_int) -> c_int = check_access(AT_FDCWD, path, mode);
    fn [faccessat](base: RawFd, path: Text, mode: c_int, flags: c_int) -> c_int =
        check_access(base, path, mode);
    fn [readlink](path: Text, target: *mut c_char, room: usize) -> isize =
        refuse(AT_FDCWD, path, Errno::INVAL);
    fn [readlinkat](base: RawFd, path: Text, target: *mut c_char, room: usize) -> isize =
        refuse(base, path, Errno::INVAL);
    fn [getxattr, lgetxattr](path: Text, name: Text, value: *mut u8, room: usize) -> isize =
        refuse(AT_FDCWD, path, Errno::NODATA);
    fn [__realpath_chk](path: Text, resolved: *mut c_char, room: usize) -> *mut c_char =
        resolve(path, resolved);
}

wrap! {
    fn [realpath](path: Text, resolved: *mut c_char) -> *mut c_char = |next| match resolve(path, resolved) {
        Some(result) => super::finish(result),
        // Before glibc 2.36, `next` is the old version of the symbol, which needs a buffer.
        None if resolved.is_null() => canonicalize_file_name(path),
        None => next(path, resolved),
    };
}

unsafe extern "C-unwind" {
    fn canonicalize_file_name(path: Text) -> *mut c_char;
    fn usleep(microseconds: c_uint) -> c_int;
}

/// Calls `work` with the node and its normalised path, if `path` is ours.
///
/// # Safety
/// Here and below, a `Text` is null or a C string.
pub(super) unsafe fn with_node<T>(
    base: RawFd,
    path: Text,
    work: impl FnOnce(Node, &str) -> Result<T>,
) -> Option<Result<T>> {
    // SAFETY: the caller's promise.
    let path = unsafe { c_string(path) }?;
    let absolute = if path.starts_with(b"/") {
        tree::holds(path).then(|| String::from_utf8_lossy(path).into_owned())?
    } else {
        let directory = descriptors::device::<Directory>(base)?;
        format!("{}/{}", directory.path, String::from_utf8_lossy(path))
    };
    let path = tree::normalise(&absolute);
    Some(as_system_call(|| work(tree::look_up(&path)?, &path)))
}

pub(super) unsafe fn status_at(base: RawFd, path: Text) -> Option<Result<Status>> {
    // SAFETY: the caller's promise.
    unsafe { with_node(base, path, |node, path| Ok(node.status(path))) }
}

pub(super) unsafe fn open_at(base: RawFd, path: Text, flags: c_int) -> Option<Result<RawFd>> {
    const BUSY_DEVICE_RETRY_MICROSECONDS: c_uint = 50_000;
    let flags = OFlags::from_bits_retain(flags as c_uint);
    loop {
        // SAFETY: the caller's promise.
        match unsafe { with_node(base, path, |node, path| open_node(node, path, flags)) }? {
            Err(Errno::AGAIN) if !flags.contains(OFlags::NONBLOCK) => {
                // SAFETY: takes no pointer.
                if unsafe { usleep(BUSY_DEVICE_RETRY_MICROSECONDS) } != 0 {
                    return Some(Err(Errno::INTR));
                }
            }
            result => return Some(result),
        }
    }
}

fn open_node(node: Node, path: &str, flags: OFlags) -> Result<RawFd> {
    let status = Some(node.status(path));
    let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR);
    let device: Arc<dyn Device> = match node {
        Node::Directory(_) if writes => return Err(Errno::ISDIR),
        Node::Directory(entries) => Arc::new(Directory::new(path, &entries()?)),
        _ if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR),
        Node::File(_) if writes => return Err(Errno::ACCESS),
        Node::File(text) => return snapshot(&text()?, flags),
        Node::Device(_, open) => open(flags)?,
    };
    descriptors::install(OpenFile { device, status }, flags)
}

/// A real file that holds `text`, and so needs no further hook.
fn snapshot(text: &str, flags: OFlags) -> Result<RawFd> {
    let mut memfd_flags = MemfdFlags::empty();
    memfd_flags.set(MemfdFlags::CLOEXEC, flags.contains(OFlags::CLOEXEC));
    let file = memfd_create("softib-sysfs", memfd_flags)?;
    rustix::io::pwrite(&file, text.as_bytes(), 0)?;
    Ok(file.into_raw_fd())
}

/// Opens a sysfs file. A stream cannot reach a device, since it bypasses `read` and `write`.
unsafe fn open_stream(path: Text, mode: Text) -> Option<Result<*mut FILE>> {
    let open = |node: Node, path: &str| {
        // SAFETY: the caller's promise.
        let letters = unsafe { c_string(mode) }.ok_or(Errno::INVAL)?;
        let reads_only = letters.starts_with(b"r") && !letters.contains(&b'+');
        let (Node::File(text), true) = (node, reads_only) else { return Err(Errno::ACCESS) };
        let flags = if letters.contains(&b'e') { OFlags::CLOEXEC } else { OFlags::empty() };
        let descriptor = open_node(Node::File(text), path, flags)?;
        // SAFETY: the descriptor is new, and the stream takes it over.
        let stream = unsafe { libc::fdopen(descriptor, mode) };
        if stream.is_null() { Err(last_errno()) } else { Ok(stream) }
    };
    // SAFETY: the caller's promise.
    unsafe { with_node(AT_FDCWD, path, open) }
}

unsafe fn check_access(base: RawFd, path: Text, mode: c_int) -> Option<Result<c_int>> {
    let allows = |status: Status| mode as u32 & !status.permissions & 0o7 == 0;
    // SAFETY: the caller's promise.
    let status = unsafe { status_at(base, path) }?;
    Some(status.and_then(|status| if allows(status) { Ok(0) } else { Err(Errno::ACCESS) }))
}

/// For what no node has: a link target, an extended attribute.
unsafe fn refuse(base: RawFd, path: Text, errno: Errno) -> Option<Result<isize>> {
    // SAFETY: the caller's promise.
    unsafe { with_node(base, path, |_, _| Err(errno)) }
}

/// `resolved` is null, or has room for `PATH_MAX` bytes.
unsafe fn resolve(path: Text, resolved: *mut c_char) -> Option<Result<*mut c_char>> {
    let copy_out = |_, path: &str| {
        let path = format!("{path}\0");
        // SAFETY: a plain allocation, which the program frees.
        let allocate = || unsafe { libc::malloc(path.len()) }.cast();
        let output = if resolved.is_null() { allocate() } else { resolved };
        UserAddress::of(output).write(path.as_bytes()).map(|()| output)
    };
    // SAFETY: the caller's promise.
    unsafe { with_node(AT_FDCWD, path, copy_out) }
}
