//! Paths, and the terms on which two ends connect over them.

use softib_hca_protocol::QueuePairKind;
use softib_wire::cm::PathInformation;
use softib_wire::sa::{PathRecord, Rate, Selector};
use softib_wire::{Gid, Lid, PKey, QKey, Qpn};

plain! {
    /// A path as seen from the local end. Rates, MTUs and times are in the standard's codes.
    pub struct Path {
        pub local_gid: Gid,
        pub remote_gid: Gid,
        pub flow_label: u32,
        pub local_lid: Lid,
        pub remote_lid: Lid,
        pub pkey: PKey,
        pub service_level: u8,
        pub traffic_class: u8,
        /// Above 1, packets carry a global route header.
        pub hop_limit: u8,
        pub mtu: u8,
        pub rate: u8,
        pub packet_lifetime: u8,
    }
}

impl Path {
    pub fn is_global(&self) -> bool {
        self.hop_limit > 1
    }

    /// The time for a packet and its acknowledgement: twice the lifetime.
    pub fn ack_timeout(&self) -> u8 {
        self.packet_lifetime.min(30) + 1
    }

    pub fn has_same_ends(&self, other: &Self) -> bool {
        let ends = |path: &Self| (path.local_gid, path.remote_gid, path.local_lid, path.remote_lid);
        ends(self) == ends(other)
    }

    /// As the subnet administrator would give it.
    pub fn record(&self) -> PathRecord {
        PathRecord {
            source_gid: self.local_gid,
            destination_gid: self.remote_gid,
            source_lid: self.local_lid,
            destination_lid: self.remote_lid,
            flow_label: self.flow_label,
            hop_limit: self.hop_limit,
            traffic_class: self.traffic_class,
            reversible: true,
            pkey: self.pkey,
            service_level: self.service_level,
            mtu_selector: Selector::EXACTLY,
            mtu: self.mtu,
            rate_selector: Selector::EXACTLY,
            rate: Rate(self.rate),
            packet_life_selector: Selector::EXACTLY,
            packet_life: self.packet_lifetime,
            ..PathRecord::default()
        }
    }

    /// What the peer is told.
    pub fn describe(&self) -> PathInformation {
        let lid = |lid| if self.is_global() && lid == Lid(0) { Lid::PERMISSIVE } else { lid };
        PathInformation {
            local_lid: lid(self.local_lid),
            remote_lid: lid(self.remote_lid),
            local_gid: self.local_gid,
            remote_gid: self.remote_gid,
            flow_label: self.flow_label,
            rate: self.rate,
            traffic_class: self.traffic_class,
            hop_limit: self.hop_limit,
            service_level: self.service_level,
            subnet_local: !self.is_global(),
            ack_timeout: self.ack_timeout(),
        }
    }

    /// The reverse of what the peer has described.
    pub fn from_peer(path: &PathInformation, pkey: PKey, mtu: u8) -> Self {
        let lid = |lid| if lid == Lid::PERMISSIVE { Lid(0) } else { lid };
        Self {
            local_gid: path.remote_gid,
            remote_gid: path.local_gid,
            flow_label: path.flow_label,
            local_lid: lid(path.remote_lid),
            remote_lid: lid(path.local_lid),
            pkey,
            service_level: path.service_level,
            traffic_class: path.traffic_class,
            hop_limit: path.hop_limit,
            mtu,
            rate: path.rate,
            packet_lifetime: path.ack_timeout.saturating_sub(1),
        }
    }
}

impl From<&PathRecord> for Path {
    fn from(record: &PathRecord) -> Self {
        Self {
            local_gid: record.source_gid,
            remote_gid: record.destination_gid,
            flow_label: record.flow_label,
            local_lid: record.source_lid,
            remote_lid: record.destination_lid,
            pkey: record.pkey,
            service_level: record.service_level,
            traffic_class: record.traffic_class,
            hop_limit: record.hop_limit,
            mtu: record.mtu,
            rate: record.rate.0,
            packet_lifetime: record.packet_life,
        }
    }
}

messages! {
    /// What an identifier connects. The numbers are those of `ibv_qp_type`.
    #[derive(Copy, num_enum::FromPrimitive)]
    #[repr(u8)]
    pub enum Transport {
        /// A listener in the IB port space that takes requests of every kind.
        #[num_enum(default)]
        Any = 0,
        Reliable = 2,
        Unreliable = 3,
        Datagram = 4,
        XrcSend = 9,
        XrcReceive = 10,
    }

    /// What one end tells the other. In an event, the depths are already the receiver's own.
    #[derive(Copy, Default)]
    pub struct Parameters {
        /// Ignored once a queue pair is lent.
        pub queue_pair: Qpn,
        /// For datagrams; zero is the port space's own key.
        pub qkey: QKey,
        /// Reads and atomics that this end serves at once.
        pub responder_resources: u8,
        /// Reads and atomics that this end issues at once.
        pub initiator_depth: u8,
        /// For both ends; only the active side's counts.
        pub retry_count: u8,
        /// For the peer's queue pair.
        pub rnr_retry_count: u8,
        pub flow_control: bool,
        pub shared_receive_queue: bool,
    }
}

impl Transport {
    /// The service type and its extension in a request.
    pub fn codes(self) -> (u8, u8) {
        match self {
            Self::Unreliable => (1, 0),
            Self::XrcSend | Self::XrcReceive => (3, 1),
            _ => (0, 0),
        }
    }

    /// The transport of the end that receives a request with these codes.
    pub fn requested_by(codes: (u8, u8)) -> Option<Self> {
        match codes {
            (0, _) => Some(Self::Reliable),
            (1, _) => Some(Self::Unreliable),
            (3, 1) => Some(Self::XrcReceive),
            _ => None,
        }
    }

    pub fn is_extended(self) -> bool {
        matches!(self, Self::XrcSend | Self::XrcReceive)
    }

    pub fn suits(self, kind: QueuePairKind) -> bool {
        self as u8 == kind as u8
    }
}

impl Parameters {
    /// With every value cut to its field on the wire.
    pub fn clamped(self) -> Self {
        Self {
            queue_pair: Qpn(self.queue_pair.0 & Qpn::MULTICAST.0),
            retry_count: self.retry_count.min(7),
            rnr_retry_count: self.rnr_retry_count.min(7),
            ..self
        }
    }
}
