//! Path records. Each follows the forwarding tables, and so has its route's MTU and rate.

use softib_wire::mad::{Method, Status};
use softib_wire::sa::{MemberRecord, PathComponents, PathRecord, Rate, Record, Selector, status};
use softib_wire::{Gid, Lid, Mtu, PKey};

use super::PACKET_LIFE;
use super::groups::Groups;
use super::query::{LONGEST_TABLE, Query, Wish};
use crate::model::{Model, Place};

/// The best that a route offers.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub mtu: u8,
    pub megabits: u32,
}

impl Capacity {
    pub fn across(model: &Model, ports: impl IntoIterator<Item = Place>) -> Self {
        let most = Self { mtu: Mtu::Bytes4096 as u8, megabits: u32::MAX };
        ports.into_iter().fold(most, |capacity, place| Self {
            mtu: capacity.mtu.min(model[place].info.neighbor_mtu),
            megabits: capacity.megabits.min(model[place].megabits()),
        })
    }

    /// The largest MTU and the fastest rate that fit both the route and the wishes.
    pub fn choose(self, mtu: Wish, rate: Wish) -> Option<(u8, Rate)> {
        let rates = Rate::all()
            .filter(|offer| offer.megabits() <= self.megabits && rate.admits(offer.megabits()));
        Some((
            (1..=self.mtu).rfind(|offer| mtu.admits(*offer))?,
            rates.max_by_key(|offer| offer.megabits())?,
        ))
    }
}

struct Asked {
    wanted: PathRecord,
    given: PathComponents,
}

pub fn look_up(model: &Model, groups: &Groups, query: &Query) -> Result<Vec<u8>, Status> {
    let asked =
        Asked { wanted: query.template(), given: PathComponents::from_bits_retain(query.mask) };
    let PathRecord { source_gid, source_lid, destination_gid, destination_lid, .. } = asked.wanted;
    let sources = ends(
        model,
        asked.given(PathComponents::SOURCE_GID, source_gid),
        asked.given(PathComponents::SOURCE_LID, source_lid),
    );
    let gid = asked.given(PathComponents::DESTINATION_GID, destination_gid);
    let lid = asked.given(PathComponents::DESTINATION_LID, destination_lid);
    // `Get` picks one of several paths, where it would refuse several records of any other kind.
    let most = if query.header.method == Method::GET { 1 } else { usize::MAX };
    if let Some(group) = groups.addressed_by(gid, lid) {
        return Ok(query.respond(
            sources.iter().filter_map(|source| asked.to_group(model, *source, group)).take(most),
        ));
    }
    let destinations = ends(model, gid, lid);
    if sources.len() * destinations.len() * PathRecord::STRIDE > LONGEST_TABLE {
        return Err(status::NO_RESOURCES);
    }
    let pairs = sources
        .iter()
        .flat_map(|source| destinations.iter().map(move |destination| (*source, *destination)));
    Ok(query.respond(
        pairs
            .filter_map(|(source, destination)| asked.between(model, source, destination))
            .take(most),
    ))
}

/// The end ports that have the GID and the LID, as far as those are given.
fn ends(model: &Model, gid: Option<Gid>, lid: Option<Lid>) -> Vec<Place> {
    let named = match (gid, lid) {
        (Some(gid), _) => model.port_with_gid(gid),
        (None, Some(lid)) => model.ports_by_lid.get(&lid).copied(),
        (None, None) => return model.end_ports().collect(),
    };
    named.into_iter().filter(|place| lid.is_none_or(|lid| model.lid(*place) == lid)).collect()
}

impl Asked {
    fn given<T>(&self, component: PathComponents, value: T) -> Option<T> {
        self.given.intersects(component).then_some(value)
    }

    fn between(&self, model: &Model, source: Place, destination: Place) -> Option<PathRecord> {
        let exits = model.exits(source, destination)?;
        let capacity = Capacity::across(model, if exits.is_empty() { vec![source] } else { exits });
        let path = PathRecord {
            destination_gid: model.gid(destination),
            destination_lid: model.lid(destination),
            pkey: PKey::DEFAULT,
            service_level: self
                .given(PathComponents::SERVICE_LEVEL, self.wanted.service_level)
                .unwrap_or(0),
            traffic_class: self
                .given(PathComponents::TRAFFIC_CLASS, self.wanted.traffic_class)
                .unwrap_or(0),
            flow_label: self.given(PathComponents::FLOW_LABEL, self.wanted.flow_label).unwrap_or(0),
            hop_limit: self.given(PathComponents::HOP_LIMIT, self.wanted.hop_limit).unwrap_or(0),
            ..PathRecord::default()
        };
        self.complete(model, source, path, capacity)
    }

    fn to_group(&self, model: &Model, source: Place, group: &MemberRecord) -> Option<PathRecord> {
        let path = PathRecord {
            destination_gid: group.group_gid,
            destination_lid: group.group_lid,
            pkey: group.pkey,
            service_level: group.service_level,
            traffic_class: group.traffic_class,
            flow_label: group.flow_label,
            hop_limit: group.hop_limit,
            ..PathRecord::default()
        };
        self.complete(
            model,
            source,
            path,
            Capacity { mtu: group.mtu, megabits: group.rate.megabits() },
        )
    }

    /// Adds what is the same for all kinds of destination, unless the path is not what was asked.
    fn complete(
        &self,
        model: &Model,
        source: Place,
        path: PathRecord,
        capacity: Capacity,
    ) -> Option<PathRecord> {
        let wanted = &self.wanted;
        let wish = |component: PathComponents, selector, value: u32| {
            Wish::new(self.given.bits(), component.bits(), selector, value)
        };
        let (mtu, rate) = capacity.choose(
            wish(PathComponents::MTU, wanted.mtu_selector, wanted.mtu.into()),
            wish(PathComponents::RATE, wanted.rate_selector, wanted.rate.megabits()),
        )?;
        let life = wish(
            PathComponents::PACKET_LIFE,
            wanted.packet_life_selector,
            wanted.packet_life.into(),
        );
        let packet_life = (PACKET_LIFE..64).find(|offer| life.admits(*offer))?;
        let in_partition =
            self.given(PathComponents::PKEY, wanted.pkey).is_none_or(|pkey| pkey.admits(path.pkey));
        let is_raw = self.given(PathComponents::RAW_TRAFFIC, wanted.raw_traffic) == Some(true);
        (in_partition && !is_raw).then(|| PathRecord {
            service_id: self.given(PathComponents::SERVICE_ID, wanted.service_id).unwrap_or(0),
            source_gid: model.gid(source),
            source_lid: model.lid(source),
            reversible: true,
            mtu_selector: Selector::EXACTLY,
            mtu,
            rate_selector: Selector::EXACTLY,
            rate,
            packet_life_selector: Selector::EXACTLY,
            packet_life,
            ..path
        })
    }
}
