//! Service ID resolution (12.11): which datagram queue pair offers a service.

use crate::{PKey, QKey, Qpn, codes, layout};

codes! {
    pub struct LookupStatus(u8) {
        FOUND = 0,
        UNSUPPORTED = 1,
        REJECTED = 2,
    }
}

layout! {
    /// SIDR_REQ.
    pub struct LookupRequest[232] {
        request_id: u32 = (0, 32),
        pkey: PKey = (32, 16),
        service: u64 = (64, 64),
        private_data: [u8; 216] = (128, 1728),
    }

    /// SIDR_REP.
    pub struct LookupReply[232] {
        request_id: u32 = (0, 32),
        status: LookupStatus = (32, 8),
        queue_pair: Qpn = (64, 24),
        service: u64 = (96, 64),
        qkey: QKey = (160, 32),
        private_data: [u8; 136] = (768, 1088),
    }
}
