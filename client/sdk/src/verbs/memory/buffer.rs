//! Memory that belongs either to the program or to the adapter.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr;

use softib_hca_protocol::queues::{Access, Piece};
use softib_hca_protocol::{Memory, RegionAttributes};

use super::backing::Backing;
use super::slice::piece;
use crate::{Context, ProtectionDomain, Region, Resource, Result};

/// Registered bytes that no peer can reach. A request uses all [`len`](slice::len) of them.
#[derive(Debug)]
pub struct Buffer {
    /// Never handed out, so that nothing can share it or bind a window to it.
    region: Region,
    address: u64,
    length: usize,
    capacity: usize,
}

impl ProtectionDomain {
    /// Allocates a zeroed buffer. Each costs a registration: for many, split a large one.
    pub fn buffer(&self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer::new(self.region(bytes.max(1), Access::LOCAL_WRITE)?, bytes))
    }

    /// Allocates a buffer that holds a copy of `bytes`.
    pub fn buffer_from(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.buffer(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Registers a vector where it lies. Its transfers cost a second copy, as an ordinary
    /// program's do.
    pub fn adopt(&self, mut bytes: Vec<u8>) -> Result<Buffer> {
        let length = bytes.len();
        bytes.resize(length.max(1), 0);
        let address = bytes.as_mut_ptr().expose_provenance() as u64;
        let memory = Memory::Range { address, length: bytes.len() as u64 };
        // SAFETY: the backing keeps the vector, and peers get no right to it.
        let region = unsafe {
            self.register_backed(memory, Backing::Vector(bytes), None, Access::LOCAL_WRITE)
        }?;
        Ok(Buffer::new(region, length))
    }
}

impl Buffer {
    fn new(region: Region, length: usize) -> Self {
        let RegionAttributes { iova: address, .. } = *region.attributes();
        Self { region, address, length, capacity: length }
    }

    /// The most that [`set_len`](Self::set_len) allows.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Shortens the buffer, or lengthens it again. No byte changes.
    ///
    /// # Panics
    /// If `length` exceeds the capacity.
    #[track_caller]
    pub fn set_len(&mut self, length: usize) {
        self.length = super::within(..length, self.capacity).end;
    }

    /// Cuts off the bytes from `at` on, as a buffer that shares this one's registration.
    ///
    /// # Panics
    /// If `at` exceeds the length.
    #[track_caller]
    pub fn split_off(&mut self, at: usize) -> Self {
        let length = super::within(at.., self.length).len();
        let (address, capacity) = (self.address + at as u64, self.capacity - at);
        (self.length, self.capacity) = (at, at);
        Self { region: self.region.clone(), address, length, capacity }
    }

    /// Cuts it into buffers of `bytes` each; the last may be shorter.
    ///
    /// # Panics
    /// If `bytes` is zero.
    #[track_caller]
    pub fn into_chunks(mut self, bytes: usize) -> impl Iterator<Item = Self> {
        (0..self.length.div_ceil(bytes)).map(move |_| {
            let rest = self.split_off(bytes.min(self.length));
            std::mem::replace(&mut self, rest)
        })
    }

    #[inline]
    pub(crate) fn piece(&self) -> Piece {
        piece(self.address, self.length as u64, self.region.attributes().local_key)
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        self.region.context()
    }

    fn bytes(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(
            ptr::with_exposed_provenance_mut(self.address as usize),
            self.length,
        )
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the region keeps the bytes, and no other buffer overlaps them. The adapter
        // touches them only for a request, which owns the buffer until it has completed.
        unsafe { &*self.bytes() }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.bytes() }
    }
}
