//! `PortInfo`, and a vendor's extension of it.

use softib_subnet::{
    Counter, LinkSpeed, LinkWidth, PhysicalState, Port, PortSettings, PortState, limits,
};
use softib_wire::Lid;
use softib_wire::mad::Status;
use softib_wire::mad::smp::{LinkState, MellanoxPortInfo, PhysicalLinkState, PortInfo};

use super::Served;
use crate::agents::{port_numbered, require, saturated};

/// The code of the number of data lanes.
const LANE_CAPACITY: u8 = limits::DATA_LANES.ilog2() as u8 + 1;
/// About a quarter of a second: the agent is a process, and may have to wait for a core.
const RESPONSE_TIME: u8 = 16;

/// A choice among widths or speeds: the port offers what its cable has, and all that is less.
struct Choice {
    supported: u8,
    /// The value that asks for all that is supported.
    all: u8,
}

impl Choice {
    fn of(port: Port<'_>) -> [Self; 3] {
        let rate = port.rate();
        let widths = LinkWidth::X1 as u8 | LinkWidth::X4 as u8 | rate.width as u8;
        let up_to = |code: u8| (code * 2).saturating_sub(1);
        [
            Self { supported: widths, all: 0xff },
            Self { supported: up_to(rate.speed.base_code()), all: 0xf },
            Self { supported: up_to(rate.speed.extended_code()), all: 0x1f },
        ]
    }

    fn enabled(&self, stored: u8) -> u8 {
        if stored == 0 { self.supported } else { stored }
    }

    /// What to store for a manager's request, in which 0 means no change.
    fn choose(&self, requested: u8, stored: u8) -> Result<u8, Status> {
        match requested {
            0 => Ok(stored),
            _ if requested == self.all || requested == self.supported => Ok(0),
            _ => require(requested & !self.supported == 0).map(|()| requested),
        }
    }
}

impl Served for PortInfo {
    fn get(entry: Port<'_>, modifier: u32) -> Result<Self, Status> {
        let port = port_numbered(entry, modifier as u8)?;
        let link = link_fields(port, entry.number());
        Ok(if port.is_end_port() { with_end_port_fields(link, port) } else { link })
    }

    fn set(&self, entry: Port<'_>, modifier: u32) -> Result<(), Status> {
        let port = port_numbered(entry, modifier as u8)?;
        let mut settings = link_settings(self, port)?;
        if port.is_end_port() {
            settings = with_end_port_settings(self, settings)?;
        }
        check_states(self, port)?;
        port.change_settings(|old| *old = settings);
        if port.is_end_port() {
            apply_end_port_commands(self, port);
        }
        change_states(self, port)
    }
}

fn link_fields(port: Port<'_>, local_port: u8) -> PortInfo {
    let (settings, rate) = (port.settings(), port.rate());
    let [width, speed, extended_speed] = Choice::of(port);
    PortInfo {
        local_port,
        width_enabled: width.enabled(settings.link_width_enabled),
        width_supported: width.supported,
        width_active: rate.width as u8,
        speed_enabled: speed.enabled(settings.link_speed_enabled),
        speed_supported: speed.supported,
        speed_active: rate.speed.base_code(),
        extended_speed_enabled: extended_speed.enabled(settings.link_speed_extended_enabled),
        extended_speed_supported: extended_speed.supported,
        extended_speed_active: rate.speed.extended_code(),
        state: LinkState(port.state() as u8),
        physical_state: PhysicalLinkState(port.physical_state() as u8),
        link_down_default: PhysicalLinkState(settings.link_down_default_state),
        neighbor_mtu: settings.neighbor_mtu,
        mtu_capacity: limits::MTU as u8,
        lane_capacity: LANE_CAPACITY,
        operational_lanes: settings.operational_lanes,
        lane_high_limit: settings.lane_high_limit,
        arbitration_high_capacity: limits::ARBITRATION_ENTRIES as u8,
        arbitration_low_capacity: limits::ARBITRATION_ENTRIES as u8,
        lane_stall_count: settings.lane_stall_count,
        head_of_queue_life: settings.head_of_queue_life,
        enforce_inbound: settings.enforcement & PortSettings::ENFORCE_INBOUND != 0,
        enforce_outbound: settings.enforcement & PortSettings::ENFORCE_OUTBOUND != 0,
        local_physical_errors: settings.local_physical_errors,
        overrun_errors: settings.overrun_errors,
        ..PortInfo::default()
    }
}

fn with_end_port_fields(link: PortInfo, port: Port<'_>) -> PortInfo {
    let settings = port.settings();
    PortInfo {
        m_key: settings.m_key,
        m_key_lease_period: settings.m_key_lease_period,
        m_key_protection: settings.m_key_protect_bits,
        gid_prefix: settings.gid_prefix,
        lid: settings.lid,
        lmc: settings.lmc,
        manager_lid: settings.sm_lid,
        manager_service_level: settings.sm_service_level,
        capability_mask: port.capability_mask(),
        capability_mask2: port.capability_mask2(),
        init_type_reply: settings.init_type_reply,
        m_key_violations: saturated(port.counter(Counter::MKeyViolations)),
        p_key_violations: saturated(port.counter(Counter::PKeyViolations)),
        q_key_violations: saturated(port.counter(Counter::QKeyViolations)),
        guid_capacity: limits::GUIDS_PER_PORT as u8,
        multicast_trap_suppression: settings.multicast_pkey_trap_suppression,
        subnet_timeout: settings.subnet_timeout,
        response_time: RESPONSE_TIME,
        ..link
    }
}

fn link_settings(info: &PortInfo, port: Port<'_>) -> Result<PortSettings, Status> {
    let old = port.settings();
    let [width, speed, extended_speed] = Choice::of(port);
    let up_to = |most: u8, requested: u8, old: u8| {
        require(requested <= most).map(|()| if requested == 0 { old } else { requested })
    };
    Ok(PortSettings {
        link_width_enabled: width.choose(info.width_enabled, old.link_width_enabled)?,
        link_speed_enabled: speed.choose(info.speed_enabled, old.link_speed_enabled)?,
        link_speed_extended_enabled: extended_speed
            .choose(info.extended_speed_enabled, old.link_speed_extended_enabled)?,
        link_down_default_state: up_to(
            PhysicalLinkState::POLLING.0,
            info.link_down_default.0,
            old.link_down_default_state,
        )?,
        neighbor_mtu: up_to(limits::MTU as u8, info.neighbor_mtu, old.neighbor_mtu)?,
        operational_lanes: up_to(LANE_CAPACITY, info.operational_lanes, old.operational_lanes)?,
        lane_high_limit: info.lane_high_limit,
        lane_stall_count: info.lane_stall_count,
        head_of_queue_life: info.head_of_queue_life,
        enforcement: (u8::from(info.enforce_inbound) * PortSettings::ENFORCE_INBOUND)
            | (u8::from(info.enforce_outbound) * PortSettings::ENFORCE_OUTBOUND),
        local_physical_errors: info.local_physical_errors,
        overrun_errors: info.overrun_errors,
        ..old
    })
}

fn with_end_port_settings(info: &PortInfo, link: PortSettings) -> Result<PortSettings, Status> {
    require(info.lid < Lid::FIRST_MULTICAST && info.manager_lid < Lid::FIRST_MULTICAST)?;
    Ok(PortSettings {
        m_key: info.m_key,
        m_key_lease_period: info.m_key_lease_period,
        m_key_protect_bits: info.m_key_protection,
        gid_prefix: info.gid_prefix,
        lid: info.lid,
        lmc: info.lmc,
        sm_lid: info.manager_lid,
        sm_service_level: info.manager_service_level,
        init_type_reply: info.init_type_reply,
        multicast_pkey_trap_suppression: info.multicast_trap_suppression,
        subnet_timeout: info.subnet_timeout,
        ..link
    })
}

fn apply_end_port_commands(info: &PortInfo, port: Port<'_>) {
    for (value, counter) in [
        (info.m_key_violations, Counter::MKeyViolations),
        (info.p_key_violations, Counter::PKeyViolations),
        (info.q_key_violations, Counter::QKeyViolations),
    ] {
        if value == 0 && port.counter(counter) != 0 {
            port.reset_counter(counter);
        }
    }
    if info.client_reregister {
        port.request_reregistration();
    }
}

/// A Set that is refused changes nothing, so the states are judged before anything is stored.
fn check_states(info: &PortInfo, port: Port<'_>) -> Result<(), Status> {
    let (from, to) = (LinkState(port.state() as u8), info.state);
    let is_next = to.0 == from.0 + 1 && matches!(to, LinkState::ARMED | LinkState::ACTIVE);
    require(to <= LinkState::DOWN || to == from || is_next || port.number() == 0)?;
    let physical = info.physical_state;
    let can_be_asked = matches!(
        physical,
        PhysicalLinkState::NO_CHANGE | PhysicalLinkState::POLLING | PhysicalLinkState::DISABLED
    );
    require(can_be_asked || physical.0 == port.physical_state() as u8)
}

fn change_states(info: &PortInfo, port: Port<'_>) -> Result<(), Status> {
    let mut state = PortState::try_from(info.state.0).ok();
    match info.physical_state {
        _ if port.number() == 0 => {}
        PhysicalLinkState::DISABLED => {
            port.set_disabled(true);
            state = None;
        }
        PhysicalLinkState::POLLING if port.physical_state() == PhysicalState::Disabled => {
            port.set_disabled(false);
            state = None;
        }
        PhysicalLinkState::POLLING => state = Some(PortState::Down),
        _ => {}
    }
    state.map_or(Ok(()), |state| port.set_state(state).map_err(|_| Status::INVALID_VALUE))
}

impl Served for MellanoxPortInfo {
    fn get(entry: Port<'_>, modifier: u32) -> Result<Self, Status> {
        let fdr10 =
            u8::from(port_numbered(entry, modifier as u8)?.rate().speed == LinkSpeed::Fdr10);
        Ok(Self {
            speed_supported: fdr10,
            speed_enabled: fdr10,
            speed_active: fdr10,
            ..Self::default()
        })
    }

    /// The cable decides, so only what holds already can be asked for.
    fn set(&self, entry: Port<'_>, modifier: u32) -> Result<(), Status> {
        require(
            self.state_change_enable & 1 == 0
                || self.speed_enabled == Self::get(entry, modifier)?.speed_enabled,
        )
    }
}
