//! Random packet faults.

use anyhow::{Result, ensure};
use softib_sdk::Fabric;
use softib_tap::{Effect, HostAim, Rule, Tap};

const FIRST_ID: u32 = 1 << 30;
const DELAY_NANOSECONDS: u64 = 200_000;
const EFFECTS: [(Effect, f64); 5] = [
    (Effect::Drop, 1.0),
    (Effect::Corrupt, 0.2),
    (Effect::Duplicate, 0.2),
    (Effect::Reorder, 0.2),
    (Effect::Delay, 0.2),
];

/// Faults on every link, for as long as this lives.
pub struct Weather(Tap);

impl Weather {
    pub fn begin(fabric: &Fabric, loss: f64) -> Result<Self> {
        let tap = fabric.location().tap()?;
        for (id, (effect, share)) in (FIRST_ID..).zip(EFFECTS).filter(|_| loss > 0.0) {
            let mut rule = Rule::new(effect, HostAim::Any);
            (rule.chance, rule.amount) = ((loss * share * 2f64.powi(32)) as u64, DELAY_NANOSECONDS);
            ensure!(tap.add(id, &rule, []), "there is no room for a fault");
        }
        Ok(Self(tap))
    }

    /// How many packets each kind of fault has met.
    pub fn hits(&self) -> Vec<(String, u64)> {
        let hits = |(id, (effect, _))| {
            Some((format!("{effect:?}").to_lowercase(), self.0.tally(id)?.hits))
        };
        (FIRST_ID..).zip(EFFECTS).filter_map(hits).collect()
    }
}

impl Drop for Weather {
    fn drop(&mut self) {
        (FIRST_ID..).zip(EFFECTS).for_each(|(id, _)| self.0.remove(id));
    }
}
