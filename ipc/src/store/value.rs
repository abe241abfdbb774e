//! One stored value.

use std::marker::PhantomData;

use super::{Field, Step, in_bounds};
use crate::memory::{Plain, SharedMemory};

/// The place of one `T` in a store: a part of its own, or a field of some row.
#[derive(Clone, Debug)]
pub struct Value<T> {
    memory: SharedMemory,
    stored: PhantomData<fn(T) -> T>,
}

impl<T: Plain> Value<T> {
    pub(super) fn new(memory: SharedMemory) -> Self {
        Self { memory, stored: PhantomData }
    }

    #[inline]
    pub fn get(&self) -> T {
        in_bounds(self.memory.read(0))
    }

    #[inline]
    pub fn set(&self, step: &Step<'_>, value: &T) {
        step.write(&self.memory, 0, value.as_bytes(), false);
    }

    /// A write that only a crash undoes. A value is written always this way, or never.
    pub(crate) fn set_lasting(&self, step: &Step<'_>, value: &T) {
        step.write(&self.memory, 0, value.as_bytes(), true);
    }

    #[inline]
    pub fn update<R>(&self, step: &Step<'_>, change: impl FnOnce(&mut T) -> R) -> R {
        let mut value = self.get();
        let result = change(&mut value);
        self.set(step, &value);
        result
    }

    /// The place of one of its fields.
    pub fn field<F: Plain>(&self, field: Field<T, F>) -> Value<F> {
        Value::new(in_bounds(self.memory.range(field.offset, size_of::<F>())))
    }
}
