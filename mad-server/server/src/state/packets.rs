//! A pool of MADs, in chains that can be joined or freed in one move however long they are.

use softib_ipc::store::{Array, Layout, Step, Value};
use softib_mad_protocol::Event;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A queue of packets. Its owner stores it; all zero is empty.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Chain {
    first: u32,
    last: u32,
    length: u32,
}

impl Chain {
    pub fn len(&self) -> u32 {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    fn of(index: u32) -> Self {
        Self { first: index, last: index, length: 1 }
    }
}

/// A packet is kept as the event that would deliver it.
pub struct Packets {
    packets: Array<Event>,
    next: Array<u32>,
    free: Value<Chain>,
    /// No packet from this one on has ever been used.
    touched: Value<u32>,
}

impl Packets {
    pub fn new(layout: &mut Layout, capacity: u32) -> Self {
        Self {
            packets: layout.array(capacity),
            next: layout.array(capacity),
            free: layout.value(),
            touched: layout.value(),
        }
    }

    pub fn capacity(&self) -> u32 {
        self.packets.len()
    }

    /// Whether less than a quarter is left.
    pub fn is_scarce(&self) -> bool {
        self.touched.get() - self.free.get().len() > self.capacity() / 4 * 3
    }

    pub fn is_full(&self) -> bool {
        self.free.get().is_empty() && self.touched.get() == self.capacity()
    }

    /// # Panics
    /// If the pool [is full](Self::is_full).
    pub fn push(&self, step: &Step<'_>, chain: &mut Chain, packet: &Event) {
        let index = match self.free.update(step, |free| self.split_front(free, 1)) {
            reused if !reused.is_empty() => reused.first,
            _ => self.touched.update(step, |touched| std::mem::replace(touched, *touched + 1)),
        };
        self.packets.set(step, index, packet);
        self.append(step, chain, Chain::of(index));
    }

    pub fn append(&self, step: &Step<'_>, chain: &mut Chain, tail: Chain) {
        if chain.is_empty() {
            *chain = tail;
        } else if !tail.is_empty() {
            self.next.set(step, chain.last, &tail.first);
            *chain =
                Chain { first: chain.first, last: tail.last, length: chain.length + tail.length };
        }
    }

    /// Takes the first `count` packets off `chain`, or all that it has.
    pub fn split_front(&self, chain: &mut Chain, count: u32) -> Chain {
        if count >= chain.length {
            return std::mem::take(chain);
        }
        let Some(last) = self.indices(*chain).take(count as usize).last() else {
            return Chain::default();
        };
        let front = Chain { first: chain.first, last, length: count };
        *chain =
            Chain { first: self.next.get(last), last: chain.last, length: chain.length - count };
        front
    }

    pub fn free(&self, step: &Step<'_>, mut chain: Chain) {
        self.free.update(step, |free| {
            // In front, so that the same few packets serve again and again.
            self.append(step, &mut chain, *free);
            *free = chain;
        });
    }

    /// The packets of `chain` after the first `skipped`.
    pub fn iter(&self, chain: Chain, skipped: u32) -> impl Iterator<Item = Event> {
        self.indices(chain).skip(skipped as usize).map(|index| self.packets.get(index))
    }

    pub fn front(&self, chain: Chain) -> Option<Event> {
        self.iter(chain, 0).next()
    }

    fn indices(&self, chain: Chain) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(chain.first), |index| Some(self.next.get(*index)))
            .take(chain.length as usize)
    }
}

#[cfg(test)]
mod tests {
    use softib_ipc::store::Store;
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn freed_packets_serve_again_and_chains_keep_their_order() {
        let (store, pool) = Store::private(1, |layout| Packets::new(layout, 4)).unwrap();
        let mut journal = store.journal(0);
        let step = journal.step();
        let mut chain = Chain::default();
        let push = |chain: &mut Chain, length| {
            pool.push(&step, chain, &Event { length, ..Event::new_zeroed() })
        };
        (1..=4).for_each(|length| push(&mut chain, length));
        assert!(pool.is_full());
        pool.free(&step, pool.split_front(&mut chain, 3));
        (5..=7).for_each(|length| push(&mut chain, length));
        assert!(pool.is_full());
        assert_eq!(pool.iter(chain, 1).map(|packet| packet.length).collect::<Vec<_>>(), [5, 6, 7]);
    }
}
