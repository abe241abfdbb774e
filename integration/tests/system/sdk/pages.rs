//! Ordinary memory, which the server reaches by system calls.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use softib_sdk::{Access, ProtectionDomain, Region};

/// A private mapping that is only ever copied from and to. It must outlive its regions.
pub struct Pages {
    start: *mut u8,
    length: usize,
}

impl Pages {
    pub fn new(length: usize) -> Self {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address.
        let start = unsafe { mmap_anonymous(null_mut(), length, rights, MapFlags::PRIVATE) };
        Self { start: start.unwrap().cast(), length }
    }

    pub fn address(&self) -> u64 {
        self.start.expose_provenance() as u64
    }

    pub fn register(&self, domain: &ProtectionDomain, access: Access) -> Region {
        self.register_part(domain, self.length, access).unwrap()
    }

    pub fn register_part(
        &self,
        domain: &ProtectionDomain,
        length: usize,
        access: Access,
    ) -> softib_sdk::Result<Region> {
        // SAFETY: no reference ever covers the pages, and they outlive the region.
        unsafe { domain.register_foreign(self.address(), length as u64, None, access) }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.length);
        // SAFETY: the range lies in the mapping.
        unsafe { self.start.add(offset).copy_from(bytes.as_ptr(), bytes.len()) };
    }

    pub fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        assert!(offset + length <= self.length);
        let mut bytes = vec![0; length];
        // SAFETY: the range lies in the mapping.
        unsafe { self.start.add(offset).copy_to(bytes.as_mut_ptr(), length) };
        bytes
    }

    /// As good as unmapping them, but no other test's memory can take their place.
    pub fn withdraw(&self) {
        self.withdraw_start(self.length);
    }

    pub fn withdraw_start(&self, length: usize) {
        assert!(length <= self.length);
        // SAFETY: the test touches the pages no more.
        unsafe { mprotect(self.start.cast(), length, MprotectFlags::empty()) }.unwrap();
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `new` mapped this range.
        unsafe { munmap(self.start.cast(), self.length) }.unwrap();
    }
}
