//! The 32-bit handles by which libibverbs names a context's objects.

use rustc_hash::FxHashMap;
use softib_sdk::protocol::{
    AddressHandle, ProtectionDomainHandle, RegionHandle, WindowHandle, XrcDomainHandle,
};
use softib_sdk::raw;

use crate::process::Process;
use crate::{Errno, Result};

/// A queue's handle is its place in one of the [`Process`]'s slabs, where the data path finds it.
/// An address handle's is its number on the adapter.
#[derive(Default)]
pub struct Objects {
    pub domains: Handles<ProtectionDomainHandle>,
    pub xrc_domains: Handles<XrcDomainHandle>,
    pub addresses: Handles<AddressHandle>,
    pub regions: Handles<RegionHandle>,
    pub windows: Handles<WindowHandle>,
    pub completion_queues: Handles<raw::CompletionQueue>,
    pub shared_queues: Handles<raw::SharedReceiveQueue>,
    pub queue_pairs: Handles<raw::QueuePair>,
}

impl Objects {
    pub fn release_queues(&mut self) {
        let process = Process::current();
        self.queue_pairs.objects.drain().for_each(|(handle, _)| process.queue_pairs.remove(handle));
        self.shared_queues
            .objects
            .drain()
            .for_each(|(handle, _)| process.shared_queues.remove(handle));
        self.completion_queues
            .objects
            .drain()
            .for_each(|(handle, _)| process.completion_queues.remove(handle));
    }
}

pub struct Handles<T> {
    objects: FxHashMap<u32, T>,
    last: u32,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { objects: FxHashMap::default(), last: 0 }
    }
}

impl<T: Clone> Handles<T> {
    pub fn get(&self, handle: u32) -> Result<T> {
        self.objects.get(&handle).cloned().ok_or(Errno::INVAL)
    }

    pub fn add(&mut self, object: T) -> u32 {
        loop {
            self.last = self.last.wrapping_add(1);
            if !self.objects.contains_key(&self.last) {
                return self.add_as(self.last, object);
            }
        }
    }

    pub fn add_as(&mut self, handle: u32, object: T) -> u32 {
        self.objects.insert(handle, object);
        handle
    }

    /// Frees the handle, unless `destroy` fails.
    pub fn destroy(
        &mut self,
        handle: u32,
        destroy: impl FnOnce(T) -> softib_sdk::Result<()>,
    ) -> Result<T> {
        let object = self.get(handle)?;
        destroy(object.clone()).map_err(|error| error.errno())?;
        self.objects.remove(&handle);
        Ok(object)
    }
}
