//! What outlives the process. All else is in the ports and the switches, or follows from them.

use std::time::Duration;

use rustc_hash::FxHashMap;
use softib_ipc::store::{Array, Key, Layout as StoreLayout, Step, Table, TableFull, Value};
use softib_mad_protocol::{AgentHandle, Event, PortId, StoredPosition};
use softib_wire::sa::{MemberRecord, ServiceRecord};
use softib_wire::{Layout, Lid};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::homes::MOST_SUBNETS;
use crate::administrator::{Administrator, Change, MOST_REGISTRATIONS, Registration};

/// One subnet's manager.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Seat {
    pub administrator: AgentHandle,
    pub directed: AgentHandle,
    pub home: PortId,
    pub highest_lid: Lid,
    pub reserved: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Row {
    /// For a service, in nanoseconds; zero for a member of a group.
    expiry: u64,
    seat: u64,
    record: [u8; ServiceRecord::SIZE],
}

pub struct Stored {
    pub queries: Value<StoredPosition>,
    pub smps: Value<StoredPosition>,
    /// The query whose reply is being sent, which takes several steps if it is long; else zero.
    pub answering: Value<Event>,
    pub seat_count: Value<u32>,
    pub seats: Array<Seat>,
    rows: Table<Row>,
}

impl Stored {
    pub fn lay_out(layout: &mut StoreLayout) -> Self {
        Self {
            queries: layout.value(),
            smps: layout.value(),
            answering: layout.value(),
            seat_count: layout.value(),
            seats: layout.array(MOST_SUBNETS as u32),
            rows: layout.table((MOST_SUBNETS * MOST_REGISTRATIONS) as u32),
        }
    }
}

/// Finds the stored row of a registration.
#[derive(Default)]
pub struct Registry(FxHashMap<Row, Key<Row>>);

impl Registry {
    /// Also gives each seat's administrator what was registered with it.
    pub fn load(stored: &Stored, administrators: &mut [Administrator]) -> Self {
        for (_, row) in stored.rows.iter() {
            if let Some(registration) = row.registration() {
                administrators[row.seat as usize].restore(registration);
            }
        }
        Self(stored.rows.iter().map(|(key, row)| (row, key)).collect())
    }

    pub fn apply(
        &mut self,
        step: &Step<'_>,
        stored: &Stored,
        seat: u32,
        change: Change,
    ) -> Result<(), TableFull> {
        match change {
            Change::Added(registration) => {
                let row = Row::new(seat, registration);
                self.0.insert(row, stored.rows.insert(step, &row)?);
            }
            Change::Removed(registration) => {
                if let Some(key) = self.0.remove(&Row::new(seat, registration)) {
                    stored.rows.remove(step, key);
                }
            }
        }
        Ok(())
    }
}

impl Row {
    fn new(seat: u32, registration: Registration) -> Self {
        let mut row = Self { expiry: 0, seat: seat.into(), record: [0; ServiceRecord::SIZE] };
        match registration {
            Registration::Member(record) => record.emit(&mut row.record),
            Registration::Service { record, expiry } => {
                record.emit(&mut row.record);
                row.expiry = expiry.as_nanos() as u64;
            }
        }
        row
    }

    fn registration(&self) -> Option<Registration> {
        Some(match Duration::from_nanos(self.expiry) {
            Duration::ZERO => Registration::Member(MemberRecord::parse(&self.record).ok()?),
            expiry => {
                Registration::Service { record: ServiceRecord::parse(&self.record).ok()?, expiry }
            }
        })
    }
}
