//! Planted bugs: the steps that are posted differ from those that were planned.

use super::model::Step;
use crate::Bug;

impl Bug {
    /// Spoils the steps, if they give it a chance.
    pub(super) fn spoil(self, steps: &mut [Step]) {
        let mut sends =
            steps.iter().enumerate().filter(|(_, step)| matches!(step, Step::Send { .. }));
        if let (Self::SwappedMessages, Some((first, _)), Some((second, _))) =
            (self, sends.next(), sends.next())
        {
            steps.swap(first, second);
        }
        for step in steps {
            match (self, step) {
                (Self::FlippedBit, Step::Send { bytes, .. }) if bytes.len() > 1000 => {
                    bytes[1000] ^= 4
                }
                (Self::LostWrite, Step::Write { bytes, serial: None, .. }) => bytes.clear(),
                (Self::RepeatedAtomic, Step::Add { addend, .. }) => {
                    *addend = addend.wrapping_mul(2)
                }
                _ => {}
            }
        }
    }
}
