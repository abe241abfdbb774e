//! The parts of DAT that the provider refuses, whatever the arguments. libdat2 exports none of them.

use softib_sdk::dat::Refusal;

use crate::{Code, refuse};

macro_rules! refused {
    ($($function:ident: $refusal:ident, $what:literal;)*) => {$(
        pub extern "C" fn $function() -> Code {
            refuse(Refusal::$refusal($what.into())).status().code()
        }
    )*};
}

refused! {
    endpoint_region: Unsupported, "a remote memory region for one endpoint";
    read_to_remote_region: Unsupported, "an RDMA read into a remote memory region";
    common_service_point: NotImplemented, "the common service point";
    send_with_invalidate: NotImplemented, "a send with invalidation";
    notifier_descriptor: NotImplemented, "a notification object with a descriptor";
}
