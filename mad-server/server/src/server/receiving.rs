//! What becomes of a MAD that has reached a port.

use softib_ipc::channel::ClientId;
use softib_ipc::store::Key;
use softib_mad_protocol::{Address, EventKind, PortId};
use softib_runtime::{Explanation, Severity};
use softib_subnet::{Counter, Port};
use softib_wire::Qpn;
use softib_wire::mad::rmpp::{RmppHeader, RmppType};
use softib_wire::mad::{BASE_VERSION, Class, Header, Mad, Method, Status, TrapNumber};

use super::routing::is_mandatory;
use super::{Agent, Server};
use crate::agents::{performance, traps};
use crate::link::{Arrival, QueuePair};
use crate::state::{Expectation, Identity, Phase, Transaction};

/// A MAD that its queue pair has let in.
pub struct Incoming<'a> {
    pub mad: &'a Mad,
    pub header: Header,
    /// None if a node's agent sent it, or it came through the gateway.
    pub sender: ClientId,
    /// Where it came from.
    pub address: Address,
    pub queue_pair: QueuePair,
    /// The port by which it came into the node.
    pub entry: Port<'a>,
}

impl Incoming<'_> {
    pub fn port(&self) -> PortId {
        self.address.port
    }

    pub fn identity(&self) -> Identity {
        Identity::inbound(self.queue_pair.qpn, &self.address, &self.header)
    }
}

impl Server<'_> {
    pub(super) fn receive(&mut self, sender: ClientId, mut arrival: Arrival, mad: &Mad) {
        let Some(entry) = self.subnet.port(arrival.entry) else { return };
        let Some(queue_pair) = self.admit(entry.end_port(), &mut arrival) else { return };
        let incoming = Incoming {
            mad,
            header: mad.header(),
            sender,
            address: arrival.address,
            queue_pair,
            entry,
        };
        let Header { base_version, class, .. } = incoming.header;
        if base_version != BASE_VERSION
            || !class.is_valid()
            || class.is_subnet_management() != queue_pair.is_subnet_management()
        {
            let cause = format_args!(
                "base version {base_version} and class {class} do not belong on queue pair {}",
                queue_pair.qpn
            );
            return self.drop_malformed(incoming.port(), cause);
        }
        if queue_pair.is_subnet_management() && self.offer_to_node(&incoming) {
            return self.count(incoming.port(), None, |counts| &mut counts.received);
        }
        self.dispatch(&incoming);
    }

    /// The queue pair that takes the packet, if there is one and the keys fit.
    fn admit(&mut self, port: Port<'_>, arrival: &mut Arrival) -> Option<QueuePair> {
        let queue_pair = match arrival.wanted.qpn {
            Qpn::SUBNET_MANAGEMENT if arrival.address.qpn == Qpn::SUBNET_MANAGEMENT => {
                return Some(QueuePair::SUBNET_MANAGEMENT);
            }
            Qpn::GENERAL_SERVICES => Some(QueuePair::GENERAL_SERVICES),
            qpn => self.alternate_agent(port.id(), qpn).map(|agent| agent.queue_pair),
        };
        let Some(queue_pair) = queue_pair else {
            self.count(port.id(), None, |counts| &mut counts.unclaimed);
            self.explain_unwanted(
                "mad-unclaimed",
                port.id(),
                format_args!("queue pair {} takes no MADs", arrival.wanted.qpn),
            );
            return None;
        };
        let is_usable = |own| queue_pair.pkey.0 == 0 || queue_pair.pkey == own;
        let Some(index) =
            port.pkeys().position(|own| is_usable(own) && own.admits(arrival.wanted.pkey))
        else {
            port.count(Counter::PKeyViolations, 1);
            self.raise_trap(
                port,
                &traps::bad_key(port, TrapNumber::BAD_P_KEY, arrival.wanted.pkey.0.into(), arrival),
            );
            self.explain_unwanted(
                "mad-pkey",
                port.id(),
                format_args!(
                    "queue pair {} does not admit P_Key {}",
                    arrival.wanted.qpn, arrival.wanted.pkey
                ),
            );
            return None;
        };
        if arrival.wanted.qkey != queue_pair.qkey {
            port.count(Counter::QKeyViolations, 1);
            self.raise_trap(
                port,
                &traps::bad_key(port, TrapNumber::BAD_Q_KEY, arrival.wanted.qkey.0, arrival),
            );
            self.explain_unwanted(
                "mad-qkey",
                port.id(),
                format_args!(
                    "it has Q_Key {}, and queue pair {} has {}",
                    arrival.wanted.qkey, arrival.wanted.qpn, queue_pair.qkey
                ),
            );
            return None;
        }
        arrival.address.pkey_index = index as u16;
        Some(queue_pair)
    }

    fn dispatch(&mut self, incoming: &Incoming<'_>) {
        let segment = RmppHeader::of(incoming.mad);
        let is_control = segment.is_some_and(|header| header.kind != RmppType::DATA);
        let is_answer = incoming.header.is_response() || is_control;
        let transaction = is_answer.then(|| self.transaction_answered_by(incoming)).flatten();
        let agent = match transaction {
            Some(key) => self.transaction(key).map(|(agent, _)| agent),
            None if incoming.header.is_response() => {
                segment.and_then(|_| self.rmpp_runner(incoming))
            }
            None => self.listener_for(incoming, false),
        };
        self.count(incoming.port(), agent.map(|agent| agent.client), |counts| &mut counts.received);
        let is_known = || self.receptions.contains_key(&incoming.identity());
        match (segment, agent) {
            (Some(header), Some(agent)) if agent.has_rmpp() => {
                self.receive_rmpp(incoming, &header, Some(agent))
            }
            (Some(header), None) if is_known() => self.receive_rmpp(incoming, &header, None),
            (_, Some(agent)) if incoming.header.is_response() => {
                self.receive_response(incoming, &agent, transaction)
            }
            (_, Some(agent)) => {
                let event = agent.event(EventKind::UNSOLICITED, incoming.address, *incoming.mad);
                if agent.senders_take_turns != 0 {
                    self.deliver_in_turn(agent.client, incoming.sender, &event);
                } else {
                    self.deliver(agent.client, &event);
                }
            }
            (_, None) if is_answer => {
                self.count(incoming.port(), None, |counts| &mut counts.unclaimed)
            }
            (_, None) => self.receive_without_agent(incoming),
        }
    }

    /// The transaction for which the MAD is a response, or RMPP's answer to a segment.
    pub(super) fn transaction_answered_by(
        &self,
        incoming: &Incoming<'_>,
    ) -> Option<Key<Transaction>> {
        let key = *self.transactions.get(&incoming.identity().opposite().as_outbound())?;
        let row = self.state.transactions.get(key)?;
        let (asked, method) = (row.method, incoming.header.method);
        let is_control =
            RmppHeader::of(incoming.mad).is_some_and(|header| header.kind != RmppType::DATA);
        let is_response = row.expectation == Expectation::RESPONSE
            && ([asked.response(), Method::GET_RESPONSE].contains(&method)
                || (method.0 ^ asked.0) & !Method::RESPONSE_BIT == 0);
        let is_from_peer = match (
            incoming.header.class,
            row.address.is_global() && incoming.address.is_global(),
        ) {
            (Class::SUBNET_DIRECTED_ROUTE, _) => true,
            (_, true) => row.address.gid == incoming.address.gid,
            (_, false) => row.address.lid == incoming.address.lid,
        };
        ((is_response || is_control) && is_from_peer).then_some(key)
    }

    /// The agent that runs RMPP by itself, and thus gets every segment of its responses.
    fn rmpp_runner(&self, incoming: &Incoming<'_>) -> Option<Agent> {
        let is_here =
            |agent: &Agent| agent.is_on(incoming.port()) && agent.queue_pair == incoming.queue_pair;
        self.tagged_agent(incoming.header.transaction)
            .filter(|agent| is_here(agent) && !agent.has_rmpp())
    }

    fn listener_for(&self, incoming: &Incoming<'_>, on_demand: bool) -> Option<Agent> {
        let takes =
            |agent: &Agent| (agent.on_demand != 0) == on_demand && agent.takes(incoming.mad);
        match self.alternate_agent(incoming.port(), incoming.queue_pair.qpn) {
            Some(owner) => Some(owner).filter(takes),
            None => self.listeners_on(incoming.port(), incoming.header.class).find(takes),
        }
    }

    fn receive_response(
        &mut self,
        incoming: &Incoming<'_>,
        agent: &Agent,
        transaction: Option<Key<Transaction>>,
    ) {
        if let Some(key) = transaction {
            // A plain MAD has no place in the middle of a transfer.
            if self
                .state
                .transactions
                .get(key)
                .is_some_and(|row| row.standing.phase == Phase::RECEIVING_RESPONSE)
            {
                return self
                    .count(incoming.port(), Some(agent.client), |counts| &mut counts.unclaimed);
            }
            self.remove_transaction(key);
        }
        self.deliver(
            agent.client,
            &agent.event(EventKind::RESPONSE, incoming.address, *incoming.mad),
        );
    }

    fn receive_without_agent(&mut self, incoming: &Incoming<'_>) {
        let Header { class, class_version, method, .. } = incoming.header;
        let is_query =
            matches!(method, Method::GET | Method::SET) && RmppHeader::of(incoming.mad).is_none();
        if let Some(starter) = self.listener_for(incoming, true) {
            self.deliver(
                starter.client,
                &starter.event(EventKind::WANTED, incoming.address, *incoming.mad),
            );
            if is_mandatory(class) {
                self.answer_mad(incoming, incoming.mad.response(Status::BUSY));
            }
        } else if class == Class::PERFORMANCE && incoming.queue_pair == QueuePair::GENERAL_SERVICES
        {
            self.answer_mad(incoming, performance::answer(incoming.entry, incoming.mad));
        } else {
            self.count(incoming.port(), None, |counts| &mut counts.unclaimed);
            if is_query {
                self.answer_mad(incoming, incoming.mad.response(Status::UNSUPPORTED_ATTRIBUTE));
            }
            if !class.is_subnet_management() {
                let cause = format_args!(
                    "no agent takes method {method} of class {class}, version {class_version}"
                );
                self.explain_unwanted("mad-unclaimed", incoming.port(), cause);
            }
        }
    }

    /// Sends `mad` back in the name of the port itself.
    pub(super) fn answer_mad(&mut self, incoming: &Incoming<'_>, mad: Mad) {
        self.transmit(None, &incoming.queue_pair, &incoming.address, mad);
    }

    pub(super) fn drop_malformed(&self, port: PortId, cause: std::fmt::Arguments<'_>) {
        self.count(port, None, |counts| &mut counts.malformed);
        self.explain_unwanted("mad-malformed", port, cause);
    }

    fn explain_unwanted(&self, rule: &'static str, port: PortId, cause: std::fmt::Arguments<'_>) {
        let explanation =
            Explanation::new(rule, format_args!("{} dropped a MAD: {cause}", self.port_name(port)));
        self.explain(port, explanation.severity(Severity::Warning));
    }
}
