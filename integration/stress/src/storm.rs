//! All workloads at once, under packet faults and kills.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use fastrand::Rng;
use softib_sdk::Fabric;

use crate::weather::Weather;
use crate::{Bug, Kind, PATIENCE, Setting, Workload, servers};

/// The longest that the servers are left alone between two kills.
const MOST_RESPITE_MICROSECONDS: u64 = 30_000;
/// After this many kills, every workload must complete a round before the next.
const KILLS_PER_CHECK: u32 = 100;

#[derive(Clone, Debug)]
pub struct Storm {
    pub seed: u64,
    pub kills: u32,
    /// The chance that a packet is lost.
    pub loss: f64,
    pub workloads: Vec<Kind>,
    pub bug: Option<Bug>,
}

/// What a storm has done.
#[derive(Debug, Default)]
pub struct Tally {
    /// Checked rounds, by workload.
    pub rounds: BTreeMap<String, u64>,
    /// By service.
    pub kills: BTreeMap<String, u64>,
    /// Those of the kills that met a server which was still recovering.
    pub kills_in_recovery: u64,
    /// Packets, by what was done to them.
    pub faults: BTreeMap<String, u64>,
}

/// What the workloads' threads and the killer share.
struct Progress {
    rounds: Vec<(Kind, AtomicU64)>,
    is_over: AtomicBool,
    violation: OnceLock<Error>,
}

impl Storm {
    /// Fails with the first violation. If that is a hang, it also ends the fabric.
    pub fn run(&self, fabric: &Fabric) -> Result<Tally> {
        let setting = Setting { fabric: fabric.clone(), is_lossy: self.loss > 0.0, bug: self.bug };
        let start =
            |kind: &Kind| kind.start(&setting).with_context(|| format!("starting `{kind}`"));
        let workloads = self.workloads.iter().map(start).collect::<Result<Vec<_>>>()?;
        let rounds = self.workloads.iter().map(|&kind| (kind, AtomicU64::new(0))).collect();
        let progress =
            Progress { rounds, is_over: AtomicBool::new(false), violation: OnceLock::new() };
        let (weather, mut dice, mut tally) =
            (Weather::begin(fabric, self.loss)?, Rng::with_seed(self.seed), Tally::default());

        thread::scope(|scope| {
            for (index, workload) in workloads.into_iter().enumerate() {
                let (progress, dice) = (&progress, dice.fork());
                scope.spawn(move || progress.work(index, workload, dice));
            }
            if let Err(error) = self.kill(fabric, &progress, &mut dice, &mut tally) {
                let _ = (progress.violation.set(error), fabric.location().down());
            }
            progress.is_over.store(true, Relaxed);
        });
        progress.violation.into_inner().map_or(Ok(()), Err)?;
        servers::check_none_crashed(fabric)?;
        tally.rounds = progress
            .rounds
            .iter()
            .map(|(kind, rounds)| (kind.to_string(), rounds.load(Relaxed)))
            .collect();
        tally.faults = weather.hits()?;
        Ok(tally)
    }

    /// Takes the services in turn, in an order that is shuffled each time round.
    fn kill(
        &self,
        fabric: &Fabric,
        progress: &Progress,
        dice: &mut Rng,
        tally: &mut Tally,
    ) -> Result<()> {
        let (mut victims, mut last): (Vec<String>, Option<servers::Process>) = (Vec::new(), None);
        for kill in (0..self.kills).take_while(|_| progress.violation.get().is_none()) {
            if kill % KILLS_PER_CHECK == 0 {
                progress.wait_for_rounds()?;
            }
            // One kill in eight is of the process that has just replaced the last victim.
            let process = match last.take().filter(|_| dice.u8(..8) == 0) {
                Some(dead) => {
                    let next = servers::find(fabric, &dead.status.name, |it| {
                        it.restarts > dead.status.restarts
                    })?;
                    thread::sleep(Duration::from_micros(dice.u64(..3000)));
                    servers::find(fabric, &next.status.name, |_| true)?
                }
                None => {
                    if victims.is_empty() {
                        victims = servers::names(fabric)?;
                        dice.shuffle(&mut victims);
                    }
                    thread::sleep(Duration::from_micros(dice.u64(..MOST_RESPITE_MICROSECONDS)));
                    servers::find(
                        fabric,
                        &victims.pop().context("there are no services")?,
                        servers::is_ready,
                    )?
                }
            };
            process.kill()?;
            servers::find(fabric, &process.status.name, |it| {
                it.restarts > process.status.restarts
            })?;
            *tally.kills.entry(process.status.name.clone()).or_default() += 1;
            tally.kills_in_recovery += u64::from(!servers::is_ready(&process.status));
            last = Some(process);
            if kill % KILLS_PER_CHECK == 0 {
                servers::check_none_crashed(fabric)?;
            }
        }
        // The round that met the last kill must end, and another must follow.
        (0..2).try_for_each(|_| progress.wait_for_rounds())
    }
}

impl Progress {
    fn work(&self, index: usize, mut workload: Box<dyn Workload>, mut dice: Rng) {
        let (kind, rounds) = &self.rounds[index];
        while !self.is_over.load(Relaxed) {
            if let Err(error) = workload.round(&mut dice) {
                let place = format!("round {} of `{kind}`", rounds.load(Relaxed));
                let _ = self.violation.set(error.context(place));
                return;
            }
            rounds.fetch_add(1, Relaxed);
        }
    }

    /// Waits until each workload has completed one more round, or one has found a violation.
    fn wait_for_rounds(&self) -> Result<()> {
        let before: Vec<_> = self.rounds.iter().map(|(_, rounds)| rounds.load(Relaxed)).collect();
        let start = Instant::now();
        for ((kind, rounds), before) in self.rounds.iter().zip(before) {
            while rounds.load(Relaxed) == before && self.violation.get().is_none() {
                ensure!(start.elapsed() < PATIENCE, "round {before} of `{kind}` hangs");
                thread::sleep(Duration::from_millis(2));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, counts) in
            [("rounds", &self.rounds), ("packet faults", &self.faults), ("kills", &self.kills)]
        {
            let each: Vec<_> =
                counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
            writeln!(f, "{} {title}: {}", counts.values().sum::<u64>(), each.join(", "))?;
        }
        writeln!(f, "{} of the kills met a server in its recovery", self.kills_in_recovery)
    }
}
