//! The values that a queue pair's attributes may have.

use softib_wire::Qpn;

use super::{Adapter, check_port, checked_route, require};
use crate::queues::{Access, Route};
use crate::{
    AlternatePath, AttributeMask as Mask, Features, LinkLayer, QueuePairAttributes, Refusal,
};

const MAX_TIMER: u8 = 31;
const MAX_RETRIES: u8 = 7;

/// Checks the attributes that `mask` names, and returns them as an adapter keeps them.
pub fn checked_attributes(
    adapter: &Adapter<'_>,
    mask: Mask,
    given: &QueuePairAttributes,
) -> Result<QueuePairAttributes, Refusal> {
    let (limits, mut kept) = (adapter.limits, *given);
    for attribute in mask {
        match attribute {
            Mask::ACCESS_FLAGS => kept.access &= Access::REMOTE | Access::LOCAL_WRITE,
            Mask::PKEY_INDEX => at_most("pkey_index", given.pkey_index, limits.pkeys - 1)?,
            Mask::PORT => check_port(adapter, "port_num", given.port)?,
            Mask::AV => kept.route = checked_route(adapter, &given.route)?,
            Mask::TIMEOUT => at_most("timeout", given.timeout, MAX_TIMER)?,
            Mask::RETRY_CNT => at_most("retry_cnt", given.retry_count, MAX_RETRIES)?,
            Mask::RNR_RETRY => at_most("rnr_retry", given.rnr_retry, MAX_RETRIES)?,
            Mask::MIN_RNR_TIMER => at_most("min_rnr_timer", given.min_rnr_timer, MAX_TIMER)?,
            Mask::MAX_QP_RD_ATOMIC => {
                at_most("max_rd_atomic", given.initiator_depth, limits.initiator_depth)?;
            }
            Mask::MAX_DEST_RD_ATOMIC => {
                at_most("max_dest_rd_atomic", given.responder_depth, limits.responder_depth)?;
            }
            Mask::ALT_PATH => kept.alternate = checked_alternate(adapter, &given.alternate)?,
            Mask::DEST_QPN => at_most("dest_qp_num", given.destination.0, Qpn::MULTICAST.0)?,
            _ => {}
        }
    }
    Ok(kept)
}

/// A path's route must leave by the path's own port.
pub fn check_same_port(field: &str, route: &Route, port: u8) -> Result<(), Refusal> {
    if route.port == port {
        return Ok(());
    }
    Err(Refusal::invalid(field, route.port, &format!("be the path's port, {port}")))
}

fn at_most<T: Copy + Default + Into<u64>>(field: &str, value: T, max: T) -> Result<(), Refusal> {
    Refusal::check_range(field, value, T::default()..=max)
}

fn checked_alternate(
    adapter: &Adapter<'_>,
    given: &AlternatePath,
) -> Result<AlternatePath, Refusal> {
    require(adapter.features, Features::PATH_MIGRATION)?;
    if adapter.link_layer == LinkLayer::Ethernet {
        let requirement = "be an InfiniBand port: Ethernet has no alternate paths";
        return Err(Refusal::invalid("alt_port_num", given.port, requirement));
    }
    check_port(adapter, "alt_port_num", given.port)?;
    let route = checked_route(adapter, &given.route)?;
    at_most("alt_pkey_index", given.pkey_index, adapter.limits.pkeys - 1)?;
    at_most("alt_timeout", given.timeout, MAX_TIMER)?;
    check_same_port("alt_ah_attr.port_num", &route, given.port)?;
    Ok(AlternatePath { route, ..*given })
}
