//! The services that clients advertise, each for as long as its lease (15.2.5.14).

use std::collections::BTreeMap;
use std::time::Duration;

use softib_wire::mad::Status;
use softib_wire::sa::{ServiceRecord, status};
use softib_wire::{Gid, PKey};

use super::query::Query;
use super::{Change, Registration};
use crate::manager::Time;

pub const MOST_SERVICES: usize = 1 << 12;

const FOR_EVER: u32 = u32::MAX;
/// The components of the identifier and the GID, without which there is no service.
const IDENTITY: u64 = 0b11;
const PKEY: u64 = 1 << 2;
const LEASE: u64 = 1 << 4;

#[derive(Default)]
pub struct Services(BTreeMap<(u64, Gid, PKey), (ServiceRecord, Time)>);

impl Services {
    pub fn restore(&mut self, record: ServiceRecord, expiry: Time) {
        self.0.insert(identity(&record), (record, expiry));
    }

    /// With what is left of their leases, and without their keys.
    pub fn current(&self, now: Time) -> impl Iterator<Item = ServiceRecord> {
        self.0.values().filter(move |(_, expiry)| *expiry > now).map(move |(record, expiry)| {
            let left = (*expiry - now).as_secs_f64().ceil() as u32;
            ServiceRecord {
                lease: if record.lease == FOR_EVER { FOR_EVER } else { left },
                key: [0; 16],
                ..*record
            }
        })
    }

    pub fn add(
        &mut self,
        now: Time,
        query: &Query,
        changes: &mut Vec<Change>,
    ) -> Result<ServiceRecord, Status> {
        let record = given_record(query)?;
        let ended = self
            .0
            .extract_if(.., |known, (_, expiry)| *expiry <= now || *known == identity(&record));
        changes.extend(ended.map(|(_, (record, expiry))| {
            Change::Removed(Registration::Service { record, expiry })
        }));
        if self.0.len() >= MOST_SERVICES {
            return Err(status::NO_RESOURCES);
        }
        let expiry = now + Duration::from_secs(record.lease.into());
        self.restore(record, expiry);
        changes.push(Change::Added(Registration::Service { record, expiry }));
        Ok(record)
    }

    pub fn remove(
        &mut self,
        query: &Query,
        changes: &mut Vec<Change>,
    ) -> Result<ServiceRecord, Status> {
        let (record, expiry) =
            self.0.remove(&identity(&given_record(query)?)).ok_or(status::NO_RECORDS)?;
        changes.push(Change::Removed(Registration::Service { record, expiry }));
        Ok(ServiceRecord { key: [0; 16], ..record })
    }
}

fn identity(record: &ServiceRecord) -> (u64, Gid, PKey) {
    (record.id, record.gid, record.pkey)
}

fn given_record(query: &Query) -> Result<ServiceRecord, Status> {
    let record: ServiceRecord = query.template();
    if query.mask & IDENTITY != IDENTITY {
        return Err(status::INSUFFICIENT_COMPONENTS);
    }
    Ok(ServiceRecord {
        pkey: if query.mask & PKEY == 0 { PKey::DEFAULT } else { record.pkey },
        lease: if query.mask & LEASE == 0 { FOR_EVER } else { record.lease },
        ..record
    })
}
