//! Stands in for the kernel's RDMA interface under stock rdma-core.
//!
//! [`hooks`] takes over the C library's file calls. A path under one of [`MOUNTS`] is looked up in
//! the virtual [`tree`]; opening a device node there makes a [`device::Device`], and
//! [`descriptors`] remembers which of the program's descriptors stand for it. Every other path and
//! descriptor goes to the C library untouched. Each device is a thin translation onto the SDK.

mod abi;
mod adoption;
mod descriptors;
mod device;
mod directory;
mod fabric;
mod hooks;
mod listed;
mod network;
mod process;
mod rdma_cm;
mod recent;
mod sysfs;
mod tree;
mod umad;
mod user_memory;
mod uverbs;
mod verbs;

pub(crate) use rustix::io::{Errno, Result};
use softib_ipc::lock;

/// What each kind of device adds to the file system.
const MOUNTS: &[&[tree::Mount]] =
    &[sysfs::MOUNTS, uverbs::MOUNTS, umad::MOUNTS, rdma_cm::MOUNTS, network::MOUNTS];
