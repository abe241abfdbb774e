//! The memory behind a key, kept for as long as the adapter may use the key.

use std::mem::ManuallyDrop;

use softib_hca_protocol::queues::ListEntry;
use softib_hca_protocol::{BufferList, Memory};

use super::Area;
use crate::raw::Block;
use crate::{Context, Region, Result};

#[derive(Debug)]
pub(super) enum Backing {
    Area(Area),
    List(AreaList),
    /// A buffer that came from the program's own allocator.
    Vector(#[expect(dead_code, reason = "the buffer reaches it by its address")] Vec<u8>),
    SameAs(Region),
    /// Memory for which the caller of an unsafe function answers.
    Foreign,
}

/// Areas that look like one range, and the table that tells the server so.
#[derive(Debug)]
pub(super) struct AreaList {
    areas: Vec<Area>,
    table: Block,
}

impl Backing {
    pub fn area(&self) -> Option<&Area> {
        match self {
            Self::Area(area) => Some(area),
            Self::SameAs(region) => region.backing().area(),
            _ => None,
        }
    }

    /// Keeps the memory from being used again, because its key could not be destroyed.
    pub fn abandon(self) {
        match self {
            Self::Area(area) => area.abandon(),
            Self::List(list) => list.abandon(),
            Self::Vector(_) | Self::SameAs(_) | Self::Foreign => _ = ManuallyDrop::new(self),
        }
    }
}

impl Area {
    pub(super) fn as_memory(&self) -> Memory {
        Memory::Range { address: self.address(), length: self.len() as u64 }
    }
}

impl AreaList {
    pub fn new(context: &Context, areas: &[Area]) -> Result<Self> {
        let table = context.raw().allocate(areas.len() * size_of::<ListEntry>())?;
        let mut end = 0;
        for (index, area) in areas.iter().enumerate() {
            end += area.len() as u64;
            table.write(
                index * size_of::<ListEntry>(),
                &ListEntry { address: area.address(), end },
            )?;
        }
        Ok(Self { areas: areas.to_vec(), table })
    }

    pub fn buffers(&self) -> BufferList {
        BufferList { list: self.table.placement(), entries: self.areas.len() as u32 }
    }

    pub fn length(&self) -> u64 {
        self.areas.iter().map(|area| area.len() as u64).sum()
    }

    pub fn abandon(&self) {
        self.table.abandon();
        self.areas.iter().for_each(Area::abandon);
    }
}
