//! The notices that a node's subnet management agent sends to its manager.

use softib_subnet::{Port, PortChanges, PortStatus};
use softib_wire::Lid;
use softib_wire::mad::smp::{DirectedRoute, ManagementKey};
use softib_wire::mad::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::node_type;
use crate::link::Arrival;

fn notice(port: Port<'_>, kind: NoticeType, trap: TrapNumber) -> Notice {
    Notice::generic(kind, node_type(port.node()), trap, port.lid())
}

/// What an end port's agent last saw of its node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Observation {
    status: PortStatus,
    /// A digest of the node's links; zero before the first look.
    links: u32,
}

impl Observation {
    pub fn of(port: Port<'_>) -> Self {
        Self { status: port.status(), links: port.node().link_history() as u32 | 1 }
    }

    /// The notices that the differences from `old` call for.
    pub fn notices_since(&self, old: &Self, port: Port<'_>) -> Vec<Notice> {
        let mut notices = Vec::new();
        if old.links == 0 {
            return notices;
        }
        let (changes, lid) = (self.status.changes_since(&old.status), port.lid());
        if port.node().is_switch() && self.links != old.links {
            let details = LinkStateDetails { switch_lid: lid };
            notices.push(
                notice(port, NoticeType::URGENT, TrapNumber::LINK_STATE_CHANGED)
                    .with_details(&details),
            );
        }
        if changes.intersects(PortChanges::CAPABILITIES | PortChanges::DESCRIPTION) {
            let description_changed = changes.contains(PortChanges::DESCRIPTION);
            let details = LocalChangeDetails {
                lid,
                other_changes: description_changed,
                description_changed,
                capability_mask: port.capability_mask(),
                capability_mask2: port.capability_mask2(),
            };
            notices.push(
                notice(port, NoticeType::INFORMATIONAL, TrapNumber::LOCAL_CHANGES)
                    .with_details(&details),
            );
        }
        if changes.contains(PortChanges::SYSTEM_GUID) {
            let details = SystemImageDetails { lid, system_image_guid: port.node().system_guid() };
            notices.push(
                notice(port, NoticeType::INFORMATIONAL, TrapNumber::SYSTEM_IMAGE_CHANGED)
                    .with_details(&details),
            );
        }
        notices
    }
}

/// About an SMP from `source` that showed the wrong M_Key.
pub fn bad_m_key(port: Port<'_>, source: Lid, request: &Mad) -> Notice {
    let header = request.header();
    let mut details = BadMKeyDetails {
        lid: source,
        method: header.method.0,
        attribute: header.attribute,
        modifier: header.modifier,
        m_key: request.get::<ManagementKey>().m_key,
        ..BadMKeyDetails::default()
    };
    if header.class == Class::SUBNET_DIRECTED_ROUTE {
        let route = DirectedRoute::of(request);
        let room = details.return_path.len();
        details.directed = true;
        details.directed_source_lid = route.lids.source;
        details.hop_count = route.hop_count.min(room as u8 - 1);
        details.path_truncated = details.hop_count < route.hop_count;
        details.return_path.copy_from_slice(&route.return_path[..room]);
    }
    notice(port, NoticeType::SECURITY, TrapNumber::BAD_M_KEY).with_details(&details)
}

/// About a packet that showed the wrong P_Key or Q_Key, as `trap` says.
pub fn bad_key(port: Port<'_>, trap: TrapNumber, key: u32, arrival: &Arrival) -> Notice {
    let details = BadKeyDetails {
        source_lid: arrival.address.lid,
        destination_lid: port.lid(),
        key,
        service_level: arrival.address.service_level,
        source_qpn: arrival.address.qpn,
        destination_qpn: arrival.wanted.qpn,
        ..BadKeyDetails::default()
    };
    notice(port, NoticeType::SECURITY, trap).with_details(&details)
}
