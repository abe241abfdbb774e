//! A server's record of who holds what.

use rustix::rand::{GetRandomFlags, getrandom};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{CapabilityError, Handle, Kind, Rights, Ticket};
use crate::channel::{ClientId, MAX_CLIENTS};
use crate::field;
use crate::store::{Array, Key, Layout, Links, List, ListHead, Step, Table};

/// The most capabilities that descend from one original. It bounds the step that revokes them.
pub const MAX_DESCENDANTS: u32 = 4096;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    object: u64,
    /// Nonzero while this is a ticket, which its holder pays for but cannot use.
    secret: u64,
    holder: ClientId,
    kind: u32,
    rights: Rights,
    parent: Key<Entry>,
    /// The original from which it descends; none for an original.
    root: Key<Entry>,
    /// Counted only in an original.
    descendants: u64,
    children: ListHead,
    siblings: Links,
    holdings: Links,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Holder {
    /// Oldest first.
    holdings: ListHead,
    count: u32,
}

/// What a handle stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capability {
    /// The [`Kind::ID`] of the object.
    pub kind: u32,
    pub rights: Rights,
    /// Whether it was made with the object, and not passed on.
    pub is_original: bool,
    object: u64,
}

impl Capability {
    /// The object's row, in the table of its kind.
    pub fn key<Row>(&self) -> Key<Row> {
        Key::from_bits(self.object)
    }
}

impl From<Entry> for Capability {
    fn from(Entry { kind, rights, parent, object, .. }: Entry) -> Self {
        Self { kind, rights, is_original: parent.is_none(), object }
    }
}

/// The capabilities of all of a server's clients, in its store.
#[derive(Clone)]
pub struct Capabilities {
    entries: Table<Entry>,
    /// By the client's index.
    holders: Array<Holder>,
    quota: u32,
}

impl Capabilities {
    /// Room for `capacity` capabilities, of which one client can hold `quota`.
    pub fn new(layout: &mut Layout, capacity: u32, quota: u32) -> Self {
        Self { entries: layout.table(capacity), holders: layout.array(MAX_CLIENTS), quota }
    }

    /// How many capabilities and tickets exist.
    pub fn len(&self) -> u32 {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Makes the original capability for a new object.
    pub fn create<K: Kind, Row>(
        &self,
        step: &Step<'_>,
        holder: ClientId,
        object: Key<Row>,
        rights: Rights,
    ) -> Result<Handle<K>, CapabilityError> {
        let entry =
            Entry { object: object.to_bits(), holder, kind: K::ID, rights, ..Entry::new_zeroed() };
        Ok(Handle::from_bits(self.insert(step, &entry)?.to_bits()))
    }

    /// Checks that `holder` holds `handle` with the `needed` rights.
    pub fn check<K: Kind>(
        &self,
        holder: ClientId,
        handle: Handle<K>,
        needed: Rights,
    ) -> Result<Capability, CapabilityError> {
        self.find(holder, handle, needed).map(|(_, entry)| entry.into())
    }

    /// Makes a child of `handle` with `rights`, all of which the parent must have, as a ticket to
    /// [`share`](Self::share).
    pub fn offer<K: Kind>(
        &self,
        step: &Step<'_>,
        holder: ClientId,
        handle: Handle<K>,
        rights: Rights,
    ) -> Result<Ticket<K>, CapabilityError> {
        let mut secret = 0u64;
        rustix::io::retry_on_intr(|| getrandom(secret.as_mut_bytes(), GetRandomFlags::empty()))
            .map_err(|_| CapabilityError::NoRandomness)?;
        let secret = secret.max(1);
        let key =
            self.derive::<K>(step, self.find(holder, handle, rights)?, rights, holder, secret)?;
        Ok(Ticket::from_bits(u128::from(secret) << 64 | u128::from(key.to_bits())))
    }

    /// Gives `recipient` a child of the ticket, which stays valid for others to show.
    pub fn share<K: Kind>(
        &self,
        step: &Step<'_>,
        recipient: ClientId,
        ticket: Ticket<K>,
    ) -> Result<Handle<K>, CapabilityError> {
        let (key, entry) = self.find_ticket(ticket)?;
        Ok(Handle::from_bits(
            self.derive::<K>(step, (key, entry), entry.rights, recipient, 0)?.to_bits(),
        ))
    }

    /// Removes a capability and its descendants. If it is the original, the object is now
    /// unreachable, and the server frees it.
    pub fn revoke<K: Kind>(
        &self,
        step: &Step<'_>,
        holder: ClientId,
        handle: Handle<K>,
    ) -> Result<Capability, CapabilityError> {
        let (key, entry) = self.find(holder, handle, Rights::NONE)?;
        self.remove_tree(step, key);
        Ok(entry.into())
    }

    /// Removes all that descends from a capability, and keeps the capability.
    pub fn revoke_descendants<K: Kind>(
        &self,
        step: &Step<'_>,
        holder: ClientId,
        handle: Handle<K>,
    ) -> Result<(), CapabilityError> {
        self.find(holder, handle, Rights::NONE).map(|(key, _)| self.remove_descendants(step, key))
    }

    /// Revokes the newest capability of a client that is gone, if it has any left. An object thus
    /// goes before those that it was made from.
    pub fn release_newest(&self, step: &Step<'_>, holder: ClientId) -> Option<Capability> {
        let key = self.holdings(holder).last()?;
        let entry = self.entries.get(key)?;
        self.remove_tree(step, key);
        Some(entry.into())
    }

    /// How many capabilities and tickets `holder` has.
    pub fn count(&self, holder: ClientId) -> u32 {
        self.holders.get(holder.index()).count
    }

    fn find<K: Kind>(
        &self,
        holder: ClientId,
        handle: Handle<K>,
        needed: Rights,
    ) -> Result<(Key<Entry>, Entry), CapabilityError> {
        let key = Key::from_bits(handle.to_bits());
        let is_held =
            |entry: &Entry| entry.holder == holder && entry.kind == K::ID && entry.secret == 0;
        match self.entries.get(key).filter(is_held) {
            Some(entry) if entry.rights.contains(needed) => Ok((key, entry)),
            Some(entry) => Err(CapabilityError::Rights {
                kind: K::NAME.into(),
                held: entry.rights.0,
                needed: needed.0,
            }),
            None => {
                Err(CapabilityError::NotHeld { kind: K::NAME.into(), handle: handle.to_bits() })
            }
        }
    }

    fn find_ticket<K: Kind>(
        &self,
        ticket: Ticket<K>,
    ) -> Result<(Key<Entry>, Entry), CapabilityError> {
        let (key, secret) =
            (Key::from_bits(ticket.to_bits() as u64), (ticket.to_bits() >> 64) as u64);
        let entry = self
            .entries
            .get(key)
            .filter(|entry| secret != 0 && entry.secret == secret && entry.kind == K::ID);
        Ok((key, entry.ok_or_else(|| CapabilityError::Ticket { kind: K::NAME.into() })?))
    }

    fn derive<K: Kind>(
        &self,
        step: &Step<'_>,
        (parent, Entry { object, kind, root, .. }): (Key<Entry>, Entry),
        rights: Rights,
        recipient: ClientId,
        secret: u64,
    ) -> Result<Key<Entry>, CapabilityError> {
        let root = root.some().unwrap_or(parent);
        if self.entries.get_field(root, field!(Entry, descendants)) >= Some(MAX_DESCENDANTS.into())
        {
            return Err(CapabilityError::Descendants {
                kind: K::NAME.into(),
                max: MAX_DESCENDANTS,
            });
        }
        let child = Entry {
            object,
            secret,
            holder: recipient,
            kind,
            rights,
            parent,
            root,
            ..Entry::new_zeroed()
        };
        let key = self.insert(step, &child)?;
        self.children(parent).push_back(step, key);
        self.entries.update_field(step, root, field!(Entry, descendants), |count| *count += 1);
        Ok(key)
    }

    fn check_quota(&self, holder: ClientId) -> Result<(), CapabilityError> {
        if self.count(holder) < self.quota {
            Ok(())
        } else {
            Err(CapabilityError::Quota { max: self.quota })
        }
    }

    fn insert(&self, step: &Step<'_>, entry: &Entry) -> Result<Key<Entry>, CapabilityError> {
        self.check_quota(entry.holder)?;
        let key = self
            .entries
            .insert(step, entry)
            .map_err(|full| CapabilityError::Full { max: full.capacity })?;
        self.give_to(step, entry.holder, key);
        Ok(key)
    }

    fn remove_tree(&self, step: &Step<'_>, top: Key<Entry>) {
        self.remove_descendants(step, top);
        self.remove_leaf(step, top);
    }

    /// Walks without recursion, since a client chooses the depth.
    fn remove_descendants(&self, step: &Step<'_>, top: Key<Entry>) {
        let mut current = top;
        loop {
            current = match self.children(current).last() {
                Some(child) => child,
                None if current == top => return,
                None => self.remove_leaf(step, current),
            };
        }
    }

    /// Removes a capability that has no children, and returns its parent.
    fn remove_leaf(&self, step: &Step<'_>, key: Key<Entry>) -> Key<Entry> {
        let Entry { holder, parent, root, .. } = self.entries.rows().get(key.index());
        if !parent.is_none() {
            self.children(parent).remove(step, key);
            self.entries.update_field(step, root, field!(Entry, descendants), |count| *count -= 1);
        }
        self.take_from(step, holder, key);
        self.entries.remove(step, key);
        parent
    }

    fn give_to(&self, step: &Step<'_>, holder: ClientId, key: Key<Entry>) {
        self.holdings(holder).push_back(step, key);
        self.holders.update(step, holder.index(), |holder| holder.count += 1);
    }

    fn take_from(&self, step: &Step<'_>, holder: ClientId, key: Key<Entry>) {
        self.holdings(holder).remove(step, key);
        self.holders.update(step, holder.index(), |holder| holder.count -= 1);
    }

    fn holdings(&self, holder: ClientId) -> List<'_, Entry> {
        let head = self.holders.value(holder.index(), field!(Holder, holdings));
        List::new(head, &self.entries, field!(Entry, holdings))
    }

    fn children(&self, parent: Key<Entry>) -> List<'_, Entry> {
        let head = self.entries.rows().value(parent.index(), field!(Entry, children));
        List::new(head, &self.entries, field!(Entry, siblings))
    }
}
