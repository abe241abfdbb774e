//! Who listens where, in order. This is a cache of the table of identifiers.
//!
//! Each request that finds no listener is explained with a list, so making one must not cost more
//! the more listeners there are.

use std::collections::BTreeSet;

use softib_cm_protocol::ListListeners;

use crate::tables::{Id, IdKey};

/// The bits of an identifier's key come last.
#[derive(Default)]
pub struct Listeners {
    by_host: BTreeSet<(u32, u16, u64)>,
    by_port: BTreeSet<(u16, u32, u64)>,
}

impl Listeners {
    pub fn count(&self) -> usize {
        self.by_host.len()
    }

    pub fn insert(&mut self, key: IdKey, id: &Id) {
        let (host, port) = (id.process.host, id.local.port());
        self.by_host.insert((host, port, key.to_bits()));
        self.by_port.insert((port, host, key.to_bits()));
    }

    pub fn remove(&mut self, key: IdKey, id: &Id) {
        let (host, port) = (id.process.host, id.local.port());
        self.by_host.remove(&(host, port, key.to_bits()));
        self.by_port.remove(&(port, host, key.to_bits()));
    }

    /// The first that match, by host and then by port.
    pub fn matching(&self, ListListeners { host, port }: ListListeners) -> Vec<IdKey> {
        let (first, last) = host.map_or((0, u32::MAX), |host| (host, host));
        match port {
            Some(port) => keys(self.by_port.range((port, first, 0)..=(port, last, u64::MAX))),
            None => keys(self.by_host.range((first, 0, 0)..=(last, u16::MAX, u64::MAX))),
        }
    }
}

fn keys<'a, A: 'a, B: 'a>(entries: impl Iterator<Item = &'a (A, B, u64)>) -> Vec<IdKey> {
    entries.take(ListListeners::MOST).map(|entry| IdKey::from_bits(entry.2)).collect()
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn a_list_has_the_first_that_match_in_order() {
        let key = |host: u32, port: u16| IdKey::new(host * 100 + u32::from(port), 1);
        let id = |host, port| {
            let mut id = Id::new_zeroed();
            id.process.host = host;
            id.local.set_port(port);
            id
        };
        let mut listeners = Listeners::default();
        for (host, port) in
            [(2, 7), (1, 9), (1, 7), (1, 8)].into_iter().chain((1..50).map(|port| (3, port)))
        {
            listeners.insert(key(host, port), &id(host, port));
        }
        listeners.remove(key(1, 8), &id(1, 8));
        let list = |host, port| listeners.matching(ListListeners { host, port });
        assert_eq!(list(Some(1), None), [key(1, 7), key(1, 9)]);
        assert_eq!(list(None, Some(7)), [key(1, 7), key(2, 7), key(3, 7)]);
        assert_eq!(list(Some(2), Some(7)), [key(2, 7)]);
        assert_eq!(list(None, Some(8)), [key(3, 8)]);
        assert_eq!(list(None, None)[..4], [key(1, 7), key(1, 9), key(2, 7), key(3, 1)]);
        assert_eq!(list(None, None).len(), ListListeners::MOST);
    }
}
