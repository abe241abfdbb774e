//! The messages of connection management (IBA vol. 1, chapter 12 and annex A11).

mod connect;
mod ip;
mod lookup;
mod paths;

pub use connect::*;
pub use ip::*;
pub use lookup::*;
pub use paths::*;

use crate::attributes;
use crate::mad::{Attribute, BASE_VERSION, Class, Header, Mad, Method};

/// Why a MAD is no message of connection management.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("its {field} is {value:#x}; connection management uses {expected:#x}")]
    Header { field: &'static str, value: u8, expected: u8 },
    #[error("its attribute {0:#06x} is not a message of connection management")]
    Attribute(u16),
}

macro_rules! messages {
    ($($name:ident = $id:literal $short:literal,)*) => {
        attributes!(at 24; $($name = $id),*);

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Message {
            $($name($name),)*
        }

        impl Message {
            /// The standard's abbreviation.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => $short,)*
                }
            }

            fn parse(attribute: u16, mad: &Mad) -> Result<Self, Malformed> {
                match attribute {
                    $($name::ID => Ok(Self::$name(mad.get())),)*
                    other => Err(Malformed::Attribute(other)),
                }
            }

            fn emit(&self, header: Header) -> Mad {
                match self {
                    $(Self::$name(message) => {
                        Mad::new(Header { attribute: $name::ID, ..header }).with(message)
                    })*
                }
            }
        }
    };
}

messages! {
    Request = 0x10 "REQ",
    Receipt = 0x11 "MRA",
    Reject = 0x12 "REJ",
    Reply = 0x13 "REP",
    ReadyToUse = 0x14 "RTU",
    DisconnectRequest = 0x15 "DREQ",
    DisconnectReply = 0x16 "DREP",
    LookupRequest = 0x17 "SIDR_REQ",
    LookupReply = 0x18 "SIDR_REP",
    LoadAlternatePath = 0x19 "LAP",
    AlternatePathResponse = 0x1a "APR",
}

impl Message {
    /// The communication ID of the end that sent it.
    pub fn sender_id(&self) -> Option<u32> {
        self.ids().0
    }

    /// The communication ID of the end that it is for. A first message has none.
    pub fn receiver_id(&self) -> Option<u32> {
        self.ids().1
    }

    fn ids(&self) -> (Option<u32>, Option<u32>) {
        match *self {
            Self::Request(Request { local_id: id, .. })
            | Self::LookupRequest(LookupRequest { request_id: id, .. }) => (Some(id), None),
            Self::LookupReply(LookupReply { request_id, .. }) => (None, Some(request_id)),
            Self::Receipt(Receipt { local_id, remote_id, .. })
            | Self::Reject(Reject { local_id, remote_id, .. })
            | Self::Reply(Reply { local_id, remote_id, .. })
            | Self::ReadyToUse(ReadyToUse { local_id, remote_id, .. })
            | Self::DisconnectRequest(DisconnectRequest { local_id, remote_id, .. })
            | Self::DisconnectReply(DisconnectReply { local_id, remote_id, .. })
            | Self::LoadAlternatePath(LoadAlternatePath { local_id, remote_id, .. })
            | Self::AlternatePathResponse(AlternatePathResponse { local_id, remote_id, .. }) => {
                (Some(local_id), Some(remote_id))
            }
        }
    }

    /// The whole field: its sender's length is not on the wire.
    pub fn private_data(&self) -> &[u8] {
        match self {
            Self::Request(message) => &message.private_data,
            Self::Reject(message) => &message.private_data,
            Self::Reply(message) => &message.private_data,
            Self::ReadyToUse(message) => &message.private_data,
            Self::DisconnectRequest(message) => &message.private_data,
            Self::DisconnectReply(message) => &message.private_data,
            Self::LookupRequest(message) => &message.private_data,
            Self::LookupReply(message) => &message.private_data,
            Self::Receipt(_) | Self::LoadAlternatePath(_) | Self::AlternatePathResponse(_) => &[],
        }
    }
}

/// A message and the one field of its MAD header that varies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub transaction: u64,
    pub message: Message,
}

impl Packet {
    pub fn parse(mad: &Mad) -> Result<Self, Malformed> {
        let header = mad.header();
        let class = Class::COMMUNICATION;
        for (field, value, expected) in [
            ("base version", header.base_version, BASE_VERSION),
            ("class", header.class.0, class.0),
            ("class version", header.class_version, class.current_version()),
            ("method", header.method.0, Method::SEND.0),
        ] {
            if value != expected {
                return Err(Malformed::Header { field, value, expected });
            }
        }
        Ok(Self {
            transaction: header.transaction,
            message: Message::parse(header.attribute, mad)?,
        })
    }

    pub fn emit(&self) -> Mad {
        self.message.emit(Header::new(Class::COMMUNICATION, Method::SEND, 0, self.transaction))
    }

    /// `message` in this packet's transaction.
    pub fn answer(&self, message: Message) -> Self {
        Self { transaction: self.transaction, message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Guid, Lid, PKey, Psn, Qpn};

    fn mad(attribute: u8, fields: &[(usize, &[u8])]) -> Mad {
        let mut mad = Mad::from_prefix(&[1, 7, 2, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9, 0]);
        mad.0[17] = attribute;
        for (offset, bytes) in fields {
            mad.0[24 + offset..][..bytes.len()].copy_from_slice(bytes);
        }
        mad
    }

    fn check(mad: Mad, message: Message) {
        let packet = Packet { transaction: 9, message };
        assert_eq!(Packet::parse(&mad), Ok(packet));
        assert_eq!(packet.emit().0, mad.0);
    }

    #[test]
    fn a_request_has_the_standard_bytes() {
        let mut request = Request {
            local_id: 0x0102_0304,
            service: 0x0106_1d2f,
            local_adapter: Guid(5),
            local_queue_pair: Qpn(0xabcdef),
            responder_resources: 4,
            initiator_depth: 2,
            remote_response_timeout: 20,
            transport_type: 1,
            flow_control: true,
            starting_psn: Psn(0x123456),
            local_response_timeout: 20,
            retry_count: 6,
            pkey: PKey::DEFAULT,
            mtu: 5,
            rnr_retry_count: 7,
            max_retries: 15,
            shared_receive_queue: true,
            ..Request::default()
        };
        request.primary.local_lid = Lid(1);
        request.primary.remote_lid = Lid(2);
        request.primary.rate = 7;
        request.primary.service_level = 3;
        request.primary.subnet_local = true;
        request.primary.ack_timeout = 19;
        request.private_data[91] = 0xee;
        let fields: &[(usize, &[u8])] = &[
            (0, &[1, 2, 3, 4]),
            (12, &[0x01, 0x06, 0x1d, 0x2f]),
            (23, &[5]),
            (32, &[0xab, 0xcd, 0xef, 4, 0, 0, 0, 2, 0, 0, 0, 0xa3, 0x12, 0x34, 0x56, 0xa6]),
            (48, &[0xff, 0xff, 0x57, 0xf8, 0, 1, 0, 2]),
            (91, &[7, 0, 0, 0x38, 0x98]),
            (231, &[0xee]),
        ];
        check(mad(0x10, fields), Message::Request(request));
    }

    #[test]
    fn a_reject_has_the_standard_bytes() {
        let mut reject = Reject {
            local_id: 1,
            remote_id: 2,
            subject: Subject::OTHER,
            reason: RejectReason::TIMEOUT,
            ..Reject::default()
        };
        reject.set_adapter(Guid(6));
        reject.private_data[0] = 0xaa;
        assert_eq!(reject.adapter(), Some(Guid(6)));
        let fields: &[(usize, &[u8])] =
            &[(3, &[1]), (7, &[2, 0x80, 0x10, 0, 4]), (19, &[6]), (84, &[0xaa])];
        check(mad(0x12, fields), Message::Reject(reject));
    }

    #[test]
    fn other_versions_and_attributes_are_refused() {
        assert_eq!(Packet::parse(&mad(0x1b, &[])), Err(Malformed::Attribute(0x1b)));
        let mut old = mad(0x10, &[]);
        old.0[2] = 1;
        let refusal = Malformed::Header { field: "class version", value: 1, expected: 2 };
        assert_eq!(Packet::parse(&old), Err(refusal));
    }
}
