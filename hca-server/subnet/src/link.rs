//! Links and the states of their ports.
//!
//! One word holds all that changes about a link, for both of its ends, so the two ends never
//! disagree. It lies in the row of the end with the higher [`PortId`](crate::PortId), which lets
//! a hot-plugged adapter prepare it before the cable is connected.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use num_enum::TryFromPrimitive;

use crate::layout::{get, get_index, node, port, put};
use crate::{Counter, LinkLayer, Node, Port, PortId};

/// The discriminants are the standard's codes.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    TryFromPrimitive,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize
)]
#[repr(u8)]
pub enum PortState {
    Down = 1,
    Initialize,
    Armed,
    Active,
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["DOWN", "INIT", "ARMED", "ACTIVE"][*self as usize - 1])
    }
}

/// The discriminants are the standard's codes.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    TryFromPrimitive,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize
)]
#[repr(u8)]
pub enum PhysicalState {
    Polling = 2,
    Disabled = 3,
    LinkUp = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a port cannot go from {from} to {to}")]
pub struct StateError {
    pub from: PortState,
    pub to: PortState,
}

/// A link's word as one end sees it: its own half first.
///
/// Each half has the reasons why that end holds the link down, and its steps beyond INIT. The
/// upper 32 bits count the times that the link has gone up or down.
#[derive(Clone, Copy, PartialEq, Eq)]
struct LinkWord(u64);

impl LinkWord {
    const CUT: u64 = 1;
    const DISABLED: u64 = 2;
    const POWERED_OFF: u64 = 4;
    const UNPLUGGED: u64 = 8;
    const REASONS: u64 = 0x0f;
    const STEP: u64 = 0x10;
    const STEPS: u64 = 0x30;
    const BOTH_ENDS: u64 = 0x101;
    const TRANSITION: u64 = 1 << 32;

    fn seen_from(self, lower_end: bool) -> Self {
        if lower_end {
            Self(self.0 & !0xffff | u64::from((self.0 as u16).swap_bytes()))
        } else {
            self
        }
    }

    fn is_up(self) -> bool {
        self.0 & (Self::REASONS * Self::BOTH_ENDS) == 0
    }

    fn state(self) -> PortState {
        match (self.0 & Self::STEPS) / Self::STEP {
            _ if !self.is_up() => PortState::Down,
            0 => PortState::Initialize,
            1 => PortState::Armed,
            _ => PortState::Active,
        }
    }

    /// The link after `transitions` ups and downs, each of which sends both ends back to INIT.
    fn retrained(self, transitions: u64) -> Self {
        let untrained = self.0 & !(Self::STEPS * Self::BOTH_ENDS);
        Self(untrained.wrapping_add(transitions * Self::TRANSITION))
    }

    fn with_reasons(self, reasons: u64, apply: bool) -> Self {
        let new = Self(if apply { self.0 | reasons } else { self.0 & !reasons });
        if new.is_up() == self.is_up() { new } else { new.retrained(1) }
    }
}

impl<'a> Port<'a> {
    /// The port at the other end of the cable, whether or not the link is up.
    #[inline]
    pub fn peer(self) -> Option<Self> {
        let peer = Self::new(self.subnet, PortId(get_index(&self.row[port::PEER])?));
        (get_index(&peer.row[port::PEER]) == Some(self.id().0)).then_some(peer)
    }

    /// The port at the other end of the cable, if the link is up.
    #[inline]
    pub fn linked_peer(self) -> Option<Self> {
        self.peer().filter(|peer| LinkWord(get(self.link_word(Some(*peer)).0)).is_up())
    }

    /// A switch's port 0 is always active.
    pub fn state(self) -> PortState {
        match self.linked_peer() {
            Some(_) if self.subnet.link_layer == LinkLayer::Roce => PortState::Active,
            Some(_) => self.link().state(),
            None if self.number() == 0 => PortState::Active,
            None => PortState::Down,
        }
    }

    pub fn physical_state(self) -> PhysicalState {
        if self.state() != PortState::Down {
            PhysicalState::LinkUp
        } else if self.link().0 & LinkWord::DISABLED != 0 {
            PhysicalState::Disabled
        } else {
            PhysicalState::Polling
        }
    }

    /// A manager's request: INIT to ARMED, ARMED to ACTIVE, or DOWN, after which the link trains
    /// again and both ends are in INIT. A request for the present state changes nothing, so that
    /// it can be repeated.
    pub fn set_state(self, to: PortState) -> Result<(), StateError> {
        let from = self.state();
        match (from, to) {
            _ if from == to || self.number() == 0 => {}
            (_, PortState::Down) => {
                self.change_link(|link| if link.is_up() { link.retrained(2) } else { link });
            }
            (PortState::Initialize, PortState::Armed) | (PortState::Armed, PortState::Active) => {
                self.change_link(|link| {
                    if link.state() == from { LinkWord(link.0 + LinkWord::STEP) } else { link }
                });
            }
            _ => return Err(StateError { from, to }),
        }
        Ok(())
    }

    /// A manager's request for the physical state Disabled, or for Polling after it.
    pub fn set_disabled(self, disabled: bool) {
        self.change_link(|link| link.with_reasons(LinkWord::DISABLED, disabled));
    }

    /// A fault: cuts the cable at this port, or mends it. Either end can mend it.
    pub fn set_cable_cut(self, cut: bool) {
        self.change_link(|link| link.with_reasons(LinkWord::CUT * LinkWord::BOTH_ENDS, cut));
    }

    /// How often the link has gone up or down. It shows a flap that is already over.
    pub fn link_transitions(self) -> u32 {
        (self.link().0 / LinkWord::TRANSITION) as u32
    }

    pub(crate) fn set_unplugged(self) {
        self.change_link(|link| link.with_reasons(LinkWord::UNPLUGGED, true));
    }

    /// The link's word, and whether this port is its lower end.
    #[inline]
    fn link_word(self, peer: Option<Self>) -> (&'a AtomicU64, bool) {
        match peer {
            Some(peer) if peer.id() > self.id() => (&peer.row[port::LINK], true),
            _ => (&self.row[port::LINK], false),
        }
    }

    fn link(self) -> LinkWord {
        let (word, lower_end) = self.link_word(self.peer());
        LinkWord(get(word)).seen_from(lower_end)
    }

    fn change_link(self, change: impl Fn(LinkWord) -> LinkWord) {
        let peer = self.peer();
        let (word, lower_end) = self.link_word(peer);
        let change = |word| change(LinkWord(word).seen_from(lower_end)).seen_from(lower_end).0;
        let differing = |old| Some(change(old)).filter(|new| *new != old);
        let Ok(old) = word.fetch_update(AcqRel, Acquire, differing) else { return };
        let retrained = old / LinkWord::TRANSITION != change(old) / LinkWord::TRANSITION;
        self.subnet.invalidate_routes();
        for end in [Some(self), peer.filter(|_| retrained)].into_iter().flatten() {
            if retrained && peer.is_some() && LinkWord(old).is_up() {
                end.count(Counter::LinkDowned, 1);
            }
            end.announce();
        }
    }
}

impl Node<'_> {
    /// A fault: takes all the node's links down, or lets them train again.
    pub fn set_powered_off(self, off: bool) {
        for port in self.ports() {
            port.change_link(|link| link.with_reasons(LinkWord::POWERED_OFF, off));
        }
    }

    /// A digest that changes when one of this node's links goes up or down.
    pub fn link_history(self) -> u64 {
        let cabled = self.ports().filter_map(|port| Some((port, port.peer()?)));
        cabled.fold(1, |digest, (port, peer)| {
            crate::status::mix(
                digest,
                u64::from(peer.id().0) << 32 | u64::from(port.link_transitions()),
            )
        })
    }

    /// `SwitchInfo:PortStateChange`: whether a link has gone up or down since the last
    /// [`Self::clear_port_state_change`]. It is set at power-on.
    pub fn has_port_state_change(self) -> bool {
        get(&self.row[node::ACKNOWLEDGED_LINKS]) != self.link_history()
    }

    pub fn clear_port_state_change(self) {
        put(&self.row[node::ACKNOWLEDGED_LINKS], self.link_history());
    }
}
