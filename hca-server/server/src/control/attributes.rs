//! The places of a queue pair's attributes in its row.

use softib_hca_protocol::rules::{Adapter, check_same_port, checked_attributes};
use softib_hca_protocol::{
    AlternatePath, AttributeMask as Mask, MigrationState, QueuePairAttributes, QueuePairKind,
    QueuePairState, Refusal, check_transition,
};
use softib_wire::Psn;

use crate::state::{Path, QueuePair};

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
    let given = &checked_attributes(adapter, mask, given)?;

    let mut row = if to == QueuePairState::Reset { without_attributes(old) } else { *old };
    row.enter(to);
    for attribute in mask {
        set(&mut row, attribute, given)?;
    }
    if mask.intersects(Mask::AV | Mask::PORT) && row.path.route.port != 0 {
        check_same_port("ah_attr.port_num", &row.path.route, row.path.port)?;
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

fn set(row: &mut QueuePair, attribute: Mask, given: &QueuePairAttributes) -> Result<(), Refusal> {
    match attribute {
        Mask::EN_SQD_ASYNC_NOTIFY => row.owes_drained = given.notify_when_drained.into(),
        Mask::ACCESS_FLAGS => row.access = given.access,
        Mask::PKEY_INDEX => row.path.pkey_index = given.pkey_index,
        Mask::PORT => row.path.port = given.port,
        Mask::QKEY => row.qkey = given.qkey,
        Mask::AV => row.path.route = given.route,
        Mask::PATH_MTU => row.mtu = given.path_mtu as u8,
        Mask::TIMEOUT => row.path.timeout = given.timeout,
        Mask::RETRY_CNT => row.retry_count = given.retry_count,
        Mask::RNR_RETRY => row.rnr_retry = given.rnr_retry,
        Mask::MIN_RNR_TIMER => row.min_rnr_timer = given.min_rnr_timer,
        Mask::MAX_QP_RD_ATOMIC => row.initiator_depth = given.initiator_depth,
        Mask::MAX_DEST_RD_ATOMIC => row.responder_depth = given.responder_depth,
        Mask::ALT_PATH => {
            let AlternatePath { route, pkey_index, port, timeout } = given.alternate;
            row.alternate = Path { route, pkey_index, port, timeout };
        }
        Mask::PATH_MIG_STATE => set_migration(row, given.migration)?,
        Mask::DEST_QPN => row.destination = given.destination,
        _ => {}
    }
    Ok(())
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
    use softib_hca_protocol::{Features, LinkLayer};
    use softib_wire::{Lid, Qpn};

    use super::*;

    fn modify(
        row: &QueuePair,
        mask: Mask,
        given: QueuePairAttributes,
    ) -> Result<QueuePair, String> {
        let (link_layer, features) = (LinkLayer::InfiniBand, Features::all());
        let limits = &crate::control::model::limits(&Default::default());
        let adapter =
            Adapter { ports: 2, link_layer, features, limits, gids: 8, has_gid: &|_, _| true };
        modified(&adapter, row, mask, &given).map_err(|refusal| refusal.to_string())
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
