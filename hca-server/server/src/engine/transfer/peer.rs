//! A connected burst's journey: to the peer, past its checks of who is calling, and back.

use std::rc::Rc;

use softib_hca_protocol::queues::Discard;
use softib_hca_protocol::{EventKind, MigrationState, QueuePairKind, QueuePairState};
use softib_transport::{Answer, Burst};

use super::Arrival;
use super::respond::Reply;
use crate::engine::batch::{Batch, Planning};
use crate::engine::way::{End, Way};
use crate::engine::world::Pair;
use crate::state::{Path, QueuePair, Subject};

/// The other end of a connection, once it has accepted a packet of this batch.
pub struct Peer<'a> {
    pub link: &'a Pair,
    pub way_back: Rc<Way>,
}

/// What a packet tells of its sender.
pub struct Caller<'a> {
    /// The sender itself, if both ends are in one batch.
    pub link: Option<&'a Pair>,
    pub has_migrated: bool,
}

impl QueuePair {
    #[inline]
    pub(super) fn is_receiving(&self) -> bool {
        !matches!(
            self.state(),
            QueuePairState::Reset | QueuePairState::Init | QueuePairState::Failed
        )
    }
}

impl<'a> Batch<'a> {
    #[inline]
    pub(super) fn deliver(&mut self, arrival: &Arrival<'a, '_>, burst: &Burst) -> Planning<Reply> {
        let (out, back) = if burst.operation.fetches() {
            ((1, 0), (burst.packets, burst.length))
        } else {
            ((burst.packets, burst.length), (1, 0))
        };
        self.plan.outward.add(arrival.way, out.0, out.1);
        let peer = match self.reach(arrival.way, burst.length.min(burst.mtu))? {
            Ok(peer) => peer,
            Err(why) => return self.silence(arrival, why),
        };
        let reply = self.respond(peer, arrival, burst)?;
        let (Reply::Answer(answer), Some(Peer { way_back, .. })) = (reply, &self.peer) else {
            return Ok(reply);
        };
        if peer.row.kind() == QueuePairKind::UnreliableConnected {
            return Ok(reply);
        }
        let (packets, bytes) = if let Answer::Response { .. } = answer { back } else { (1, 0) };
        self.plan.back.add(way_back, packets, bytes);
        if way_back.end.is_err() {
            return self.silence(arrival, Discard::NoPathBack(peer.row.path.route.destination_lid));
        }
        Ok(reply)
    }

    #[cold]
    pub(super) fn silence(&mut self, arrival: &Arrival<'_, '_>, why: Discard) -> Planning<Reply> {
        self.discard(arrival, why).map(|()| Reply::Silence)
    }

    #[inline]
    fn reach(&mut self, way: &Way, packet_bytes: u32) -> Planning<Result<&'a Pair, Discard>> {
        let (link, end) = match way.arrive(packet_bytes) {
            Ok(end) => (self.link, end),
            Err(why) => return Ok(Err(why)),
        };
        if let Some(peer) = &self.peer {
            return Ok(Ok(peer.link));
        }
        let kind = if link.row.kind() == QueuePairKind::XrcSend {
            QueuePairKind::XrcReceive
        } else {
            link.row.kind()
        };
        let found = self
            .world
            .pair_numbered(link.row.destination)
            .filter(|peer| peer.row.node == end.node && peer.row.kind() == kind);
        let Some(peer) = found else { return Ok(Err(Discard::NoQueuePair(link.row.destination))) };
        let caller = Caller {
            link: Some(link),
            has_migrated: link.row.migration() == MigrationState::Migrated,
        };
        Ok(self.meet(peer, &caller, way, end)?.map(|()| peer))
    }

    /// Has `peer` check who is calling. If it accepts, it becomes the batch's peer.
    pub(super) fn meet(
        &mut self,
        peer: &'a Pair,
        caller: &Caller<'_>,
        way: &Way,
        end: &End,
    ) -> Planning<Result<(), Discard>> {
        let row = &peer.row;
        if !row.is_receiving() {
            return Ok(Err(Discard::NotReceiving(row.number)));
        }
        let stranger =
            Discard::OtherPeer { queue_pair: row.destination, lid: row.path.route.destination_lid };
        if row.kind() != QueuePairKind::UnreliableConnected
            && caller.link.is_some_and(|link| link.row.number != row.destination)
        {
            return Ok(Err(stranger));
        }
        let Some(way_back) = self.way_back(peer, caller, way, end)? else {
            return Ok(Err(stranger));
        };
        if !way.pkey.admits(way_back.pkey) {
            return Ok(Err(Discard::Partition { sent: way.pkey, expected: way_back.pkey }));
        }
        self.greet(peer, caller)?;
        self.peer = Some(Peer { link: peer, way_back });
        Ok(Ok(()))
    }

    /// The peer's own path, if packets come in on it. If they come in on its alternate path, since
    /// this end has migrated, the peer migrates too.
    fn way_back(
        &mut self,
        peer: &Pair,
        caller: &Caller<'_>,
        way: &Way,
        end: &End,
    ) -> Planning<Option<Rc<Way>>> {
        let primary = self.leads_back(peer, &peer.row.path, way, end);
        if peer.row.migration() != MigrationState::Armed || !caller.has_migrated {
            return Ok(primary);
        }
        let (subject, alternate) =
            (Subject::QueuePair(peer.key), self.leads_back(peer, &peer.row.alternate, way, end));
        if alternate.as_ref().is_some_and(|alternate| primary.is_none() || alternate.end.is_ok()) {
            self.change(peer, QueuePair::migrate)?;
            self.notify(EventKind::PathMigrated, subject)?;
            return Ok(alternate);
        }
        if primary.is_none() {
            self.notify(EventKind::PathMigrationFailed, subject)?;
        }
        Ok(primary)
    }

    /// A path that is broken may be the right one.
    #[inline]
    fn leads_back(&mut self, peer: &Pair, path: &Path, way: &Way, end: &End) -> Option<Rc<Way>> {
        let back = self.bench.ways.find(&self.world.subnet, peer.row.node, path, false)?;
        let is_caller = |end: &End| {
            end.node == way.node
                && (!back.leaves_fabric() || path.route.destination_gid == way.source_gid)
        };
        (path.port == end.port_number && back.end.as_ref().map_or(true, is_caller)).then_some(back)
    }

    /// What a packet tells the two ends besides its contents.
    fn greet(&mut self, peer: &Pair, caller: &Caller<'_>) -> Planning<()> {
        if peer.row.owes_established != 0 {
            self.change(peer, |row| row.owes_established = 0)?;
            self.notify(EventKind::CommunicationEstablished, Subject::QueuePair(peer.key))?;
        }
        if !caller.has_migrated && peer.row.migration() != MigrationState::Migrated {
            for end in caller
                .link
                .into_iter()
                .chain([peer])
                .filter(|end| end.row.migration() == MigrationState::Rearm)
            {
                self.change(end, |row| row.migration = MigrationState::Armed as u8)?;
            }
        }
        Ok(())
    }
}

impl Way {
    /// Where packets with so much payload come out.
    #[inline]
    pub(in crate::engine) fn arrive(&self, packet_bytes: u32) -> Result<&End, Discard> {
        let route = &self.path.route;
        match &self.end {
            Err(_) => Err(Discard::NoPath(route.destination_lid)),
            Ok(end) if packet_bytes > end.mtu.bytes() => {
                Err(Discard::LinkMtu { bytes: packet_bytes, mtu: end.mtu.bytes() })
            }
            Ok(end) if !end.has_gid => Err(Discard::WrongGid(route.destination_gid)),
            Ok(end) => Ok(end),
        }
    }
}
