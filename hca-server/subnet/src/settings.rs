//! The fields of `PortInfo` and `SwitchInfo` that a manager sets, with the standard's codes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use softib_wire::{Gid, Lid};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::layout::{get, limits, node, port};
use crate::{Node, Port};

/// No field straddles two words, so each changes as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PortSettings {
    pub m_key: u64,
    pub gid_prefix: u64,
    pub lid: Lid,
    pub sm_lid: Lid,
    pub lmc: u8,
    pub sm_service_level: u8,
    pub neighbor_mtu: u8,
    /// [`Self::ENFORCE_INBOUND`] and [`Self::ENFORCE_OUTBOUND`].
    pub enforcement: u8,
    pub m_key_lease_period: u16,
    pub m_key_protect_bits: u8,
    pub operational_lanes: u8,
    pub lane_high_limit: u8,
    pub lane_stall_count: u8,
    pub head_of_queue_life: u8,
    pub subnet_timeout: u8,
    /// For the three `_enabled` fields, 0 stands for all that the port supports.
    pub link_width_enabled: u8,
    pub link_speed_enabled: u8,
    pub link_speed_extended_enabled: u8,
    pub link_down_default_state: u8,
    pub local_physical_errors: u8,
    pub overrun_errors: u8,
    pub init_type_reply: u8,
    pub multicast_pkey_trap_suppression: u8,
}

impl PortSettings {
    pub const ENFORCE_INBOUND: u8 = 8;
    pub const ENFORCE_OUTBOUND: u8 = 4;

    const POWER_ON: [u64; 5] = transmute!(Self {
        m_key: 0,
        gid_prefix: Gid::DEFAULT_PREFIX,
        lid: Lid(0),
        sm_lid: Lid(0),
        lmc: 0,
        sm_service_level: 0,
        neighbor_mtu: limits::MTU as u8,
        enforcement: 0,
        m_key_lease_period: 0,
        m_key_protect_bits: 0,
        operational_lanes: limits::DATA_LANES.ilog2() as u8 + 1,
        lane_high_limit: 0,
        lane_stall_count: 0,
        head_of_queue_life: 0,
        subnet_timeout: 0,
        link_width_enabled: 0,
        link_speed_enabled: 0,
        link_speed_extended_enabled: 0,
        link_down_default_state: crate::PhysicalState::Polling as u8,
        local_physical_errors: 0,
        overrun_errors: 0,
        init_type_reply: 0,
        multicast_pkey_trap_suppression: 0,
    });
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SwitchSettings {
    /// Packets to higher LIDs are dropped.
    pub linear_top: Lid,
    /// Multicast packets to higher LIDs are dropped, unless this is 0.
    pub multicast_top: Lid,
    pub default_port: u8,
    pub default_multicast_primary_port: u8,
    pub default_multicast_not_primary_port: u8,
    pub life_time: u8,
}

impl Port<'_> {
    #[inline]
    pub fn settings(self) -> PortSettings {
        transmute!(read(&self.row[port::SETTINGS], PortSettings::POWER_ON))
    }

    /// Stores the fields that `change` changes, and no others.
    pub fn change_settings(self, change: impl FnOnce(&mut PortSettings)) {
        let old = self.settings();
        let mut new = old;
        change(&mut new);
        if new == old {
            return;
        }
        let words = &self.row[port::SETTINGS];
        write(words, PortSettings::POWER_ON, transmute!(old), transmute!(new));
        self.subnet.invalidate_routes();
        if self.is_end_port() {
            self.announce();
        }
    }
}

impl Node<'_> {
    #[inline]
    pub fn switch_settings(self) -> SwitchSettings {
        transmute!(get(&self.row[node::SWITCH_SETTINGS]))
    }

    pub fn set_switch_settings(self, settings: SwitchSettings) {
        let new: u64 = transmute!(settings);
        if self.row[node::SWITCH_SETTINGS].swap(new, AcqRel) != new {
            self.subnet.invalidate_routes();
        }
    }
}

/// The words hold the difference from the power-on values, so that zero stands for those.
#[inline]
fn read<const N: usize>(words: &[AtomicU64], mut power_on: [u64; N]) -> [u64; N] {
    for (value, word) in power_on.iter_mut().zip(words) {
        *value ^= get(word);
    }
    power_on
}

fn write<const N: usize>(words: &[AtomicU64], power_on: [u64; N], old: [u64; N], new: [u64; N]) {
    for index in (0..N).filter(|index| old[*index] != new[*index]) {
        let (changed, stored) = (old[index] ^ new[index], new[index] ^ power_on[index]);
        let merge = |word| Some(word & !changed | stored & changed);
        let _always_stored = words[index].fetch_update(AcqRel, Acquire, merge);
    }
}
