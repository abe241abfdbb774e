//! Pointers that a C caller has passed.
//!
//! Only a caller can make one, and the DAT specification says what it points to. So they are safe
//! to use once they are known not to be null or misaligned. `argument` is the pointer's place among
//! the function's arguments, from 1.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::net::Ipv4Addr;

use softib_sdk::dat::{Refusal, Result};

use crate::refuse;

/// One `T` or several, for the provider to read.
#[repr(transparent)]
pub struct In<T>(*const T);

/// A place for the provider's answer.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// An [`Out`] that has been checked.
pub struct Place<T>(*mut T);

#[inline]
fn check<T>(pointer: *const T, argument: u8) -> Result<()> {
    if pointer.is_null() || !pointer.is_aligned() {
        let fault = if pointer.is_null() { "null" } else { "misaligned" };
        return Err(refuse(Refusal::argument(
            argument,
            format!("argument {argument} is a {fault} pointer"),
        )));
    }
    Ok(())
}

impl<T> In<T> {
    #[inline]
    pub fn get(&self, argument: u8) -> Result<&T> {
        check(self.0, argument)?;
        // SAFETY: the caller passed a `T`.
        Ok(unsafe { &*self.0 })
    }

    pub fn optional(&self, argument: u8) -> Result<Option<&T>> {
        (!self.0.is_null()).then(|| self.get(argument)).transpose()
    }

    /// The count is the argument before this one.
    #[inline]
    pub fn slice(&self, count: i32, argument: u8) -> Result<&[T]> {
        let negative = |_| refuse(Refusal::argument(argument - 1, format!("a count is {count}")));
        let count = usize::try_from(count).map_err(negative)?;
        if count == 0 {
            return Ok(&[]);
        }
        check(self.0, argument)?;
        // SAFETY: the caller passed that many.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }
}

impl In<c_char> {
    pub fn text(&self, argument: u8) -> Result<&CStr> {
        check(self.0, argument)?;
        // SAFETY: the caller passed a string.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }
}

impl In<libc::sa_family_t> {
    /// The host in the socket address that begins with this family.
    pub fn host(&self, argument: u8) -> Result<Ipv4Addr> {
        let family = *self.get(argument)?;
        if i32::from(family) != libc::AF_INET {
            return Err(refuse(Refusal::AddressFamily(family)));
        }
        // SAFETY: the family says what the caller passed.
        let address = unsafe { self.0.cast::<libc::sockaddr_in>().read_unaligned() };
        Ok(u32::from_be(address.sin_addr.s_addr).into())
    }
}

impl<T> Out<T> {
    #[inline]
    pub fn required(self, argument: u8) -> Result<Place<T>> {
        check(self.0, argument).map(|()| Place(self.0))
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// For an answer that the caller may do without.
    pub fn offer(self, value: T) {
        if !self.0.is_null() {
            // SAFETY: the caller passed room for a `T`.
            unsafe { self.0.write_unaligned(value) }
        }
    }
}

impl<T> Place<T> {
    #[inline]
    pub fn set(self, value: T) {
        // SAFETY: the caller passed room for a `T`.
        unsafe { self.0.write(value) }
    }
}

/// A place that also brings a value.
#[repr(transparent)]
pub struct InOut<T>(*mut T);

impl<T: Copy> InOut<T> {
    pub fn required(self, argument: u8) -> Result<(T, Place<T>)> {
        Ok((*In(self.0).get(argument)?, Place(self.0)))
    }
}
