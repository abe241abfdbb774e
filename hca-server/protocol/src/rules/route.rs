//! Address vectors and multicast groups.

use softib_wire::{Gid, Lid};

use super::Adapter;
use crate::queues::Route;
use crate::{LinkLayer, QueuePairKind, Refusal};

const SERVICE_LEVEL_MASK: u8 = 0xf;
const FLOW_LABEL_MASK: u32 = 0xf_ffff;
const PATH_BITS_MASK: u8 = 0x7f;

pub fn check_port(adapter: &Adapter<'_>, field: &str, port: u8) -> Result<(), Refusal> {
    if (1..=adapter.ports).contains(&port) {
        return Ok(());
    }
    Err(Refusal::NoSuchPort { field: field.into(), port, ports: adapter.ports })
}

/// Checks a route, and returns it as an adapter keeps it: fields cut to their width on the wire,
/// and without a global part that does not count.
pub fn checked_route(adapter: &Adapter<'_>, route: &Route) -> Result<Route, Refusal> {
    check_port(adapter, "ah_attr.port_num", route.port)?;
    let local = Route {
        destination_lid: route.destination_lid,
        port: route.port,
        service_level: route.service_level & SERVICE_LEVEL_MASK,
        source_path_bits: route.source_path_bits & PATH_BITS_MASK,
        static_rate: route.static_rate,
        ..Route::default()
    };
    if !route.is_global() {
        return match adapter.link_layer {
            LinkLayer::InfiniBand => Ok(local),
            LinkLayer::Ethernet => Err(Refusal::GlobalRouteRequired),
        };
    }
    let index = route.source_gid_index;
    Refusal::check_range("grh.sgid_index", index, 0..=adapter.gids - 1)?;
    if !(adapter.has_gid)(route.port, index) {
        return Err(Refusal::EmptyGid { index });
    }
    Ok(Route {
        global: 1,
        destination_gid: route.destination_gid,
        flow_label: route.flow_label & FLOW_LABEL_MASK,
        source_gid_index: index,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
        ..local
    })
}

/// Checks that a queue pair of this kind can be attached to this multicast group.
pub fn check_group(
    link_layer: LinkLayer,
    kind: QueuePairKind,
    group: Gid,
    lid: Lid,
) -> Result<(), Refusal> {
    if kind != QueuePairKind::UnreliableDatagram {
        return Err(Refusal::invalid("qp_type", kind as u8, "be UD for multicast"));
    }
    if !group.is_multicast() || link_layer == LinkLayer::InfiniBand && !lid.is_multicast() {
        return Err(Refusal::NotMulticast { group, lid });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Features, Limits};

    #[test]
    fn a_route_needs_a_port_and_on_ethernet_a_source_gid() {
        let rule = |link_layer, port, global, source_gid_index| {
            let route = Route { port, global, source_gid_index, ..Route::default() };
            let (features, limits) = (Features::all(), &Limits::default());
            let has_gid = &|_, index| index == 0;
            let adapter = Adapter { ports: 2, link_layer, features, limits, gids: 8, has_gid };
            checked_route(&adapter, &route).err().map(|refusal| refusal.rule())
        };
        assert_eq!(rule(LinkLayer::InfiniBand, 2, 0, 200), None);
        assert_eq!(rule(LinkLayer::InfiniBand, 0, 0, 0), Some("no-such-port"));
        assert_eq!(rule(LinkLayer::InfiniBand, 3, 0, 0), Some("no-such-port"));
        assert_eq!(rule(LinkLayer::Ethernet, 1, 0, 0), Some("global-route-required"));
        assert_eq!(rule(LinkLayer::Ethernet, 1, 1, 0), None);
        assert_eq!(rule(LinkLayer::Ethernet, 1, 1, 7), Some("empty-gid-entry"));
        assert_eq!(rule(LinkLayer::Ethernet, 1, 1, 8), Some("out-of-range"));
    }
}
