//! The server's answers in the kernel's formats.

use softib_cm_protocol::{Address, Details, Event, EventKind, Family, Path, Transition, Transport};
use softib_sdk::protocol::queues::Route;
use softib_wire::sa::Selector;
use zerocopy::{FromZeros, IntoBytes};

use super::{abi, address};

pub fn event(event: &Event) -> abi::Event {
    let mut private_data = [0; abi::MOST_PRIVATE_DATA];
    let length = event.private_data.len().min(u8::MAX.into());
    private_data[..length].copy_from_slice(&event.private_data[..length]);
    let (given, length) = (event.parameters, length as u8);
    let (queue_pair, qkey) = (given.queue_pair.0, given.qkey.0);

    let mut parameters = [0; size_of::<abi::DatagramParameters>()];
    if event.details.transport == Transport::Datagram || event.kind == EventKind::MULTICAST_JOINED {
        let (route, reserved) = (address_vector(&event.route), [0; 7]);
        let datagram =
            abi::DatagramParameters { queue_pair, qkey, route, private_data, length, reserved };
        parameters.copy_from_slice(datagram.as_bytes());
    } else {
        let connection = abi::ConnectionParameters {
            queue_pair,
            qkey,
            private_data,
            length,
            shared_receive_queue: given.shared_receive_queue.into(),
            responder_resources: given.responder_resources,
            initiator_depth: given.initiator_depth,
            flow_control: given.flow_control.into(),
            retry_count: given.retry_count,
            rnr_retry_count: given.rnr_retry_count,
            valid: 0,
        };
        parameters[..size_of_val(&connection)].copy_from_slice(connection.as_bytes());
    }
    abi::Event {
        user_data: event.user_data,
        id: event.id.0 as u32,
        kind: event.kind.0.into(),
        status: event.status,
        parameters,
        reserved: [0; 3],
    }
}

fn address_vector(route: &Route) -> abi::AddressVector {
    abi::AddressVector {
        gid: route.destination_gid,
        flow_label: route.flow_label,
        gid_index: route.source_gid_index,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
        lid: route.destination_lid.0,
        service_level: route.service_level,
        path_bits: route.source_path_bits,
        rate: route.static_rate,
        global: route.global,
        port: route.port,
        ..FromZeros::new_zeroed()
    }
}

pub fn transition(Transition { mask, attributes }: &Transition) -> abi::QueuePairAttributes {
    abi::QueuePairAttributes {
        mask: mask.bits(),
        state: attributes.state as u32,
        mtu: attributes.path_mtu as u32,
        migration: attributes.migration as u32,
        qkey: attributes.qkey.0,
        receive_psn: attributes.receive_psn.0,
        send_psn: attributes.send_psn.0,
        destination: attributes.destination.0,
        access: attributes.access.bits(),
        route: address_vector(&attributes.route),
        alternate_route: address_vector(&attributes.alternate.route),
        pkey_index: attributes.pkey_index,
        alternate_pkey_index: attributes.alternate.pkey_index,
        initiator_depth: attributes.initiator_depth,
        responder_depth: attributes.responder_depth,
        min_rnr_timer: attributes.min_rnr_timer,
        port: attributes.port,
        timeout: attributes.timeout,
        retry_count: attributes.retry_count,
        rnr_retry: attributes.rnr_retry,
        alternate_port: attributes.alternate.port,
        alternate_timeout: attributes.alternate.timeout,
        ..FromZeros::new_zeroed()
    }
}

pub fn addresses(details: &Details) -> abi::Addresses {
    let (adapter, port) = details.port.unwrap_or_default();
    abi::Addresses {
        adapter: adapter.0.into(),
        port,
        pkey: details.pkey.0.into(),
        source_size: address::size_of_family(details.local.family),
        destination_size: address::size_of_family(details.remote.family),
        source: address::emit(&details.local),
        destination: address::emit(&details.remote),
        device_index: abi::NO_DEVICE_INDEX,
        ..FromZeros::new_zeroed()
    }
}

/// The two ends as InfiniBand addresses.
pub fn gids(details: &Details) -> abi::Addresses {
    let native = |address: Address, gid| match address.family {
        Family::INFINIBAND => address,
        _ => Address::infiniband(gid, details.pkey, details.space.service(address.port())),
    };
    addresses(&Details {
        local: native(details.local, details.path.local_gid),
        remote: native(details.remote, details.path.remote_gid),
        ..*details
    })
}

fn known_paths(details: &Details) -> impl Iterator<Item = Path> {
    details.routed.then_some(details.path).into_iter().chain(details.alternate_path)
}

/// The number of paths, then each of them.
pub fn paths(details: &Details) -> Vec<u8> {
    let mut bytes = [known_paths(details).count() as u32, 0].as_bytes().to_vec();
    for path in known_paths(details) {
        let record = path.record().to_bytes();
        bytes.extend(abi::PathData { flags: abi::PRIMARY_PATH, reserved: 0, record }.as_bytes());
    }
    bytes
}

pub fn route(details: &Details) -> abi::Route {
    let (adapter, port) = details.port.unwrap_or_default();
    let primary = Path { pkey: details.pkey, ..details.path };
    abi::Route {
        adapter: adapter.0.into(),
        paths: [primary, details.alternate_path.unwrap_or_default()].map(user_path),
        source: address::emit(&details.local),
        destination: address::emit(&details.remote),
        path_count: known_paths(details).count() as u32,
        port,
        device_index: abi::NO_DEVICE_INDEX,
        ..FromZeros::new_zeroed()
    }
}

fn user_path(path: Path) -> abi::UserPath {
    abi::UserPath {
        remote_gid: path.remote_gid,
        local_gid: path.local_gid,
        remote_lid: path.remote_lid.0.into(),
        local_lid: path.local_lid.0.into(),
        flow_label: path.flow_label.into(),
        reversible: 1,
        mtu: path.mtu.into(),
        pkey: path.pkey.0.into(),
        hop_limit: path.hop_limit,
        traffic_class: path.traffic_class,
        path_count: 1,
        service_level: path.service_level,
        mtu_selector: Selector::EXACTLY.0,
        rate_selector: Selector::EXACTLY.0,
        rate: path.rate,
        packet_lifetime_selector: Selector::EXACTLY.0,
        packet_lifetime: path.packet_lifetime,
        ..FromZeros::new_zeroed()
    }
}
