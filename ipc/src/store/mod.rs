//! State that outlives its process.
//!
//! A server keeps its objects as plain data in one sparse memory file, which its supervisor holds.
//! Every change is part of a [`Step`], which happens wholly or not at all, even if the process is
//! killed. Whatever others can see (a reply, a ring's tail, a wake-up) is published after the
//! commit, from committed state, and once more after a restart.
//!
//! The store has no locks. From its first write until it ends, a step must be alone with the
//! bytes that it writes; threads agree on that by their own means.
//!
//! ```
//! use softib_ipc::{field, store::{Store, Table, Value}};
//! use zerocopy::{FromBytes, Immutable, IntoBytes};
//!
//! #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
//! #[repr(C)]
//! struct Account { balance: u64, owner: u64 }
//!
//! struct Bank { accounts: Table<Account>, total: Value<u64> }
//!
//! let file = Store::create_file("bank")?;
//! let (store, bank) = Store::open(&file, 1, |layout| Bank {
//!     accounts: layout.table(1000),
//!     total: layout.value(),
//! })?;
//! let mut journal = store.journal(0);
//!
//! let step = journal.step();
//! let account = bank.accounts.insert(&step, &Account { balance: 5, owner: 1 })?;
//! bank.total.update(&step, |total| *total += 5);
//! step.commit();
//!
//! let step = journal.step();
//! bank.accounts.set_field(&step, account, field!(Account, balance), &0);
//! drop(step); // or the process dies
//! assert_eq!(bank.accounts.get(account).unwrap().balance, 5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod array;
pub mod crash;
mod effects;
mod field;
mod journal;
mod key;
mod layout;
mod list;
mod table;
mod value;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

pub use array::Array;
pub(crate) use effects::Publish;
pub use field::Field;
pub use journal::{Journal, Step};
pub use key::Key;
pub use layout::Layout;
pub use list::{Links, List, ListHead};
pub use table::{Table, TableFull};
pub use value::Value;

use crate::memory::{self, MemoryError, SharedMemory};

/// Why a store cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the stored state has {found} bytes, but this layout needs {expected}")]
    OtherLayout { found: usize, expected: usize },
    #[error(transparent)]
    Memory(#[from] MemoryError),
}

/// One server's stored state, and the journals through which it changes.
pub struct Store {
    memory: SharedMemory,
    /// Each journal's records, and whether a thread has taken it.
    journals: Vec<(SharedMemory, AtomicBool)>,
}

impl Store {
    /// Makes the file of a store. The first [`open`](Self::open) gives it its size.
    pub fn create_file(name: &str) -> Result<OwnedFd, MemoryError> {
        memory::create_empty_file(name)
    }

    /// Maps `file`, and undoes the steps that its last user, now dead, left unfinished.
    ///
    /// `lay_out` runs twice, first to measure: it must declare the parts and not touch them.
    /// All of a new store reads as zero.
    pub fn open<State>(
        file: impl AsFd,
        journal_count: usize,
        lay_out: impl Fn(&mut Layout) -> State,
    ) -> Result<(Self, State), StoreError> {
        let lay_out_all = |layout: &mut Layout| {
            let journal = |_| (layout.bytes(journal::SIZE), AtomicBool::new(false));
            ((0..journal_count).map(journal).collect::<Vec<_>>(), lay_out(layout))
        };
        let expected = Layout::measure(lay_out_all);
        let file = file.as_fd();
        if rustix::fs::fcntl_get_seals(file)
            .is_ok_and(|seals| !seals.contains(rustix::fs::SealFlags::SEAL))
        {
            memory::size_and_seal(file, expected)?;
        }
        let memory = SharedMemory::map(file)?;
        if memory.len() != expected {
            return Err(StoreError::OtherLayout { found: memory.len(), expected });
        }
        let (journals, state) = lay_out_all(&mut Layout::over(memory.clone()));
        for (records, _) in &journals {
            Journal::new(memory.clone(), records).recover();
        }
        Ok((Self { memory, journals }, state))
    }

    /// A new store that nobody else holds.
    pub fn private<State>(
        journal_count: usize,
        lay_out: impl Fn(&mut Layout) -> State,
    ) -> Result<(Self, State), StoreError> {
        Self::open(Self::create_file("softib-store")?, journal_count, lay_out)
    }

    /// Takes a journal, for one thread.
    ///
    /// # Panics
    /// If there is no such journal, or it has been taken.
    pub fn journal(&self, index: usize) -> Journal {
        let (records, taken) = &self.journals[index];
        assert!(!taken.swap(true, Ordering::Relaxed), "journal {index} was taken twice");
        Journal::new(self.memory.clone(), records)
    }
}

/// Unwraps an access whose bounds the layout guarantees.
#[inline]
#[track_caller]
fn in_bounds<T>(access: Result<T, MemoryError>) -> T {
    access.expect("an access to the store lies outside its part")
}
