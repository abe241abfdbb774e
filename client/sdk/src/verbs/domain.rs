//! Domains, which say what may be used with what.

use std::os::fd::AsFd;
use std::sync::Arc;

use softib_hca_protocol::{
    CreateDatagramDomain, CreateProtectionDomain, DatagramDomainHandle, OpenXrcDomain,
    ProtectionDomainHandle, XrcDomainHandle,
};

use super::Context;
use super::object::{Owned, resource};
use crate::Result;

macro_rules! domain {
    ($(#[$doc:meta])* $name:ident($handle:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name(Arc<Owned<$handle>>);

        impl $name {
            fn new(context: &Context, handle: $handle) -> Self {
                Self(Arc::new(Owned::new(context, handle)))
            }

            /// What the raw layer calls it.
            pub fn handle(&self) -> $handle {
                self.0.handle
            }
        }

        resource!($name, |this| &this.0.context, this.0.handle);
    };
}

domain! {
    /// A queue pair can use only the memory and the addresses of its own protection domain.
    ProtectionDomain(ProtectionDomainHandle)
}

domain! {
    /// Joins XRC receive queue pairs with the shared receive queues that they deliver to.
    XrcDomain(XrcDomainHandle)
}

domain! {
    /// Joins reliable-datagram queue pairs with the end-to-end contexts that they send through.
    DatagramDomain(DatagramDomainHandle)
}

impl Context {
    pub fn protection_domain(&self) -> Result<ProtectionDomain> {
        Ok(ProtectionDomain::new(self, self.raw().call(CreateProtectionDomain)?))
    }

    pub fn datagram_domain(&self) -> Result<DatagramDomain> {
        Ok(DatagramDomain::new(self, self.raw().call(CreateDatagramDomain)?))
    }

    /// An XRC domain of this context alone.
    pub fn xrc_domain(&self) -> Result<XrcDomain> {
        let request = OpenXrcDomain { create: true, exclusive: false };
        Ok(XrcDomain::new(self, self.raw().open_xrc_domain(request, None)?))
    }

    /// The XRC domain of a file, which every process that can open the file shares.
    pub fn shared_xrc_domain(&self, file: impl AsFd, how: OpenXrcDomain) -> Result<XrcDomain> {
        Ok(XrcDomain::new(self, self.raw().open_xrc_domain(how, Some(file.as_fd()))?))
    }
}
