//! Addresses that a program hands to the kernel inside a command.
#![allow(unsafe_code)]

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Errno, Result};

/// An address in a command or an `ioctl`. The program vouches for it as for any pointer that it
/// gives to a library; only the null page is refused, with `EFAULT`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct UserAddress(u64);

impl UserAddress {
    const NULL_PAGE_END: u64 = 4096;

    pub fn of<T>(pointer: *const T) -> Self {
        Self(pointer as u64)
    }

    pub fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes as u64))
    }

    fn pointer(self) -> Result<*mut u8> {
        if self.0 < Self::NULL_PAGE_END { Err(Errno::FAULT) } else { Ok(self.0 as *mut u8) }
    }

    pub fn read<T: FromBytes>(self) -> Result<T> {
        // SAFETY: the program vouches for the address, and any bytes are a valid `T`.
        Ok(unsafe { self.pointer()?.cast::<T>().read_unaligned() })
    }

    pub fn write<T: IntoBytes + Immutable + ?Sized>(self, value: &T) -> Result<()> {
        let bytes = value.as_bytes();
        // SAFETY: the program vouches for the address and the length.
        unsafe { self.pointer()?.copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}
