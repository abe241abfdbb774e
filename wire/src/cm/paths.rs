//! Paths in requests, and the messages that load an alternate one later (12.8).

use crate::{Gid, Lid, Qpn, codes, layout};

codes! {
    pub struct AlternatePathStatus(u8) {
        LOADED = 0,
        INVALID_ID = 1,
        REJECTED = 3,
        SAME_AS_PRIMARY = 5,
        WRONG_QUEUE_PAIR = 6,
        INVALID_GID = 8,
    }
}

layout! {
    /// A path as its sender sees it.
    pub struct PathInformation[44] {
        local_lid: Lid = (0, 16),
        remote_lid: Lid = (16, 16),
        local_gid: Gid = (32, 128),
        remote_gid: Gid = (160, 128),
        flow_label: u32 = (288, 20),
        rate: u8 = (314, 6),
        traffic_class: u8 = (320, 8),
        hop_limit: u8 = (328, 8),
        service_level: u8 = (336, 4),
        subnet_local: bool = (340, 1),
        ack_timeout: u8 = (344, 5),
    }

    /// LAP. It has the fields of a [`PathInformation`], in other places.
    pub struct LoadAlternatePath[232] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        remote_queue_pair: Qpn = (96, 24),
        remote_response_timeout: u8 = (120, 5),
        local_lid: Lid = (160, 16),
        remote_lid: Lid = (176, 16),
        local_gid: Gid = (192, 128),
        remote_gid: Gid = (320, 128),
        flow_label: u32 = (448, 20),
        traffic_class: u8 = (472, 8),
        hop_limit: u8 = (480, 8),
        rate: u8 = (490, 6),
        service_level: u8 = (496, 4),
        subnet_local: bool = (500, 1),
        ack_timeout: u8 = (504, 5),
    }

    /// APR.
    pub struct AlternatePathResponse[232] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        status: AlternatePathStatus = (72, 8),
    }
}

impl PathInformation {
    /// A request without an alternate path has zeros in its place.
    pub fn is_present(&self) -> bool {
        self.local_lid != Lid(0) || self.local_gid != Gid::default()
    }
}

macro_rules! with_path_fields {
    ($type:ident from $path:expr $(, ..$rest:expr)?) => {
        $type {
            local_lid: $path.local_lid,
            remote_lid: $path.remote_lid,
            local_gid: $path.local_gid,
            remote_gid: $path.remote_gid,
            flow_label: $path.flow_label,
            rate: $path.rate,
            traffic_class: $path.traffic_class,
            hop_limit: $path.hop_limit,
            service_level: $path.service_level,
            subnet_local: $path.subnet_local,
            ack_timeout: $path.ack_timeout,
            $(..$rest)?
        }
    };
}

impl LoadAlternatePath {
    pub fn with_path(path: &PathInformation) -> Self {
        with_path_fields!(Self from path, ..Self::default())
    }

    pub fn path(&self) -> PathInformation {
        with_path_fields!(PathInformation from self)
    }
}
