//! Subnet administration (IBA vol. 1, chapter 15): records, and the queries for them.

mod components;
mod multicast;
mod path;
mod records;

pub use components::{Filter, Record};
pub use multicast::{JoinState, MemberComponents, MemberRecord};
pub use path::{PathComponents, PathRecord, Rate, Selector};
pub use records::*;

use crate::mad::{Class, Header, Mad, Method, Part, SaHeader};

/// Where the first record lies in a MAD.
pub const DATA_OFFSET: usize = 56;

/// The statuses that belong to this class.
pub mod status {
    use crate::mad::Status;

    pub const NO_RESOURCES: Status = Status(0x100);
    pub const INVALID_REQUEST: Status = Status(0x200);
    pub const NO_RECORDS: Status = Status(0x300);
    pub const TOO_MANY_RECORDS: Status = Status(0x400);
    pub const INVALID_GID: Status = Status(0x500);
    pub const INSUFFICIENT_COMPONENTS: Status = Status(0x600);
    pub const DENIED: Status = Status(0x700);
}

/// A request about the records that agree with `record` in the components of the mask.
pub fn request<R: Record + Part>(
    method: Method,
    record: &R,
    component_mask: u64,
    transaction: u64,
) -> Mad {
    Mad::new(Header::new(Class::SUBNET_ADMINISTRATION, method, R::ID, transaction))
        .with(&SaHeader { component_mask, ..SaHeader::default() })
        .with(record)
}

/// The records in a whole response to `GetTable`.
pub fn table<R: Record>(message: &[u8]) -> impl Iterator<Item = R> {
    let stride = usize::from(Mad::from_prefix(message).get::<SaHeader>().attribute_offset) * 8;
    let data = message.get(DATA_OFFSET..).filter(|_| stride > 0).unwrap_or_default();
    data.chunks_exact(stride.max(1)).filter_map(|bytes| R::parse(bytes).ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mad::smp::PortInfo;
    use crate::{Layout, Lid, PKey};

    #[test]
    fn a_path_record_has_the_standard_layout() {
        let mut bytes = [0; 64];
        bytes[40..57].copy_from_slice(&[
            0, 2, 0, 1, 0, 0, 0x07, 0x40, 0, 0x81, 0xff, 0xff, 0, 3, 0x85, 0x90, 0x92,
        ]);
        let path = PathRecord {
            destination_lid: Lid(2),
            source_lid: Lid(1),
            flow_label: 7,
            hop_limit: 64,
            reversible: true,
            path_count: 1,
            pkey: PKey::DEFAULT,
            service_level: 3,
            mtu_selector: Selector::EXACTLY,
            mtu: 5,
            rate_selector: Selector::EXACTLY,
            rate: Rate::at_most(100_000),
            packet_life_selector: Selector::EXACTLY,
            packet_life: 18,
            ..PathRecord::default()
        };
        assert_eq!(PathRecord::parse(&bytes), Ok(path));
        assert_eq!(path.to_bytes(), bytes);
    }

    #[test]
    fn components_are_numbered_as_in_the_standard() {
        fn selects<R: Record + Default>(component: u32, record: R) -> bool {
            let filter = |mask| Filter::new(&record, mask).admits(&R::default());
            !filter(1 << component) && filter(!(1 << component))
        }
        let port = |info| PortRecord { info, ..PortRecord::default() };
        assert!(selects(7, port(PortInfo { capability_mask: 2, ..PortInfo::default() })));
        assert!(selects(57, port(PortInfo { extended_speed_enabled: 1, ..PortInfo::default() })));
        assert!(selects(13, PathRecord { pkey: PKey(1), ..PathRecord::default() }));
        assert!(selects(
            16,
            MemberRecord { join_state: JoinState::FULL, ..MemberRecord::default() }
        ));
        assert!(selects(36, ServiceRecord { data64: [0, 1], ..ServiceRecord::default() }));
        assert!(selects(3, MulticastTableRecord { block: 1, ..MulticastTableRecord::default() }));
        assert_eq!(PathComponents::PKEY.bits(), 1 << 13);
    }
}
