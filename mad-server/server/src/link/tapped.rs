//! Faults and capture: what the tap sees of a MAD, and what it does to it.

use softib_ipc::memory::clock;
use softib_mad_protocol::{Address, PortId};
use softib_subnet::{Counter, LinkLayer, Port};
use softib_tap::{Feed, Operations, Sighting, Verdict};
use softib_wire::grh::GlobalRoute;
use softib_wire::mad::{MAD_SIZE, Mad};
use softib_wire::packet::{Envelope, Headers, Kind, LocalRoute, Opcode, ROCE_PORT, Transport};
use softib_wire::{Lid, PKey, Qpn};

use super::{Arrival, Dropped, Link, PACKET_BYTES, Passage, QueuePair, source_lid};

/// For how many nanoseconds a MAD waits that others are to pass.
const OVERTAKING: u64 = 200_000;
/// The counts of flows start again when there are so many.
const MOST_FLOWS: usize = 1 << 18;
const MANAGEMENT_LANE: u8 = 15;

/// A MAD as it leaves its port.
pub(super) struct Departure<'a> {
    pub source: Port<'a>,
    pub from: &'a QueuePair,
    pub to: &'a Address,
    pub mad: &'a Mad,
}

impl Link<'_> {
    /// Shows the tap a MAD that has just been walked, with the `outcome` of that.
    pub(super) fn pass_tap(
        &mut self,
        departure: &Departure<'_>,
        outcome: Result<Arrival, Dropped>,
    ) -> Result<Passage, Dropped> {
        let destination = outcome.as_ref().ok().and_then(|arrival| self.subnet.port(arrival.entry));
        let host = |port: Port<'_>| Some(port.node().host()?.index());
        let index = self.next_in_flow(departure, destination.map(Port::id));
        let seen = Sighting {
            hosts: [host(departure.source), destination.and_then(host)],
            queue_pairs: [Some(departure.from.qpn), Some(departure.destination())],
            ports: &self.trail,
            operation: Operations::MAD,
            mad_class: Some(departure.mad.class().0),
            bytes: PACKET_BYTES as u32,
            index,
            attempt: self.restarts,
        };
        let verdict = self.tap.judge(&seen, clock::now());
        if self.tap.is_capturing() {
            let frame = departure.frame(self.subnet.link_layer(), verdict.corrupted_by.is_some());
            self.tap.capture(Feed::Management, &seen, &frame);
        }
        let arrival = outcome?;
        if let Some(fault) = verdict.dropped_by.or(verdict.corrupted_by) {
            self.count_fault(&verdict, destination);
            return Err(Dropped::Injected { fault });
        }
        let delay = verdict.delay.saturating_add(if verdict.is_overtaken { OVERTAKING } else { 0 });
        Ok(Passage { arrival, delay, copies: 1 + u8::from(verdict.is_duplicated) })
    }

    /// The packet's place among those of its class between its two ports. Chance goes by that, and
    /// not by transaction IDs, which differ from run to run.
    fn next_in_flow(&mut self, departure: &Departure<'_>, destination: Option<PortId>) -> u64 {
        if self.flows.len() == MOST_FLOWS {
            self.flows.clear();
        }
        let class = departure.mad.class();
        let count = self.flows.entry((departure.source.id(), destination, class)).or_default();
        *count = count.wrapping_add(1);
        u64::from(class.0) << 32 | u64::from(*count)
    }

    /// A port discards what is dropped, and sees an error in what is corrupted.
    fn count_fault(&self, verdict: &Verdict, destination: Option<Port<'_>>) {
        let aimed_at = verdict.at.and_then(|port| self.subnet.port(PortId(port)));
        let (port, counter) = match verdict.dropped_by {
            Some(_) => (aimed_at.or_else(|| destination?.peer()), Counter::TransmitDiscards),
            None => (aimed_at.or(destination), Counter::ReceiveErrors),
        };
        port.inspect(|port| port.count(counter, 1));
    }
}

impl Departure<'_> {
    fn destination(&self) -> Qpn {
        if self.from.is_subnet_management() { Qpn::SUBNET_MANAGEMENT } else { self.to.qpn }
    }

    /// The whole packet, as its first link carries it.
    fn frame(&self, link_layer: LinkLayer, is_corrupted: bool) -> Vec<u8> {
        let is_smp = self.from.is_subnet_management();
        let headers = Headers {
            opcode: Opcode { transport: Transport::UnreliableDatagram, kind: Kind::SendOnly },
            migrated: true,
            pkey: if is_smp {
                PKey::DEFAULT
            } else {
                self.from.pkey_for(self.source, self.to).unwrap_or_default()
            },
            destination: self.destination(),
            qkey: self.from.qkey_for(self.to),
            source: self.from.qpn,
            ..Headers::default()
        };
        let mut packet = vec![0; Headers::packet_size(headers.opcode, MAD_SIZE)];
        let payload = Headers::size(headers.opcode);
        packet[payload..][..MAD_SIZE].copy_from_slice(&self.mad.0);
        headers.emit(&mut packet, MAD_SIZE);
        let envelope = self.envelope(link_layer);
        envelope.seal(&mut packet);
        packet[payload + MAD_SIZE - 1] ^= u8::from(is_corrupted);
        envelope.frame(&packet)
    }

    fn envelope(&self, link_layer: LinkLayer) -> Envelope {
        let Address { traffic_class, flow_label, hop_limit, gid, lid, .. } = *self.to;
        let source = self.source.gid(self.to.gid_index.into()).unwrap_or_default();
        let route = GlobalRoute {
            traffic_class,
            flow_label,
            hop_limit,
            source,
            destination: gid,
            transport_bytes: 0,
        };
        if link_layer == LinkLayer::Roce {
            return Envelope::Roce { route, source_port: ROCE_PORT };
        }
        let is_smp = self.from.is_subnet_management();
        let local = LocalRoute {
            lane: if is_smp { MANAGEMENT_LANE } else { 0 },
            service_level: self.to.service_level & 0xf,
            source: if lid == Lid::PERMISSIVE {
                lid
            } else {
                source_lid(self.source, self.to.path_bits)
            },
            destination: lid,
        };
        Envelope::InfiniBand { local, global: (self.to.is_global() && !is_smp).then_some(route) }
    }
}
