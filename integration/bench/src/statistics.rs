//! Order statistics.

use serde::Serialize;

/// The value below which `fraction` of `samples` lie. NaN if there are none.
pub fn quantile(samples: &mut [f64], fraction: f64) -> f64 {
    samples.sort_unstable_by(f64::total_cmp);
    let rank = (samples.len().saturating_sub(1) as f64 * fraction).round() as usize;
    samples.get(rank).copied().unwrap_or(f64::NAN)
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(mut samples: Vec<f64>) -> Option<Self> {
        (!samples.is_empty()).then(|| Self {
            median: quantile(&mut samples, 0.5),
            least: quantile(&mut samples, 0.0),
            most: quantile(&mut samples, 1.0),
        })
    }

    /// Half the range, as a percentage of the median.
    pub fn percent(self) -> f64 {
        if self.median == 0.0 { 0.0 } else { 50.0 * (self.most - self.least) / self.median }
    }
}
