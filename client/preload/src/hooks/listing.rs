//! Calls that list a directory.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use libc::{AT_FDCWD, DIR};

use super::descriptor::{close, closing};
use super::path::{open_at, with_node};
use super::{c_string, last_errno, status};
use crate::directory::{Directory, DirectoryEntry};
use crate::{Errno, Result, descriptors, tree};

type Text = *const c_char;
type Entry = *mut DirectoryEntry;
type Filter = Option<unsafe extern "C" fn(*const DirectoryEntry) -> c_int>;
type Order = Option<unsafe extern "C" fn(*const c_void, *const c_void) -> c_int>;

intercept! {
    fn [opendir](path: Text) -> *mut DIR = open_directory(path);
    fn [readdir, readdir64](stream: *mut DIR) -> Entry = directory_of(stream).map(|directory| {
        Ok(directory.next_entry().map_or(ptr::null_mut(), |entry| ptr::from_ref(entry).cast_mut()))
    });
    fn [rewinddir](stream: *mut DIR) -> () = directory_of(stream).map(|directory| {
        directory.rewind();
        Ok(())
    });
    fn [scandir, scandir64](path: Text, list: *mut *mut Entry, filter: Filter, order: Order) -> c_int =
        with_node(AT_FDCWD, path, |node, path| {
            let entries = node.entries()?;
            let directory = Directory::new(path, &entries);
            crate::listed::keep(path, entries);
            Ok(directory)
        })
            .map(|directory| scan(&directory?, list, filter, order));
}

wrap! {
    fn [closedir](stream: *mut DIR) -> c_int = |next| {
        if !stream.is_null() {
            closing(libc::dirfd(stream));
        }
        next(stream)
    };
    fn [glob, glob64](pattern: Text, flags: c_int, on_error: *const c_void, found: *mut Glob) -> c_int = |next| {
        let is_ours = flags & libc::GLOB_ALTDIRFUNC == 0 && c_string(pattern).is_some_and(tree::holds);
        match found.as_mut().filter(|_| is_ours) {
            Some(found) => {
                found.use_hooks();
                next(pattern, flags | libc::GLOB_ALTDIRFUNC, on_error, found)
            }
            None => next(pattern, flags, on_error, found),
        }
    };
}

/// `glob_t`, whose directory functions the `libc` crate hides.
#[repr(C)]
pub struct Glob {
    results: [usize; 4],
    closedir: *const (),
    readdir: *const (),
    opendir: *const (),
    lstat: *const (),
    stat: *const (),
}

impl Glob {
    fn use_hooks(&mut self) {
        self.closedir = closedir as _;
        self.readdir = readdir as _;
        self.opendir = opendir as _;
        self.lstat = status::lstat as _;
        self.stat = status::stat as _;
    }
}

/// # Safety
/// `path` is null or a C string.
unsafe fn open_directory(path: Text) -> Option<Result<*mut DIR>> {
    // SAFETY: the caller's promise; the stream takes over the new descriptor.
    unsafe {
        let opened = open_at(AT_FDCWD, path, libc::O_DIRECTORY | libc::O_CLOEXEC)?;
        Some(opened.and_then(|descriptor| {
            let stream = libc::fdopendir(descriptor);
            if stream.is_null() {
                let errno = last_errno();
                close(descriptor);
                return Err(errno);
            }
            Ok(stream)
        }))
    }
}

/// # Safety
/// `stream` is open.
unsafe fn directory_of(stream: *mut DIR) -> Option<Arc<Directory>> {
    // SAFETY: the caller's promise.
    descriptors::device(unsafe { libc::dirfd(stream) })
}

/// # Safety
/// The arguments are as `scandir` wants them.
unsafe fn scan(
    directory: &Directory,
    list: *mut *mut Entry,
    filter: Filter,
    order: Order,
) -> Result<c_int> {
    // SAFETY: the callbacks get what `scandir` promises them. The array has room for every entry,
    // and the program frees it and them.
    unsafe {
        let entries = directory.entries();
        let array = libc::calloc(entries.len(), size_of::<Entry>()).cast::<Entry>();
        if array.is_null() {
            return Err(Errno::NOMEM);
        }
        let mut count = 0;
        for entry in entries.iter().filter(|entry| filter.is_none_or(|wants| wants(*entry) != 0)) {
            let copy: Entry = libc::malloc(size_of::<DirectoryEntry>()).cast();
            if copy.is_null() {
                (0..count).for_each(|index| libc::free(array.add(index).read().cast()));
                libc::free(array.cast());
                return Err(Errno::NOMEM);
            }
            copy.copy_from(entry, 1);
            array.add(count).write(copy);
            count += 1;
        }
        if order.is_some() {
            libc::qsort(array.cast(), count, size_of::<Entry>(), order);
        }
        list.write(array);
        Ok(count as c_int)
    }
}
