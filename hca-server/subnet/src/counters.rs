//! Port counters. They have 64 bits; an agent saturates them to the width of its attribute.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Hop, Port, PortId, Subnet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// `PortXmitData` is a quarter of this.
    TransmittedBytes,
    TransmittedPackets,
    /// `PortRcvData` is a quarter of this.
    ReceivedBytes,
    ReceivedPackets,
    TransmittedMulticastPackets,
    ReceivedMulticastPackets,
    /// Follows from the others, so that a unicast packet costs no further addition.
    TransmittedUnicastPackets,
    /// Follows from the others too.
    ReceivedUnicastPackets,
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
    TransmitWait,
    MKeyViolations,
    PKeyViolations,
    QKeyViolations,
}

impl Counter {
    pub(crate) const COUNT: usize = Self::QKeyViolations as usize + 1;
}

impl Port<'_> {
    pub fn count(self, counter: Counter, amount: u64) {
        self.subnet.counters(self.id())[counter as usize].fetch_add(amount, Relaxed);
    }

    /// The count since the last reset.
    pub fn counter(self, counter: Counter) -> u64 {
        self.total(counter).saturating_sub(self.baseline(counter).load(Relaxed))
    }

    pub fn reset_counter(self, counter: Counter) {
        self.baseline(counter).store(self.total(counter), Relaxed);
    }

    fn baseline(&self, counter: Counter) -> &AtomicU64 {
        &self.subnet.counters(self.id())[Counter::COUNT + counter as usize]
    }

    fn total(self, counter: Counter) -> u64 {
        let total =
            |counter: Counter| self.subnet.counters(self.id())[counter as usize].load(Relaxed);
        match counter {
            Counter::TransmittedUnicastPackets => total(Counter::TransmittedPackets)
                .saturating_sub(total(Counter::TransmittedMulticastPackets)),
            Counter::ReceivedUnicastPackets => total(Counter::ReceivedPackets)
                .saturating_sub(total(Counter::ReceivedMulticastPackets)),
            _ => total(counter),
        }
    }
}

impl Subnet {
    /// Counts unicast packets at both ends of each link that they crossed. `bytes` is their total
    /// length, headers included.
    #[inline]
    pub fn count_traffic(&self, hops: &[Hop], packets: u64, bytes: u64) {
        for hop in hops {
            let (from, to) = (self.counters(hop.from), self.counters(hop.to));
            from[Counter::TransmittedBytes as usize].fetch_add(bytes, Relaxed);
            from[Counter::TransmittedPackets as usize].fetch_add(packets, Relaxed);
            to[Counter::ReceivedBytes as usize].fetch_add(bytes, Relaxed);
            to[Counter::ReceivedPackets as usize].fetch_add(packets, Relaxed);
        }
    }

    pub fn count_multicast_traffic(&self, hops: &[Hop], packets: u64, bytes: u64) {
        self.count_traffic(hops, packets, bytes);
        for hop in hops {
            Port::new(self, hop.from).count(Counter::TransmittedMulticastPackets, packets);
            Port::new(self, hop.to).count(Counter::ReceivedMulticastPackets, packets);
        }
    }

    #[inline]
    pub(crate) fn counters(&self, port: PortId) -> &[AtomicU64] {
        self.layout.counters.row(self.words(), port.0 as usize)
    }
}
