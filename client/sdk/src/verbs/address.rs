//! Where a queue pair is, and handles for the way there.

use std::sync::Arc;

use softib_hca_protocol::queues::Route;
use softib_hca_protocol::{AddressHandle, CreateAddress, ModifyAddress, QueryAddress};
use softib_wire::{Gid, Lid, Psn, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::object::{Owned, resource};
use super::{Context, ProtectionDomain, Resource};
use crate::Result;

const HOP_LIMIT: u8 = 64;

/// What one end tells the other, by any means, so that the other can connect or send to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Endpoint {
    pub gid: Gid,
    /// Of the queue pair or the end-to-end context.
    pub number: Qpn,
    /// The first sequence number that this end sends.
    pub psn: Psn,
    /// Zero on Ethernet, which has only GIDs.
    pub lid: Lid,
    pub port: u8,
    /// The place of `gid` in its port's table.
    pub gid_index: u8,
}

impl Endpoint {
    pub const BYTES: usize = size_of::<Self>();

    pub(super) fn new(context: &Context, port: u8, number: Qpn) -> Result<Self> {
        let attributes = context.query_port(port)?;
        let gid = attributes.gids.first().copied().unwrap_or_default();
        Ok(Self { gid, number, psn: Psn(0), lid: attributes.lid, port, gid_index: 0 })
    }

    /// The way from this end to `peer`: by LID if it has one, and else by GID.
    pub fn route_to(&self, peer: &Self) -> Route {
        if peer.lid == Lid(0) {
            return self.global_route(peer.gid, peer.lid);
        }
        Route { destination_lid: peer.lid, port: self.port, ..Route::default() }
    }

    /// The way from this end to a port or a multicast group, with a global route header.
    pub fn global_route(&self, gid: Gid, lid: Lid) -> Route {
        Route {
            destination_gid: gid,
            destination_lid: lid,
            port: self.port,
            global: 1,
            source_gid_index: self.gid_index,
            hop_limit: HOP_LIMIT,
            ..Route::default()
        }
    }

    /// For a peer of the same byte order.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        zerocopy::transmute!(self)
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        zerocopy::transmute!(bytes)
    }
}

/// An address handle: the route of a datagram.
#[derive(Clone, Debug)]
pub struct Address(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    owned: Owned<AddressHandle>,
    number: u32,
    _domain: ProtectionDomain,
}

resource!(Address, |this| &this.0.owned.context, this.0.owned.handle);

impl ProtectionDomain {
    pub fn address(&self, route: Route) -> Result<Address> {
        let created = self.context().raw().call(CreateAddress { domain: self.handle(), route })?;
        let owned = Owned::new(self.context(), created.handle);
        Ok(Address(Arc::new(Shared { owned, number: created.number, _domain: self.clone() })))
    }
}

impl Address {
    /// What raw work requests call it.
    pub fn number(&self) -> u32 {
        self.0.number
    }

    pub fn query(&self) -> Result<Route> {
        Ok(self.context().raw().call(QueryAddress { address: self.0.owned.handle })?.route)
    }

    pub fn modify(&self, route: Route) -> Result<()> {
        self.context().raw().call(ModifyAddress { address: self.0.owned.handle, route })
    }
}
