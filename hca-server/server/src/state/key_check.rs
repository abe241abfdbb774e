//! Whether a key opens the bytes that a request asks for.

use softib_hca_protocol::queues::{Access, KeyProblem, Side};
use softib_ipc::store::{Key, Table};

use super::{KeyKind, MemoryKey, QueuePair};

/// What a key is shown for.
#[derive(Clone, Copy)]
pub struct Purpose {
    /// Which of a region's two keys it must be.
    pub side: Side,
    pub domain: u64,
    pub queue_pair: Key<QueuePair>,
    pub needed: Access,
}

/// A key that has passed its check, and the offset in it of the bytes asked for.
pub struct Grant {
    pub row: MemoryKey,
    pub offset: u64,
}

/// The row that a key names, valid or not.
#[inline]
pub fn find_key(
    keys: &Table<MemoryKey>,
    key: u32,
    side: Side,
    domain: u64,
) -> Result<(Key<MemoryKey>, MemoryKey), KeyProblem> {
    let (index, tag) = MemoryKey::split(key);
    let found = keys.key_at(index).ok_or(KeyProblem::Unknown)?;
    let row = keys.rows().get(index);
    if tag != if side == Side::Local { row.local_tag } else { row.remote_tag } {
        return Err(wrong_tag(index, tag, side, &row));
    }
    if row.domain == domain { Ok((found, row)) } else { Err(KeyProblem::OtherDomain) }
}

#[cold]
fn wrong_tag(index: u32, tag: u8, side: Side, row: &MemoryKey) -> KeyProblem {
    match side {
        _ if row.kind.is_window() => KeyProblem::Unknown,
        Side::Remote if tag == row.local_tag => {
            KeyProblem::IsLocalKey { remote_key: MemoryKey::number(index, row.remote_tag) }
        }
        Side::Local if tag == row.remote_tag => KeyProblem::IsRemoteKey,
        _ => KeyProblem::Unknown,
    }
}

impl Purpose {
    #[inline]
    pub fn check(
        &self,
        keys: &Table<MemoryKey>,
        key: u32,
        address: u64,
        length: u64,
    ) -> Result<Grant, KeyProblem> {
        let (_, row) = find_key(keys, key, self.side, self.domain)?;
        let offset = address.wrapping_sub(row.iova);
        if row.valid == 0 {
            Err(KeyProblem::Invalid)
        } else if row.kind.is_window() && self.side == Side::Local {
            Err(KeyProblem::IsRemoteKey)
        } else if row.kind == KeyKind::WINDOW_2 && row.queue_pair != self.queue_pair {
            Err(KeyProblem::OtherQueuePair)
        } else if !row.access.contains(self.needed) {
            Err(KeyProblem::Denied { needed: self.needed, granted: row.access })
        } else if address < row.iova || offset > row.length || length > row.length - offset {
            Err(KeyProblem::OutOfBounds { address, length, start: row.iova, size: row.length })
        } else {
            Ok(Grant { row, offset })
        }
    }
}
