//! The tables of a port.

use softib_subnet::Port;
use softib_wire::Layout;
use softib_wire::mad::Status;
use softib_wire::mad::smp::{ArbitrationTable, GuidInfo, LaneMappingTable, PKeyTable};

use super::Served;
use crate::agents::require;

/// A switch's tables are named by port; an adapter's are those of the port that is asked.
fn table_owner(entry: Port<'_>, number: u32) -> Result<Port<'_>, Status> {
    let node = entry.node();
    if !node.is_switch() {
        return Ok(entry);
    }
    u8::try_from(number).ok().and_then(|number| node.port(number)).ok_or(Status::INVALID_VALUE)
}

impl Served for GuidInfo {
    fn get(entry: Port<'_>, block: u32) -> Result<Self, Status> {
        require(block == 0)?;
        Ok(Self {
            guids: std::array::from_fn(|index| entry.end_port().guid_at(index).unwrap_or_default()),
        })
    }

    fn set(&self, entry: Port<'_>, block: u32) -> Result<(), Status> {
        require(block == 0)?;
        for (index, guid) in self.guids.into_iter().enumerate() {
            entry.end_port().set_guid_at(index, guid);
        }
        Ok(())
    }
}

/// The port, and the index of the block's first entry.
fn pkey_block(entry: Port<'_>, modifier: u32) -> Result<(Port<'_>, usize), Status> {
    let (port, first) = (table_owner(entry, modifier >> 16)?, (modifier & 0xffff) as usize * 32);
    require(first < port.pkey_capacity())?;
    Ok((port, first))
}

impl Served for PKeyTable {
    fn get(entry: Port<'_>, modifier: u32) -> Result<Self, Status> {
        let (port, first) = pkey_block(entry, modifier)?;
        let mut table = Self::default();
        table.pkeys.iter_mut().zip(port.pkeys().skip(first)).for_each(|(slot, pkey)| *slot = pkey);
        Ok(table)
    }

    fn set(&self, entry: Port<'_>, modifier: u32) -> Result<(), Status> {
        let (port, first) = pkey_block(entry, modifier)?;
        port.set_pkeys(first, &self.pkeys);
        Ok(())
    }
}

/// The output port, and the input port's number.
fn lane_map_ports(entry: Port<'_>, modifier: u32) -> Result<(Port<'_>, u8), Status> {
    Ok((table_owner(entry, modifier & 0xff)?, table_owner(entry, modifier >> 8)?.number()))
}

impl Served for LaneMappingTable {
    fn get(entry: Port<'_>, modifier: u32) -> Result<Self, Status> {
        let (output, input) = lane_map_ports(entry, modifier)?;
        Ok(Self::parse(&output.lane_map(input)).unwrap_or_default())
    }

    fn set(&self, entry: Port<'_>, modifier: u32) -> Result<(), Status> {
        let (output, input) = lane_map_ports(entry, modifier)?;
        output.set_lane_map(input, self.to_bytes());
        Ok(())
    }
}

/// The port, and whether the block is the one of high priority. Each priority has one block.
fn arbitration_block(entry: Port<'_>, modifier: u32) -> Result<(Port<'_>, bool), Status> {
    let block = modifier >> 16;
    require(block == 1 || block == 3)?;
    Ok((table_owner(entry, modifier & 0xffff)?, block == 3))
}

impl Served for ArbitrationTable {
    fn get(entry: Port<'_>, modifier: u32) -> Result<Self, Status> {
        let (port, high_priority) = arbitration_block(entry, modifier)?;
        let (stored, mut bytes) = (port.arbitration(high_priority), [0; Self::SIZE]);
        bytes[..stored.len()].copy_from_slice(&stored);
        Ok(Self::parse(&bytes).unwrap_or_default())
    }

    fn set(&self, entry: Port<'_>, modifier: u32) -> Result<(), Status> {
        let (port, high_priority) = arbitration_block(entry, modifier)?;
        let bytes = self.to_bytes();
        port.set_arbitration(high_priority, std::array::from_fn(|index| bytes[index]));
        Ok(())
    }
}
