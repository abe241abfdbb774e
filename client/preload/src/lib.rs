//! Stands in for the kernel's RDMA interface under stock rdma-core.
//!
//! [`hooks`] takes over the C library's file calls. A path under one of [`MOUNTS`] is looked up in
//! the virtual [`tree`]; opening a device node there makes a [`device::Device`], and
//! [`descriptors`] remembers which of the program's descriptors stand for it. Every other path and
//! descriptor goes to the C library untouched. Each device is a thin translation onto the SDK.
#![allow(dead_code)]

mod descriptors;
mod device;
mod directory;
mod hooks;
mod tree;
mod user_memory;

pub(crate) use rustix::io::{Errno, Result};

/// What each kind of device adds to the file system.
const MOUNTS: &[&[tree::Mount]] = &[
    // One line for each module.
];
