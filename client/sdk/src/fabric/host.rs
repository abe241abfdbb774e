//! One simulated machine.

use std::net::Ipv4Addr;
use std::sync::Arc;

use softib_hca_protocol::{AdapterInfo, AddAdapter, Refusal, RemoveAdapter};
use softib_ipc::channel::{self, Protocol};
use softib_runtime::Explanation;

use crate::raw::Connection;
use crate::{Fabric, Result};

/// One of a fabric's hosts. A process may act on several.
#[derive(Clone, Debug)]
pub struct Host {
    fabric: Fabric,
    index: u32,
    name: Arc<str>,
    address: Ipv4Addr,
}

impl Host {
    pub(super) fn new(fabric: &Fabric, host: &softib_runtime::Host) -> Self {
        Self {
            fabric: fabric.clone(),
            index: host.index,
            name: host.name.as_str().into(),
            address: host.address(),
        }
    }

    /// The current host of the current fabric: where `softib run` or `softib exec` put the program.
    pub fn current() -> Result<Self> {
        Fabric::current()?.current_host()
    }

    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// Its place in the topology's order, from 0.
    pub fn index(&self) -> u32 {
        self.index
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    pub fn adapters(&self) -> Result<Vec<AdapterInfo>> {
        Connection::new(self)?.adapters()
    }

    /// The adapter with this name, or without one the first.
    pub fn adapter(&self, name: Option<&str>) -> Result<AdapterInfo> {
        let found = self.adapters()?.into_iter().find(|it| name.is_none_or(|name| it.name == name));
        found.ok_or_else(|| {
            Refusal::NoSuchAdapter { adapter: name.unwrap_or("at all").into() }.into()
        })
    }

    /// Plugs in an adapter, with every port cabled to a switch. It gets the next free name, unless
    /// one is given.
    pub fn add_adapter(&self, name: Option<&str>, ports: u8) -> Result<AdapterInfo> {
        Connection::new(self)?.call(AddAdapter {
            host: self.index,
            name: name.map(Into::into),
            ports,
        })
    }

    /// Unplugs an adapter. While it is open that takes `force`, and its users get a fatal event.
    pub fn remove_adapter(&self, name: &str, force: bool) -> Result<()> {
        Connection::new(self)?.call(RemoveAdapter { host: self.index, name: name.into(), force })
    }

    /// A channel to one of the fabric's servers, as a program on this host.
    #[doc(hidden)]
    pub fn connect<P: Protocol>(&self) -> Result<channel::Connection<P>> {
        Ok(channel::Connection::connect(&self.fabric.location().broker_socket(), self.index)?)
    }

    /// Writes down, for `softib why`, something that this process found wrong on this host.
    #[doc(hidden)]
    pub fn explain(&self, explanation: Explanation) {
        if let Ok(logbook) = self.fabric.logbook() {
            logbook.record(explanation.host(self.index).process(std::process::id()));
        }
    }
}
