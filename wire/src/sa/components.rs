//! Component masks. A record's components are its fields in order, reserved ones included, and
//! bit N of a query's mask says that component N must match.

use std::marker::PhantomData;
use std::ops::Range;

use super::DATA_OFFSET;
use crate::Span;
use crate::mad::{Attribute, MAD_SIZE};

const LONGEST_RECORD: usize = MAD_SIZE - DATA_OFFSET;

pub trait Record: Attribute {
    /// The distance between records in a table.
    const STRIDE: usize = Self::SIZE.next_multiple_of(8);
    /// The fields that are whole attributes, each of whose fields is a component.
    const NESTED: &'static [(&'static str, &'static [Span])] = &[];
    /// The fields that are several components of equal width, with how many.
    const SPLIT: &'static [(&'static str, usize)] = &[];
}

/// Tells the records that equal a template in the components of a mask.
pub struct Filter<R> {
    template: [u8; LONGEST_RECORD],
    compared_bits: [u8; LONGEST_RECORD],
    record: PhantomData<R>,
}

impl<R: Record> Filter<R> {
    pub fn new(template: &R, component_mask: u64) -> Self {
        let mut compared_bits = [0; LONGEST_RECORD];
        let compared =
            (0..u64::BITS).zip(components::<R>()).filter(|(bit, _)| component_mask >> bit & 1 != 0);
        for bit in compared.flat_map(|(_, bits)| bits) {
            compared_bits[bit / 8] |= 0x80 >> (bit % 8);
        }
        Self { template: bytes(template), compared_bits, record: PhantomData }
    }

    pub fn admits(&self, record: &R) -> bool {
        let bytes = bytes(record);
        (0..R::SIZE).all(|at| (bytes[at] ^ self.template[at]) & self.compared_bits[at] == 0)
    }
}

fn bytes<R: Record>(record: &R) -> [u8; LONGEST_RECORD] {
    const { assert!(R::SIZE <= LONGEST_RECORD) };
    let mut bytes = [0; LONGEST_RECORD];
    record.emit(&mut bytes);
    bytes
}

/// The bits of each component.
fn components<R: Record>() -> Vec<Range<usize>> {
    let mut components: Vec<Range<usize>> = Vec::new();
    let mut add = |offset: usize, width: usize| {
        let reserved = components.last().map_or(0, |last| last.end)..offset;
        components
            .extend([reserved, offset..offset + width].into_iter().filter(|bits| !bits.is_empty()));
    };
    for field in R::FIELDS {
        if let Some((_, nested)) = R::NESTED.iter().find(|(name, _)| *name == field.name) {
            nested.iter().for_each(|inner| add(field.offset + inner.offset, inner.width));
        } else {
            let parts = R::SPLIT
                .iter()
                .find(|(name, _)| *name == field.name)
                .map_or(1, |(_, parts)| *parts);
            (0..parts).for_each(|part| {
                add(field.offset + part * field.width / parts, field.width / parts)
            });
        }
    }
    components
}
