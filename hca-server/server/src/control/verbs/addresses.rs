//! Address handles.

use softib_hca_protocol::queues::Route;
use softib_hca_protocol::{
    AddressAttributes, AddressHandle, CreateAddress, CreatedAddress, ModifyAddress, ObjectKind,
    QueryAddress, Refusal, rules,
};
use softib_ipc::field;

use crate::control::ledger::{Uses, number_of};
use crate::control::turn::Turn;
use crate::state::Address;

impl Turn<'_> {
    pub fn create_address(&mut self, call: &CreateAddress) -> Result<CreatedAddress, Refusal> {
        let domain = self.owned(call.domain)?.key;
        let route = self.checked_route(&call.route)?;
        let row = Address { domain: domain.to_bits(), route };
        let key = self.insert(&self.state.addresses, &row, "address handles")?;
        let held = self.make(ObjectKind::Address, key, Uses::domain(domain))?;
        Ok(CreatedAddress { handle: AddressHandle(held.handle.to_bits()), number: number_of(key) })
    }

    pub fn query_address(&mut self, call: &QueryAddress) -> Result<AddressAttributes, Refusal> {
        let held = self.owned(call.address)?;
        let route = self.state.addresses.get(held.row()).unwrap_or_default().route;
        Ok(AddressAttributes { domain: self.domain_of(&held.record), route })
    }

    pub fn modify_address(&mut self, call: &ModifyAddress) -> Result<(), Refusal> {
        let (held, route) = (self.owned(call.address)?, self.checked_route(&call.route)?);
        self.state.addresses.set_field(self.step, held.row(), field!(Address, route), &route);
        Ok(())
    }

    fn checked_route(&self, route: &Route) -> Result<Route, Refusal> {
        self.fabric.judge(self.open_adapter()?, |adapter| rules::checked_route(adapter, route))
    }
}
