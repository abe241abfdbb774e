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
            return Ok(Reply::Silence);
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
        let end = match way.arrive(packet_bytes) {
            Ok(end) => end,
            Err(why) => return Ok(Err(why)),
        };
        match &self.peer {
            Some(peer) => Ok(Ok(peer.link)),
            None => self.meet(way, end),
        }
    }

    fn meet(&mut self, way: &Way, end: &End) -> Planning<Result<&'a Pair, Discard>> {
        let (world, link) = (self.world, &self.link.row);
        let kind = if link.kind() == QueuePairKind::XrcSend {
            QueuePairKind::XrcReceive
        } else {
            link.kind()
        };
        let Some(peer) = world
            .pair_numbered(link.destination)
            .filter(|peer| peer.row.node == end.node && peer.row.kind() == kind)
        else {
            return Ok(Err(Discard::NoQueuePair(link.destination)));
        };
        if !peer.row.is_receiving() {
            return Ok(Err(Discard::NotReceiving(link.destination)));
        }
        let stranger = Discard::OtherPeer {
            queue_pair: peer.row.destination,
            lid: peer.row.path.route.destination_lid,
        };
        if kind != QueuePairKind::UnreliableConnected && peer.row.destination != link.number {
            return Ok(Err(stranger));
        }
        let Some(way_back) = self.way_back(peer, way, end)? else { return Ok(Err(stranger)) };
        if !way.pkey.admits(way_back.pkey) {
            return Ok(Err(Discard::Partition { sent: way.pkey, expected: way_back.pkey }));
        }
        self.greet(peer)?;
        self.peer = Some(Peer { link: peer, way_back });
        Ok(Ok(peer))
    }

    /// The peer's own path, if packets come in on it. If they come in on its alternate path, since
    /// this end has migrated, the peer migrates too.
    fn way_back(&mut self, peer: &Pair, way: &Way, end: &End) -> Planning<Option<Rc<Way>>> {
        let primary = self.leads_back(peer, &peer.row.path, way, end);
        if peer.row.migration() != MigrationState::Armed
            || self.link.row.migration() != MigrationState::Migrated
        {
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
        (path.port == end.port_number
            && back.end.as_ref().map_or(true, |back| back.node == way.node))
        .then_some(back)
    }

    /// What a packet tells the two ends besides its contents.
    fn greet(&mut self, peer: &Pair) -> Planning<()> {
        if peer.row.owes_established != 0 {
            self.change(peer, |row| row.owes_established = 0)?;
            self.notify(EventKind::CommunicationEstablished, Subject::QueuePair(peer.key))?;
        }
        let ends = [self.link, peer];
        if ends.iter().all(|end| end.row.migration() != MigrationState::Migrated) {
            for end in ends.into_iter().filter(|end| end.row.migration() == MigrationState::Rearm) {
                self.change(end, |row| row.migration = MigrationState::Armed as u8)?;
            }
        }
        Ok(())
    }
}

impl Way {
    /// Where packets with so much payload come out.
    #[inline]
    pub(super) fn arrive(&self, packet_bytes: u32) -> Result<&End, Discard> {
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
