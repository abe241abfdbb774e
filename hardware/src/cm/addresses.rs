//! Binding, listening and resolving. The machine may have other adapters, which are kept out.

use std::net::SocketAddr;

use rustix::io::Errno;
use softib_cm_protocol::{
    Address, Details, EventKind, Family, IdOption, ListListeners, Listener, Refusal, ResolveAddress,
};

use super::dispatch::unsupported;
use super::{Manager, Result};
use crate::Id;
use crate::system::{self, Failure};

/// Linux's own default.
const MOST_BACKLOG: u32 = 1024;

impl Manager<'_> {
    pub fn set_option(&mut self, id: Id, option: IdOption) -> Result<()> {
        Ok(self.system_of(id).set_option(option).ok_or_else(|| unsupported("choice of path"))??)
    }

    pub fn bind(&mut self, id: Id, address: Address) -> Result<Details> {
        let address = self.socket_address(address)?;
        self.system_of(id).bind(address)?;
        self.own_details(id)
    }

    pub fn listen(&mut self, id: Id, backlog: u32) -> Result<Details> {
        let backlog = if backlog == 0 { MOST_BACKLOG } else { backlog.min(MOST_BACKLOG) };
        self.own_details(id)?;
        self.system_of(id).listen(MOST_BACKLOG)?;
        self.identifier(id).backlog.get_or_insert(backlog);
        self.own_details(id)
    }

    pub fn resolve_address(&mut self, id: Id, call: &ResolveAddress) -> Result<Details> {
        let destination = self.socket_address(call.destination)?;
        let is_unbound = self.system_of(id).details().local.family == Family::UNSPECIFIED;
        let own = self.adapter.address.filter(|_| is_unbound && destination.is_ipv4());
        let source = call.source.map(|source| self.socket_address(source)).transpose()?;
        let source = source.or(own.map(|own| (own, 0).into()));
        match self.system_of(id).resolve_address(source, destination) {
            // The kernel says at once that it has no route, where clients expect an event.
            Err(Failure { errno: errno @ (Errno::NETUNREACH | Errno::HOSTUNREACH), .. }) => {
                self.report(id, EventKind::ADDRESS_ERROR, errno);
            }
            outcome => outcome?,
        }
        self.own_details(id)
    }

    pub fn list_listeners(&self, filter: ListListeners) -> Vec<Listener> {
        let listeners = self.identifiers.values().filter(|it| it.backlog.is_some()).map(|it| {
            let Details { space, local: address, .. } = it.system.details();
            Listener { process: self.channels[&it.channel].process, space, address }
        });
        let matches = |it: &Listener| {
            filter.host.is_none_or(|host| host == it.process.host)
                && filter.port.is_none_or(|port| port == it.address.port())
        };
        listeners.filter(matches).take(ListListeners::MOST).collect()
    }

    /// Whether an identifier is tied to another adapter than the fabric's.
    pub fn is_foreign(&self, identifier: &system::Identifier) -> bool {
        identifier.adapter().is_some_and(|name| name != self.adapter.name)
    }

    fn own_details(&self, id: Id) -> Result<Details> {
        let system = &self.identifiers[&id].system;
        match system.details() {
            Details { local, .. } if self.is_foreign(system) => Err(Refusal::invalid(format!(
                "{local} belongs to another adapter than {}",
                self.adapter.name
            ))),
            details => Ok(details),
        }
    }

    /// As in a simulated fabric, 127.0.0.1 means this host; RoCE cannot reach it under that name.
    fn socket_address(&self, address: Address) -> Result<SocketAddr> {
        match (address.family, self.adapter.address) {
            (Family::INFINIBAND, _) => Err(unsupported("address family but IPv4 and IPv6")),
            (Family::IPV4, Some(own)) if address.is_localhost() => Ok((own, address.port()).into()),
            (family, _) => address.socket().ok_or(Refusal::UnknownFamily(family)),
        }
    }
}
