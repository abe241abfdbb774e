//! The messages that make and end a connection (12.6 and 12.10). "Local" is always the sender.

use super::PathInformation;
use crate::{Guid, PKey, Psn, QKey, Qpn, codes, layout};

codes! {
    /// Which message an MRA or a REJ is about.
    pub struct Subject(u8) {
        REQUEST = 0,
        REPLY = 1,
        OTHER = 2,
    }

    pub struct RejectReason(u16) {
        NO_RESOURCES = 3,
        TIMEOUT = 4,
        INVALID_ID = 6,
        INVALID_SERVICE = 8,
        INVALID_TRANSPORT = 9,
        STALE_CONNECTION = 10,
        INVALID_GID = 12,
        INVALID_ALTERNATE_GID = 18,
        INVALID_MTU = 26,
        CONSUMER = 28,
        VENDOR_OPTION = 35,
    }
}

layout! {
    /// REQ.
    pub struct Request[232] {
        local_id: u32 = (0, 32),
        service: u64 = (64, 64),
        local_adapter: Guid = (128, 64),
        local_qkey: QKey = (224, 32),
        local_queue_pair: Qpn = (256, 24),
        responder_resources: u8 = (280, 8),
        initiator_depth: u8 = (312, 8),
        remote_response_timeout: u8 = (344, 5),
        transport_type: u8 = (349, 2),
        flow_control: bool = (351, 1),
        /// The first that the sender expects to receive.
        starting_psn: Psn = (352, 24),
        local_response_timeout: u8 = (376, 5),
        retry_count: u8 = (381, 3),
        pkey: PKey = (384, 16),
        mtu: u8 = (400, 4),
        /// For the receiver's queue pair to use.
        rnr_retry_count: u8 = (405, 3),
        max_retries: u8 = (408, 4),
        shared_receive_queue: bool = (412, 1),
        extended_transport_type: u8 = (413, 3),
        primary: PathInformation = (416, 352),
        alternate: PathInformation = (768, 352),
        private_data: [u8; 92] = (1120, 736),
    }

    /// MRA: the message has arrived, and its answer will take longer.
    pub struct Receipt[232] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        subject: Subject = (64, 2),
        service_timeout: u8 = (72, 5),
    }

    /// REJ.
    pub struct Reject[232] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        subject: Subject = (64, 2),
        information_length: u8 = (72, 7),
        reason: RejectReason = (80, 16),
        information: [u8; 72] = (96, 576),
        private_data: [u8; 148] = (672, 1184),
    }

    /// REP.
    pub struct Reply[232] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        local_qkey: QKey = (64, 32),
        local_queue_pair: Qpn = (96, 24),
        local_end_to_end_context: Qpn = (128, 24),
        starting_psn: Psn = (160, 24),
        responder_resources: u8 = (192, 8),
        initiator_depth: u8 = (200, 8),
        target_ack_delay: u8 = (208, 5),
        /// Zero if the alternate path is accepted.
        failover_refused: u8 = (213, 2),
        flow_control: bool = (215, 1),
        rnr_retry_count: u8 = (216, 3),
        shared_receive_queue: bool = (219, 1),
        local_adapter: Guid = (224, 64),
        private_data: [u8; 196] = (288, 1568),
    }

    /// RTU.
    pub struct ReadyToUse[232] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        private_data: [u8; 224] = (64, 1792),
    }

    /// DREQ.
    pub struct DisconnectRequest[232] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        remote_queue_pair: Qpn = (64, 24),
        private_data: [u8; 220] = (96, 1760),
    }

    /// DREP.
    pub struct DisconnectReply[232] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        private_data: [u8; 224] = (64, 1792),
    }
}

impl Reject {
    /// A sender that gives up before it knows its peer's ID names its own adapter instead.
    pub fn adapter(&self) -> Option<Guid> {
        let bytes = self.information.first_chunk().filter(|_| self.reason == RejectReason::TIMEOUT);
        bytes.map(|&bytes| Guid(u64::from_be_bytes(bytes)))
    }

    pub fn set_adapter(&mut self, adapter: Guid) {
        self.information[..8].copy_from_slice(&adapter.0.to_be_bytes());
        self.information_length = 8;
    }
}

impl Reply {
    /// An XRC target's number travels in the field of the end-to-end context.
    pub fn queue_pair(&self, extended: bool) -> Qpn {
        if extended { self.local_end_to_end_context } else { self.local_queue_pair }
    }

    pub fn set_queue_pair(&mut self, number: Qpn, extended: bool) {
        *if extended { &mut self.local_end_to_end_context } else { &mut self.local_queue_pair } =
            number;
    }
}
