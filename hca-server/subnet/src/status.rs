//! Snapshots of a port, whose differences are events and traps.
//!
//! A server that keeps the last snapshot in its stored state, and replaces it in the step that
//! queues the events, reports each change exactly once.

use softib_wire::Lid;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::layout::{get, node, port, port_tables};
use crate::{Port, PortState};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct PortStatus {
    link_transitions: u32,
    reregistrations: u32,
    capabilities: u32,
    pkeys: u32,
    gids: u32,
    description: u32,
    system_guid: u32,
    lid: Lid,
    sm_lid: Lid,
    lmc: u8,
    sm_service_level: u8,
    state: u8,
    present: u8,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct PortChanges: u16 {
        /// The port was active and has not stayed so. Report this before `BECAME_ACTIVE`.
        const LEFT_ACTIVE = 1;
        const BECAME_ACTIVE = 1 << 1;
        /// The link went up or down, or both.
        const LINK = 1 << 2;
        const LID = 1 << 3;
        const MANAGER = 1 << 4;
        const PKEYS = 1 << 5;
        const GIDS = 1 << 6;
        const REREGISTER = 1 << 7;
        const CAPABILITIES = 1 << 8;
        const DESCRIPTION = 1 << 9;
        const SYSTEM_GUID = 1 << 10;
        const UNPLUGGED = 1 << 11;
    }
}

impl PortStatus {
    pub fn changes_since(&self, old: &Self) -> PortChanges {
        let [was_active, is_active] =
            [old, self].map(|status| status.state == PortState::Active as u8);
        let [was_down, is_down] = [old, self].map(|status| status.state <= PortState::Down as u8);
        let link = self.link_transitions != old.link_transitions || was_down != is_down;
        let manager = |status: &Self| (status.sm_lid, status.sm_service_level);
        [
            (PortChanges::LEFT_ACTIVE, was_active && (link || !is_active)),
            (PortChanges::BECAME_ACTIVE, is_active && (link || !was_active)),
            (PortChanges::LINK, link),
            (PortChanges::LID, (self.lid, self.lmc) != (old.lid, old.lmc)),
            (PortChanges::MANAGER, manager(self) != manager(old)),
            (PortChanges::PKEYS, self.pkeys != old.pkeys),
            (PortChanges::GIDS, self.gids != old.gids),
            (PortChanges::REREGISTER, self.reregistrations != old.reregistrations),
            (PortChanges::CAPABILITIES, self.capabilities != old.capabilities),
            (PortChanges::DESCRIPTION, self.description != old.description),
            (PortChanges::SYSTEM_GUID, self.system_guid != old.system_guid),
            (PortChanges::UNPLUGGED, self.present < old.present),
        ]
        .into_iter()
        .filter_map(|(change, happened)| happened.then_some(change))
        .collect()
    }
}

impl Port<'_> {
    pub fn status(self) -> PortStatus {
        let (settings, node) = (self.settings(), self.node());
        let table_word = |index| self.table_word(index);
        PortStatus {
            link_transitions: self.link_transitions(),
            reregistrations: get(&self.row[port::REREGISTRATIONS]) as u32,
            capabilities: self.software_capabilities(),
            pkeys: digest(port_tables::PKEYS.map(table_word)),
            gids: digest(port_tables::GUIDS.map(table_word).chain([settings.gid_prefix])),
            description: digest(node.row[node::DESCRIPTION].iter().map(get)),
            system_guid: digest([node.system_guid().0]),
            lid: settings.lid,
            sm_lid: settings.sm_lid,
            lmc: settings.lmc,
            sm_service_level: settings.sm_service_level,
            state: self.state() as u8,
            present: node.is_present().into(),
        }
    }
}

fn digest(words: impl IntoIterator<Item = u64>) -> u32 {
    words.into_iter().fold(1, mix) as u32
}

pub(crate) fn mix(digest: u64, word: u64) -> u64 {
    let product = u128::from(digest ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}
