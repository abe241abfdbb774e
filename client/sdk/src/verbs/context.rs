//! An open adapter.

use std::sync::Arc;

use softib_hca_protocol::{
    AdapterAttributes, ModifyAdapter, ModifyPort, PortAttributes, QueryAdapter, QueryVector,
    VectorAttributes,
};

use super::Resource;
use crate::raw::{self, Events};
use crate::{Host, Result};

/// An open adapter. Clones share it, and it closes once they and all its objects are dropped.
#[derive(Clone, Debug)]
pub struct Context {
    events: Arc<Events>,
    raw: raw::Context,
}

impl Host {
    /// Opens the host's first adapter.
    pub fn open(&self) -> Result<Context> {
        Context::open(self, None)
    }

    pub fn open_adapter(&self, name: &str) -> Result<Context> {
        Context::open(self, Some(name))
    }
}

impl Context {
    fn open(host: &Host, name: Option<&str>) -> Result<Self> {
        let raw = raw::Context::open(host, host.adapter(name)?.guid)?;
        Ok(Self { events: Arc::new(raw.subscribe()?), raw })
    }

    #[inline]
    pub fn raw(&self) -> &raw::Context {
        &self.raw
    }

    pub fn host(&self) -> &Host {
        self.raw.host()
    }

    /// The adapter's name, features and limits, as they were when it was opened.
    pub fn attributes(&self) -> &AdapterAttributes {
        self.raw.attributes()
    }

    pub fn query(&self) -> Result<AdapterAttributes> {
        self.raw.call(QueryAdapter { adapter: self.attributes().info.guid })
    }

    pub fn modify(&self, changes: ModifyAdapter) -> Result<()> {
        self.raw.call(changes)
    }

    /// A port's state, with its GID and P_Key tables. Ports count from 1.
    pub fn query_port(&self, port: u8) -> Result<PortAttributes> {
        self.raw.query_port(port)
    }

    pub fn modify_port(&self, changes: ModifyPort) -> Result<()> {
        self.raw.call(changes)
    }

    pub fn query_vector(&self, vector: u32) -> Result<VectorAttributes> {
        self.raw.call(QueryVector { vector })
    }

    /// The events of the adapter, its ports and this context's objects, since it was opened.
    pub fn events(&self) -> &Events {
        &self.events
    }

    /// Refuses an object of another context.
    pub(super) fn check_holds(&self, object: &impl Resource) -> Result<()> {
        self.raw.check_holds(object.context().raw(), object.object())
    }
}
