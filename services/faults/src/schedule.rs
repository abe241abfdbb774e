//! When a fault acts. No I/O and no clock: times are nanoseconds, and come as arguments.

use softib_runtime::fault::FaultState;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rhythm {
    /// It is done once, and cannot be undone.
    Once,
    /// It is done at this interval.
    Repeated(u64),
    /// It holds until its end.
    Held,
    /// It holds for the first half of each such period.
    Flapping(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub rhythm: Rhythm,
    pub after: u64,
    pub span: Option<u64>,
    /// How often it repeats or flaps at most.
    pub times: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Apply,
    Lift,
}

#[derive(Debug)]
pub struct Schedule {
    timing: Timing,
    end: Option<u64>,
    next: Option<u64>,
    is_holding: bool,
    applications: u64,
}

impl Schedule {
    pub fn new(timing: Timing, now: u64) -> Self {
        Self {
            timing,
            end: None,
            next: Some(now + timing.after),
            is_holding: false,
            applications: 0,
        }
    }

    pub fn poll_timeout(&self) -> Option<u64> {
        self.next
    }

    /// The move that is due, if one is. A late caller misses none: the later ones wait for it.
    pub fn poll(&mut self, now: u64) -> Option<Move> {
        self.next.filter(|&next| next <= now)?;
        if self.applications == 0 {
            self.end = self.timing.span.map(|span| now + span);
        } else if self.end.is_some_and(|end| end <= now) {
            return self.stop();
        }
        let made = if self.is_holding { Move::Lift } else { Move::Apply };
        self.applications += u64::from(made == Move::Apply);
        self.is_holding =
            made == Move::Apply && matches!(self.timing.rhythm, Rhythm::Held | Rhythm::Flapping(_));
        let has_more =
            self.is_holding || self.timing.times.is_none_or(|times| self.applications < times);
        let by_the_end = |time: u64| Some(self.end.map_or(time, |end| end.min(time)));
        self.next = match self.timing.rhythm {
            Rhythm::Held => self.end,
            Rhythm::Repeated(period) if has_more => by_the_end(now + period),
            Rhythm::Flapping(period) if has_more => by_the_end(now + period / 2),
            _ => None,
        };
        Some(made)
    }

    /// Ends it now.
    pub fn stop(&mut self) -> Option<Move> {
        self.next = None;
        std::mem::take(&mut self.is_holding).then_some(Move::Lift)
    }

    pub fn applications(&self) -> u64 {
        self.applications
    }

    pub fn state(&self) -> FaultState {
        match (self.next.is_some() || self.is_holding, self.applications) {
            (false, _) => FaultState::Over,
            (true, 0) => FaultState::Waiting,
            (true, _) => FaultState::Active,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Move::{Apply, Lift};
    use super::*;

    fn moves(
        rhythm: Rhythm,
        span: Option<u64>,
        times: Option<u64>,
    ) -> (Vec<(u64, Move)>, FaultState) {
        let mut schedule = Schedule::new(Timing { rhythm, after: 5, span, times }, 0);
        assert_eq!(schedule.state(), FaultState::Waiting);
        let moves = (0..40).filter_map(|now| Some((now, schedule.poll(now)?))).collect();
        (moves, schedule.state())
    }

    #[test]
    fn each_rhythm_keeps_to_its_span_and_its_count() {
        use FaultState::{Active, Over};
        assert_eq!(moves(Rhythm::Once, None, None), (vec![(5, Apply)], Over));
        assert_eq!(moves(Rhythm::Held, None, None), (vec![(5, Apply)], Active));
        assert_eq!(moves(Rhythm::Held, Some(7), None), (vec![(5, Apply), (12, Lift)], Over));
        assert_eq!(
            moves(Rhythm::Repeated(10), None, Some(2)),
            (vec![(5, Apply), (15, Apply)], Over)
        );
        assert_eq!(
            moves(Rhythm::Repeated(10), Some(20), None),
            (vec![(5, Apply), (15, Apply)], Over)
        );
        assert_eq!(
            moves(Rhythm::Flapping(10), None, Some(1)),
            (vec![(5, Apply), (10, Lift)], Over)
        );
        let cut_short = vec![(5, Apply), (10, Lift), (15, Apply), (17, Lift)];
        assert_eq!(moves(Rhythm::Flapping(10), Some(12), None), (cut_short, Over));
    }

    #[test]
    fn a_late_start_still_gets_its_whole_span() {
        let mut schedule =
            Schedule::new(Timing { rhythm: Rhythm::Held, after: 5, span: Some(7), times: None }, 0);
        assert_eq!((schedule.poll(100), schedule.poll_timeout()), (Some(Apply), Some(107)));
    }
}
