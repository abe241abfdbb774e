//! The client's copy of its local keys, read without a lock.
//!
//! It decides only whether the client may copy a small message itself. The server's own check
//! decides everything else.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use softib_hca_protocol::queues::Piece;
use softib_hca_protocol::{ProtectionDomainHandle, RegionAttributes};

/// Each of a key's upper three bytes picks a branch; its lowest is a tag.
type Level<T> = [OnceLock<Box<T>>; 256];

/// In [`Entry::state`], above the key.
const REGISTERED: u64 = 1 << 32;
/// The region is one range that was mapped when registered, and has not been seen unmapped.
const MAPPED: u64 = 1 << 33;
/// The key's tag changes without the client's knowledge.
const ANY_TAG: u64 = 1 << 34;

#[derive(Debug, Default)]
struct Entry {
    state: AtomicU64,
    domain: AtomicU64,
    iova: AtomicU64,
    address: AtomicU64,
    length: AtomicU64,
}

/// What the client knows of the memory behind a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Deregistered,
    Mapped,
    /// It may be unmapped, so only the kernel may touch it.
    Doubtful,
}

#[derive(Debug)]
pub struct Keys(Box<Level<Level<[Entry; 256]>>>);

fn level<T>() -> Box<Level<T>> {
    Box::new(std::array::from_fn(|_| OnceLock::new()))
}

impl Keys {
    pub fn new() -> Self {
        Self(level())
    }

    /// `address` is that of the first byte, if the region is one range of mapped memory.
    pub fn insert(&self, region: &RegionAttributes, address: Option<u64>) {
        let [high, middle, low, _] = region.local_key.to_be_bytes().map(usize::from);
        let entries = || Box::new(std::array::from_fn(|_| Entry::default()));
        let entry = &self.0[high].get_or_init(level)[middle].get_or_init(entries)[low];
        entry.domain.store(region.domain.0, Relaxed);
        entry.iova.store(region.iova, Relaxed);
        entry.address.store(address.unwrap_or(0), Relaxed);
        entry.length.store(region.length, Relaxed);
        let mapped = if address.is_some() { MAPPED } else { 0 };
        let any_tag = if region.valid { 0 } else { ANY_TAG };
        // Pairs with every Acquire of `state`.
        entry.state.store(u64::from(region.local_key) | REGISTERED | mapped | any_tag, Release);
    }

    pub fn remove(&self, key: u32) {
        if let Some(entry) = self.entry(key) {
            entry.state.store(0, Release);
        }
    }

    #[inline]
    pub fn standing(&self, key: u32) -> Standing {
        let state = self.entry(key).map_or(0, |entry| entry.state.load(Acquire));
        match (state as u32 == key && state & REGISTERED != 0, state & (MAPPED | ANY_TAG)) {
            (true, MAPPED) => Standing::Mapped,
            (true, _) | (_, ANY_TAG) => Standing::Doubtful,
            _ => Standing::Deregistered,
        }
    }

    /// The address of a region's first byte, if its memory is [`Standing::Mapped`].
    pub fn start(&self, key: u32) -> Option<u64> {
        Some(self.mapped(key)?.address.load(Relaxed))
    }

    /// The address of a piece's bytes, if the server would accept it in `domain`, and they are mapped.
    #[inline]
    pub fn resolve(&self, piece: &Piece, domain: ProtectionDomainHandle) -> Option<u64> {
        let entry =
            self.mapped(piece.key).filter(|entry| entry.domain.load(Relaxed) == domain.0)?;
        let offset = piece.address.checked_sub(entry.iova.load(Relaxed))?;
        let room = entry.length.load(Relaxed).checked_sub(offset)?;
        (u64::from(piece.length) <= room).then(|| entry.address.load(Relaxed) + offset)
    }

    /// Makes every region that overlaps the range [`Standing::Doubtful`].
    pub fn doubt(&self, address: u64, length: u64) {
        let middles = self.0.iter().filter_map(OnceLock::get).flat_map(|level| level.iter());
        for entry in middles.filter_map(OnceLock::get).flat_map(|entries| entries.iter()) {
            if entry.state.load(Acquire) & MAPPED != 0 {
                let start = entry.address.load(Relaxed);
                let end = start.saturating_add(entry.length.load(Relaxed));
                if start < address.saturating_add(length) && address < end {
                    entry.state.fetch_and(!MAPPED, Release);
                }
            }
        }
    }

    #[inline]
    fn mapped(&self, key: u32) -> Option<&Entry> {
        let wanted = u64::from(key) | REGISTERED | MAPPED;
        self.entry(key).filter(|entry| entry.state.load(Acquire) == wanted)
    }

    #[inline]
    fn entry(&self, key: u32) -> Option<&Entry> {
        let [high, middle, low, _] = key.to_be_bytes().map(usize::from);
        Some(&self.0[high].get()?[middle].get()?[low])
    }
}

#[cfg(test)]
mod tests {
    use softib_hca_protocol::RegionHandle;
    use softib_hca_protocol::queues::Access;

    use super::*;

    const KEY: u32 = 0x0102_0304;
    const DOMAIN: ProtectionDomainHandle = ProtectionDomainHandle(7);

    fn keys(valid: bool, address: Option<u64>) -> Keys {
        let keys = Keys::new();
        let region = RegionAttributes {
            handle: RegionHandle(1),
            domain: DOMAIN,
            local_key: KEY,
            remote_key: KEY,
            iova: 1000,
            length: 100,
            access: Access::LOCAL_WRITE,
            valid,
        };
        keys.insert(&region, address);
        keys
    }

    #[test]
    fn only_a_piece_that_passes_every_check_resolves() {
        let keys = keys(true, Some(5000));
        let resolve =
            |address, length, key, domain| keys.resolve(&Piece { address, length, key }, domain);
        assert_eq!(resolve(1090, 10, KEY, DOMAIN), Some(5090));
        assert_eq!(resolve(1091, 10, KEY, DOMAIN), None);
        assert_eq!(resolve(999, 1, KEY, DOMAIN), None);
        assert_eq!(resolve(u64::MAX, 2, KEY, DOMAIN), None);
        assert_eq!(resolve(1000, 1, KEY + 1, DOMAIN), None);
        assert_eq!(resolve(1000, 1, KEY, ProtectionDomainHandle(8)), None);
    }

    #[test]
    fn unmapping_any_byte_casts_doubt() {
        let keys = keys(true, Some(5000));
        keys.doubt(4000, 1000);
        keys.doubt(5100, 1000);
        assert_eq!(keys.standing(KEY), Standing::Mapped);
        keys.doubt(5099, 1);
        assert_eq!(keys.standing(KEY), Standing::Doubtful);
        assert_eq!(keys.standing(KEY + 1), Standing::Deregistered);
        keys.remove(KEY);
        assert_eq!(keys.standing(KEY), Standing::Deregistered);
    }

    #[test]
    fn a_reserved_key_is_known_under_any_tag() {
        assert_eq!(keys(false, None).standing(KEY + 1), Standing::Doubtful);
    }
}
