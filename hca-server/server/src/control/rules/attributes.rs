//! A queue pair's attributes: the values that they may have, and their places in its row.

use softib_hca_protocol::queues::Access;
use softib_hca_protocol::{
    AlternatePath, AttributeMask as Mask, Features, LinkLayer, MigrationState, QueuePairAttributes,
    QueuePairKind, QueuePairState, Refusal, check_transition,
};
use softib_wire::{Psn, Qpn};

use super::{Adapter, check_port, checked_route, require};
use crate::state::{Path, QueuePair};

const MAX_TIMER: u8 = 31;
const MAX_RETRIES: u8 = 7;

/// The row as a modification leaves it. Sequence numbers are not part of the row.
pub fn modified(
    adapter: &Adapter<'_>,
    old: &QueuePair,
    mask: Mask,
    given: &QueuePairAttributes,
) -> Result<QueuePair, Refusal> {
    let from = old.state();
    let to = if mask.contains(Mask::STATE) { given.state } else { from };
    if mask.contains(Mask::CUR_STATE) && given.current_state != from {
        return Err(Refusal::WrongCurrentState { assumed: given.current_state, actual: from });
    }
    check_transition(old.kind(), from, to, mask)?;

    let mut row = if to == QueuePairState::Reset { without_attributes(old) } else { *old };
    row.enter(to);
    for attribute in mask {
        set(adapter, &mut row, attribute, given)?;
    }
    if mask.intersects(Mask::AV | Mask::PORT) && row.path.route.port != 0 {
        check_same_port("ah_attr.port_num", &row.path)?;
    }
    Ok(row)
}

/// The attributes that a query reports.
pub fn attributes_of(row: &QueuePair, send_psn: Psn, receive_psn: Psn) -> QueuePairAttributes {
    let Path { route, pkey_index, port, timeout } = row.alternate;
    QueuePairAttributes {
        state: row.state(),
        current_state: row.state(),
        notify_when_drained: row.owes_drained != 0,
        access: row.access,
        pkey_index: row.path.pkey_index,
        port: row.path.port,
        qkey: row.qkey,
        route: row.path.route,
        path_mtu: row.mtu(),
        timeout: row.path.timeout,
        retry_count: row.retry_count,
        rnr_retry: row.rnr_retry,
        receive_psn,
        initiator_depth: row.initiator_depth,
        alternate: AlternatePath { route, pkey_index, port, timeout },
        min_rnr_timer: row.min_rnr_timer,
        send_psn,
        responder_depth: row.responder_depth,
        migration: row.migration(),
        destination: row.destination,
    }
}

/// Only what the queue pair was made with.
fn without_attributes(row: &QueuePair) -> QueuePair {
    QueuePair {
        send_ring: row.send_ring,
        receive_ring: row.receive_ring,
        domain: row.domain,
        wider_domain: row.wider_domain,
        context: row.context,
        send_completions: row.send_completions,
        receive_completions: row.receive_completions,
        shared_queue: row.shared_queue,
        node: row.node,
        number: row.number,
        flags: row.flags,
        kind: row.kind,
        ..QueuePair::default()
    }
}

fn set(
    adapter: &Adapter<'_>,
    row: &mut QueuePair,
    attribute: Mask,
    given: &QueuePairAttributes,
) -> Result<(), Refusal> {
    let limits = adapter.limits;
    match attribute {
        Mask::EN_SQD_ASYNC_NOTIFY => row.owes_drained = given.notify_when_drained.into(),
        Mask::ACCESS_FLAGS => row.access = given.access & (Access::REMOTE | Access::LOCAL_WRITE),
        Mask::PKEY_INDEX => {
            row.path.pkey_index = at_most("pkey_index", given.pkey_index, limits.pkeys - 1)?;
        }
        Mask::PORT => {
            check_port(adapter, "port_num", given.port)?;
            row.path.port = given.port;
        }
        Mask::QKEY => row.qkey = given.qkey,
        Mask::AV => row.path.route = checked_route(adapter, &given.route)?,
        Mask::PATH_MTU => row.mtu = given.path_mtu as u8,
        Mask::TIMEOUT => row.path.timeout = at_most("timeout", given.timeout, MAX_TIMER)?,
        Mask::RETRY_CNT => row.retry_count = at_most("retry_cnt", given.retry_count, MAX_RETRIES)?,
        Mask::RNR_RETRY => row.rnr_retry = at_most("rnr_retry", given.rnr_retry, MAX_RETRIES)?,
        Mask::MIN_RNR_TIMER => {
            row.min_rnr_timer = at_most("min_rnr_timer", given.min_rnr_timer, MAX_TIMER)?;
        }
        Mask::MAX_QP_RD_ATOMIC => {
            row.initiator_depth =
                at_most("max_rd_atomic", given.initiator_depth, limits.initiator_depth)?;
        }
        Mask::MAX_DEST_RD_ATOMIC => {
            row.responder_depth =
                at_most("max_dest_rd_atomic", given.responder_depth, limits.responder_depth)?;
        }
        Mask::ALT_PATH => row.alternate = alternate_path(adapter, &given.alternate)?,
        Mask::PATH_MIG_STATE => set_migration(row, given.migration)?,
        Mask::DEST_QPN => {
            row.destination = Qpn(at_most("dest_qp_num", given.destination.0, Qpn::MULTICAST.0)?);
        }
        _ => {}
    }
    Ok(())
}

fn at_most<T: Copy + Default + Into<u64>>(field: &str, value: T, max: T) -> Result<T, Refusal> {
    Refusal::check_range(field, value, T::default()..=max).map(|()| value)
}

fn alternate_path(adapter: &Adapter<'_>, given: &AlternatePath) -> Result<Path, Refusal> {
    require(adapter.features, Features::PATH_MIGRATION)?;
    if adapter.link_layer == LinkLayer::Ethernet {
        let requirement = "be an InfiniBand port: Ethernet has no alternate paths";
        return Err(Refusal::invalid("alt_port_num", given.port, requirement));
    }
    check_port(adapter, "alt_port_num", given.port)?;
    let path = Path {
        route: checked_route(adapter, &given.route)?,
        pkey_index: at_most("alt_pkey_index", given.pkey_index, adapter.limits.pkeys - 1)?,
        port: given.port,
        timeout: at_most("alt_timeout", given.timeout, MAX_TIMER)?,
    };
    check_same_port("alt_ah_attr.port_num", &path).map(|()| path)
}

fn check_same_port(field: &str, path: &Path) -> Result<(), Refusal> {
    if path.route.port == path.port {
        return Ok(());
    }
    Err(Refusal::invalid(field, path.route.port, &format!("be the path's port, {}", path.port)))
}

fn set_migration(row: &mut QueuePair, asked: MigrationState) -> Result<(), Refusal> {
    let has_alternate = row.alternate.port != 0 && row.kind() != QueuePairKind::UnreliableDatagram;
    match (asked, row.migration()) {
        (MigrationState::Migrated, MigrationState::Armed) => row.migrate(),
        (MigrationState::Rearm | MigrationState::Armed, _) if !has_alternate => {
            let requirement = "be MIGRATED until an alternate path is loaded";
            return Err(Refusal::invalid("path_mig_state", asked as u8, requirement));
        }
        _ => row.migration = asked as u8,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use softib_hca_protocol::queues::Route;
    use softib_wire::Lid;

    use super::super::with_test_adapter;
    use super::*;

    fn modify(
        row: &QueuePair,
        mask: Mask,
        given: QueuePairAttributes,
    ) -> Result<QueuePair, String> {
        with_test_adapter(LinkLayer::InfiniBand, |adapter| modified(adapter, row, mask, &given))
            .map_err(|refusal| refusal.to_string())
    }

    fn connected(state: QueuePairState) -> QueuePair {
        let route = Route { port: 1, destination_lid: Lid(5), ..Route::default() };
        let (kind, state) = (QueuePairKind::ReliableConnected as u8, state as u8);
        let path = Path { route, port: 1, ..Path::default() };
        QueuePair { kind, state, path, number: Qpn(9), retry_count: 3, ..QueuePair::default() }
    }

    #[test]
    fn a_value_out_of_range_is_named_with_its_limit() {
        let drained = connected(QueuePairState::SendQueueDrained);
        let none = QueuePairAttributes::default();
        for (mask, given, message) in [
            (
                Mask::RETRY_CNT,
                QueuePairAttributes { retry_count: 9, ..none },
                "`retry_cnt` is 9; it must be from 0 to 7",
            ),
            (
                Mask::TIMEOUT,
                QueuePairAttributes { timeout: 32, ..none },
                "`timeout` is 32; it must be from 0 to 31",
            ),
            (
                Mask::PORT,
                QueuePairAttributes { port: 3, ..none },
                "`port_num` is 3; the adapter has ports 1 to 2",
            ),
            (
                Mask::PORT,
                QueuePairAttributes { port: 2, ..none },
                "`ah_attr.port_num` is 0x1; it must be the path's port, 2",
            ),
        ] {
            assert_eq!(modify(&drained, mask, given).unwrap_err(), message);
        }
    }

    #[test]
    fn reset_forgets_the_attributes_and_keeps_the_number() {
        let row = connected(QueuePairState::ReadyToSend);
        let reset = modify(&row, Mask::STATE, QueuePairAttributes::default()).unwrap();
        assert_eq!((reset.state(), reset.number), (QueuePairState::Reset, Qpn(9)));
        assert_eq!((reset.retry_count, reset.path), (0, Path::default()));
    }

    #[test]
    fn migration_needs_an_alternate_path_and_then_takes_it() {
        let row = connected(QueuePairState::ReadyToSend);
        let route = Route { port: 2, destination_lid: Lid(6), ..Route::default() };
        let alternate = AlternatePath { route, port: 2, ..AlternatePath::default() };
        let given = |migration| QueuePairAttributes { migration, alternate, ..Default::default() };
        assert!(modify(&row, Mask::PATH_MIG_STATE, given(MigrationState::Rearm)).is_err());

        let armed =
            modify(&row, Mask::ALT_PATH | Mask::PATH_MIG_STATE, given(MigrationState::Armed));
        let migrated =
            modify(&armed.unwrap(), Mask::PATH_MIG_STATE, given(MigrationState::Migrated));
        assert_eq!(migrated.unwrap().path.route, route);
    }
}
