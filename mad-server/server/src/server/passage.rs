//! A MAD's way from the port that sends it to the one that receives it.

use softib_ipc::channel::ClientId;
use softib_ipc::memory::clock;
use softib_ipc::store::Key;
use softib_mad_protocol::Address;
use softib_runtime::{Explanation, Severity};
use softib_wire::Qpn;
use softib_wire::mad::Mad;

use super::registry::is_alternate;
use super::{Server, Timer};
use crate::gateway::Datagram;
use crate::link::{Dropped, Passage, QueuePair};
use crate::state::Parcel;

impl Server<'_> {
    /// Sends one MAD, for `client` if it has one. Its receiver has dealt with it on return, unless
    /// a fault delays it or it goes through the gateway.
    pub(super) fn transmit(
        &mut self,
        client: Option<ClientId>,
        from: &QueuePair,
        to: &Address,
        mut mad: Mad,
    ) {
        self.count(to.port, client, |counts| &mut counts.sent);
        let outcome = if self.needs_gateway(from, to) {
            self.send_through_gateway(from, to, &mad)
        } else {
            let sender = client.unwrap_or(ClientId::NONE);
            let passage = self.link.carry(from, to, &mut mad);
            passage.map(|passage| self.complete_passage(sender, &passage, &mad))
        };
        match outcome {
            Err(cause) if client.is_some() => self.explain_drop(to, &mad, &cause),
            _ => {}
        }
    }

    fn needs_gateway(&self, from: &QueuePair, to: &Address) -> bool {
        let is_outside = || {
            to.is_global()
                && self.subnet.port(to.port).is_some_and(|port| port.leads_outside(to.gid))
        };
        !from.is_subnet_management()
            && (to.qpn > Qpn::GENERAL_SERVICES && !is_alternate(to.qpn) || is_outside())
    }

    fn send_through_gateway(
        &self,
        from: &QueuePair,
        to: &Address,
        mad: &Mad,
    ) -> Result<(), Dropped> {
        if *from != QueuePair::GENERAL_SERVICES {
            return Err(Dropped::NotFromQp1);
        }
        self.link.check_source(from, to)?;
        if self.gateway.send(self.step, to, mad) { Ok(()) } else { Err(Dropped::Congestion) }
    }

    /// Deals with what has come to QP1 in the HCA server, and tells whether more ever can.
    pub fn receive_from_gateway(&mut self) -> bool {
        let Some(datagrams) = self.gateway.take(self.step, self.subnet) else { return false };
        for datagram in datagrams {
            match datagram {
                Datagram::Mad(arrival, mad) => self.receive(ClientId::NONE, arrival, &mad),
                Datagram::Misfit(port, length) => {
                    self.drop_malformed(port, format_args!("it has {length} bytes, not 256"))
                }
            }
        }
        true
    }

    fn complete_passage(&mut self, sender: ClientId, passage: &Passage, mad: &Mad) {
        for _ in 0..passage.copies {
            if passage.delay == 0 {
                self.receive(sender, passage.arrival, mad);
                continue;
            }
            let parcel = Parcel {
                deadline: clock::now().saturating_add(passage.delay),
                sender,
                arrival: passage.arrival,
                mad: *mad,
                reserved: 0,
            };
            // A link that holds too many loses the rest.
            if let Ok(key) = self.state.parcels.insert(self.step, &parcel) {
                self.timers.change(Timer::Parcel(key.to_bits()), 0, parcel.deadline);
            }
        }
    }

    pub(super) fn deliver_parcel(&mut self, key: Key<Parcel>) {
        if let Some(parcel) = self.state.parcels.remove(self.step, key) {
            self.timers.change(Timer::Parcel(key.to_bits()), parcel.deadline, 0);
            self.receive(parcel.sender, parcel.arrival, &parcel.mad);
        }
    }

    fn explain_drop(&self, to: &Address, mad: &Mad, cause: &Dropped) {
        let (class, source) = (mad.class(), self.port_name(to.port));
        let explanation = Explanation::new(
            "mad-dropped",
            format_args!("a MAD of class {class} from {source} was dropped: {cause}"),
        );
        // Subnet managers find out what is there by trying, and faults are asked for.
        let is_expected = class.is_subnet_management() || matches!(cause, Dropped::Injected { .. });
        self.explain(
            to.port,
            explanation.severity(if is_expected { Severity::Warning } else { Severity::Error }),
        );
    }
}
