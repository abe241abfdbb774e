//! The logbook's entries for what goes wrong on the data path. Each names both ends.

use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr};

use softib_hca_protocol::QueuePairKind;
use softib_hca_protocol::queues::{Cause, Discard, KeyProblem, SendHeader, SendOpcode, Status};
use softib_ipc::store::Key;
use softib_runtime::{Explanation, Severity};
use softib_subnet::{Counter, NodeId, PortId};
use softib_wire::packet::{Headers, Opcode, Transport};

use super::batch::Batch;
use super::packets::Label;
use super::transfer::Arrival;
use super::way::Way;
use super::world::Pair;
use super::{World, lock};
use crate::state::{CompletionQueue, Context};

/// Such as "RC queue pair 0x11 on host1 softib0".
fn name(world: &World, pair: &Pair) -> String {
    let (row, node) = (&pair.row, world.subnet.node(NodeId(pair.row.node)));
    let noun = if row.kind() == QueuePairKind::EndToEndContext { "" } else { " queue pair" };
    match node.and_then(|node| Some((node.host()?.name(), node.device_name()))) {
        Some((host, device)) if row.number.0 > 1 => {
            format!("{}{noun} {} on {host} {device}", row.kind(), row.number)
        }
        _ => format!("{}{noun} {}", row.kind(), row.number),
    }
}

fn about(
    world: &World,
    context: Key<Context>,
    rule: &'static str,
    text: impl Display,
) -> Explanation {
    let explanation = Explanation::new(rule, text);
    match world.state.contexts.get(context) {
        Some(context) => explanation.host(context.host).process(context.process),
        None => explanation,
    }
}

fn of_request(
    world: &World,
    pair: &Pair,
    id: u64,
    cause: Cause,
    text: impl Display,
) -> Explanation {
    let may_work_on_hardware = matches!(
        cause,
        Cause::Unmapped { .. }
            | Cause::Key { problem: KeyProblem::IsLocalKey { .. } | KeyProblem::IsRemoteKey, .. }
    );
    about(world, pair.row.context, cause.rule(), text)
        .severity(if world.strict && may_work_on_hardware {
            Severity::Violation
        } else {
            Severity::Error
        })
        .queue_pair(pair.row.number)
        .work_request(id)
        .fix(cause.fix())
}

pub fn failed_receive(
    world: &World,
    pair: &Pair,
    sender: Option<&Pair>,
    id: u64,
    status: Status,
    cause: Cause,
) {
    let (receiver, sender) =
        (name(world, pair), sender.map_or("another machine".into(), |sender| name(world, sender)));
    let text = format!(
        "a receive of {receiver}, for a message from {sender}, failed with status {} ({status}): {cause}",
        status as u8
    );
    world.logbook.record(of_request(world, pair, id, cause, text));
}

/// A requester on another machine is told only the kind of error, so the cause is recorded here.
pub fn refused_request(world: &World, pair: &Pair, arrival: &Arrival<'_, '_>, cause: Cause) {
    let (opcode, peer) = (arrival.request.opcode, arrival.way.source_gid.address());
    let text = format!("{opcode:?} from {peer} to {} was refused: {cause}", name(world, pair));
    let explanation = about(world, pair.row.context, cause.rule(), text);
    world.logbook.record(explanation.queue_pair(pair.row.number).fix(cause.fix()));
}

pub fn garbage(world: &World, pair: &Pair, queue: &str) {
    let text = format!(
        "the {queue} queue of {} has been written over, so the queue pair has failed",
        name(world, pair)
    );
    world.logbook.record(
        about(world, pair.row.context, "ring-corrupt", text)
            .queue_pair(pair.row.number)
            .fix(Cause::Malformed.fix()),
    );
}

pub fn overrun(world: &World, queue: Key<CompletionQueue>, slot: u32, feeders: usize) {
    let Some(row) = world.state.completion_queues.get(queue) else { return };
    let (size, pair) = (row.ring.geometry.depth, world.pairs.get(slot));
    let feeder = pair.map_or("a queue pair that is gone".into(), |pair| name(world, pair));
    let text = format!(
        "a completion queue of size {size} overran: it was full when {feeder} fed it; all {feeders} queue pairs that feed it have failed"
    );
    let explanation = about(world, row.context, "completion-queue-overrun", text)
        .fix("poll sooner, or make it as large as all its send and receive queues together");
    world.logbook.record(match pair {
        Some(pair) => explanation.queue_pair(pair.row.number),
        None => explanation,
    });
}

impl Batch<'_> {
    pub fn explain_failure(&mut self, header: &SendHeader, status: Status, cause: Cause) {
        let operation = SendOpcode::try_from(header.opcode)
            .map_or("request".into(), |opcode| format!("{opcode:?}"));
        let text = format!(
            "{operation} {} failed with status {} ({status}): {}",
            self.ends(),
            status as u8,
            self.in_full(cause)
        );
        self.world.logbook.record(of_request(self.world, self.pair, header.id, cause, text));
    }

    /// Explains a drop that no completion will, unless it was the last to be explained.
    pub fn explain_discard(&mut self, why: Discard, id: u64) {
        let link = &self.link.row;
        let is_reliable = matches!(
            link.kind(),
            QueuePairKind::ReliableConnected
                | QueuePairKind::XrcSend
                | QueuePairKind::EndToEndContext
        );
        let will_complete =
            is_reliable && (link.path.timeout != 0 || self.plan.sender.requester.is_idle());
        if will_complete || self.recollection.explained.replace(why) == Some(why) {
            return;
        }
        let (cause, outcome) = (
            Cause::Discarded(why),
            if is_reliable { "waits for ever, since its timeout is 0" } else { "was dropped" },
        );
        let text = format!("a message {} {outcome}: {}", self.ends(), self.in_full(cause));
        self.world.logbook.record(of_request(self.world, self.pair, id, cause, text));
    }

    /// Explains what an unreliable transport refuses without a word to either end.
    pub fn explain_refusal(&mut self, id: u64, cause: Cause) {
        let text = format!("a message {} was dropped: {cause}", self.ends());
        self.world.logbook.record(of_request(self.world, self.pair, id, cause, text));
    }

    /// Explains, once, why a request that retries for ever is waiting.
    pub fn explain_wait(&mut self, id: u64, cause: Cause) {
        if self.recollection.explained.replace(Discard::NoReceive) != Some(Discard::NoReceive) {
            let text = format!("a message {} is waiting: {cause}", self.ends());
            let explanation =
                of_request(self.world, self.pair, id, cause, text).severity(Severity::Warning);
            self.world
                .logbook
                .record(explanation.fix("post a receive at the peer, and again after a RESET"));
        }
    }

    fn ends(&self) -> String {
        let (world, link, from) = (self.world, &self.link.row, name(self.world, self.pair));
        let way = self.way_out();
        let end = way.and_then(|way| way.end.as_ref().ok());
        let is_there = |pair: &&Pair| {
            link.destination.0 > 1 && end.is_none_or(|end| end.node == pair.row.node)
        };
        let peer = self
            .inbox
            .as_ref()
            .map(|inbox| inbox.pair)
            .or_else(|| world.pair_numbered(link.destination).filter(is_there));
        let route = self.way.as_ref().map_or(&link.path.route, |way| &way.path.route);
        let address = if route.destination_lid.0 == 0 {
            format!("GID {}", route.destination_gid)
        } else {
            format!("LID {}", route.destination_lid)
        };
        match peer {
            Some(peer) => format!("from {from} to {}", name(world, peer)),
            None if link.destination.0 > 1 => {
                format!("from {from} to queue pair {} at {address}", link.destination)
            }
            None if self.way.is_some() => format!("from {from} to {address}"),
            None => format!("from {from}"),
        }
    }

    /// The cause, with the hop that drops the packets.
    fn in_full(&mut self, cause: Cause) -> String {
        let (Cause::NoAnswer { why, .. } | Cause::Discarded(why)) = cause else {
            return cause.to_string();
        };
        if let Discard::Injected { port: Some(port), .. } = why
            && let Some(port) = self.world.subnet.port(PortId(port))
        {
            return format!(
                "{cause} on the link between {port} and {}",
                port.peer().unwrap_or(port)
            );
        }
        let (world, ways) = (self.world, &mut self.bench.ways);
        let mut way_of =
            |pair: &Pair| ways.find(&world.subnet, pair.row.node, &pair.row.path, false);
        let way = match why {
            Discard::NoPath(_) => self.way.clone().or_else(|| way_of(self.link)),
            Discard::NoPathBack(_) => {
                world.pair_numbered(self.link.row.destination).and_then(way_of)
            }
            _ => None,
        };
        match way.as_ref().and_then(|way| way.end.as_ref().err()) {
            Some(loss) => format!("{cause}: {loss}"),
            None => cause.to_string(),
        }
    }
}

/// A packet has been dropped. A reliable sender will need to know why if its retries run out; of
/// an unreliable one, the logbook is told now.
pub fn lost_packet(world: &World, way: &Way, headers: &Headers, label: &Label, why: Discard) {
    let (Opcode { transport, kind }, sender) = (headers.opcode, world.pairs.get(label.slot));
    let is_reliable =
        !matches!(transport, Transport::UnreliableConnection | Transport::UnreliableDatagram);
    let requester = match (headers.opcode.names_context(), kind.is_answer()) {
        (false, false) => sender,
        (false, true) => world.pair_numbered(headers.destination),
        (true, false) => {
            sender.and_then(|_| world.pair(world.state.senders.get(label.slot).partner))
        }
        (true, true) => world.pair_numbered(headers.context),
    };
    match (requester, why) {
        // It follows from an earlier loss, or else is the first thing to go wrong.
        (Some(pair), Discard::Sequence { .. }) if is_reliable => {
            lock(&pair.discard).get_or_insert(why);
        }
        (Some(pair), Discard::NoPath(lid)) if kind.is_answer() => {
            *lock(&pair.discard) = Some(Discard::NoPathBack(lid))
        }
        (Some(pair), _) if is_reliable => *lock(&pair.discard) = Some(why),
        (None, Discard::Sequence { .. }) | (_, Discard::Injected { .. }) => {}
        (Some(pair), _) => {
            let (cause, loss) = (
                Cause::Discarded(why),
                way.end.as_ref().err().map(|loss| format!(": {loss}")).unwrap_or_default(),
            );
            let text = format!(
                "a packet from {} to queue pair {} was dropped: {cause}{loss}",
                name(world, pair),
                headers.destination
            );
            world.logbook.record(of_request(world, pair, label.id, cause, text));
        }
        (None, _) => {
            let port = way.end.as_ref().ok().and_then(|end| world.subnet.port(*end.ports.first()?));
            port.inspect(|port| port.count(Counter::ReceiveErrors, 1));
            let (cause, peer) = (Cause::Discarded(why), way.source_gid.address());
            let explanation = Explanation::new(
                cause.rule(),
                format!("a packet from {peer} was dropped: {cause}"),
            );
            world.logbook.record(explanation.severity(Severity::Warning).fix(cause.fix()));
        }
    }
}

/// A datagram from the network is no packet that may be taken.
pub fn bad_datagram(world: &World, local: IpAddr, peer: IpAddr, why: &dyn Display) {
    world.subnet.port_with_gid(local.into()).inspect(|port| port.count(Counter::ReceiveErrors, 1));
    let explanation =
        Explanation::new("bad-datagram", format!("a datagram from {peer} was dropped: {why}"));
    world.logbook.record(
        explanation.severity(Severity::Warning).fix("find out what sends to UDP port 4791 here"),
    );
}

pub fn unsent(world: &World, destination: SocketAddr, error: &io::Error) {
    let explanation = Explanation::new(
        "network-error",
        format!("packets to {destination} cannot be sent: {error}"),
    );
    world.logbook.record(
        explanation.fix("check the route to the peer, and that path_mtu fits the interface"),
    );
}
