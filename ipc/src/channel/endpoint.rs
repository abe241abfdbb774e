//! The one place at which a server waits.

use std::collections::{HashMap, VecDeque};
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rkyv::util::AlignedVec;

use super::peer::Peer;
use super::poller::{Poller, Signal};
use super::roster::{MAX_CLIENTS, Roster, Turn};
use super::{Badge, ClientId, Departure, Incoming, Protocol, ReplyTo};
use crate::broker::{Introduction, Link, LinkError, Vault};
use crate::memory::clock;
use crate::ring::Spinner;
use crate::store::Step;
use crate::{Trace, message};

/// A busy endpoint asks the kernel what else is ready after this many turns.
const TURNS_PER_POLL: u32 = 16;

/// A server's clients, and whatever else it waits for.
///
/// It works in rounds, in which each client with a request, each readable descriptor and the
/// deadline get one turn. It never waits for a client. After a restart, the turn that was
/// interrupted comes first. A client whose request makes the server panic loses its connection,
/// so that it cannot do the same to each successor.
pub struct Endpoint<P> {
    link: Link,
    roster: Roster,
    poller: Poller,
    /// By seat.
    peers: Vec<Option<Peer>>,
    free_seats: Vec<u32>,
    /// The seats of the peers that are active.
    active: Vec<u32>,
    round: VecDeque<Turn>,
    /// The client whose `Disconnected` the server is dealing with.
    departing: Option<ClientId>,
    turns_since_poll: u32,
    has_started: bool,
    spinner: Spinner,
    signals: Vec<Signal>,
    scratch: AlignedVec,
    protocol: PhantomData<fn() -> P>,
}

impl<P: Protocol> Endpoint<P> {
    /// Takes up the clients in `roster`, and accepts new ones from `link`.
    pub fn new(mut link: Link, roster: Roster) -> Result<Self, LinkError> {
        let seats: HashMap<u64, u32> = roster.serials().zip(0..).collect();
        let (known, new): (VecDeque<_>, _) =
            link.introductions.drain(..).partition(|it| seats.contains_key(&it.serial));
        link.introductions = new;
        let mut endpoint = Self {
            poller: Poller::new(link.socket())?,
            peers: roster.serials().map(|_| None).collect(),
            free_seats: roster
                .serials()
                .zip(0..)
                .filter(|&(serial, _)| serial == 0)
                .map(|(_, seat)| seat)
                .collect(),
            active: Vec::new(),
            round: VecDeque::new(),
            departing: None,
            turns_since_poll: 0,
            has_started: false,
            spinner: Spinner::default(),
            signals: Vec::new(),
            scratch: AlignedVec::new(),
            protocol: PhantomData,
            link,
            roster,
        };
        for introduction in known {
            let seat = seats[&introduction.serial];
            let peer = Peer::open::<P>(introduction, &endpoint.roster, seat)?;
            endpoint.poller.add_peer(&peer)?;
            endpoint.install(peer);
        }
        Ok(endpoint)
    }

    /// Commits `step`, which sends its replies, and waits for the next thing to do, which belongs
    /// to the step from then on. `deadline` is a time of [`clock::now`].
    ///
    /// The server claims its deposits before the first call; the rest are withdrawn.
    pub fn next(&mut self, step: &Step<'_>, deadline: Option<u64>) -> Incoming<P> {
        if let Some(client) = self.departing.take() {
            self.remove(step, client.index());
        }
        step.checkpoint();
        Trace::NONE.resume();
        if let Some(incoming) = self.resume(step) {
            return incoming;
        }
        self.roster.note_turn(None);
        loop {
            self.link.vault().beat();
            if self.link.is_closed() {
                self.peers.iter_mut().flatten().for_each(|peer| peer.dismiss(Departure::Dismissed));
                return Incoming::Shutdown;
            }
            if let Some(turn) = self.round.pop_front() {
                if let Some(incoming) = self.take_turn(step, turn) {
                    return incoming;
                }
            } else if let Some(introduction) = self.link.introductions.pop_front() {
                if let Some(client) = self.admit(step, introduction) {
                    return Incoming::Connected(client);
                }
            } else {
                self.plan_round(deadline);
            }
        }
    }

    /// Answers a call when the step commits. A client that is gone is not answered.
    pub fn reply(&mut self, step: &Step<'_>, to: impl Into<ReplyTo>, reply: &P::Reply) {
        self.reply_with(step, to, reply, &[]);
    }

    /// Like [`reply`](Self::reply), and gives the client copies of `descriptors`.
    pub fn reply_with(
        &mut self,
        step: &Step<'_>,
        to: impl Into<ReplyTo>,
        reply: &P::Reply,
        descriptors: &[BorrowedFd<'_>],
    ) {
        let to = to.into().defer();
        if to.is_none() {
            return;
        }
        message::encode_into(reply, &mut self.scratch);
        let Some(peer) = self.peer(to.client).filter(|peer| !peer.is_gone()) else { return };
        if let Err(cause) = peer.reply(step, to.call, &self.scratch, descriptors) {
            self.dismiss(to.client, cause);
        }
    }

    /// Who the client is, from its `Connected` until its `Disconnected` has been dealt with.
    pub fn badge(&self, client: ClientId) -> Option<&Badge> {
        self.peer(client).map(|peer| &peer.badge)
    }

    /// Every client that has a badge.
    pub fn clients(&self) -> impl Iterator<Item = (ClientId, &Badge)> {
        self.peers.iter().flatten().map(|peer| (peer.id, &peer.badge))
    }

    /// Ends a client's connection at once. Its `Disconnected` follows.
    pub fn disconnect(&mut self, client: ClientId) {
        self.dismiss(client, Departure::Dismissed);
    }

    /// Asks for the `Disconnected` in hand to come again in the next round, so that a client's
    /// many objects can be freed a few at a time.
    pub fn repeat_disconnected(&mut self) {
        self.departing = None;
    }

    /// Reports `Ready(token)` in every round in which `descriptor` is readable.
    pub fn watch(&mut self, descriptor: impl AsFd, token: u64) -> rustix::io::Result<()> {
        self.poller.watch(descriptor.as_fd(), token)
    }

    /// Stops watching a descriptor. This must come before it is closed.
    pub fn unwatch(&mut self, descriptor: impl AsFd) {
        if let Some(token) = self.poller.unwatch(descriptor.as_fd()) {
            self.round.retain(|&turn| turn != Turn::Watched(token));
        }
    }

    pub fn vault(&self) -> &Vault {
        self.link.vault()
    }

    fn peer(&self, client: ClientId) -> Option<&Peer> {
        self.peers.get(client.index() as usize)?.as_ref().filter(|peer| peer.id == client)
    }

    fn peer_in(&mut self, seat: u32) -> Option<&mut Peer> {
        self.peers.get_mut(seat as usize)?.as_mut()
    }

    fn dismiss(&mut self, client: ClientId, cause: Departure) {
        if let Some(peer) = self.peer_in(client.index()).filter(|peer| peer.id == client) {
            peer.dismiss(cause);
            self.activate(client.index());
        }
    }

    /// On the first call, shows a predecessor's last replies and repeats the turn in which it died.
    /// By now the server has recovered its event queues, and replies must come after their events.
    fn resume(&mut self, step: &Step<'_>) -> Option<Incoming<P>> {
        if std::mem::replace(&mut self.has_started, true) {
            return None;
        }
        self.peers.iter().flatten().for_each(Peer::republish);
        match self.roster.turn_in_progress() {
            Some(Turn::Watched(token)) if !self.poller.is_watching(token) => None,
            turn => self.take_turn(step, turn?),
        }
    }

    fn take_turn(&mut self, step: &Step<'_>, turn: Turn) -> Option<Incoming<P>> {
        self.turns_since_poll += 1;
        let incoming = match turn {
            Turn::Watched(token) => Incoming::Ready(token),
            Turn::Deadline => Incoming::Timeout,
            Turn::Client(seat) => {
                let peer = self.peer_in(seat)?;
                match peer.take(step) {
                    Ok(request) => Incoming::Request(request?),
                    Err(cause) => {
                        let client = peer.id;
                        self.departing = Some(client);
                        Incoming::Disconnected(client, cause)
                    }
                }
            }
        };
        self.roster.note_turn(Some(turn));
        Some(incoming)
    }

    /// Seats a new client, or turns it away.
    fn admit(&mut self, step: &Step<'_>, introduction: Introduction) -> Option<ClientId> {
        let serial = introduction.serial;
        let seat = self.free_seats.last().copied().unwrap_or(self.peers.len() as u32);
        let peer = (seat < MAX_CLIENTS)
            .then(|| Peer::open::<P>(introduction, &self.roster, seat).ok())
            .flatten();
        // One that is gone already was removed by a predecessor, which died before it said so.
        let watch = |peer: &Peer| {
            self.poller.add_peer(peer).inspect_err(|_| self.poller.remove_peer(peer)).is_ok()
        };
        let Some(peer) = peer.filter(|peer| !peer.is_gone() && watch(peer)) else {
            self.link.vault().release_client(serial);
            return None;
        };
        if self.free_seats.pop().is_none() {
            self.peers.push(None);
        }
        self.roster.seat(step, seat, serial);
        Some(self.install(peer))
    }

    fn install(&mut self, peer: Peer) -> ClientId {
        let client = peer.id;
        self.peers[client.index() as usize] = Some(peer);
        self.activate(client.index());
        client
    }

    fn remove(&mut self, step: &Step<'_>, seat: u32) {
        let Some(peer) = self.peers[seat as usize].take() else { return };
        self.poller.remove_peer(&peer);
        self.active.retain(|&active| active != seat);
        self.free_seats.push(seat);
        self.roster.vacate(step, seat);
        let (vault, serial) = (self.link.vault().clone(), peer.serial);
        step.after_commit(move || vault.release_client(serial));
    }

    fn activate(&mut self, seat: u32) {
        if self.peer_in(seat).is_some_and(|peer| !std::mem::replace(&mut peer.is_active, true)) {
            self.active.push(seat);
        }
    }

    /// Fills the round, sleeping if there is nothing to put in it. It may still end up empty.
    fn plan_round(&mut self, deadline: Option<u64>) {
        let is_due = || deadline.is_some_and(|deadline| deadline <= clock::now());
        let has_work = |seat: &u32| self.peers[*seat as usize].as_ref().is_some_and(Peer::has_work);
        let is_busy = || is_due() || self.active.iter().any(has_work);
        let busy = is_busy() || !self.active.is_empty() && self.spinner.spin(is_busy);
        if !busy || self.turns_since_poll >= TURNS_PER_POLL {
            self.rest_idle_peers();
            let may_sleep = !busy && self.active.is_empty();
            self.poll(if may_sleep { deadline.map(clock::until) } else { Some(Duration::ZERO) });
        }
        self.round.extend(self.active.iter().map(|&seat| Turn::Client(seat)));
        if is_due() {
            self.round.push_back(Turn::Deadline);
        }
    }

    fn rest_idle_peers(&mut self) {
        self.active.retain(|&seat| {
            self.peers[seat as usize].as_mut().is_some_and(|peer| {
                peer.is_active = peer.has_work() || !peer.rest();
                peer.is_active
            })
        });
    }

    fn poll(&mut self, timeout: Option<Duration>) {
        self.turns_since_poll = 0;
        self.link.vault().withdraw_unclaimed();
        let mut signals = std::mem::take(&mut self.signals);
        self.poller.wait(timeout, &mut signals);
        for signal in signals.drain(..) {
            match signal {
                Signal::Broker => self.link.receive_waiting(),
                Signal::Doorbell { seat } => self.activate(seat),
                Signal::HangUp { seat } => {
                    self.peer_in(seat).into_iter().for_each(Peer::note_hang_up);
                    self.activate(seat);
                }
                Signal::Watched { token } => self.round.push_back(Turn::Watched(token)),
            }
        }
        self.signals = signals;
    }
}

impl<P> Drop for Endpoint<P> {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Some(Turn::Client(seat)) = self.roster.turn_in_progress()
            && let Some(Some(peer)) = self.peers.get_mut(seat as usize)
        {
            peer.dismiss(Departure::Dismissed);
        }
    }
}
