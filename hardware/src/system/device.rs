//! An open adapter: what it is, and its ports.

use std::ffi::CStr;
use std::os::fd::AsFd;
use std::sync::Arc;

use rdma_sys::*;
use rustix::io::Errno;
use softib_wire::{Gid, PKey};

use super::{Blank, Raw, Result, check, never_block};

/// More than the ports of an adapter have in use. The kernel takes a table of less than 64 KiB.
const MOST_GIDS: usize = 1024;

unsafe extern "C" {
    /// What the header's inline `ibv_query_gid_table` calls; `rdma-sys` has neither.
    fn _ibv_query_gid_table(
        context: *mut ibv_context,
        entries: *mut ibv_gid_entry,
        most: usize,
        flags: u32,
        entry_bytes: usize,
    ) -> isize;
}

pub struct Device(Raw<ibv_context>);

/// An entry of a port's GID table that is in use.
#[derive(Clone, Copy)]
pub struct GidEntry {
    pub port: u8,
    pub index: u8,
    pub gid: Gid,
    pub is_roce_v2: bool,
}

/// The machine's adapters.
struct List(Raw<*mut ibv_device>, usize);

impl List {
    fn new() -> Result<Self> {
        let mut count = 0;
        // SAFETY: the call only writes the count.
        let list = Raw::new("ibv_get_device_list", unsafe { ibv_get_device_list(&mut count) })?;
        Ok(Self(list, count as usize))
    }

    fn iter(&self) -> impl Iterator<Item = (String, *mut ibv_device)> {
        // SAFETY: the list has this many devices, each with a name, until it is freed.
        (0..self.1).map(|index| unsafe {
            let device = *self.0.get().add(index);
            (name_of(device), device)
        })
    }
}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: devices that have been opened stay valid without it.
        unsafe { ibv_free_device_list(self.0.get()) }
    }
}

/// # Safety
/// The device is in a list, or open.
pub(super) unsafe fn name_of(device: *mut ibv_device) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(ibv_get_device_name(device)) }.to_string_lossy().into_owned()
}

impl Device {
    /// Empty also where the kernel has no RDMA at all.
    pub fn names() -> Vec<String> {
        List::new().map(|list| list.iter().map(|(name, _)| name).collect()).unwrap_or_default()
    }

    pub fn open(name: &str) -> Result<Arc<Self>> {
        let list = List::new()?;
        let missing = super::Failure { call: "ibv_open_device", errno: Errno::NODEV };
        let (_, device) = list.iter().find(|(found, _)| found == name).ok_or(missing)?;
        // SAFETY: the device is in the list.
        let opened = Self(Raw::new("ibv_open_device", unsafe { ibv_open_device(device) })?);
        never_block(opened.as_fd())?;
        Ok(Arc::new(opened))
    }

    pub(super) fn raw(&self) -> *mut ibv_context {
        self.0.get()
    }

    pub fn is_iwarp(&self) -> bool {
        // SAFETY: an open context has a device.
        unsafe { (*(*self.raw()).device).transport_type == ibv_transport_type::IBV_TRANSPORT_IWARP }
    }

    pub fn query(&self) -> Result<ibv_device_attr> {
        let mut attributes = ibv_device_attr::blank();
        // SAFETY: the context is open, and the call only fills the attributes.
        check("ibv_query_device", unsafe { ibv_query_device(self.raw(), &mut attributes) })?;
        Ok(attributes)
    }

    pub fn query_port(&self, port: u8) -> Result<ibv_port_attr> {
        let mut attributes = ibv_port_attr::blank();
        // SAFETY: as in `query`.
        check("ibv_query_port", unsafe { ___ibv_query_port(self.raw(), port, &mut attributes) })?;
        Ok(attributes)
    }

    pub fn pkey(&self, port: u8, index: u16) -> Result<PKey> {
        let mut pkey = 0;
        // SAFETY: as in `query`.
        check("ibv_query_pkey", unsafe {
            ibv_query_pkey(self.raw(), port, index.into(), &mut pkey)
        })?;
        Ok(PKey(u16::from_be(pkey)))
    }

    /// Those of every port that a route can name.
    pub fn gids(&self) -> Result<Vec<GidEntry>> {
        let mut entries: Vec<_> = (0..MOST_GIDS).map(|_| ibv_gid_entry::blank()).collect();
        let (table, bytes) = (entries.as_mut_ptr(), size_of::<ibv_gid_entry>());
        // SAFETY: the table has room for as many entries as the call is told.
        let count = unsafe { _ibv_query_gid_table(self.raw(), table, MOST_GIDS, 0, bytes) };
        check("ibv_query_gid_table", count.min(0) as i32)?;
        let convert = |entry: &ibv_gid_entry| {
            Some(GidEntry {
                port: entry.port_num.try_into().ok()?,
                index: entry.gid_index.try_into().ok().filter(|&index| index < u8::MAX)?,
                gid: super::attributes::gid_from(entry.gid),
                is_roce_v2: entry.gid_type == IBV_GID_TYPE_ROCE_V2,
            })
        };
        Ok(entries.iter().take(count as usize).filter_map(convert).collect())
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: every object made through it held it, and so is gone.
        unsafe { ibv_close_device(self.raw()) };
    }
}
