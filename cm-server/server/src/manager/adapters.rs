//! What the HCA server reports: changed ports, removed adapters, and events of lent queue pairs.

use softib_cm_protocol::{EventKind, Notice};
use softib_hca_protocol::{Event, EventKind as Happening};
use softib_wire::Lid;

use super::Manager;
use crate::tables::{Flags, Id, IdKey, Phase, WaitingEvent};

impl Manager<'_> {
    /// Tells whether [`Self::review_identifiers`] is due, which can wait for further events.
    pub fn handle_adapter_event(&mut self, event: &Event) -> bool {
        let key = IdKey::from_bits(event.user_data);
        let borrower = (self.tables.id(key))
            .filter(|id| id.has(Flags::LENT) && event.object() == Some(id.loan.into()));
        match (event.kind(), borrower) {
            // The state machine refuses either if the connection has moved on meanwhile.
            (Some(Happening::CommunicationEstablished), Some(id)) => {
                let _ = self.notify(key, id, Notice::DataArrived);
            }
            (Some(Happening::PathMigrated), Some(id)) => {
                let _ = self.notify(key, id, Notice::PathMigrated);
            }
            (Some(Happening::LenderGone), Some(id)) => self.lender_gone(key, id),
            (
                Some(
                    Happening::PortActive | Happening::ManagerChanged | Happening::ClientReregister,
                ),
                _,
            ) => {
                self.rejoin_groups(Some((event.adapter, event.port)));
            }
            (
                Some(Happening::LidChanged | Happening::GidChanged | Happening::AdapterRemoved),
                _,
            ) => {
                return true;
            }
            _ => {}
        }
        false
    }

    fn lender_gone(&mut self, key: IdKey, mut id: Id) {
        id.flags.insert(Flags::FLUSHED);
        self.give_back(&mut id);
        self.save(key, &id);
        self.abort_connection(id.connection);
    }

    /// Compares each identifier with its port, and reports what it has not been told.
    pub fn review_identifiers(&mut self) {
        let Self { around, .. } = *self;
        for key in around.tables.ids.keys() {
            let is_live = |id: &Id| id.is_tied() && id.phase != Phase::ADAPTER_REMOVED;
            let Some(mut id) = around.tables.id(key).filter(is_live) else { continue };
            let port = around.subnet.port(id.port);
            match port.filter(|port| port.node().is_present() && port.node().guid() == id.adapter) {
                None => self.adapter_removed(key, id),
                Some(port) => {
                    let lost_gid = port.gid_index(id.path.local_gid).is_none();
                    let lost_lid = id.lid != Lid(0) && id.lid != port.lid();
                    let is_news = lost_lid || lost_gid && !id.has(Flags::GID_LOST);
                    if id.lid == port.lid() && lost_gid == id.has(Flags::GID_LOST) {
                        continue;
                    }
                    id.lid = port.lid();
                    id.flags.set(Flags::GID_LOST, lost_gid);
                    self.save(key, &id);
                    if is_news && self.check_room_for_event(key, &id).is_ok() {
                        self.post(WaitingEvent::new(key, EventKind::ADDRESS_CHANGED));
                    }
                }
            }
            // Very many identifiers would overflow one step; the review can begin anew at any time.
            around.step.checkpoint();
        }
    }

    fn adapter_removed(&mut self, key: IdKey, mut id: Id) {
        self.give_back(&mut id);
        self.abandon_connection(std::mem::take(&mut id.connection));
        self.release_port(key, &mut id);
        id.phase = Phase::ADAPTER_REMOVED;
        self.save(key, &id);
        self.post(WaitingEvent::new(key, EventKind::ADAPTER_REMOVED));
    }
}
