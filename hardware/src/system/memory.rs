//! Protection domains, and the regions, windows and address handles in them.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use rdma_sys::*;
use softib_hca_protocol::WindowKind;
use softib_hca_protocol::queues::{Access, Route};
use softib_ipc::memory::SharedMemory;

use super::attributes::route_to_c;
use super::{Device, Raw, Result, check};

pub struct Domain {
    pub(super) raw: Raw<ibv_pd>,
    _device: Arc<Device>,
}

pub struct Region {
    /// `None` once it is deregistered.
    raw: Option<Raw<ibv_mr>>,
    /// Never unmapped while it is registered.
    memory: ManuallyDrop<SharedMemory>,
    pub local_key: u32,
    pub remote_key: u32,
    _domain: Arc<Domain>,
}

pub struct Window {
    pub(super) raw: Raw<ibv_mw>,
    pub kind: WindowKind,
    pub first_key: u32,
    _domain: Arc<Domain>,
}

pub struct Address {
    pub(super) raw: Raw<ibv_ah>,
    _domain: Arc<Domain>,
}

impl Domain {
    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        // SAFETY: the device is open.
        let raw = Raw::new("ibv_alloc_pd", unsafe { ibv_alloc_pd(device.raw()) })?;
        Ok(Arc::new(Self { raw, _device: device.clone() }))
    }
}

impl Region {
    /// Work requests call the first byte `iova`, wherever this process has mapped it.
    pub fn new(
        domain: &Arc<Domain>,
        memory: SharedMemory,
        iova: u64,
        access: Access,
    ) -> Result<Self> {
        let start = memory.as_ptr().cast();
        // SAFETY: the region keeps the memory mapped, and anyone may write shared memory.
        unsafe {
            let raw = ibv_reg_mr_iova2(domain.raw.get(), start, memory.len(), iova, access.bits());
            let raw = Raw::new("ibv_reg_mr", raw)?;
            let (local_key, remote_key) = ((*raw.get()).lkey, (*raw.get()).rkey);
            let memory = ManuallyDrop::new(memory);
            Ok(Self { raw: Some(raw), memory, local_key, remote_key, _domain: domain.clone() })
        }
    }

    pub(super) fn raw(&self) -> Option<*mut ibv_mr> {
        self.raw.as_ref().map(Raw::get)
    }

    /// The adapter refuses while a window is bound to it.
    pub fn deregister(&mut self) -> Result<()> {
        if let Some(raw) = self.raw() {
            // SAFETY: the region is registered, and is forgotten if the call frees it.
            check("ibv_dereg_mr", unsafe { ibv_dereg_mr(raw) })?;
            self.raw = None;
        }
        Ok(())
    }
}

impl Window {
    pub fn new(domain: &Arc<Domain>, kind: WindowKind) -> Result<Self> {
        // SAFETY: the domain is alive, and so is the window once it is not null.
        unsafe {
            let raw = ibv_alloc_mw(domain.raw.get(), kind as _).unwrap_or_default();
            let raw = Raw::new("ibv_alloc_mw", raw)?;
            Ok(Self { first_key: (*raw.get()).rkey, raw, kind, _domain: domain.clone() })
        }
    }
}

impl Address {
    pub fn new(domain: &Arc<Domain>, route: &Route) -> Result<Arc<Self>> {
        // SAFETY: the domain is alive, and the call only reads the route.
        let raw = unsafe { ibv_create_ah(domain.raw.get(), &mut route_to_c(route)) };
        Ok(Arc::new(Self { raw: Raw::new("ibv_create_ah", raw)?, _domain: domain.clone() }))
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: every object in it held it, and so is gone.
        unsafe { ibv_dealloc_pd(self.raw.get()) };
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.deregister().is_ok() {
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.memory) };
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { ibv_dealloc_mw(self.raw.get()) };
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { ibv_destroy_ah(self.raw.get()) };
    }
}
