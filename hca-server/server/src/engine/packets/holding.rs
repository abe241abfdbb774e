//! Whether an acknowledgement waits to leave with a reply.
//!
//! Sending a packet and waking its receiver are most of the latency on a network. Where messages
//! are answered at once, an acknowledgement that leaves with the answer halves both. Elsewhere it
//! would only be late, so after each wait in vain more of them go without waiting.

/// In nanoseconds. It is below the silence after which a sender repeats itself.
const LONGEST_WAIT: u64 = 120_000;
/// The most acknowledgements between two attempts.
const LONGEST_PAUSE: u32 = 4096;

pub struct Holding<T> {
    /// With the time at which it must leave alone.
    held: Option<(T, u64)>,
    /// How many more go without waiting, and what that became after the last wait in vain.
    abstentions: u32,
    pause: u32,
}

impl<T> Default for Holding<T> {
    fn default() -> Self {
        Self { held: None, abstentions: 0, pause: 0 }
    }
}

impl<T> Holding<T> {
    /// Returns it if it is to leave now.
    pub fn offer(&mut self, acknowledgement: T, now: u64) -> Option<T> {
        if self.held.is_some() || self.abstentions > 0 {
            self.abstentions = self.abstentions.saturating_sub(1);
            return Some(acknowledgement);
        }
        self.held = Some((acknowledgement, now + LONGEST_WAIT));
        None
    }

    /// Gives it to a packet that `goes_its_way`.
    pub fn take_along(&mut self, goes_its_way: impl FnOnce(&T) -> bool) -> Option<T> {
        let (acknowledgement, _) = self.held.take_if(|(held, _)| goes_its_way(held))?;
        self.pause /= 2;
        Some(acknowledgement)
    }

    pub fn take_due(&mut self, now: u64) -> Option<T> {
        let (acknowledgement, _) = self.held.take_if(|(_, due)| *due <= now)?;
        self.pause = (4 * self.pause + 1).min(LONGEST_PAUSE);
        self.abstentions = self.pause;
        Some(acknowledgement)
    }

    pub fn due(&self) -> Option<u64> {
        self.held.as_ref().map(|(_, due)| *due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_acknowledgement_of_an_exchange_leaves_with_the_reply() {
        let mut holding = Holding::default();
        for number in 0..100 {
            assert_eq!(holding.offer(number, 0), None);
            assert_eq!(holding.take_along(|_| false), None);
            assert_eq!(holding.take_due(LONGEST_WAIT - 1), None);
            assert_eq!(holding.take_along(|_| true), Some(number));
        }
    }

    #[test]
    fn without_replies_few_wait_and_none_is_lost() {
        let (mut holding, mut waits) = (Holding::default(), 0);
        for number in 0..10_000 {
            let sent = holding.offer(number, 0).or_else(|| {
                waits += 1;
                holding.take_due(holding.due()?)
            });
            assert_eq!(sent, Some(number));
        }
        assert!(waits < 10, "{waits}");
    }
}
