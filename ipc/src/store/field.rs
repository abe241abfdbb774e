//! Naming one field of a row, so that it alone is read or journalled.

use std::marker::PhantomData;

/// The place of a `T` within a `Row`. Made by [`field!`](crate::field).
pub struct Field<Row, T> {
    pub(super) offset: usize,
    types: PhantomData<fn(Row) -> T>,
}

impl<Row, T> Field<Row, T> {
    #[doc(hidden)]
    pub const fn new(offset: usize, _proof_of_type: fn(&Row) -> &T) -> Self {
        Self { offset, types: PhantomData }
    }
}

impl<Row> Field<Row, Row> {
    /// The row itself.
    pub const WHOLE: Self = Self { offset: 0, types: PhantomData };
}

impl<Row, T> Clone for Field<Row, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Row, T> Copy for Field<Row, T> {}

/// `field!(Row, name)` or `field!(Row, outer.inner)`: a constant [`Field`].
#[macro_export]
macro_rules! field {
    ($row:ty, $($name:ident).+) => {
        $crate::store::Field::<$row, _>::new(
            ::core::mem::offset_of!($row, $($name).+),
            |row| &row.$($name).+,
        )
    };
}
