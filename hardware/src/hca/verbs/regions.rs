//! Regions and windows. The server registers its own mapping of a client's segment under the
//! client's addresses, so the adapter moves the very pages that the client uses.

use softib_hca_protocol::queues::Access;
use softib_hca_protocol::{
    CreateWindow, Features, Memory, ObjectKind, ProtectionDomainHandle, QueryRegion, QueryWindow,
    Refusal, RegionAttributes, RegionHandle, RegionRange, RegisterRegion, ReregisterRegion,
    SyncRegions, WindowAttributes, WindowHandle, WindowKind, rules,
};
use softib_ipc::memory::SharedMemory;

use crate::hca::Turn;
use crate::hca::dispatch::only_simulated;
use crate::hca::ledger::Draft;
use crate::hca::relay::{Extent, Region, Window};
use crate::hca::turn::no_descriptors;
use crate::{Id, system};

impl Turn<'_> {
    pub fn register_region(&mut self, call: &RegisterRegion) -> Result<RegionAttributes, Refusal> {
        let (domain, extent) = (self.owned(call.domain)?, self.extent(&call.memory, call.iova)?);
        let (id, region) = (self.ledger.new_id(), self.region(domain, extent, call.access)?);
        self.admit(id, ObjectKind::Region, Draft::using([domain, region.extent.segment]))?;
        self.relay.targets.insert_region(id, region);
        Ok(self.region_attributes(id))
    }

    /// A failed `ibv_rereg_mr` can leave its region unusable, so a new region takes the old one's place.
    pub fn reregister_region(
        &mut self,
        call: &ReregisterRegion,
    ) -> Result<RegionAttributes, Refusal> {
        let id = self.owned(call.region)?;
        let old = &self.relay.targets.regions[&id];
        let domain = call.domain.map_or(Ok(old.domain), |domain| self.owned(domain))?;
        let extent =
            call.memory.map_or(Ok(old.extent.clone()), |memory| self.extent(&memory, call.iova))?;
        let region = self.region(domain, extent, call.access.unwrap_or(old.access))?;
        self.deregister(id)?;
        self.ledger.revise(id, |record| record.uses = vec![domain, region.extent.segment]);
        self.relay.targets.remove_region(id);
        self.relay.targets.insert_region(id, region);
        Ok(self.region_attributes(id))
    }

    pub fn query_region(&mut self, call: &QueryRegion) -> Result<RegionAttributes, Refusal> {
        Ok(self.region_attributes(self.owned(call.region)?))
    }

    /// An adapter's memory is coherent with the processor's, so there is nothing to wait for.
    pub fn sync_regions(&mut self, call: &SyncRegions) -> Result<(), Refusal> {
        call.ranges.iter().try_for_each(|&RegionRange { key, iova, length }| {
            let is_own =
                |region: &&Region| self.ledger.records[&region.domain].holder == self.caller;
            let region = self.relay.targets.region_with_key(key).filter(is_own);
            let covers = region.is_some_and(|Region { extent, .. }| {
                let end = iova.checked_sub(extent.iova).and_then(|start| start.checked_add(length));
                end.is_some_and(|end| end <= extent.memory.len() as u64)
            });
            let problem = format!("is the lkey of no region with {length} bytes at {iova:#x}");
            if covers { Ok(()) } else { Err(Refusal::BadKey { key, problem }) }
        })
    }

    /// Takes a region, if that is what `id` names, off the adapter. Only the adapter knows whether
    /// windows are bound to it.
    pub fn deregister(&mut self, id: Id) -> Result<(), Refusal> {
        let Some(region) = self.relay.targets.regions.get_mut(&id) else { return Ok(()) };
        region.device.deregister().map_err(|failure| {
            match region.access.contains(Access::WINDOW_BIND) {
                true => Refusal::InUse { kind: ObjectKind::Region, users: 1 },
                false => failure.into(),
            }
        })
    }

    pub fn create_window(&mut self, call: &CreateWindow) -> Result<WindowAttributes, Refusal> {
        let feature = match call.kind {
            WindowKind::Type1 => Features::WINDOWS,
            WindowKind::Type2 => Features::WINDOWS_TYPE_2B,
        };
        rules::require(self.around.model.attributes.features, feature)?;
        let (id, domain) = (self.ledger.new_id(), self.owned(call.domain)?);
        self.provide_blank_region(domain)?;
        let device = system::Window::new(&self.relay.targets.domains[&domain].device, call.kind)?;
        self.admit(id, ObjectKind::Window, Draft::using([domain]))?;
        self.relay
            .targets
            .insert_window(id, Window { key: device.first_key, device, domain, is_bound: false });
        Ok(self.window_attributes(id))
    }

    pub fn query_window(&mut self, call: &QueryWindow) -> Result<WindowAttributes, Refusal> {
        Ok(self.window_attributes(self.owned(call.window)?))
    }

    fn extent(&self, memory: &Memory, iova: Option<u64>) -> Result<Extent, Refusal> {
        let extent = match *memory {
            Memory::Segment { address, length, placement } => {
                Refusal::check_range(
                    "length",
                    length,
                    1..=self.around.model.limits().region_bytes,
                )?;
                let memory = self.place_with(placement, length as usize, Ok)?;
                Extent { memory, segment: placement.segment, iova: address }
            }
            Memory::SameAs(region) => {
                self.relay.targets.regions[&self.owned(region)?].extent.clone()
            }
            Memory::Buffers(_) => return Err(only_simulated("regions of several buffers")),
            Memory::Range { .. } | Memory::PartlySegment { .. } | Memory::AddressSpace => {
                return Err(only_simulated("memory that the SDK did not allocate"));
            }
        };
        Ok(Extent { iova: iova.unwrap_or(extent.iova), ..extent })
    }

    fn region(&self, domain: Id, mut extent: Extent, access: Access) -> Result<Region, Refusal> {
        let access = rules::region_access(self.around.model.attributes.features, access)?;
        if access.contains(Access::ZERO_BASED) {
            extent.iova = 0;
        }
        let within = &self.relay.targets.domains[&domain].device;
        let rights = access - Access::ZERO_BASED;
        let device = system::Region::new(within, extent.memory.clone(), extent.iova, rights)?;
        Ok(Region { device, domain, extent, access })
    }

    fn provide_blank_region(&mut self, domain: Id) -> Result<(), Refusal> {
        if let Some(domain) =
            self.relay.targets.domains.get_mut(&domain).filter(|it| it.blank.is_none())
        {
            let (memory, _) = SharedMemory::create("softib-blank", 1).map_err(no_descriptors)?;
            domain.blank =
                Some(system::Region::new(&domain.device, memory, 0, Access::WINDOW_BIND)?);
        }
        Ok(())
    }

    fn region_attributes(&self, id: Id) -> RegionAttributes {
        let Region { device, domain, extent, access } = &self.relay.targets.regions[&id];
        RegionAttributes {
            handle: RegionHandle(self.handle_of(id)),
            domain: ProtectionDomainHandle(self.handle_of(*domain)),
            local_key: device.local_key,
            remote_key: device.remote_key,
            iova: extent.iova,
            length: extent.memory.len() as u64,
            access: *access,
            valid: true,
        }
    }

    fn window_attributes(&self, id: Id) -> WindowAttributes {
        let window = &self.relay.targets.windows[&id];
        WindowAttributes {
            handle: WindowHandle(self.handle_of(id)),
            domain: ProtectionDomainHandle(self.handle_of(window.domain)),
            kind: window.device.kind,
            remote_key: window.key,
            bound: window.is_bound,
        }
    }
}
