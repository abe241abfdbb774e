//! Domains, which say what may be used with what, and address handles.

use super::{AddressHandle, ProtectionDomainHandle};
use crate::queues::Route;

messages! {
    #[derive(Copy)]
    pub struct CreateProtectionDomain;

    #[derive(Copy)]
    pub struct CreateDatagramDomain;

    /// Opens an XRC domain. If the request carries a descriptor, the domain belongs to that file,
    /// and whoever can open the file shares it; otherwise it is private, and `create` is required.
    #[derive(Copy)]
    pub struct OpenXrcDomain {
        /// Make the domain if the file has none, as `O_CREAT` does.
        pub create: bool,
        /// Refuse if the file has one, as `O_EXCL` does.
        pub exclusive: bool,
    }

    #[derive(Copy)]
    pub struct CreateAddress {
        pub domain: ProtectionDomainHandle,
        pub route: Route,
    }

    #[derive(Copy)]
    pub struct CreatedAddress {
        pub handle: AddressHandle,
        /// What work requests call it; never zero.
        pub number: u32,
    }

    #[derive(Copy)]
    pub struct QueryAddress {
        pub address: AddressHandle,
    }

    #[derive(Copy)]
    pub struct AddressAttributes {
        pub domain: ProtectionDomainHandle,
        pub route: Route,
    }

    #[derive(Copy)]
    pub struct ModifyAddress {
        pub address: AddressHandle,
        pub route: Route,
    }
}
