//! The records of the nodes' tables. They are read from the nodes when a query asks for them, so
//! a sweep need not read them, and they show what is really there.

use softib_wire::Lid;
use softib_wire::mad::smp::*;
use softib_wire::mad::{Attribute, Part, Status};
use softib_wire::sa::*;

use super::inventory::named_places;
use super::query::Query;
use crate::model::{Model, Place};

/// One query may cost this many SMPs.
const MOST_READINGS: usize = 1 << 16;
/// In each of these records the table comes after eight bytes that tell which it is.
const TABLE_OFFSET: usize = 8;
const RECORD_BYTES: usize = TABLE_OFFSET + 64;
/// The components that come before the table, at most.
const IDENTIFYING_COMPONENTS: u64 = 0b1111;

pub struct Reading {
    pub place: Place,
    pub modifier: u32,
    record: [u8; RECORD_BYTES],
    is_complete: bool,
}

/// A query that waits for `readings` of one attribute.
pub struct Fetch {
    pub attribute: u16,
    pub readings: Vec<Reading>,
    query: Query,
    respond: fn(&Self) -> Vec<u8>,
}

impl Fetch {
    /// `wanted` lists for a port each record without its table, and the modifier that reads that.
    fn new<R: Record + Part, I: IntoIterator<Item = (R, u32)>>(
        model: &Model,
        query: &Query,
        attribute: u16,
        wanted: impl Fn(Place, Lid) -> I,
    ) -> Result<Self, Status> {
        let filter = Filter::new(&query.template(), query.mask & IDENTIFYING_COMPONENTS);
        let mut readings = Vec::new();
        for place in named_places(model, query) {
            for (record, modifier) in wanted(place, model.lid(place)) {
                if filter.admits(&record) {
                    let mut reading =
                        Reading { place, modifier, record: [0; RECORD_BYTES], is_complete: false };
                    record.emit(&mut reading.record);
                    readings.push(reading);
                }
            }
            if readings.len() > MOST_READINGS {
                return Err(status::NO_RESOURCES);
            }
        }
        Ok(Self { attribute, readings, query: *query, respond: Self::respond_with::<R> })
    }

    pub fn complete(&mut self, index: usize, table: &[u8]) {
        let reading = &mut self.readings[index];
        reading.record[TABLE_OFFSET..].copy_from_slice(table);
        reading.is_complete = true;
    }

    pub fn into_message(self) -> Vec<u8> {
        (self.respond)(&self)
    }

    fn respond_with<R: Record + Part>(&self) -> Vec<u8> {
        let complete = self.readings.iter().filter(|reading| reading.is_complete);
        self.query.select(complete.filter_map(|reading| R::parse(&reading.record).ok()))
    }
}

pub fn plan(model: &Model, query: &Query) -> Result<Fetch, Status> {
    match query.header.attribute {
        LinearTableRecord::ID => {
            Fetch::new(model, query, LinearForwardingTable::ID, |place, lid| {
                let blocks =
                    if place.port == 0 { model.node(place).tables.linear.len() } else { 0 };
                (0..blocks as u16).map(move |block| {
                    (LinearTableRecord { lid, block, ..Default::default() }, block.into())
                })
            })
        }
        MulticastTableRecord::ID => {
            Fetch::new(model, query, MulticastForwardingTable::ID, |place, lid| {
                multicast_blocks(model, place, lid)
            })
        }
        PKeyRecord::ID => {
            Fetch::new(model, query, PKeyTable::ID, |place, lid| pkey_blocks(model, place, lid))
        }
        GuidRecord::ID => Fetch::new(model, query, GuidInfo::ID, |place, lid| {
            let blocks = 0..model[place].info.guid_capacity.div_ceil(8);
            blocks.map(move |block| (GuidRecord { lid, block, ..Default::default() }, block.into()))
        }),
        LaneMappingRecord::ID => Fetch::new(model, query, LaneMappingTable::ID, |place, lid| {
            lane_maps(model, place, lid)
        }),
        ArbitrationRecord::ID => {
            Fetch::new(model, query, ArbitrationTable::ID, |Place { port, .. }, lid| {
                // The first block of low priority, and the first of high.
                [1, 3].map(|block| {
                    (
                        ArbitrationRecord { lid, port, block, ..Default::default() },
                        u32::from(block) << 16 | u32::from(port),
                    )
                })
            })
        }
        _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
    }
}

fn multicast_blocks(model: &Model, place: Place, lid: Lid) -> Vec<(MulticastTableRecord, u32)> {
    let node = model.node(place);
    let used = node.switch.multicast_table_top.0.checked_sub(Lid::FIRST_MULTICAST.0);
    let blocks = used.filter(|_| place.port == 0).into_iter().flat_map(|last| 0..=last / 32);
    let positions = |block| (0..=node.info.port_count / 16).map(move |position| (block, position));
    let record = |(block, position): (u16, u8)| {
        let modifier = u32::from(position) << 28 | u32::from(block);
        (MulticastTableRecord { lid, position, block, ..Default::default() }, modifier)
    };
    blocks.flat_map(positions).map(record).collect()
}

fn pkey_blocks(
    model: &Model,
    place: Place,
    lid: Lid,
) -> impl Iterator<Item = (PKeyRecord, u32)> + use<> {
    let (node, port) = (model.node(place), place.port);
    let capacity = match model[place].guid {
        Some(_) => node.info.partition_capacity,
        None => node.switch.partition_enforcement_capacity,
    };
    (0..capacity.div_ceil(32)).map(move |block| {
        (
            PKeyRecord { lid, block, port, ..Default::default() },
            u32::from(port) << 16 | u32::from(block),
        )
    })
}

fn lane_maps(
    model: &Model,
    place: Place,
    lid: Lid,
) -> impl Iterator<Item = (LaneMappingRecord, u32)> + use<> {
    let (node, output_port) = (model.node(place), place.port);
    (0..=if node.is_switch() { node.info.port_count } else { 0 }).map(move |input_port| {
        let modifier = u32::from(input_port) << 8 | u32::from(output_port);
        (LaneMappingRecord { lid, input_port, output_port, ..Default::default() }, modifier)
    })
}
