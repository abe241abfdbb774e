//! Calls that take memory away from under the adapter. No page is pinned, so both ends must know.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{as_system_call, c_string};
use crate::process::Process;

type Text = *const c_char;
type List = *const Text;

wrap! {
    fn [munmap](address: *mut c_void, length: usize) -> c_int = |next| {
        unmapping(address, length);
        next(address, length)
    };
    fn [mremap](address: *mut c_void, length: usize, new_length: usize, flags: c_int, target: *mut c_void)
        -> *mut c_void = |next| {
        unmapping(address, length);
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

/// The library itself copies small messages, and must not fault on a buffer that is gone.
fn unmapping(address: *mut c_void, length: usize) {
    if let Some(process) = Process::existing() {
        process
            .contexts()
            .iter()
            .for_each(|context| context.memory_unmapped(address as u64, length as u64));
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
