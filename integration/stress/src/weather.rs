//! Random packet faults.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use softib_sdk::{Fabric, Fault, Injected};

const DELAY: Duration = Duration::from_micros(200);
/// How much rarer than loss each of the other faults is.
const RARITY: f64 = 5.0;

/// Faults on every link, by their kinds, for as long as this lives.
pub struct Weather(Vec<(String, Injected)>);

impl Weather {
    pub fn begin(fabric: &Fabric, loss: f64) -> Result<Self> {
        let others = [Fault::corrupt(), Fault::duplicate(), Fault::reorder(), Fault::delay(DELAY)];
        let faults = others
            .map(|fault| fault.chance(loss / RARITY))
            .into_iter()
            .chain([Fault::drop().chance(loss)]);
        let inject = |fault: Fault| Ok((fault.kind.clone(), fabric.inject(fault)?));
        Ok(Self(faults.filter(|_| loss > 0.0).map(inject).collect::<Result<_>>()?))
    }

    /// How many packets each kind of fault has met.
    pub fn hits(&self) -> Result<BTreeMap<String, u64>> {
        self.0.iter().map(|(kind, fault)| Ok((kind.clone(), fault.status()?.hits))).collect()
    }
}

impl Drop for Weather {
    fn drop(&mut self) {
        for (_, fault) in self.0.drain(..) {
            let _ = fault.clear();
        }
    }
}
