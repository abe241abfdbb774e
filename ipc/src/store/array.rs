//! Stored elements that are found by index.

use std::marker::PhantomData;

use super::{Field, Step, Value, in_bounds};
use crate::memory::{Plain, SharedMemory};

/// A fixed number of `T`, at first all zero. As with a slice, an index past the end panics.
#[derive(Clone, Debug)]
pub struct Array<T> {
    memory: SharedMemory,
    count: u32,
    stored: PhantomData<fn(T) -> T>,
}

impl<T: Plain> Array<T> {
    pub(super) fn new(memory: SharedMemory, count: u32) -> Self {
        Self { memory, count, stored: PhantomData }
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn get(&self, index: u32) -> T {
        self.get_field(index, Field::WHOLE)
    }

    #[inline]
    pub fn set(&self, step: &Step<'_>, index: u32, value: &T) {
        self.set_field(step, index, Field::WHOLE, value);
    }

    /// Changes a copy of the element and writes it back whole.
    #[inline]
    pub fn update<R>(&self, step: &Step<'_>, index: u32, change: impl FnOnce(&mut T) -> R) -> R {
        self.update_field(step, index, Field::WHOLE, change)
    }

    #[inline]
    pub fn get_field<F: Plain>(&self, index: u32, field: Field<T, F>) -> F {
        in_bounds(self.memory.read(Self::offset(index, field)))
    }

    #[inline]
    pub fn set_field<F: Plain>(&self, step: &Step<'_>, index: u32, field: Field<T, F>, value: &F) {
        step.write(&self.memory, Self::offset(index, field), value.as_bytes(), false);
    }

    #[inline]
    pub fn update_field<F: Plain, R>(
        &self,
        step: &Step<'_>,
        index: u32,
        field: Field<T, F>,
        change: impl FnOnce(&mut F) -> R,
    ) -> R {
        let mut value = self.get_field(index, field);
        let result = change(&mut value);
        self.set_field(step, index, field, &value);
        result
    }

    /// Gives the page of element `index` back to the system if it is all zero, unless it also has
    /// `spared`, which is about to be used. No other thread may write the array meanwhile.
    pub fn trim(&self, index: u32, spared: u32) {
        let page = self.memory.page_at(Self::offset(index, Field::WHOLE));
        let is_zero =
            |offset| matches!(self.memory.read::<[u64; 8]>(offset), Ok(words) if words == [0; 8]);
        if !page.contains(&Self::offset(spared, Field::WHOLE))
            && page.clone().step_by(64).all(is_zero)
        {
            self.memory.discard(page);
        }
    }

    /// The place of one field of one element.
    pub fn value<F: Plain>(&self, index: u32, field: Field<T, F>) -> Value<F> {
        Value::new(in_bounds(self.memory.range(Self::offset(index, field), size_of::<F>())))
    }

    #[inline]
    fn offset<F>(index: u32, field: Field<T, F>) -> usize {
        index as usize * size_of::<T>() + field.offset
    }
}
