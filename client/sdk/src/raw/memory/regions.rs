//! Registering memory, and the small copies that the client makes in place of the server.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use softib_hca_protocol::queues::{Access, Piece};
use softib_hca_protocol::{
    Destroy, MapPooledRegion, Memory, ProtectionDomainHandle, RegionAttributes, RegionHandle,
    RegisterRegion, ReregisterRegion, ReserveKey,
};

use super::guarded;
use super::keys::{Keys, Standing};
use crate::Result;
use crate::raw::{Context, lock};

type LocalKeys = FxHashMap<RegionHandle, u32>;

#[derive(Debug)]
pub struct Regions {
    keys: Keys,
    /// Locked across each call, so that `keys` changes in the same order as the server's table.
    local_keys: Mutex<LocalKeys>,
}

impl Regions {
    pub fn new() -> Self {
        Self { keys: Keys::new(), local_keys: Mutex::default() }
    }

    /// Makes or changes a region by `call`. `start` says where it lies, if it is one range.
    fn record(
        &self,
        start: impl FnOnce(&LocalKeys) -> Option<u64>,
        call: impl FnOnce() -> Result<RegionAttributes>,
    ) -> Result<RegionAttributes> {
        let mut local_keys = lock(&self.local_keys);
        let (start, region) = (start(&local_keys), call()?);
        let old_key = local_keys.insert(region.handle, region.local_key);
        if let Some(old_key) = old_key.filter(|&old_key| old_key != region.local_key) {
            self.keys.remove(old_key);
        }
        self.keys.insert(&region, start.filter(|_| !region.access.contains(Access::ON_DEMAND)));
        Ok(region)
    }

    fn start(&self, memory: &Memory, local_keys: &LocalKeys) -> Option<u64> {
        match memory {
            Memory::Range { address, .. }
            | Memory::Segment { address, .. }
            | Memory::PartlySegment { address, .. } => Some(*address),
            Memory::SameAs(region) => self.keys.start(*local_keys.get(region)?),
            _ => None,
        }
    }

    /// The address of a piece's bytes, if they pass every check and are mapped.
    pub fn resolve(&self, piece: &Piece, domain: ProtectionDomainHandle) -> Option<u64> {
        self.keys.resolve(piece, domain)
    }

    /// Copies the pieces' bytes to `bytes` and counts them, if they fit and pass every check.
    ///
    /// # Safety
    /// Registered memory is mapped, unless [`Context::memory_unmapped`] has said otherwise.
    #[inline]
    pub unsafe fn gather(
        &self,
        pieces: &[Piece],
        domain: ProtectionDomainHandle,
        bytes: &mut [u8],
    ) -> Option<usize> {
        let mut filled = 0;
        for piece in pieces {
            let target = bytes.get_mut(filled..filled + piece.length as usize)?;
            let source = ptr::with_exposed_provenance(self.keys.resolve(piece, domain)? as usize);
            // SAFETY: the source lies in a region, which the caller keeps mapped.
            unsafe { guarded::copy(target.as_mut_ptr(), source, target.len()) }.then_some(())?;
            filled += target.len();
        }
        Some(filled)
    }

    /// Puts a message that came in a completion into its receive buffer. False if that is unmapped.
    ///
    /// # Safety
    /// The server found that `bytes` at `address` lie in a posted receive and in `key`'s region.
    #[inline]
    pub unsafe fn place(&self, key: u32, address: u64, bytes: &[u8]) -> bool {
        let target = ptr::with_exposed_provenance_mut(address as usize);
        match self.keys.standing(key) {
            // SAFETY: whoever posted the receive left this memory to the adapter.
            Standing::Mapped => unsafe { guarded::copy(target, bytes.as_ptr(), bytes.len()) },
            // SAFETY: as above.
            Standing::Doubtful => unsafe { copy_through_kernel(bytes, target) },
            // The memory may hold something else by now.
            Standing::Deregistered => true,
        }
    }
}

/// A copy that fails, where a plain one would fault. A pipe does it in any sandbox.
///
/// # Safety
/// Whatever is mapped at `target` may be overwritten.
#[cold]
unsafe fn copy_through_kernel(bytes: &[u8], target: *mut u8) -> bool {
    use std::os::fd::AsRawFd;

    let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: target.cast(), iov_len: bytes.len() };
    let this_process = rustix::process::getpid().as_raw_pid();
    // SAFETY: the kernel checks the target, and the caller allows the write.
    if unsafe { libc::process_vm_writev(this_process, &local, 1, &remote, 1, 0) }
        == bytes.len() as isize
    {
        return true;
    }
    let Ok((reader, writer)) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC) else {
        return false;
    };
    rustix::io::write(writer, bytes) == Ok(bytes.len())
        // SAFETY: as above.
        && unsafe { libc::readv(reader.as_raw_fd(), &remote, 1) } == bytes.len() as isize
}

impl Context {
    /// Registers memory. A range inside [`allocate`](Self::allocate)d memory is found to be so, and
    /// is then copied once instead of twice.
    ///
    /// # Safety
    /// Until the region is deregistered, the memory stays mapped (or its unmapping is reported to
    /// [`memory_unmapped`](Self::memory_unmapped)), and if peers may write it, through the region
    /// or a window, no Rust reference covers it.
    pub unsafe fn register(&self, request: RegisterRegion) -> Result<RegionAttributes> {
        let (regions, memory) = (self.regions(), self.prefer_segment(request.memory));
        let request = RegisterRegion { memory, ..request };
        regions.record(|known| regions.start(&memory, known), || self.connection().ask(request))
    }

    /// # Safety
    /// As for [`register`](Self::register).
    pub unsafe fn reregister(&self, request: ReregisterRegion) -> Result<RegionAttributes> {
        let (regions, old) = (self.regions(), Memory::SameAs(request.region));
        let memory = request.memory.map(|memory| self.prefer_segment(memory));
        let request = ReregisterRegion { memory, ..request };
        let start = |known: &LocalKeys| regions.start(&memory.unwrap_or(old), known);
        regions.record(start, || self.connection().ask(request))
    }

    /// Makes a region without memory, for a fast-registration work request to fill.
    pub fn reserve_key(&self, request: ReserveKey) -> Result<RegionAttributes> {
        self.regions().record(|_| None, || self.connection().ask(request))
    }

    /// Takes a fast memory region from its pool; [`deregister`](Self::deregister) gives it back.
    ///
    /// # Safety
    /// As for [`register`](Self::register), until the pool is flushed after the region's return.
    pub unsafe fn map_pooled_region(&self, request: MapPooledRegion) -> Result<RegionAttributes> {
        self.regions().record(|_| None, || self.connection().ask(request))
    }

    pub fn deregister(&self, region: RegionHandle) -> Result<()> {
        self.connection().check_process()?;
        let mut local_keys = lock(&self.regions().local_keys);
        let destroyed = self.connection().ask(Destroy { object: region.into() });
        // Without its server, a region is as good as gone, and its memory may be freed.
        let gone = destroyed.as_ref().err().is_none_or(|error| error.refusal().is_none());
        if gone && let Some(key) = local_keys.remove(&region) {
            self.regions().keys.remove(key);
        }
        destroyed
    }

    /// Says that a range is about to be unmapped, so that the client's own small copies keep out of
    /// the regions over it. It neither locks nor allocates.
    pub fn memory_unmapped(&self, address: u64, length: u64) {
        self.regions().keys.doubt(address, length);
    }

    fn prefer_segment(&self, memory: Memory) -> Memory {
        match memory {
            Memory::Range { address, length } => match self.heap().locate(address, length) {
                Some(placement) => Memory::Segment { address, length, placement },
                None => memory,
            },
            _ => memory,
        }
    }
}
