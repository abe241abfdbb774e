//! The objects that send requests name by a number or a key, and the domains that they are in.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use softib_hca_protocol::QueuePairKind;
use softib_hca_protocol::queues::{
    Access, Cause, KeyProblem, Route, SendHeader, SendOpcode, Side, Status,
};
use softib_ipc::memory::SharedMemory;

use crate::Id;
use crate::system::{self, Target};

#[derive(Default)]
pub struct Targets {
    pub domains: FxHashMap<Id, Domain>,
    pub addresses: FxHashMap<Id, Address>,
    pub regions: FxHashMap<Id, Region>,
    pub windows: FxHashMap<Id, Window>,
    regions_by_key: FxHashMap<u32, Id>,
    windows_by_index: FxHashMap<u32, Id>,
}

pub struct Domain {
    pub device: Arc<system::Domain>,
    /// What an unbinding names, since some libraries look at the region of every bind.
    pub blank: Option<system::Region>,
}

pub struct Address {
    pub device: Arc<system::Address>,
    pub domain: Id,
    pub route: Route,
}

/// Bytes of a segment, and what work requests call the first.
#[derive(Clone)]
pub struct Extent {
    pub memory: SharedMemory,
    pub segment: Id,
    pub iova: u64,
}

pub struct Region {
    pub device: system::Region,
    pub domain: Id,
    pub extent: Extent,
    pub access: Access,
}

/// Its key and state are those after the last request that has completed.
pub struct Window {
    pub device: system::Window,
    pub domain: Id,
    pub key: u32,
    pub is_bound: bool,
}

/// What is left to do when a request has succeeded.
pub(super) enum Sequel {
    Nothing,
    /// An address handle must outlast the requests that name it.
    Release(#[expect(dead_code, reason = "it is only kept")] Arc<system::Address>),
    Bind {
        key: u32,
        is_bound: bool,
    },
    Invalidate(u32),
}

/// The part of a key that a bind does not change.
fn index_of(key: u32) -> u32 {
    key >> u8::BITS
}

impl Targets {
    pub fn insert_region(&mut self, id: Id, region: Region) {
        self.regions_by_key.insert(region.device.local_key, id);
        self.regions.insert(id, region);
    }

    pub fn remove_region(&mut self, id: Id) {
        self.regions.remove(&id).map(|region| self.regions_by_key.remove(&region.device.local_key));
    }

    pub fn region_with_key(&self, local_key: u32) -> Option<&Region> {
        self.regions.get(self.regions_by_key.get(&local_key)?)
    }

    pub fn insert_window(&mut self, id: Id, window: Window) {
        self.windows_by_index.insert(index_of(window.key), id);
        self.windows.insert(id, window);
    }

    pub fn remove_window(&mut self, id: Id) {
        self.windows
            .remove(&id)
            .map(|window| self.windows_by_index.remove(&index_of(window.device.first_key)));
    }

    /// Finds what a request of a queue pair in `domain` names, or tells how it fails.
    pub(super) fn of_request(
        &self,
        kind: QueuePairKind,
        domain: Id,
        header: &SendHeader,
        opcode: SendOpcode,
    ) -> Result<(Target<'_>, Sequel), (Status, Cause)> {
        match opcode {
            _ if kind == QueuePairKind::UnreliableDatagram => {
                let address = self.addresses.get(&header.handle).filter(|it| it.domain == domain);
                let address = address
                    .ok_or((Status::LocalOperation, Cause::BadAddressHandle(header.handle)))?;
                Ok((Target::Datagram(&address.device), Sequel::Release(address.device.clone())))
            }
            SendOpcode::BindWindow => self.of_bind(domain, header),
            SendOpcode::LocalInvalidate => {
                Ok((Target::Connection, Sequel::Invalidate(header.immediate)))
            }
            _ => Ok((Target::Connection, Sequel::Nothing)),
        }
    }

    fn of_bind(
        &self,
        domain: Id,
        header: &SendHeader,
    ) -> Result<(Target<'_>, Sequel), (Status, Cause)> {
        let unknown = |key| {
            (
                Status::WindowBind,
                Cause::Key { side: Side::Local, key, problem: KeyProblem::Unknown },
            )
        };
        let old_key = header.remote_key;
        let key = header.immediate;
        let is_bound = header.described().0 != 0;
        let window = self.windows_by_index.get(&index_of(old_key)).map(|id| &self.windows[id]);
        let window = window
            .filter(|it| it.domain == domain && index_of(key) == index_of(old_key))
            .ok_or(unknown(old_key))?;
        let region = match is_bound {
            true => self
                .region_with_key(header.handle)
                .filter(|it| it.domain == domain)
                .map(|it| &it.device),
            false => self.domains[&domain].blank.as_ref(),
        };
        Ok((
            Target::Window(&window.device, region.ok_or(unknown(header.handle))?),
            Sequel::Bind { key, is_bound },
        ))
    }

    pub(super) fn follow(&mut self, sequel: Sequel) {
        let (key, is_bound) = match sequel {
            Sequel::Nothing | Sequel::Release(_) => return,
            Sequel::Bind { key, is_bound } => (key, is_bound),
            Sequel::Invalidate(key) => (key, false),
        };
        if let Some(window) =
            self.windows_by_index.get(&index_of(key)).and_then(|id| self.windows.get_mut(id))
        {
            (window.key, window.is_bound) = (key, is_bound);
        }
    }
}
