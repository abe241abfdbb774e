//! Memory that several processes map, and the means to sleep on it.

pub mod clock;
pub mod futex;
mod mapping;
mod shared;

pub use mapping::{SharedMemory, View, create_file};
pub(crate) use mapping::{create_empty_file, size_and_seal};
pub use shared::Shared;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Data without pointers or padding, of which every bit pattern is valid.
///
/// Derive `Clone, Copy, FromBytes, IntoBytes, Immutable` on a `repr(C)` struct to get it.
pub trait Plain: FromBytes + IntoBytes + Immutable + Copy + 'static {}

impl<T: FromBytes + IntoBytes + Immutable + Copy + 'static> Plain for T {}

/// Why memory cannot be made, mapped or reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MemoryError {
    #[error("{length} bytes at offset {offset} do not lie within {size} bytes of shared memory")]
    OutOfBounds { offset: usize, length: usize, size: usize },
    #[error("offset {offset} of the shared memory is not aligned to {alignment} bytes")]
    Misaligned { offset: usize, alignment: usize },
    #[error(
        "the descriptor is not an ordinary memory file that is sealed against shrinking and growing"
    )]
    NotSealed,
    #[error("the memory file has {size} bytes; it must have 1 to {max}")]
    Size { size: u64, max: usize },
    #[error("shared memory: {0}")]
    System(#[from] rustix::io::Errno),
}
