//! Rings for the rxe provider, which maps one for every queue and then never uses it.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::param::page_size;
use zerocopy::IntoBytes;

use crate::Result;
use crate::abi::kernel::{Mapping, RingHeader};

#[derive(Default)]
pub struct Rings {
    handed_out: AtomicU32,
}

impl Rings {
    /// The device file. The provider only checks that a completion fits an entry of the ring.
    pub fn file() -> Result<OwnedFd> {
        let file = memfd_create("softib-uverbs", MemfdFlags::CLOEXEC)?;
        rustix::io::pwrite(&file, RingHeader { log2_elem_size: 6, index_mask: 0 }.as_bytes(), 0)?;
        Ok(file)
    }

    pub fn for_completions(&self) -> Mapping {
        page(0)
    }

    /// A page beyond the end of the file. Linux places mappings downwards, so with falling offsets
    /// they merge, and `vm.max_map_count` does not limit the number of queue pairs.
    pub fn for_requests(&self) -> Mapping {
        page(!self.handed_out.fetch_add(1, Relaxed))
    }
}

fn page(number: u32) -> Mapping {
    Mapping { offset: u64::from(number) * page_size() as u64, size: page_size() as u32, pad: 0 }
}
