//! The performance management agent (IBA vol. 1, 16.1).

use softib_subnet::Counter::{self, *};
use softib_subnet::Port;
use softib_wire::mad::performance::{ALL_PORTS, ExtendedPortCounters, PortCounters, capability};
use softib_wire::mad::{Attribute, BASE_VERSION, ClassPortInfo, Mad, Status};

use super::{is_set, port_numbered, saturated};

/// In the order of the bits of `select`, then of `select2`.
const PLAIN: [Counter; 17] = [
    SymbolErrors,
    LinkErrorRecoveries,
    LinkDowned,
    ReceiveErrors,
    ReceiveRemotePhysicalErrors,
    ReceiveSwitchRelayErrors,
    TransmitDiscards,
    TransmitConstraintErrors,
    ReceiveConstraintErrors,
    LocalLinkIntegrityErrors,
    ExcessiveBufferOverruns,
    ManagementPacketsDropped,
    TransmittedBytes,
    ReceivedBytes,
    TransmittedPackets,
    ReceivedPackets,
    TransmitWait,
];

const EXTENDED: [Counter; 8] = [
    TransmittedBytes,
    ReceivedBytes,
    TransmittedPackets,
    ReceivedPackets,
    TransmittedUnicastPackets,
    ReceivedUnicastPackets,
    TransmittedMulticastPackets,
    ReceivedMulticastPackets,
];

/// The response to a request that came into its node by `entry`.
pub fn answer(entry: Port<'_>, request: &Mad) -> Mad {
    match serve(entry, request) {
        Ok(mad) => mad.response(Status::SUCCESS),
        Err(status) => request.response(status),
    }
}

fn serve(entry: Port<'_>, request: &Mad) -> Result<Mad, Status> {
    let header = request.header();
    let (resets, blank) = (is_set(&header)?, Mad::new(header));
    match header.attribute {
        ClassPortInfo::ID if !resets => Ok(blank.with_data(&class_port_info())),
        PortCounters::ID => {
            let asked: PortCounters = request.get();
            let ports = Selection::of(entry, asked.port)?;
            if resets {
                ports.reset(&PLAIN, u32::from(asked.select2) << 16 | u32::from(asked.select));
            }
            Ok(blank.with(&ports.plain(asked)))
        }
        ExtendedPortCounters::ID => {
            let asked: ExtendedPortCounters = request.get();
            let ports = Selection::of(entry, asked.port)?;
            if resets {
                ports.reset(&EXTENDED, asked.select.into());
            }
            Ok(blank.with(&ports.extended(asked)))
        }
        _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
    }
}

fn class_port_info() -> ClassPortInfo {
    ClassPortInfo {
        base_version: BASE_VERSION,
        class_version: 1,
        capability_mask: capability::ALL_PORT_SELECT
            | capability::EXTENDED_COUNTERS
            | capability::TRANSMIT_WAIT,
        response_time: 18,
        ..ClassPortInfo::default()
    }
}

/// The ports whose counters a request means.
struct Selection<'a>(Vec<Port<'a>>);

impl<'a> Selection<'a> {
    fn of(entry: Port<'a>, number: u8) -> Result<Self, Status> {
        Ok(Self(match number {
            ALL_PORTS => entry.node().ports().collect(),
            _ => vec![port_numbered(entry, number)?],
        }))
    }

    fn sum(&self, counter: Counter) -> u64 {
        self.0.iter().fold(0, |sum, port| port.counter(counter).saturating_add(sum))
    }

    fn reset(&self, counters: &[Counter], mask: u32) {
        for (_, counter) in counters.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 != 0) {
            self.0.iter().for_each(|port| port.reset_counter(*counter));
        }
    }

    fn plain(&self, asked: PortCounters) -> PortCounters {
        PortCounters {
            symbol_errors: saturated(self.sum(SymbolErrors)),
            link_recoveries: saturated(self.sum(LinkErrorRecoveries)),
            link_downs: saturated(self.sum(LinkDowned)),
            receive_errors: saturated(self.sum(ReceiveErrors)),
            remote_physical_errors: saturated(self.sum(ReceiveRemotePhysicalErrors)),
            switch_relay_errors: saturated(self.sum(ReceiveSwitchRelayErrors)),
            transmit_discards: saturated(self.sum(TransmitDiscards)),
            transmit_constraint_errors: saturated(self.sum(TransmitConstraintErrors)),
            receive_constraint_errors: saturated(self.sum(ReceiveConstraintErrors)),
            link_integrity_errors: self.sum(LocalLinkIntegrityErrors).min(15) as u8,
            buffer_overruns: self.sum(ExcessiveBufferOverruns).min(15) as u8,
            qp1_dropped: 0,
            vl15_dropped: saturated(self.sum(ManagementPacketsDropped)),
            transmitted_words: saturated(self.sum(TransmittedBytes) / 4),
            received_words: saturated(self.sum(ReceivedBytes) / 4),
            transmitted_packets: saturated(self.sum(TransmittedPackets)),
            received_packets: saturated(self.sum(ReceivedPackets)),
            transmit_wait: saturated(self.sum(TransmitWait)),
            ..asked
        }
    }

    fn extended(&self, asked: ExtendedPortCounters) -> ExtendedPortCounters {
        ExtendedPortCounters {
            transmitted_words: self.sum(TransmittedBytes) / 4,
            received_words: self.sum(ReceivedBytes) / 4,
            transmitted_packets: self.sum(TransmittedPackets),
            received_packets: self.sum(ReceivedPackets),
            transmitted_unicast: self.sum(TransmittedUnicastPackets),
            received_unicast: self.sum(ReceivedUnicastPackets),
            transmitted_multicast: self.sum(TransmittedMulticastPackets),
            received_multicast: self.sum(ReceivedMulticastPackets),
            ..asked
        }
    }
}
