//! Protection, reliable-datagram and XRC domains. Engines know each by the key of its record.

use std::os::fd::{AsFd, OwnedFd};

use softib_hca_protocol::{
    CreateDatagramDomain, CreateProtectionDomain, DatagramDomainHandle, Features, ObjectKind,
    OpenXrcDomain, ProtectionDomainHandle, Refusal, XrcDomainHandle,
};
use softib_ipc::field;
use softib_ipc::store::Key;

use crate::control::ledger::{Deposit, Record, Uses, XrcDomain};
use crate::control::turn::Turn;

impl Turn<'_> {
    pub fn create_protection_domain(
        &mut self,
        _: &CreateProtectionDomain,
    ) -> Result<ProtectionDomainHandle, Refusal> {
        self.make_domain(ObjectKind::ProtectionDomain).map(ProtectionDomainHandle)
    }

    pub fn create_datagram_domain(
        &mut self,
        _: &CreateDatagramDomain,
    ) -> Result<DatagramDomainHandle, Refusal> {
        self.require(Features::RELIABLE_DATAGRAMS)?;
        self.make_domain(ObjectKind::DatagramDomain).map(DatagramDomainHandle)
    }

    fn make_domain(&self, kind: ObjectKind) -> Result<u64, Refusal> {
        Ok(self.make(kind, Key::<()>::NONE, Uses::default())?.handle.to_bits())
    }

    /// The handle of the protection domain that an object is in.
    pub fn domain_of(&self, record: &Record) -> ProtectionDomainHandle {
        ProtectionDomainHandle(self.ledger.record(record.uses.domain).handle)
    }

    pub fn open_xrc_domain(&mut self, call: &OpenXrcDomain) -> Result<XrcDomainHandle, Refusal> {
        self.require(Features::XRC)?;
        self.open_adapter()?;
        let file = self.enclosed.take();
        let identity = file.as_ref().map(identity).transpose()?;
        let handle = match identity.and_then(|identity| self.xrc_domain_of(identity)) {
            Some(_) if call.exclusive => return Err(Refusal::XrcDomainExists),
            Some(record) => self.hold(record)?,
            None if !call.create => return Err(Refusal::NoSuchXrcDomain),
            None => {
                let row = XrcDomain { file: identity.unwrap_or_default(), record: Key::NONE };
                let key = self.insert(&self.ledger.xrc_domains, &row, "XRC domains")?;
                let held = self.make(ObjectKind::XrcDomain, key, Uses::default())?;
                self.ledger.xrc_domains.set_field(
                    self.step,
                    key,
                    field!(XrcDomain, record),
                    &held.key,
                );
                if let Some(file) = &file {
                    self.deposit(Deposit::XrcFile, key.to_bits(), file.as_fd())?;
                }
                held.handle
            }
        };
        Ok(XrcDomainHandle(handle.to_bits()))
    }

    fn xrc_domain_of(&self, file: [u64; 2]) -> Option<Key<Record>> {
        let of_file = self.ledger.xrc_domains.iter().filter(|(_, domain)| domain.file == file);
        let node = self.client().node;
        of_file.map(|(_, domain)| domain.record).find(|&key| self.ledger.record(key).node == node)
    }

    pub fn free_xrc_domain(&mut self, key: Key<XrcDomain>) {
        self.ledger.xrc_domains.remove(self.step, key);
        self.withdraw(Deposit::XrcFile, key.to_bits());
    }
}

fn identity(file: &OwnedFd) -> Result<[u64; 2], Refusal> {
    let status = rustix::fs::fstat(file).map_err(|error| Refusal::BadDescriptor {
        problem: format!("cannot be examined: {error}"),
    })?;
    Ok([status.st_dev, status.st_ino])
}
