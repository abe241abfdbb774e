//! Regions over memory that the SDK does not own. The server reaches it by system calls, which
//! costs a second copy.
#![allow(unsafe_code)]

use softib_hca_protocol::Memory;
use softib_hca_protocol::queues::Access;

use super::backing::Backing;
use crate::{ProtectionDomain, Region, Result};

impl ProtectionDomain {
    /// Registers `length` bytes at `address`. With [`Access::ON_DEMAND`] they need not be mapped,
    /// and address 0 with length `u64::MAX` is the whole address space.
    ///
    /// # Safety
    /// While the region, or anything that refers to it, lives: the memory stays mapped, unless it
    /// is on demand, and no Rust reference covers bytes that a request or a peer may write.
    pub unsafe fn register_foreign(
        &self,
        address: u64,
        length: u64,
        iova: Option<u64>,
        access: Access,
    ) -> Result<Region> {
        // SAFETY: the caller's promise.
        unsafe {
            self.register_backed(Memory::Range { address, length }, Backing::Foreign, iova, access)
        }
    }

    /// Registers all of the process's memory, by its own addresses: a DMA region.
    ///
    /// # Safety
    /// No request and no peer uses the region to write bytes that a Rust reference covers.
    pub unsafe fn register_address_space(&self, access: Access) -> Result<Region> {
        // SAFETY: the caller's promise.
        unsafe { self.register_backed(Memory::AddressSpace, Backing::Foreign, None, access) }
    }
}
