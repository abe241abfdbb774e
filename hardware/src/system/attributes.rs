//! Routes and queue-pair attributes, to and from libibverbs' structures.

use rdma_sys::{ibv_ah_attr, ibv_gid, ibv_global_route, ibv_qp_attr};
use softib_hca_protocol::queues::{Access, Route};
use softib_hca_protocol::{AlternatePath, QueuePairAttributes};
use softib_wire::{Gid, Lid, Psn, QKey, Qpn};

use super::Blank;

pub fn gid_from(gid: ibv_gid) -> Gid {
    // SAFETY: both members are the same sixteen bytes.
    Gid(unsafe { gid.raw })
}

pub fn route_to_c(route: &Route) -> ibv_ah_attr {
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid: ibv_gid { raw: route.destination_gid.0 },
            flow_label: route.flow_label,
            sgid_index: route.source_gid_index,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
        },
        dlid: route.destination_lid.0,
        sl: route.service_level,
        src_path_bits: route.source_path_bits,
        static_rate: route.static_rate,
        is_global: route.global,
        port_num: route.port,
    }
}

pub fn route_from(given: &ibv_ah_attr) -> Route {
    // One that was never set. Soft-RoCE calls even that global.
    if given.port_num == 0 {
        return Route::default();
    }
    Route {
        destination_gid: gid_from(given.grh.dgid),
        flow_label: given.grh.flow_label,
        destination_lid: Lid(given.dlid),
        port: given.port_num,
        service_level: given.sl,
        source_path_bits: given.src_path_bits,
        static_rate: given.static_rate,
        global: given.is_global,
        source_gid_index: given.grh.sgid_index,
        hop_limit: given.grh.hop_limit,
        traffic_class: given.grh.traffic_class,
        reserved: [0; 2],
    }
}

pub fn attributes_to_c(given: &QueuePairAttributes) -> ibv_qp_attr {
    ibv_qp_attr {
        qp_state: given.state as _,
        cur_qp_state: given.current_state as _,
        path_mtu: given.path_mtu as _,
        path_mig_state: given.migration as _,
        qkey: given.qkey.0,
        rq_psn: given.receive_psn.0 & Psn::MASK,
        sq_psn: given.send_psn.0 & Psn::MASK,
        dest_qp_num: given.destination.0,
        qp_access_flags: given.access.bits(),
        ah_attr: route_to_c(&given.route),
        alt_ah_attr: route_to_c(&given.alternate.route),
        pkey_index: given.pkey_index,
        alt_pkey_index: given.alternate.pkey_index,
        en_sqd_async_notify: given.notify_when_drained.into(),
        max_rd_atomic: given.initiator_depth,
        max_dest_rd_atomic: given.responder_depth,
        min_rnr_timer: given.min_rnr_timer,
        port_num: given.port,
        timeout: given.timeout,
        retry_cnt: given.retry_count,
        rnr_retry: given.rnr_retry,
        alt_port_num: given.alternate.port,
        alt_timeout: given.alternate.timeout,
        ..ibv_qp_attr::blank()
    }
}

/// A code that has no meaning is that of an attribute which was never set.
pub fn attributes_from(given: &ibv_qp_attr) -> QueuePairAttributes {
    let unset = QueuePairAttributes::default();
    let state = (given.qp_state as u8).try_into().unwrap_or(unset.state);
    QueuePairAttributes {
        state,
        current_state: state,
        notify_when_drained: given.en_sqd_async_notify != 0,
        access: Access::from_bits_truncate(given.qp_access_flags),
        pkey_index: given.pkey_index,
        port: given.port_num,
        qkey: QKey(given.qkey),
        route: route_from(&given.ah_attr),
        path_mtu: (given.path_mtu as u8).try_into().unwrap_or(unset.path_mtu),
        timeout: given.timeout,
        retry_count: given.retry_cnt,
        rnr_retry: given.rnr_retry,
        receive_psn: Psn(given.rq_psn & Psn::MASK),
        initiator_depth: given.max_rd_atomic,
        alternate: AlternatePath {
            route: route_from(&given.alt_ah_attr),
            pkey_index: given.alt_pkey_index,
            port: given.alt_port_num,
            timeout: given.alt_timeout,
        },
        min_rnr_timer: given.min_rnr_timer,
        send_psn: Psn(given.sq_psn & Psn::MASK),
        responder_depth: given.max_dest_rd_atomic,
        migration: (given.path_mig_state as u8).try_into().unwrap_or(unset.migration),
        destination: Qpn(given.dest_qp_num),
    }
}
