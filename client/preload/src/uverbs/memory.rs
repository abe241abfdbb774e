//! Domains, address handles, regions and windows.
#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;

use softib_sdk::protocol::queues::{Access, Route};
use softib_sdk::protocol::{
    CreateAddress, CreateProtectionDomain, CreateWindow, OpenXrcDomain, ProtectionDomainHandle,
    RegionAttributes, RegisterRegion, ReregisterRegion,
};
use softib_sdk::{Gid, Lid};

use super::{Command, Verbs};
use crate::abi::kernel::{self, RegionResponse, WindowResponse};
use crate::fabric::{OrErrno, invalid};
use crate::{Result, adoption, lock};

/// An adapter ignores those of `IBV_ACCESS_OPTIONAL_RANGE` that it does not know.
fn access(flags: u32) -> Access {
    const OPTIONAL: u32 = (1 << 30) - (1 << 20);
    Access::from_bits_retain(flags & !OPTIONAL) | Access::from_bits_truncate(flags)
}

impl Verbs {
    pub fn domain(&self, handle: u32) -> Result<ProtectionDomainHandle> {
        lock(&self.objects).domains.get(handle)
    }

    pub(super) fn create_domain(&self, command: &Command<'_>) -> Result<()> {
        let domain = self.context.call(CreateProtectionDomain).or_errno()?;
        command.respond(lock(&self.objects).domains.add(domain))
    }

    pub(super) fn destroy_domain(&self, command: &Command<'_>) -> Result<()> {
        lock(&self.objects)
            .domains
            .destroy(command.body()?, |domain| self.context.destroy(domain))
            .map(drop)
    }

    pub fn open_xrc_domain(
        &self,
        request: OpenXrcDomain,
        file: Option<BorrowedFd<'_>>,
    ) -> Result<u32> {
        let domain = self.context.open_xrc_domain(request, file).or_errno()?;
        Ok(lock(&self.objects).xrc_domains.add(domain))
    }

    pub fn close_xrc_domain(&self, handle: u32) -> Result<()> {
        lock(&self.objects)
            .xrc_domains
            .destroy(handle, |domain| self.context.destroy(domain))
            .map(drop)
    }

    pub(super) fn create_address(&self, command: &Command<'_>) -> Result<()> {
        let kernel::CreateAddress { pd_handle, attr: address, .. } = command.body()?;
        let route = Route {
            destination_gid: Gid(address.grh.dgid),
            flow_label: address.grh.flow_label,
            destination_lid: Lid(address.dlid),
            port: address.port_num,
            service_level: address.sl,
            source_path_bits: address.src_path_bits,
            static_rate: address.static_rate,
            global: address.is_global,
            source_gid_index: address.grh.sgid_index,
            hop_limit: address.grh.hop_limit,
            traffic_class: address.grh.traffic_class,
            reserved: [0; 2],
        };
        let created = self
            .context
            .call(CreateAddress { domain: self.domain(pd_handle)?, route })
            .or_errno()?;
        let handle = lock(&self.objects).addresses.add_as(created.number, created.handle);
        // Without a number of its own, the provider would look for an Ethernet neighbour.
        command.respond_with_provider_data(handle, [created.number, 0])
    }

    pub(super) fn destroy_address(&self, command: &Command<'_>) -> Result<()> {
        let destroy = |address| self.context.destroy(address);
        lock(&self.objects).addresses.destroy(command.body()?, destroy).map(drop)
    }

    pub(super) fn register_region(&self, command: &Command<'_>) -> Result<()> {
        let kernel::RegisterRegion { start, length, hca_va, pd_handle, access_flags, .. } =
            command.body()?;
        let (domain, access) = (self.domain(pd_handle)?, access(access_flags));
        softib_sdk::raw::catch_faults_of_copies();
        let iova = Some(hca_va).filter(|&iova| iova != start);
        let region = adoption::register(&self.context, (start, length), access, |memory| {
            // SAFETY: the memory is the program's, and `munmap` reports to the context.
            unsafe { self.context.register(RegisterRegion { domain, memory, iova, access }) }
                .or_errno()
        })?;
        let mr_handle = lock(&self.objects).regions.add(region.handle);
        command.respond(RegionResponse {
            mr_handle,
            lkey: region.local_key,
            rkey: region.remote_key,
        })
    }

    pub fn reregister_region(
        &self,
        handle: u32,
        domain: Option<u32>,
        range: Option<(u64, u64)>,
        access_flags: Option<u32>,
    ) -> Result<RegionAttributes> {
        let region = lock(&self.objects).regions.get(handle)?;
        let domain = domain.map(|domain| self.domain(domain)).transpose()?;
        let access = access_flags.map(access);
        let change = |memory| {
            let request = ReregisterRegion { region, domain, memory, iova: None, access };
            // SAFETY: as for a registration.
            unsafe { self.context.reregister(request) }.or_errno()
        };
        match range {
            Some(range) => {
                adoption::register(&self.context, range, access.unwrap_or_default(), |memory| {
                    change(Some(memory))
                })
            }
            None => change(None),
        }
    }

    pub(super) fn deregister_region(&self, command: &Command<'_>) -> Result<()> {
        let destroy = |region| self.context.destroy(region);
        let region = lock(&self.objects).regions.destroy(command.body()?, destroy)?;
        adoption::deregistered(&self.context, region);
        Ok(())
    }

    pub(super) fn create_window(&self, command: &Command<'_>) -> Result<()> {
        let kernel::CreateWindow { pd_handle, mw_type, .. } = command.body()?;
        let kind = mw_type.try_into().map_err(|_| invalid("type", mw_type))?;
        let window =
            self.context.call(CreateWindow { domain: self.domain(pd_handle)?, kind }).or_errno()?;
        let mw_handle = lock(&self.objects).windows.add(window.handle);
        command.respond(WindowResponse { mw_handle, rkey: window.remote_key })
    }

    pub(super) fn destroy_window(&self, command: &Command<'_>) -> Result<()> {
        lock(&self.objects)
            .windows
            .destroy(command.body()?, |window| self.context.destroy(window))
            .map(drop)
    }
}
