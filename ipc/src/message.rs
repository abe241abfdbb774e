//! Messages between processes: rkyv archives that are checked once, in private memory.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::{Error, Failure};
use rkyv::ser::allocator::ArenaHandle;
use rkyv::util::AlignedVec;
use rkyv::{Archive, Deserialize, Serialize};

/// Any type that derives rkyv's `Archive`, `Serialize` and `Deserialize`.
pub trait Message:
    Archive<
        Archived: for<'a> CheckBytes<HighValidator<'a, Failure>>
                      + Deserialize<Self, HighDeserializer<Error>>,
    > + for<'a> Serialize<HighSerializer<AlignedVec, ArenaHandle<'a>, Error>>
    + Sized
{
}

impl<T> Message for T where
    T: Archive<
            Archived: for<'a> CheckBytes<HighValidator<'a, Failure>>
                          + Deserialize<T, HighDeserializer<Error>>,
        > + for<'a> Serialize<HighSerializer<AlignedVec, ArenaHandle<'a>, Error>>
{
}

/// Replaces the contents of `buffer` with the archive of `message`.
pub(crate) fn encode_into(message: &impl Message, buffer: &mut AlignedVec) {
    buffer.clear();
    let encoded = rkyv::api::high::to_bytes_in::<_, Error>(message, std::mem::take(buffer));
    *buffer = encoded.expect("a message of plain fields can be archived");
}

pub(crate) fn encode(message: &impl Message) -> AlignedVec {
    let mut buffer = AlignedVec::with_capacity(256);
    encode_into(message, &mut buffer);
    buffer
}

/// A valid archive of a `T` in private memory. It dereferences to the archived value.
pub struct Received<T> {
    bytes: AlignedVec,
    archived: PhantomData<fn() -> T>,
}

impl<T: Message> Received<T> {
    /// `None` if the bytes are no archive of a `T`.
    pub fn check(bytes: AlignedVec) -> Option<Self> {
        rkyv::access::<T::Archived, Failure>(&bytes).ok()?;
        Some(Self { bytes, archived: PhantomData })
    }

    /// An ordinary value with the same contents.
    pub fn decode(&self) -> T {
        rkyv::deserialize::<T, Error>(&**self).expect("a checked archive can be decoded")
    }
}

impl<T: Message> Deref for Received<T> {
    type Target = T::Archived;

    fn deref(&self) -> &T::Archived {
        // SAFETY: `check` validated these bytes, which are private and never change.
        unsafe { rkyv::access_unchecked(&self.bytes) }
    }
}

impl<T: Message + fmt::Debug> fmt::Debug for Received<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.decode().fmt(formatter)
    }
}
