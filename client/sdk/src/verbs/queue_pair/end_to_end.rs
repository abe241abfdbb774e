//! The connections that reliable datagrams travel through.

use std::sync::Arc;

use softib_hca_protocol::{
    CreateEndToEndContext, EndToEndContextHandle, ModifyEndToEndContext, QueryEndToEndContext,
    QueuePairKind, QueuePairState, QueuePairStatus,
};
use softib_wire::Qpn;

use super::{Changes, PathOptions, path};
use crate::verbs::object::{Owned, resource};
use crate::{DatagramDomain, Endpoint, Resource, Result};

/// One end of a reliable connection between two adapters, which all reliable-datagram queue pairs
/// of its domain share.
#[derive(Clone, Debug)]
pub struct EndToEndContext(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    owned: Owned<EndToEndContextHandle>,
    number: Qpn,
    _domain: DatagramDomain,
}

resource!(EndToEndContext, |this| &this.0.owned.context, this.0.owned.handle);

impl DatagramDomain {
    pub fn end_to_end_context(&self) -> Result<EndToEndContext> {
        let created = self
            .context()
            .raw()
            .call(CreateEndToEndContext { domain: self.handle(), user_data: 0 })?;
        let owned = Owned::new(self.context(), created.handle);
        Ok(EndToEndContext(Arc::new(Shared {
            owned,
            number: created.number,
            _domain: self.clone(),
        })))
    }
}

impl EndToEndContext {
    pub fn number(&self) -> Qpn {
        self.0.number
    }

    /// What a peer needs to connect to it, at the adapter's first port.
    pub fn endpoint(&self) -> Result<Endpoint> {
        self.endpoint_at(1)
    }

    pub fn endpoint_at(&self, port: u8) -> Result<Endpoint> {
        Endpoint::new(self.context(), port, self.number())
    }

    /// Takes it to RTS, with the default [`PathOptions`].
    pub fn connect(&self, peer: &Endpoint) -> Result<()> {
        self.connect_with(&self.endpoint()?, peer, &PathOptions::default())
    }

    /// The same, where this end has told its peer that it is `local`.
    pub fn connect_with(
        &self,
        local: &Endpoint,
        peer: &Endpoint,
        options: &PathOptions,
    ) -> Result<()> {
        let (kind, state) = (QueuePairKind::EndToEndContext, self.query()?.attributes.state);
        let attributes = options.attributes(self.context(), local, peer)?;
        path::moves(kind, state, QueuePairState::ReadyToSend, &attributes)
            .try_for_each(|changes| self.modify(changes))
    }

    pub fn modify(&self, changes: Changes) -> Result<()> {
        let Changes { mask, attributes } = changes;
        self.context().raw().call(ModifyEndToEndContext {
            context: self.0.owned.handle,
            mask,
            attributes,
        })
    }

    pub fn query(&self) -> Result<QueuePairStatus> {
        self.context().raw().call(QueryEndToEndContext { context: self.0.owned.handle })
    }
}
