//! The records that describe what the last sweep found.

use softib_wire::Lid;
use softib_wire::mad::smp::{NodeInfo, PortInfo};
use softib_wire::sa::{LinkRecord, NodeRecord, PortRecord, SwitchRecord};

use super::query::Query;
use crate::model::{Model, Place};

/// The first component of each of these records.
const LID: u64 = 1;
const CAPABILITY_MASK: u64 = 1 << 7;
/// In a query for ports: the capability mask asks for its bits, and leaves the others open.
const MATCH_CAPABILITY_BITS: u32 = 1 << 31;

/// The ports that go by the LID in the query, or all if it names none.
pub fn named_places(model: &Model, query: &Query) -> Vec<Place> {
    if query.mask & LID == 0 {
        return model.places().collect();
    }
    let lid: Lid = query.template::<LinkRecord>().from_lid;
    let places =
        model.ports_by_lid.get(&lid).into_iter().flat_map(|place| model.places_of(place.node));
    places.filter(|place| model.lid(*place) == lid).collect()
}

pub fn nodes(model: &Model, query: &Query) -> Vec<u8> {
    query.select(named_places(model, query).into_iter().filter_map(|place| {
        let node = model.node(place);
        let info = NodeInfo { port_guid: model[place].guid?, local_port: place.port, ..node.info };
        Some(NodeRecord { lid: model.lid(place), info, description: node.description })
    }))
}

pub fn ports(model: &Model, query: &Query) -> Vec<u8> {
    let by_bits =
        query.header.modifier & MATCH_CAPABILITY_BITS != 0 && query.mask & CAPABILITY_MASK != 0;
    let (mask, required) = match by_bits {
        true => {
            (query.mask & !CAPABILITY_MASK, query.template::<PortRecord>().info.capability_mask)
        }
        false => (query.mask, 0),
    };
    let records = named_places(model, query).into_iter().map(|place| PortRecord {
        lid: model.lid(place),
        port: place.port,
        options: 0,
        info: PortInfo { m_key: 0, ..model[place].info },
    });
    query.select_by(
        mask,
        records.filter(|record| record.info.capability_mask & required == required),
    )
}

pub fn switches(model: &Model, query: &Query) -> Vec<u8> {
    let record =
        |place: &Place| SwitchRecord { lid: model.lid(*place), info: model.node(*place).switch };
    query.select(model.switches.iter().map(record))
}

pub fn links(model: &Model, query: &Query) -> Vec<u8> {
    query.select(named_places(model, query).into_iter().filter_map(|from| {
        let to = model[from].peer?;
        Some(LinkRecord {
            from_lid: model.lid(from),
            from_port: from.port,
            to_port: to.port,
            to_lid: model.lid(to),
        })
    }))
}
