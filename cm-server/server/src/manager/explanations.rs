//! Why a connection did not come about, for `softib why`. Both ends are named where both are here.

use std::fmt::Display;

use softib_cm_protocol::{Address, ListListeners, PortSpace, Process, RejectReason};
use softib_connection::{Event, MAX_RETRIES, State};
use softib_runtime::{Explanation, Severity};
use softib_subnet::{Flow, Port};

use super::arrivals::Arrival;
use super::directory::Name;
use super::{Manager, Way};
use crate::tables::{ConnectionRow, Id};

const LISTENERS_NAMED: usize = 4;

impl Manager<'_> {
    pub(super) fn explain(&self, process: Process, explanation: Explanation) {
        self.logbook.record(explanation.host(process.host).process(process.pid));
    }

    pub(super) fn host_name(&self, host: u32) -> String {
        self.subnet.host(host).map_or_else(|| format!("host {host}"), |host| host.name())
    }

    fn describe(&self, process: Process) -> String {
        format!("process {} on {}", process.pid, self.host_name(process.host))
    }

    /// The process behind a communication ID that came along `way`, or else the sender's address.
    fn describe_peer(&self, communication_id: u32, way: Way) -> String {
        let is_sender = |row: &ConnectionRow| {
            let (theirs, ours) = (row.connection.path, way.path);
            let gids_agree = !ours.is_global() || theirs.local_gid == ours.remote_gid;
            gids_agree && theirs.local_lid == ours.remote_lid && theirs.remote_lid == ours.local_lid
        };
        match self.find(Name::Local(communication_id)).filter(|(_, row)| is_sender(row)) {
            Some((_, row)) => self.describe(row.process),
            None => describe_sender(way),
        }
    }

    fn describe_arrival(&self, arrival: Arrival) -> String {
        let message = &arrival.packet.message;
        let peer = self.describe_peer(message.sender_id().unwrap_or(0), arrival.way);
        format!("{} rejects the {} of {peer}", self.host_name(arrival.host()), message.name())
    }

    /// That nobody listens at `wanted`, and who listens where: first those on the same port.
    pub(super) fn describe_listeners(&self, service: u64, wanted: Address) -> String {
        let on_port = ListListeners { host: None, port: Some(wanted.port()) };
        let mut listeners = self.list_listeners(on_port);
        let all = self.list_listeners(ListListeners::default());
        listeners.extend(all.into_iter().filter(|it| it.address.port() != wanted.port()));
        let named: Vec<_> = (listeners.iter().take(LISTENERS_NAMED))
            .map(|it| {
                format!("{} listens at {} ({})", self.describe(it.process), it.address, it.space)
            })
            .collect();
        let others = match self.listeners.count() {
            0 => "nobody listens anywhere in the fabric".into(),
            1..=LISTENERS_NAMED => named.join(", "),
            count => format!("{}, and {} more", named.join(", "), count - LISTENERS_NAMED),
        };
        let (space, _) = PortSpace::split(service).unwrap_or_default();
        format!("nobody listens at {wanted} ({space}); {others}")
    }

    pub(super) fn explain_turned_away(&self, arrival: Arrival, reason: RejectReason, fault: &str) {
        let (rule, fix) = match reason {
            RejectReason::INVALID_SERVICE => {
                ("no-listener", "check the host and port, and `softib wait` for the server first")
            }
            RejectReason::NO_RESOURCES => {
                ("cm-quota", "have the server destroy unused identifiers")
            }
            _ => ("invalid-connection-request", ""),
        };
        let text = format!("{} with reason {}: {fault}", self.describe_arrival(arrival), reason.0);
        self.logbook.record(Explanation::new(rule, text).host(arrival.host()).fix(fix));
    }

    pub(super) fn explain_stale(&self, arrival: Arrival, old: &ConnectionRow) {
        let terms = old.connection.terms;
        let ends = self.tables.id(old.id).map(|id| format!(" ({} to {})", id.remote, id.local));
        let text = format!(
            "{} with reason 10 (stale connection): its queue pair {} is still connected to queue \
             pair {} of {}{}; that old connection is ended",
            self.describe_arrival(arrival),
            terms.remote_queue_pair,
            terms.local_queue_pair,
            self.describe(old.process),
            ends.unwrap_or_default(),
        );
        let fix = "disconnect before using a queue pair again; a second attempt may succeed";
        self.explain(old.process, Explanation::new("stale-connection", text).fix(fix));
    }

    pub(super) fn explain_reject(
        &self,
        id: &Id,
        row: &ConnectionRow,
        why: RejectReason,
        data: usize,
    ) {
        let text = format!(
            "{}, at {}, rejects the connection with {}: reason {}, {data} bytes of private data",
            self.describe(id.process),
            id.local,
            self.describe_peer(row.connection.remote_id, row.way()),
            why.0,
        );
        let fix = "the program chose to; its private data may say why";
        self.explain(id.process, Explanation::new("connection-rejected", text).fix(fix));
    }

    /// Destroying an identifier rejects the request or the reply that it has not answered.
    pub(super) fn explain_if_unanswered(&self, id: &Id) {
        use State::*;
        let Some(row) = self.tables.connections.get(id.connection) else { return };
        if matches!(row.connection.state(), RequestReceived | LookupReceived | ReplyReceived) {
            let text = format!(
                "{}, at {}, has ended or destroyed its identifier without answering {}, who is \
                 rejected with reason 28",
                self.describe(id.process),
                id.local,
                self.describe_peer(row.connection.remote_id, row.way()),
            );
            let fix = "find out why that process did not accept";
            self.explain(id.process, Explanation::new("connection-abandoned", text).fix(fix));
        }
    }

    pub(super) fn explain_backlog(&self, listener: &Id) {
        let text = format!(
            "a request to {} is dropped, and its sender will try again: the backlog of {} is full",
            listener.local, listener.backlog,
        );
        let explanation = Explanation::new("backlog-full", text).severity(Severity::Warning);
        self.explain(listener.process, explanation.fix("take events sooner, or raise the backlog"));
    }

    pub(super) fn explain_malformed(&self, port: Port<'_>, way: Way, fault: impl Display) {
        let text = format!("{port} drops a CM packet from {}: {fault}", describe_sender(way));
        let host = port.node().host().map(|host| host.index());
        self.logbook.record(Explanation { host, ..Explanation::new("malformed-cm-packet", text) });
    }

    pub(super) fn explain_unknown_address(&self, id: &Id, destination: &Address) {
        let text = format!("no host of the fabric has an adapter at the address {destination}");
        let fix =
            "use a name or an address that `softib hosts` lists; other machines need `--bind`";
        self.explain(id.process, Explanation::new("unknown-address", text).fix(fix));
    }

    pub(super) fn explain_silence(&self, row: &ConnectionRow, event: Event) {
        let (rule, otherwise) = match event {
            Event::Unreachable => ("peer-unreachable", "the peer neither accepts nor rejects"),
            Event::DisconnectUnanswered => {
                ("disconnect-unanswered", "the peer does not disconnect")
            }
            _ => return,
        };
        let cause = if self.is_outside(row.process.host, row.connection.path.remote_gid) {
            "it is outside this fabric, where it must take RoCEv2 at UDP port 4791".into()
        } else {
            self.loss_along(row.way()).unwrap_or_else(|| otherwise.into())
        };
        let peer = self.describe_peer(row.connection.remote_id, row.way());
        let text = format!("{peer} has not answered after {MAX_RETRIES} retries: {cause}");
        let fix = "mend the path, or have the peer take its events and answer them";
        self.explain(row.process, Explanation::new(rule, text).fix(fix));
    }

    /// Where packets along `way` are dropped, if they are.
    pub(super) fn loss_along(&self, Way { port, path }: Way) -> Option<String> {
        let flow = Flow::Data { pkey: path.pkey, service_level: path.service_level };
        let route = self.subnet.port(port)?.route(path.remote_lid, path.remote_gid, flow);
        route.err().map(|loss| loss.to_string())
    }
}

fn describe_sender(way: Way) -> String {
    match way.path.remote_lid.0 {
        0 => way.path.remote_gid.address().to_string(),
        lid => format!("LID {lid}"),
    }
}
