//! Declares formats as the standard's tables give them: each field's bit offset and width.
//!
//! ```
//! use softib_wire::{Layout, Lid, layout};
//!
//! layout! {
//!     /// An example of four bytes.
//!     pub struct Example[4] {
//!         service_level: u8 = (0, 4),
//!         urgent: bool = (7, 1),
//!         destination: Lid = (16, 16),
//!     }
//! }
//!
//! let example = Example::parse(&[0x51, 0, 0x12, 0x34])?;
//! assert_eq!(example, Example { service_level: 5, urgent: true, destination: Lid(0x1234) });
//! assert_eq!(example.to_bytes(), [0x51, 0, 0x12, 0x34]);
//! # Ok::<(), softib_wire::Truncated>(())
//! ```

use crate::{Gid, Guid, Lid, PKey, Psn, QKey, Qpn};

/// Too few bytes for a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{layout} needs {need} bytes; there are {have}")]
pub struct Truncated {
    pub layout: &'static str,
    pub need: usize,
    pub have: usize,
}

/// Where a field lies, in bits from the most significant bit of the first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub name: &'static str,
    pub offset: usize,
    pub width: usize,
}

/// A value that can be a field of a [`layout!`](crate::layout!).
pub trait Field: Copy {
    /// The widest field that the type can hold.
    const BITS: usize;
    const ZERO: Self;

    fn read_bits(bytes: &[u8], offset: usize, width: usize) -> Self;

    /// Bits of the value above `width` are dropped.
    fn write_bits(&self, bytes: &mut [u8], offset: usize, width: usize);

    /// Reads consecutive fields of `width` bits each.
    #[inline]
    fn read_run(values: &mut [Self], bytes: &[u8], offset: usize, width: usize) {
        for (index, value) in values.iter_mut().enumerate() {
            *value = Self::read_bits(bytes, offset + index * width, width);
        }
    }

    #[inline]
    fn write_run(values: &[Self], bytes: &mut [u8], offset: usize, width: usize) {
        for (index, value) in values.iter().enumerate() {
            value.write_bits(bytes, offset + index * width, width);
        }
    }
}

/// A format of fixed size, declared with [`layout!`](crate::layout!).
pub trait Layout: Field {
    const NAME: &'static str;
    /// The size in bytes.
    const SIZE: usize;
    /// The fields in order. Reserved bits have no entry.
    const FIELDS: &'static [Span];

    /// Reads the format from the start of `bytes`.
    #[inline]
    fn parse(bytes: &[u8]) -> Result<Self, Truncated> {
        let short = Truncated { layout: Self::NAME, need: Self::SIZE, have: bytes.len() };
        Ok(Self::read_bits(bytes.get(..Self::SIZE).ok_or(short)?, 0, Self::BITS))
    }

    /// Writes the format at the start of `bytes`, with its reserved bits zero.
    ///
    /// # Panics
    /// If there are fewer than [`Self::SIZE`] bytes.
    #[inline]
    fn emit(&self, bytes: &mut [u8]) {
        let bytes = &mut bytes[..Self::SIZE];
        bytes.fill(0);
        self.write_bits(bytes, 0, Self::BITS);
    }
}

/// Whether `fields` are in order, apart from one another, and within `size` bytes.
#[doc(hidden)]
pub const fn fields_fit(fields: &[Span], size: usize) -> bool {
    let (mut index, mut end) = (0, 0);
    while index < fields.len() {
        if fields[index].offset < end {
            return false;
        }
        end = fields[index].offset + fields[index].width;
        index += 1;
    }
    end <= size * 8
}

/// The bytes that hold a field, and how many bits of the last one lie after it.
#[inline(always)]
fn covering(offset: usize, width: usize) -> (std::ops::Range<usize>, usize) {
    let end = (offset + width).div_ceil(8);
    (offset / 8..end, end * 8 - offset - width)
}

#[inline(always)]
fn load(bytes: &[u8]) -> u128 {
    let mut word = [0; 16];
    word[16 - bytes.len()..].copy_from_slice(bytes);
    u128::from_be_bytes(word)
}

#[inline(always)]
fn read_integer(bytes: &[u8], offset: usize, width: usize) -> u128 {
    let (range, shift) = covering(offset, width);
    load(&bytes[range]) >> shift & ((1 << width) - 1)
}

#[inline(always)]
fn write_integer(value: u128, bytes: &mut [u8], offset: usize, width: usize) {
    let (range, shift) = covering(offset, width);
    let bytes = &mut bytes[range];
    let mask = ((1 << width) - 1) << shift;
    let word = load(bytes) & !mask | value << shift & mask;
    bytes.copy_from_slice(&word.to_be_bytes()[16 - bytes.len()..]);
}

macro_rules! integer_field {
    ($integer:ty $(, $($extra:tt)*)?) => {
        impl Field for $integer {
            const BITS: usize = <$integer>::BITS as usize;
            const ZERO: Self = 0;

            #[inline(always)]
            fn read_bits(bytes: &[u8], offset: usize, width: usize) -> Self {
                read_integer(bytes, offset, width) as Self
            }

            #[inline(always)]
            fn write_bits(&self, bytes: &mut [u8], offset: usize, width: usize) {
                write_integer(u128::from(*self), bytes, offset, width);
            }

            $($($extra)*)?
        }
    };
}

integer_field!(u16);
integer_field!(u32);
integer_field!(u64);
integer_field! { u8,
    #[inline]
    fn read_run(values: &mut [u8], bytes: &[u8], offset: usize, width: usize) {
        if width == 8 && offset.is_multiple_of(8) {
            return values.copy_from_slice(&bytes[offset / 8..][..values.len()]);
        }
        for (index, value) in values.iter_mut().enumerate() {
            *value = u8::read_bits(bytes, offset + index * width, width);
        }
    }

    #[inline]
    fn write_run(values: &[u8], bytes: &mut [u8], offset: usize, width: usize) {
        if width == 8 && offset.is_multiple_of(8) {
            return bytes[offset / 8..][..values.len()].copy_from_slice(values);
        }
        for (index, value) in values.iter().enumerate() {
            value.write_bits(bytes, offset + index * width, width);
        }
    }
}

impl Field for bool {
    const BITS: usize = 1;
    const ZERO: Self = false;

    #[inline(always)]
    fn read_bits(bytes: &[u8], offset: usize, width: usize) -> Self {
        read_integer(bytes, offset, width) != 0
    }

    #[inline(always)]
    fn write_bits(&self, bytes: &mut [u8], offset: usize, width: usize) {
        write_integer(u128::from(*self), bytes, offset, width);
    }
}

/// The elements share the field's width equally.
impl<T: Field, const N: usize> Field for [T; N] {
    const BITS: usize = T::BITS * N;
    const ZERO: Self = [T::ZERO; N];

    #[inline]
    fn read_bits(bytes: &[u8], offset: usize, width: usize) -> Self {
        let mut values = Self::ZERO;
        T::read_run(&mut values, bytes, offset, width / N);
        values
    }

    #[inline]
    fn write_bits(&self, bytes: &mut [u8], offset: usize, width: usize) {
        T::write_run(self, bytes, offset, width / N);
    }
}

/// Makes a [`Field`] of a tuple struct that wraps one.
#[macro_export]
macro_rules! wrapper_field {
    ($($name:ident($inner:ty)),* $(,)?) => {$(
        impl $crate::Field for $name {
            const BITS: usize = <$inner as $crate::Field>::BITS;
            const ZERO: Self = Self(<$inner as $crate::Field>::ZERO);

            #[inline(always)]
            fn read_bits(bytes: &[u8], offset: usize, width: usize) -> Self {
                Self($crate::Field::read_bits(bytes, offset, width))
            }

            #[inline(always)]
            fn write_bits(&self, bytes: &mut [u8], offset: usize, width: usize) {
                $crate::Field::write_bits(&self.0, bytes, offset, width);
            }
        }
    )*};
}

wrapper_field!(Lid(u16), Guid(u64), Gid([u8; 16]), Qpn(u32), Psn(u32), PKey(u16), QKey(u32));

/// Declares a struct of `[size]` bytes whose fields lie at `(bit offset, width)`, and its
/// [`Layout`]. Fields that overlap or overflow are a compile error. Layouts nest.
#[macro_export]
macro_rules! layout {
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident[$size:expr] {
            $($(#[$field_meta:meta])* $field:ident: $type:ty = ($offset:expr, $width:expr)),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        const _: () = {
            assert!($crate::fields_fit(<$name as $crate::Layout>::FIELDS, $size));
            $(assert!($width <= <$type as $crate::Field>::BITS);)*
        };

        impl $name {
            #[allow(dead_code)]
            pub fn to_bytes(self) -> [u8; $size] {
                let mut bytes = [0; $size];
                $crate::Field::write_bits(&self, &mut bytes, 0, $size * 8);
                bytes
            }
        }

        impl Default for $name {
            fn default() -> Self {
                $crate::Field::ZERO
            }
        }

        impl $crate::Field for $name {
            const BITS: usize = $size * 8;
            const ZERO: Self = Self { $($field: $crate::Field::ZERO,)* };

            #[inline]
            fn read_bits(bytes: &[u8], offset: usize, _width: usize) -> Self {
                let bytes = &bytes[offset / 8..][..$size];
                Self { $($field: $crate::Field::read_bits(bytes, $offset, $width),)* }
            }

            #[inline]
            fn write_bits(&self, bytes: &mut [u8], offset: usize, _width: usize) {
                let bytes = &mut bytes[offset / 8..][..$size];
                $($crate::Field::write_bits(&self.$field, bytes, $offset, $width);)*
            }
        }

        impl $crate::Layout for $name {
            const NAME: &'static str = stringify!($name);
            const SIZE: usize = $size;
            const FIELDS: &'static [$crate::Span] =
                &[$($crate::Span { name: stringify!($field), offset: $offset, width: $width },)*];
        }
    )*};
}

/// Declares a field of named codes. Unlike an enum it can hold whatever a peer sends; it is plain
/// data that fits in layouts, messages and stored tables, and its constants work as patterns.
#[macro_export]
macro_rules! codes {
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident($inner:ty) {
            $($(#[$code_meta:meta])* $code:ident = $value:expr),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        #[repr(transparent)]
        $visibility struct $name(pub $inner);

        impl $name {
            $($(#[$code_meta])* pub const $code: Self = Self($value);)*
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match *self {
                    $(Self::$code => f.write_str(stringify!($code)),)*
                    Self(other) => write!(f, "{other:#x}"),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(self, f)
            }
        }

        $crate::wrapper_field!($name($inner));
    )*};
}

#[cfg(test)]
mod tests {
    use super::*;

    layout! {
        struct Inner[2] {
            nibbles: [u8; 3] = (4, 12),
        }

        struct Outer[7] {
            flag: bool = (0, 1),
            straddling: u32 = (5, 20),
            inner: Inner = (32, 16),
        }
    }

    const BYTES: [u8; 7] = [0x85, 0x5e, 0x6f, 0x00, 0x01, 0x23, 0x00];
    const VALUE: Outer =
        Outer { flag: true, straddling: 0xabcde, inner: Inner { nibbles: [1, 2, 3] } };

    #[test]
    fn fields_may_straddle_bytes_and_nest() {
        assert_eq!(Outer::parse(&BYTES), Ok(VALUE));
        let mut bytes = [0xff; 7];
        VALUE.emit(&mut bytes);
        assert_eq!(bytes, BYTES);
    }

    #[test]
    fn a_value_too_wide_spares_its_neighbours() {
        assert_eq!(Outer { straddling: 0xfffa_bcde, ..VALUE }.to_bytes(), BYTES);
    }

    #[test]
    fn short_input_is_refused() {
        assert_eq!(Outer::parse(&BYTES[..6]), Err(Truncated { layout: "Outer", need: 7, have: 6 }));
    }
}
