//! Bringing a connection up by hand, without a connection manager.

use softib_hca_protocol::QueuePairState::{self, Init, ReadyToReceive, ReadyToSend, Reset};
use softib_hca_protocol::queues::Access;
use softib_hca_protocol::{AttributeMask, QueuePairAttributes, QueuePairKind, required_attributes};
use softib_wire::Mtu;

use super::Changes;
use crate::{Context, Endpoint, Result};

/// The choices that a connection leaves open. Each kind takes those that it has.
#[derive(Clone, Copy, Debug)]
pub struct PathOptions {
    /// By default the port's.
    pub mtu: Option<Mtu>,
    /// What the peer may do, given the right key. By default everything.
    pub access: Access,
    pub pkey_index: u16,
    /// An acknowledgement is awaited for 4.096 µs × 2 to this power; 0 is for ever.
    pub timeout: u8,
    pub retry_count: u8,
    /// 7, the default, waits for ever for the peer to post a receive.
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    /// Reads and atomics in flight, each way. By default the adapter's most.
    pub reads: Option<u8>,
}

impl Default for PathOptions {
    fn default() -> Self {
        Self {
            mtu: None,
            access: Access::REMOTE,
            pkey_index: 0,
            timeout: 14,
            retry_count: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
            reads: None,
        }
    }
}

impl PathOptions {
    /// Every attribute of the end `local` of a connection to `peer`.
    pub fn attributes(
        &self,
        context: &Context,
        local: &Endpoint,
        peer: &Endpoint,
    ) -> Result<QueuePairAttributes> {
        let Self { mtu, access, pkey_index, timeout, retry_count, rnr_retry, min_rnr_timer, reads } =
            *self;
        let limits = &context.attributes().limits;
        Ok(QueuePairAttributes {
            access,
            pkey_index,
            port: local.port,
            route: local.route_to(peer),
            path_mtu: mtu
                .map_or_else(|| context.query_port(local.port).map(|port| port.active_mtu), Ok)?,
            timeout,
            retry_count,
            rnr_retry,
            min_rnr_timer,
            receive_psn: peer.psn,
            send_psn: local.psn,
            initiator_depth: reads.unwrap_or(limits.initiator_depth),
            responder_depth: reads.unwrap_or(limits.responder_depth),
            destination: peer.number,
            ..QueuePairAttributes::default()
        })
    }
}

/// The moves from `state` to `goal`. From a state that is not on the way there, it is the first
/// move, for the adapter to refuse.
pub(super) fn moves(
    kind: QueuePairKind,
    state: QueuePairState,
    goal: QueuePairState,
    attributes: &QueuePairAttributes,
) -> impl Iterator<Item = Changes> {
    let start = if state < goal { state } else { Reset };
    let way = [(Reset, Init), (Init, ReadyToReceive), (ReadyToReceive, ReadyToSend)];
    way.into_iter().filter(move |&(from, to)| from >= start && to <= goal).map(move |(from, to)| {
        Changes {
            mask: required_attributes(kind, from, to) | AttributeMask::STATE,
            attributes: QueuePairAttributes { state: to, ..*attributes },
        }
    })
}
