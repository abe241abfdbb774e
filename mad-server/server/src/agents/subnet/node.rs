//! The attributes of a whole node.

use softib_subnet::{Node, Port, SwitchSettings, limits};
use softib_wire::Lid;
use softib_wire::mad::smp::{
    LinearForwardingTable, MulticastForwardingTable, NodeDescription, NodeInfo, SwitchInfo,
};
use softib_wire::mad::{BASE_VERSION, Status};

use super::Served;
use crate::agents::{node_type, require};

impl Served for NodeDescription {
    fn get(entry: Port<'_>, _: u32) -> Result<Self, Status> {
        Ok(Self { text: entry.node().description_bytes() })
    }
}

impl Served for NodeInfo {
    fn get(entry: Port<'_>, _: u32) -> Result<Self, Status> {
        let node = entry.node();
        Ok(Self {
            base_version: BASE_VERSION,
            class_version: 1,
            node_type: node_type(node),
            port_count: node.port_count(),
            system_image_guid: node.system_guid(),
            node_guid: node.guid(),
            port_guid: entry.end_port().guid(),
            partition_capacity: limits::PKEYS_PER_END_PORT as u16,
            device_id: node.device_id(),
            revision: 0,
            local_port: entry.number(),
            vendor_id: node.vendor_id(),
        })
    }
}

fn switch(entry: Port<'_>) -> Result<Node<'_>, Status> {
    Some(entry.node()).filter(|node| node.is_switch()).ok_or(Status::UNSUPPORTED_ATTRIBUTE)
}

impl Served for SwitchInfo {
    fn get(entry: Port<'_>, _: u32) -> Result<Self, Status> {
        let switch = switch(entry)?;
        let settings = switch.switch_settings();
        Ok(Self {
            linear_table_capacity: limits::UNICAST_ENTRIES as u16,
            multicast_table_capacity: limits::MULTICAST_ENTRIES as u16,
            linear_table_top: settings.linear_top,
            multicast_table_top: settings.multicast_top,
            default_port: settings.default_port,
            default_multicast_primary_port: settings.default_multicast_primary_port,
            default_multicast_other_port: settings.default_multicast_not_primary_port,
            life_time: settings.life_time,
            port_state_change: switch.has_port_state_change(),
            partition_enforcement_capacity: limits::PKEYS_PER_SWITCH_PORT as u16,
            can_enforce_inbound: true,
            can_enforce_outbound: true,
            enhanced_port0: switch.has_enhanced_port_zero(),
            ..Self::default()
        })
    }

    fn set(&self, entry: Port<'_>, _: u32) -> Result<(), Status> {
        let switch = switch(entry)?;
        require(usize::from(self.linear_table_top.0) < limits::UNICAST_ENTRIES)?;
        switch.set_switch_settings(SwitchSettings {
            linear_top: self.linear_table_top,
            multicast_top: self.multicast_table_top,
            default_port: self.default_port,
            default_multicast_primary_port: self.default_multicast_primary_port,
            default_multicast_not_primary_port: self.default_multicast_other_port,
            life_time: self.life_time,
        });
        if self.port_state_change {
            switch.clear_port_state_change();
        }
        Ok(())
    }
}

impl Served for LinearForwardingTable {
    fn get(entry: Port<'_>, block: u32) -> Result<Self, Status> {
        Ok(Self {
            ports: switch(entry)?.unicast_block(block as usize).ok_or(Status::INVALID_VALUE)?,
        })
    }

    fn set(&self, entry: Port<'_>, block: u32) -> Result<(), Status> {
        switch(entry)?.set_unicast_block(block as usize, &self.ports);
        Ok(())
    }
}

/// The switch, the group of 16 ports and the 32 LIDs that a modifier names.
fn multicast_block(
    entry: Port<'_>,
    modifier: u32,
) -> Result<(Node<'_>, u8, impl Iterator<Item = Lid>), Status> {
    let switch = switch(entry)?;
    let (position, first) = ((modifier >> 28) as u8, (modifier & 0x1ff) as u16 * 32);
    require(
        position <= switch.port_count() / 16 && usize::from(first) < limits::MULTICAST_ENTRIES,
    )?;
    Ok((switch, position, (first..first + 32).map(|index| Lid(Lid::FIRST_MULTICAST.0 + index))))
}

impl Served for MulticastForwardingTable {
    fn get(entry: Port<'_>, modifier: u32) -> Result<Self, Status> {
        let (switch, position, lids) = multicast_block(entry, modifier)?;
        let mut table = Self::default();
        for (mask, lid) in table.port_masks.iter_mut().zip(lids) {
            *mask = switch.multicast_ports(lid).unwrap_or_default().group(position);
        }
        Ok(table)
    }

    fn set(&self, entry: Port<'_>, modifier: u32) -> Result<(), Status> {
        let (switch, position, lids) = multicast_block(entry, modifier)?;
        for (mask, lid) in self.port_masks.into_iter().zip(lids) {
            let mut ports = switch.multicast_ports(lid).unwrap_or_default();
            ports.set_group(position, mask);
            switch.set_multicast_ports(lid, ports);
        }
        Ok(())
    }
}
