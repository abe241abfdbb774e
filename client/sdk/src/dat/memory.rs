//! Local memory regions, and the remote ones that open parts of them to peers.
#![allow(unsafe_code)]

use std::ops::{Deref, RangeBounds};
use std::sync::{Arc, Mutex};

use softib_dapl_protocol::{CompletionFlags, Kind, Refusal};
use softib_hca_protocol::queues::{Access, SendHeader, SendOpcode};
use softib_hca_protocol::{
    self as protocol, CreateWindow, Features, RegionAttributes, RegisterRegion, WindowKind,
};

use super::record::{Record, named};
use super::transfer::send_flags;
use super::{Endpoint, Result, Segment, Zone};
use crate::raw::{Block, lock};

bitflags::bitflags! {
    /// `DAT_MEM_PRIV_FLAGS`. Local reading is always allowed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Privileges: u32 {
        const LOCAL_READ = 0x1;
        const REMOTE_READ = 0x2;
        const LOCAL_WRITE = 0x10;
        const REMOTE_WRITE = 0x20;
        const REMOTE_ATOMIC = 0x40;
    }
}

impl Privileges {
    fn access(self) -> Access {
        let mut access = Access::empty();
        access.set(Access::REMOTE_READ, self.contains(Self::REMOTE_READ));
        access.set(Access::REMOTE_WRITE, self.contains(Self::REMOTE_WRITE));
        access.set(Access::REMOTE_ATOMIC, self.contains(Self::REMOTE_ATOMIC));
        access.set(
            Access::LOCAL_WRITE,
            self.contains(Self::LOCAL_WRITE) || access.lets_peers_write(),
        );
        access
    }
}

#[derive(Clone)]
pub struct LocalRegion(Arc<Local>);

struct Local {
    record: Record,
    attributes: RegionAttributes,
    block: Option<Arc<Block>>,
    zone: Zone,
}

/// A local region over memory of its own. Transfers may change it at any time, so the program
/// reaches it by copying.
#[derive(Clone, Debug)]
pub struct Memory {
    region: LocalRegion,
    block: Arc<Block>,
}

#[derive(Clone)]
pub struct RemoteRegion(Arc<Remote>);

struct Remote {
    record: Record,
    state: Mutex<Window>,
    zone: Zone,
}

struct Window {
    key: u32,
    binding: Option<Binding>,
}

/// What a remote region opens to peers.
#[derive(Clone, Debug)]
pub struct Binding {
    pub region: LocalRegion,
    /// With the region's local key.
    pub segment: Segment,
    pub privileges: Privileges,
}

impl Zone {
    /// Zeroed memory that the adapter maps too, which saves each transfer a copy.
    pub fn allocate(&self, bytes: u32, privileges: Privileges) -> Result<Memory> {
        let block = Arc::new(self.session().context.allocate(bytes as usize)?);
        // SAFETY: the region keeps the block, and `Memory` makes no reference to it.
        let region = unsafe {
            self.register_kept(block.address(), bytes.into(), privileges, Some(block.clone()))
        }?;
        Ok(Memory { region, block })
    }

    /// Registers the program's own memory.
    ///
    /// # Safety
    /// Until the region is freed the memory stays mapped. No Rust reference covers a part of it
    /// while a posted transfer names that part, or a peer may write it.
    pub unsafe fn register(
        &self,
        address: u64,
        length: u64,
        privileges: Privileges,
    ) -> Result<LocalRegion> {
        // SAFETY: the caller's promise.
        unsafe { self.register_kept(address, length, privileges, None) }
    }

    /// # Safety
    /// As for [`register`](Self::register).
    unsafe fn register_kept(
        &self,
        address: u64,
        length: u64,
        privileges: Privileges,
        block: Option<Arc<Block>>,
    ) -> Result<LocalRegion> {
        let (record, context) = (self.record_member(Kind::LOCAL_REGION)?, &self.session().context);
        let mut access = privileges.access();
        access.set(Access::WINDOW_BIND, context.attributes().features.contains(Features::WINDOWS));
        let memory = protocol::Memory::Range { address, length };
        // SAFETY: the caller's promise.
        let attributes = unsafe {
            context.register(RegisterRegion { domain: self.0.domain, memory, iova: None, access })
        }?;
        let record = record.owning(attributes.handle);
        Ok(LocalRegion(Arc::new(Local { record, attributes, block, zone: self.clone() })))
    }

    /// It opens nothing until it is bound, and is then valid for every endpoint of the zone.
    pub fn remote_region(&self) -> Result<RemoteRegion> {
        let record = self.record_member(Kind::REMOTE_REGION)?;
        let window = self
            .session()
            .context
            .call(CreateWindow { domain: self.0.domain, kind: WindowKind::Type1 })?;
        let state = Mutex::new(Window { key: window.remote_key, binding: None });
        Ok(RemoteRegion(Arc::new(Remote {
            record: record.owning(window.handle),
            state,
            zone: self.clone(),
        })))
    }
}

named!(LocalRegion);

impl LocalRegion {
    /// Its place, its length and its keys.
    pub fn attributes(&self) -> &RegionAttributes {
        &self.0.attributes
    }

    /// A range of it, for this end's transfers.
    ///
    /// # Panics
    /// If the range is not within it, as does the next.
    #[track_caller]
    pub fn local(&self, range: impl RangeBounds<usize>) -> Segment {
        let RegionAttributes { iova, length, local_key: key, .. } = self.0.attributes;
        let range = crate::verbs::within(range, length as usize);
        let length = range.len().try_into().expect("a segment has at most 4 GiB");
        Segment { address: iova + range.start as u64, length, key }
    }

    /// A range of it, for a peer's transfers.
    #[track_caller]
    pub fn remote(&self, range: impl RangeBounds<usize>) -> Segment {
        Segment { key: self.0.attributes.remote_key, ..self.local(range) }
    }

    /// Refused while a remote region is bound to it.
    pub fn free(&self) -> Result<()> {
        let record = &self.0.record;
        record.destroy_verbs().map_err(|error| match error.refusal() {
            Some(&protocol::Refusal::InUse { users, .. }) => {
                Refusal::InUse { kind: Kind::LOCAL_REGION, users }.into()
            }
            _ => super::Error::from(error),
        })?;
        record.free()
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        if self.record.destroy_verbs().is_err() {
            self.block.iter().for_each(|block| block.abandon());
        }
    }
}

impl Memory {
    /// # Panics
    /// If the range is not within it, as does the next.
    #[track_caller]
    pub fn read(&self, range: impl RangeBounds<usize>) -> Vec<u8> {
        let range = crate::verbs::within(range, self.attributes().length as usize);
        let mut bytes = vec![0; range.len()];
        self.block.read_bytes(range.start, &mut bytes).expect("the block holds the region");
        bytes
    }

    #[track_caller]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        crate::verbs::within(offset..offset + bytes.len(), self.attributes().length as usize);
        self.block.write_bytes(offset, bytes).expect("the block holds the region");
    }
}

impl Deref for Memory {
    type Target = LocalRegion;

    fn deref(&self) -> &LocalRegion {
        &self.region
    }
}

named!(RemoteRegion);

impl RemoteRegion {
    /// Its present key, and what it was last told to open.
    pub fn binding(&self) -> (u32, Option<Binding>) {
        let window = lock(&self.0.state);
        (window.key, window.binding.clone())
    }

    /// Posts a bind on `endpoint`, or with `None` an unbind. Returns the new key; the old one ends.
    pub fn bind(
        &self,
        binding: Option<Binding>,
        endpoint: &Endpoint,
        cookie: u64,
        flags: CompletionFlags,
    ) -> Result<u32> {
        self.0.record.check_live()?;
        self.check_binding(binding.as_ref(), endpoint)
            .map_err(|it| self.0.record.session.refuse(it))?;
        let mut window = lock(&self.0.state);
        let key = window.key & !0xff | window.key.wrapping_add(1) & 0xff;
        let (Segment { address, length, key: region }, access) = match &binding {
            Some(it) => (
                Segment { key: it.region.0.attributes.local_key, ..it.segment },
                it.privileges.access(),
            ),
            None => Default::default(),
        };
        let header = SendHeader::new(cookie, SendOpcode::BindWindow, send_flags(flags));
        let header =
            header.bind(window.key, key, region, address, length.into(), access & Access::REMOTE);
        endpoint.push(header, &[], 0, self.id())?;
        *window = Window { key, binding };
        Ok(key)
    }

    fn check_binding(&self, binding: Option<&Binding>, endpoint: &Endpoint) -> Result<(), Refusal> {
        let zone = self.0.zone.0.record.id_for(endpoint.session());
        if endpoint.queues().as_ref().is_some_and(|queues| queues.zone != zone) {
            return Err(Refusal::OtherZone(Kind::REMOTE_REGION));
        }
        let Some(Binding { region, segment, privileges }) = binding else { return Ok(()) };
        let RegionAttributes { iova, length, access, .. } = region.0.attributes;
        let end = segment.address.checked_add(segment.length.into());
        if region.0.record.is_freed() {
            Err(Refusal::BadHandle(Kind::LOCAL_REGION.into()))
        } else if !Arc::ptr_eq(&region.0.zone.0, &self.0.zone.0) {
            Err(Refusal::OtherZone(Kind::LOCAL_REGION))
        } else if segment.address < iova || end.is_none_or(|end| end > iova + length) {
            let Segment { address, length: asked, .. } = segment;
            let problem = format!(
                "{asked} bytes at {address:#x} are not within the region's {length} at {iova:#x}"
            );
            Err(Refusal::argument(3, problem))
        } else if privileges.access().lets_peers_write() && !access.contains(Access::LOCAL_WRITE) {
            Err(Refusal::ReadOnlyRegion)
        } else {
            Ok(())
        }
    }

    /// Its key ends with it.
    pub fn free(&self) -> Result<()> {
        self.0.record.free()?;
        lock(&self.0.state).binding = None;
        Ok(())
    }
}
