//! Fabrics and their hosts.

mod faults;
mod host;
mod private;

use std::sync::{Arc, OnceLock};

pub use faults::Injected;
pub use host::Host;
use private::Holder;
pub use private::PrivateFabric;
use softib_runtime::{Hosts, Location, Logbook, Record};

use crate::Result;

/// A running fabric. Clones share it.
#[derive(Clone)]
pub struct Fabric(Arc<Shared>);

struct Shared {
    location: Location,
    hosts: Hosts,
    logbook: OnceLock<Logbook>,
    _holder: Option<Holder>,
}

impl Fabric {
    /// The fabric that `$SOFTIB_FABRIC` names, else the user's default one.
    pub fn current() -> Result<Self> {
        Self::at(Location::current())
    }

    pub fn at(location: Location) -> Result<Self> {
        Self::held_by(location, None)
    }

    /// Starts a fabric of this process's own, with `host1` and `host2` on one switch. It ends with
    /// the last handle to it or to anything in it, or with the process.
    pub fn private() -> Result<Self> {
        PrivateFabric::new().start()
    }

    fn held_by(location: Location, holder: Option<Holder>) -> Result<Self> {
        let hosts = location.hosts()?;
        Ok(Self(Arc::new(Shared { location, hosts, logbook: OnceLock::new(), _holder: holder })))
    }

    /// Its place on the machine, through which its supervisor is reached.
    pub fn location(&self) -> &Location {
        &self.0.location
    }

    pub fn hosts(&self) -> impl Iterator<Item = Host> {
        self.0.hosts.iter().map(|host| Host::new(self, host))
    }

    /// The host with this name or address.
    pub fn host(&self, name: &str) -> Result<Host> {
        Ok(Host::new(self, self.0.hosts.find(name)?))
    }

    /// The host that `$SOFTIB_HOST` names, else the first.
    pub fn current_host(&self) -> Result<Host> {
        Ok(Host::new(self, self.0.hosts.current()?))
    }

    /// The recent explanations, oldest first, as `softib why` prints them.
    pub fn explanations(&self) -> Result<Vec<Record>> {
        Ok(self.logbook()?.records())
    }

    #[doc(hidden)]
    pub fn logbook(&self) -> Result<&Logbook> {
        if let Some(logbook) = self.0.logbook.get() {
            return Ok(logbook);
        }
        let opened = self.location().logbook()?;
        Ok(self.0.logbook.get_or_init(|| opened))
    }
}

impl std::fmt::Debug for Fabric {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Fabric").field(&self.location().directory()).finish()
    }
}
