//! How long an engine with work in hand keeps its processor.
//!
//! Every pause costs context switches, so long stints are best for bandwidth. But a program that
//! exchanges single messages waits out each stint of a stream that shares its processor. While an
//! engine serves both kinds, it pauses after every turn.

/// After how many nanoseconds of work an engine lets the threads that share its processor run.
const STINT: u64 = 200_000;
/// For how many nanoseconds a turn of either kind is remembered.
const MEMORY: u64 = 2_000_000;
/// A turn that moves so many bytes, or has so many bursts, is part of a stream.
const STREAM: (u32, u32) = (64 << 10, 64);
/// A turn that has up to so many is part of an exchange.
const EXCHANGE: (u32, u32) = (4 << 10, 2);

/// What a queue pair did in its turn.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub client: u32,
    pub bytes: u32,
    pub bursts: u32,
}

#[derive(Default)]
pub struct Pace {
    /// The client of the last stream, and until when it is remembered.
    stream: (u32, u64),
    hurried_until: u64,
}

impl Pace {
    #[inline]
    pub fn note(&mut self, Effort { client, bytes, bursts }: Effort, now: u64) {
        let is_exchange = bytes <= EXCHANGE.0 && (1..=EXCHANGE.1).contains(&bursts);
        if bytes >= STREAM.0 || bursts >= STREAM.1 {
            self.stream = (client, now + MEMORY);
        } else if is_exchange && client != self.stream.0 && now < self.stream.1 {
            self.hurried_until = now + MEMORY;
        }
    }

    #[inline]
    pub fn owes_pause(&self, last_pause: u64, now: u64) -> bool {
        now < self.hurried_until || now - last_pause > STINT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BULK: Effort = Effort { client: 1, bytes: 256 << 10, bursts: 1 };
    const PING: Effort = Effort { client: 2, bytes: 8, bursts: 1 };

    fn is_hurried_after(turns: &[Effort], now: u64) -> bool {
        let mut pace = Pace::default();
        turns.iter().for_each(|&turn| pace.note(turn, 1));
        pace.owes_pause(now, now)
    }

    #[test]
    fn only_an_exchange_beside_another_clients_stream_hurries_the_engine() {
        assert!(is_hurried_after(&[BULK, PING], 2));
        assert!(!is_hurried_after(&[BULK, PING], 2 + MEMORY));
        assert!(!is_hurried_after(&[BULK, Effort { client: 1, ..PING }], 2));
        assert!(!is_hurried_after(&[BULK, Effort { client: 2, ..BULK }], 2));
        assert!(!is_hurried_after(&[PING, Effort { client: 1, ..PING }], 2));
    }
}
