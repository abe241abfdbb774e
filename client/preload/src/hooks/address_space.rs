//! Calls that take memory away from under the adapter. No page is pinned, so both ends must know.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::ops::Range;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::param::page_size;

use super::{as_system_call, c_string};
use crate::adoption;
use crate::process::Process;

type Text = *const c_char;
type List = *const Text;

wrap! {
    fn [munmap](address: *mut c_void, length: usize) -> c_int = |next| {
        unmapping(address, length, adoption::unmapping);
        next(address, length)
    };
    fn [madvise](address: *mut c_void, length: usize, advice: c_int) -> c_int = |next| {
        let discards = matches!(advice, libc::MADV_DONTNEED | libc::MADV_FREE);
        let process = Process::existing().filter(|_| discards);
        let was_adopted = process.is_some_and(|process| adoption::discarding(process, &pages(address, length)));
        // Shared pages refuse to be freed lazily.
        next(address, length, if was_adopted { libc::MADV_DONTNEED } else { advice })
    };
    fn [mremap](address: *mut c_void, length: usize, new_length: usize, flags: c_int, target: *mut c_void)
        -> *mut c_void = |next| {
        unmapping(address, length, adoption::remapping);
        next(address, length, new_length, flags, target)
    };
    fn [execve](path: Text, arguments: List, environment: List) -> c_int = |next| {
        detach_if(|| c_string(path).is_some_and(is_program));
        next(path, arguments, environment)
    };
    fn [execv](path: Text, arguments: List) -> c_int = |next| {
        detach_if(|| c_string(path).is_some_and(is_program));
        next(path, arguments)
    };
    fn [execvpe](name: Text, arguments: List, environment: List) -> c_int = |next| {
        detach_if(|| c_string(name).is_some_and(is_on_path));
        next(name, arguments, environment)
    };
    fn [execvp](name: Text, arguments: List) -> c_int = |next| {
        detach_if(|| c_string(name).is_some_and(is_on_path));
        next(name, arguments)
    };
    fn [fexecve](program: RawFd, arguments: List, environment: List) -> c_int = |next| {
        detach_if(|| is_program(format!("/proc/self/fd/{program}").as_bytes()));
        next(program, arguments, environment)
    };
}

/// The pages that a call affects: none if the kernel is going to refuse the address.
fn pages(address: *mut c_void, length: usize) -> Range<usize> {
    let length = length
        .checked_next_multiple_of(page_size())
        .filter(|_| address.addr().is_multiple_of(page_size()));
    address.addr()..length.and_then(|length| address.addr().checked_add(length)).unwrap_or(0)
}

/// The library itself copies small messages, and must not fault on a buffer that is gone.
fn unmapping(address: *mut c_void, length: usize, release_adopted: fn(&Process, &Range<usize>)) {
    if let Some(process) = Process::existing() {
        let pages = pages(address, length);
        release_adopted(process, &pages);
        process
            .contexts()
            .iter()
            .for_each(|context| context.memory_unmapped(pages.start as u64, pages.len() as u64));
    }
}

/// Closes every adapter, so that no late transfer lands in the new program's memory. That cannot be
/// undone, so an `exec` that is bound to fail, as in a search along `PATH`, leaves them open.
fn detach_if(will_succeed: impl FnOnce() -> bool) {
    let Some(process) = Process::existing().filter(|process| process.is_caller()) else { return };
    _ = as_system_call(|| {
        if will_succeed() {
            process.contexts().iter().for_each(|context| _ = context.close());
        }
        Ok(())
    });
}

fn is_program(path: &[u8]) -> bool {
    let path = Path::new(OsStr::from_bytes(path));
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

fn is_on_path(name: &[u8]) -> bool {
    if name.contains(&b'/') {
        return is_program(name);
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&path)
        .any(|directory| is_program(directory.join(OsStr::from_bytes(name)).as_os_str().as_bytes()))
}
