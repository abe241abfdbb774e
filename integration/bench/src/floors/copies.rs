//! How fast this machine copies.

use std::hint::black_box;

use anyhow::ensure;

use super::process::Child;
use crate::row::{Figure, Unit, size_name};

/// Small enough to stay in the cache between the two copies.
const BOUNCE_BYTES: usize = 256 << 10;
/// How much is copied between looks at the clock.
const BATCH_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 4096;

pub fn memcpy(size: usize) -> Figure {
    Figure::new(format!("memcpy, {}", size_name(size)), Unit::BytesPerSecond, move |bench| {
        // As in registered buffers, both begin at a page: other distances can be much slower.
        let mut memory = vec![1u8; 2 * size + 2 * PAGE_BYTES];
        let start = memory.as_ptr().align_offset(PAGE_BYTES);
        let (source, target) = memory[start..].split_at_mut(size.next_multiple_of(PAGE_BYTES));
        let (source, target) = (&source[..size], &mut target[..size]);
        let copies = BATCH_BYTES.div_ceil(size);
        bench.rate(|| {
            (0..copies).for_each(|_| black_box(&mut *target).copy_from_slice(black_box(source)));
            Ok(copies * size)
        })
    })
}

/// `process_vm_readv` from one process, then `process_vm_writev` to another.
pub fn two_copies(size: usize) -> Figure {
    let name = format!("bare two-copy loop, {}", size_name(size));
    Figure::new(name, Unit::BytesPerSecond, move |bench| {
        let (source, target) = (vec![1u8; size], vec![2u8; size]);
        let (from, to) = (source.as_ptr().addr(), target.as_ptr().addr());
        let (sender, receiver) = (Child::fork(|| ())?, Child::fork(|| ())?);
        let mut bounce = vec![0; size.min(BOUNCE_BYTES)];
        let rate = bench.rate(|| {
            for offset in (0..size).step_by(BOUNCE_BYTES) {
                let piece = &mut bounce[..BOUNCE_BYTES.min(size - offset)];
                sender.read(from + offset, piece)?;
                receiver.write(to + offset, piece)?;
            }
            Ok(size)
        })?;
        let mut arrived = vec![0; size];
        receiver.read(to, &mut arrived)?;
        ensure!(arrived == source, "the bytes did not arrive");
        Ok(rate)
    })
}
