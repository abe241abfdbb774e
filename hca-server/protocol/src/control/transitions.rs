//! The queue-pair state machine: which moves exist, and which attributes each one takes.
//!
//! For the kinds that Linux has, it accepts exactly what Linux's `ib_modify_qp_is_ok` accepts.

use super::QueuePairState::{
    Failed, Init, ReadyToReceive, ReadyToSend, Reset, SendQueueDrained, SendQueueError,
};
use super::{AttributeMask as Mask, QueuePairKind as Kind, QueuePairState, Refusal};

const NONE: Mask = Mask::empty();

/// What a move needs, and what else it may be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Takes {
    required: Mask,
    optional: Mask,
}

impl Takes {
    fn new(required: Mask, optional: Mask) -> Self {
        Self { required, optional }
    }

    fn optional(optional: Mask) -> Self {
        Self::new(NONE, optional)
    }
}

/// Checks that a queue pair of this kind may move so, with the attributes in `mask`.
pub fn check_transition(
    kind: Kind,
    from: QueuePairState,
    to: QueuePairState,
    mask: Mask,
) -> Result<(), Refusal> {
    let takes = takes(kind, from, to).ok_or(Refusal::BadTransition { kind, from, to })?;
    let missing = takes.required - mask;
    if !missing.is_empty() {
        return Err(Refusal::MissingAttributes { kind, from, to, missing });
    }
    let forbidden = mask - takes.required - takes.optional - Mask::STATE;
    if !forbidden.is_empty() {
        return Err(Refusal::ForbiddenAttributes { kind, from, to, forbidden });
    }
    Ok(())
}

/// The attributes that a move needs besides the state; none if there is no such move.
pub fn required_attributes(kind: Kind, from: QueuePairState, to: QueuePairState) -> Mask {
    takes(kind, from, to).map_or(NONE, |takes| takes.required)
}

fn takes(kind: Kind, from: QueuePairState, to: QueuePairState) -> Option<Takes> {
    let Takes { required, optional } = any_kind_takes(from, to)?;
    let has = attributes_of(kind);
    let mut takes = Takes::new(required & has, optional & has);
    match (kind, from, to) {
        // Linux asks this end for a timeout, although it never sends a request.
        (Kind::XrcReceive, ReadyToReceive, ReadyToSend) => takes.required |= Mask::TIMEOUT,
        (Kind::XrcReceive, SendQueueDrained, SendQueueDrained) => takes.optional |= Mask::TIMEOUT,
        // Only reliable kinds can change their port under way, and they never see SQE.
        (_, SendQueueDrained, SendQueueDrained) if !is_reliable(kind) => {
            takes.optional -= Mask::PORT;
        }
        (_, SendQueueError, ReadyToSend) if is_reliable(kind) => takes.optional = NONE,
        _ => {}
    }
    Some(takes)
}

/// The attributes of a move, for a kind that would have them all.
fn any_kind_takes(from: QueuePairState, to: QueuePairState) -> Option<Takes> {
    let admission = Mask::QKEY | Mask::ACCESS_FLAGS;
    let placement = Mask::PKEY_INDEX | Mask::PORT | admission;
    let responder = Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
    let requester = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
    let migration = Mask::ALT_PATH | Mask::PATH_MIG_STATE;
    let under_way = Mask::CUR_STATE | Mask::MIN_RNR_TIMER | admission | migration;
    Some(match (from, to) {
        (Reset, Failed) => return None,
        (_, Reset | Failed) => Takes::optional(NONE),
        (Reset, Init) => Takes::new(placement, NONE),
        (Init, Init) => Takes::optional(placement),
        (Init, ReadyToReceive) => Takes::new(
            Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN | responder,
            Mask::ALT_PATH | Mask::PKEY_INDEX | admission,
        ),
        (ReadyToReceive, ReadyToSend) => Takes::new(Mask::SQ_PSN | requester, under_way),
        (ReadyToSend | SendQueueDrained, ReadyToSend) => Takes::optional(under_way),
        (ReadyToSend, SendQueueDrained) => Takes::optional(Mask::EN_SQD_ASYNC_NOTIFY),
        (SendQueueDrained, SendQueueDrained) => {
            Takes::optional(placement | Mask::AV | requester | responder | migration)
        }
        (SendQueueError, ReadyToSend) => Takes::optional(Mask::CUR_STATE | admission),
        _ => return None,
    })
}

/// Every attribute that a kind has.
fn attributes_of(kind: Kind) -> Mask {
    let common = Mask::CUR_STATE | Mask::EN_SQD_ASYNC_NOTIFY;
    let special = common | Mask::PKEY_INDEX | Mask::QKEY | Mask::SQ_PSN;
    let path = Mask::PKEY_INDEX | Mask::PORT | Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN;
    let migration = Mask::ALT_PATH | Mask::PATH_MIG_STATE;
    let connected = common | path | migration | Mask::RQ_PSN | Mask::SQ_PSN | Mask::ACCESS_FLAGS;
    let responder = Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
    let requester = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
    match kind {
        Kind::SubnetManagement | Kind::GeneralServices => special,
        Kind::UnreliableDatagram => special | Mask::PORT,
        Kind::UnreliableConnected => connected,
        Kind::ReliableConnected => connected | requester | responder,
        Kind::XrcSend => connected | requester,
        Kind::XrcReceive => connected | responder,
        Kind::ReliableDatagram => common | Mask::QKEY | Mask::ACCESS_FLAGS,
        Kind::EndToEndContext => (connected | requester | responder) - Mask::ACCESS_FLAGS,
    }
}

fn is_reliable(kind: Kind) -> bool {
    attributes_of(kind).intersects(Mask::RETRY_CNT | Mask::MIN_RNR_TIMER)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATES: [QueuePairState; 7] =
        [Reset, Init, ReadyToReceive, ReadyToSend, SendQueueDrained, SendQueueError, Failed];

    /// The numeric masks that Linux requires and allows, for the kinds in the order of `KINDS`.
    const KINDS: [Kind; 6] = [
        Kind::UnreliableDatagram,
        Kind::UnreliableConnected,
        Kind::ReliableConnected,
        Kind::XrcSend,
        Kind::XrcReceive,
        Kind::GeneralServices,
    ];
    const UNDER_WAY: [u32; 6] = [0x42, 0x4400a, 0x4c00a, 0x4400a, 0x4c00a, 0x42];
    const LINUX: [(QueuePairState, QueuePairState, [u32; 6], [u32; 6]); 9] = [
        (Reset, Init, [0x70, 0x38, 0x38, 0x38, 0x38, 0x50], [0; 6]),
        (Init, Init, [0; 6], [0x70, 0x38, 0x38, 0x38, 0x38, 0x50]),
        (
            Init,
            ReadyToReceive,
            [0, 0x101180, 0x129180, 0x101180, 0x129180, 0],
            [0x50, 0x4018, 0x4018, 0x4018, 0x4018, 0x50],
        ),
        (
            ReadyToReceive,
            ReadyToSend,
            [0x10000, 0x10000, 0x12e00, 0x12e00, 0x10200, 0x10000],
            UNDER_WAY,
        ),
        (ReadyToSend, ReadyToSend, [0; 6], UNDER_WAY),
        (ReadyToSend, SendQueueDrained, [0; 6], [4; 6]),
        (SendQueueDrained, ReadyToSend, [0; 6], UNDER_WAY),
        (
            SendQueueDrained,
            SendQueueDrained,
            [0; 6],
            [0x50, 0x44098, 0x6eeb8, 0x46eb8, 0x6c2b8, 0x50],
        ),
        (SendQueueError, ReadyToSend, [0; 6], [0x42, 0xa, 0, 0, 0, 0x42]),
    ];

    #[test]
    fn every_move_takes_what_it_takes_on_linux() {
        for (column, kind) in KINDS.into_iter().enumerate() {
            for (from, to) in STATES.into_iter().flat_map(|from| STATES.map(|to| (from, to))) {
                let mask = |row: &[u32; 6]| Mask::from_bits(row[column]).unwrap();
                let row = LINUX.iter().find(|row| (row.0, row.1) == (from, to));
                let gives_up = to == Reset || to == Failed && from != Reset;
                let expected = row
                    .map(|row| Takes::new(mask(&row.2), mask(&row.3)))
                    .or(gives_up.then_some(Takes::optional(NONE)));
                assert_eq!(takes(kind, from, to), expected, "{kind}: {from} -> {to}");
            }
        }
    }

    #[test]
    fn a_refusal_names_the_move_and_the_attribute() {
        let refusal = |to, mask| {
            check_transition(Kind::ReliableConnected, Reset, to, mask).unwrap_err().to_string()
        };
        let whole = Mask::STATE | Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS;
        assert_eq!(refusal(Init, whole - Mask::PORT), "RC: RESET -> INIT requires PORT");
        assert_eq!(refusal(Init, whole | Mask::QKEY), "RC: RESET -> INIT does not take QKEY");
        assert_eq!(refusal(ReadyToSend, whole), "RC: there is no transition RESET -> RTS");
        let unknown = whole | Mask::from_bits_retain(1 << 30);
        assert_eq!(refusal(Init, unknown), "RC: RESET -> INIT does not take 0x40000000");
    }
}
