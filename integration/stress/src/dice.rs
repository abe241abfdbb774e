//! Seeded choices.

use anyhow::{Result, bail, ensure};
use fastrand::Rng;

/// A length up to `most`, with each order of magnitude as likely as another.
pub fn length(dice: &mut Rng, most: usize) -> usize {
    let ceiling = 1 << dice.u32(0..=most.next_power_of_two().ilog2());
    dice.usize(0..=most.min(ceiling))
}

pub fn bytes(dice: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    dice.fill(&mut bytes);
    bytes
}

/// Random bytes of a random [`length`].
pub fn message(dice: &mut Rng, most: usize) -> Vec<u8> {
    let length = length(dice, most);
    bytes(dice, length)
}

/// Fails with the first difference, if there is one.
pub fn same_bytes(what: &str, found: &[u8], expected: &[u8]) -> Result<()> {
    ensure!(
        found.len() == expected.len(),
        "{what} has {} bytes, not {}",
        found.len(),
        expected.len()
    );
    if found != expected
        && let Some(at) = found.iter().zip(expected).position(|(found, expected)| found != expected)
    {
        bail!("byte {at} of {what} is {:#04x}, not {:#04x}", found[at], expected[at]);
    }
    Ok(())
}
