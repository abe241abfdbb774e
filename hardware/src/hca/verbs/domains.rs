//! Protection domains and address handles.

use softib_hca_protocol::queues::Route;
use softib_hca_protocol::{
    AddressAttributes, AddressHandle, CreateAddress, CreateProtectionDomain, CreatedAddress,
    ModifyAddress, ObjectKind, ProtectionDomainHandle, QueryAddress, Refusal, rules,
};

use crate::hca::Turn;
use crate::hca::ledger::Draft;
use crate::hca::relay::{Address, Domain};
use crate::routes::translate_route;
use crate::{Id, system};

impl Turn<'_> {
    pub fn create_protection_domain(
        &mut self,
        _: &CreateProtectionDomain,
    ) -> Result<ProtectionDomainHandle, Refusal> {
        let (id, device) = (self.ledger.new_id(), system::Domain::new(&self.around.model.device)?);
        let handle = self.admit(id, ObjectKind::ProtectionDomain, Draft::default())?;
        self.relay.targets.domains.insert(id, Domain { blank: None, device });
        Ok(ProtectionDomainHandle(handle))
    }

    pub fn create_address(&mut self, call: &CreateAddress) -> Result<CreatedAddress, Refusal> {
        let number = self.ledger.new_id();
        let address = self.address(self.owned(call.domain)?, &call.route)?;
        let handle = self.admit(number, ObjectKind::Address, Draft::using([address.domain]))?;
        self.relay.targets.addresses.insert(number, address);
        Ok(CreatedAddress { handle: AddressHandle(handle), number })
    }

    pub fn query_address(&mut self, call: &QueryAddress) -> Result<AddressAttributes, Refusal> {
        let Address { domain, route, .. } =
            self.relay.targets.addresses[&self.owned(call.address)?];
        Ok(AddressAttributes { domain: ProtectionDomainHandle(self.handle_of(domain)), route })
    }

    /// Verbs cannot change an address handle, so a new one takes over its number.
    pub fn modify_address(&mut self, call: &ModifyAddress) -> Result<(), Refusal> {
        let id = self.owned(call.address)?;
        let address = self.address(self.relay.targets.addresses[&id].domain, &call.route)?;
        self.relay.targets.addresses.insert(id, address);
        Ok(())
    }

    fn address(&self, domain: Id, route: &Route) -> Result<Address, Refusal> {
        let model = &self.around.model;
        let route = model.judge(|adapter| rules::checked_route(adapter, route))?;
        let device = system::Address::new(
            &self.relay.targets.domains[&domain].device,
            &translate_route(&model.adapter, route),
        )?;
        Ok(Address { device, domain, route })
    }
}
