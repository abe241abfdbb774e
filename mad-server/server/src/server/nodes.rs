//! Each node's part in subnet management: its M_Key, its answers and its traps.

use std::time::Duration;

use softib_ipc::field;
use softib_ipc::memory::clock;
use softib_ipc::store::Key;
use softib_mad_protocol::{Address, PortId, Role};
use softib_runtime::Explanation;
use softib_subnet::{LinkLayer, Port};
use softib_wire::mad::smp::{self, ManagementKey, PortInfo};
use softib_wire::mad::{Attribute, Method, Notice};

use super::receiving::Incoming;
use super::routing::role_for;
use super::{Server, Timer};
use crate::agents::m_key::Access;
use crate::agents::subnet;
use crate::agents::traps::{self, Observation};
use crate::link::QueuePair;
use crate::state::{PortRow, Trap};

/// A trap is repeated until it is repressed, after a pause that doubles up to a limit.
const FIRST_TRAP_PAUSE: Duration = Duration::from_millis(250);
const TRAP_PAUSE_DOUBLINGS: u16 = 4;

impl Server<'_> {
    /// Deals with an SMP, unless it is for a subnet manager, and tells whether it did.
    pub(super) fn offer_to_node(&mut self, incoming: &Incoming<'_>) -> bool {
        let method = incoming.header.method;
        if method.has_response_bit() || method == Method::TRAP {
            return false;
        }
        let access = self.check_m_key(incoming);
        if access == Access::Refused {
            return true;
        }
        if method == Method::TRAP_REPRESS {
            return self.repress_trap(incoming);
        }
        if role_for(&incoming.header) == Role::MANAGER {
            return false;
        }
        let mut response = subnet::answer(incoming.entry, incoming.mad);
        if access == Access::KeyHidden && incoming.header.attribute == PortInfo::ID {
            response.update(|info: &mut PortInfo| info.m_key = 0);
        }
        self.answer_mad(incoming, response);
        true
    }

    fn check_m_key(&mut self, incoming: &Incoming<'_>) -> Access {
        let (port, key) = (incoming.entry.end_port(), incoming.mad.get::<ManagementKey>().m_key);
        let old = self.state.ports.get_field(port.id().0, field!(PortRow, lease));
        let mut lease = old;
        let access = lease.admit(port, incoming.header.method, key, clock::now);
        if lease != old {
            self.state.ports.set_field(self.step, port.id().0, field!(PortRow, lease), &lease);
        }
        if access == Access::Refused {
            self.raise_trap(port, &traps::bad_m_key(port, incoming.address.lid, incoming.mad));
            let explanation = Explanation::new(
                "m-key",
                format_args!("{port} dropped an SMP that had the wrong M_Key"),
            );
            self.explain(port.id(), explanation.fix("give the tool the subnet manager's M_Key"));
        }
        access
    }

    /// Raises the traps that changes of these ports call for.
    pub fn observe_ports(&mut self, changed: Vec<PortId>) {
        let subnet = self.subnet;
        if subnet.link_layer() != LinkLayer::InfiniBand {
            return;
        }
        let mut ports: Vec<_> =
            changed.into_iter().filter_map(|id| subnet.port(id)).map(Port::end_port).collect();
        ports.dedup_by_key(|port| port.id());
        for port in ports {
            let (old, new) = (
                self.state.ports.get_field(port.id().0, field!(PortRow, observation)),
                Observation::of(port),
            );
            if new != old {
                self.state.ports.set_field(
                    self.step,
                    port.id().0,
                    field!(PortRow, observation),
                    &new,
                );
                new.notices_since(&old, port)
                    .iter()
                    .for_each(|notice| self.raise_trap(port, notice));
                self.step.checkpoint();
            }
        }
    }

    /// A new trap takes the place of the port's last one with the same number.
    pub(super) fn raise_trap(&mut self, port: Port<'_>, notice: &Notice) {
        if let Some(&old) = self.traps.get(&(port.id(), notice.trap)) {
            self.remove_trap(old);
        }
        let trap = Trap {
            deadline: clock::now(),
            port: port.id(),
            number: notice.trap,
            attempts: 0,
            notice: notice.to_bytes(),
        };
        if port.settings().sm_lid.is_unicast()
            && let Ok(key) = self.state.traps.insert(self.step, &trap)
        {
            self.traps.insert((trap.port, trap.number), key);
            self.timers.change(Timer::Trap(key.to_bits()), 0, trap.deadline);
        }
    }

    /// Sends a trap to the port's present manager. Its key is its transaction ID.
    pub(super) fn send_trap(&mut self, key: Key<Trap>) {
        let Some(trap) = self.state.traps.get(key) else { return };
        let Some(port) = self.subnet.port(trap.port).filter(|port| port.node().is_present()) else {
            return self.remove_trap(key);
        };
        let deadline = clock::after(FIRST_TRAP_PAUSE * (1 << trap.attempts));
        self.state.traps.set(
            self.step,
            key,
            &Trap { deadline, attempts: TRAP_PAUSE_DOUBLINGS.min(trap.attempts + 1), ..trap },
        );
        self.timers.change(Timer::Trap(key.to_bits()), trap.deadline, deadline);
        let mut mad = smp::lid_routed(Method::TRAP, Notice::ID, 0, key.to_bits());
        mad.0[smp::DATA].copy_from_slice(&trap.notice);
        let manager = Address::subnet_management(trap.port, port.settings().sm_lid);
        self.transmit(None, &QueuePair::SUBNET_MANAGEMENT, &manager, mad);
    }

    /// Whether the repress was for one of the node's own traps.
    fn repress_trap(&mut self, incoming: &Incoming<'_>) -> bool {
        let key = Key::from_bits(incoming.header.transaction);
        let is_own = self.state.traps.get(key).is_some_and(|trap| trap.port == incoming.port());
        if is_own {
            self.remove_trap(key);
        }
        is_own
    }

    fn remove_trap(&mut self, key: Key<Trap>) {
        if let Some(trap) = self.state.traps.remove(self.step, key) {
            self.traps.remove(&(trap.port, trap.number));
            self.timers.change(Timer::Trap(key.to_bits()), trap.deadline, 0);
        }
    }
}
