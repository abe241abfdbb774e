//! The same seeded sequences of verbs on SoftIB and on Soft-RoCE. Their outcomes may differ only
//! as `differences.toml` lists, and each difference that it lists must occur.

use std::collections::BTreeSet;
use std::time::Duration;

use regex_lite::Regex;
use serde::Deserialize;

use super::Guest;

const SOURCES: [(&str, &str); 4] = [
    ("rig.h", include_str!("sequences/rig.h")),
    ("outcome.h", include_str!("sequences/outcome.h")),
    ("requests.h", include_str!("sequences/requests.h")),
    ("objects.h", include_str!("sequences/objects.h")),
];
const SEQUENCES: u64 = 400;
/// The milliseconds of quiet that end a step. An outcome that comes later than that looks like a
/// difference, so a sequence that differs runs again with more.
const QUIETS: [u32; 3] = [3, 50, 300];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    difference: Vec<Difference>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Difference {
    name: String,
    rule: String,
    step: Pattern,
    sign: Option<Pattern>,
    outcomes: Vec<Pattern>,
    #[serde(default)]
    diverges: bool,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = regex_lite::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Regex::new(&format!("^(?:{text})$")).map(Self)
    }
}

struct Step {
    seed: u64,
    action: String,
    outcomes: Vec<(String, String)>,
}

impl Step {
    fn parse(line: &str) -> Self {
        let fields: Vec<_> = line.split('\t').collect();
        let outcomes = fields[2..].iter().map(|field| field.split_once('=').unwrap());
        Self {
            seed: fields[0].parse().unwrap(),
            action: fields[1].into(),
            outcomes: outcomes.map(|(name, value)| (name.into(), value.into())).collect(),
        }
    }
}

/// How far one sequence could be compared, and the listed differences that it met.
#[derive(Default)]
struct Agreement<'a> {
    steps: usize,
    identical_steps: usize,
    met: BTreeSet<&'a str>,
}

impl List {
    /// The error is the sequence up to a difference that is not listed.
    fn compare(&self, softib: &[Step], rxe: &[Step]) -> Result<Agreement<'_>, String> {
        let (mut agreement, mut account) = (Agreement::default(), String::new());
        for (ours, theirs) in softib.iter().zip(rxe) {
            account += &format!("\n  {}", ours.action);
            if ours.action != theirs.action {
                return Err(format!("{account}\n    but on Soft-RoCE: {}", theirs.action));
            }
            let both = ours.outcomes.iter().zip(&theirs.outcomes);
            let differing: Vec<_> = both
                .filter(|(ours, theirs)| ours != theirs)
                .map(|((name, ours), (_, theirs))| format!("{name}: {ours} / {theirs}"))
                .collect();
            let listed =
                differing.iter().map(|outcome| self.find(&ours.action, &differing, outcome));
            let Some(listed) = listed.collect::<Option<Vec<_>>>() else {
                return Err(format!("{account}\n    {}", differing.join("\n    ")));
            };
            agreement.steps += 1;
            agreement.identical_steps += usize::from(listed.is_empty());
            agreement.met.extend(listed.iter().map(|difference| &*difference.name));
            if listed.iter().any(|difference| difference.diverges) {
                break;
            }
        }
        Ok(agreement)
    }

    fn find(&self, action: &str, all: &[String], outcome: &str) -> Option<&Difference> {
        self.difference.iter().find(|difference| {
            difference.step.0.is_match(action)
                && difference
                    .sign
                    .as_ref()
                    .is_none_or(|sign| all.iter().any(|it| sign.0.is_match(it)))
                && difference.outcomes.iter().any(|pattern| pattern.0.is_match(outcome))
        })
    }
}

/// The steps on SoftIB, and those on Soft-RoCE.
fn run(guest: &Guest, program: &str, first: u64, count: u64, quiet: u32) -> [Vec<Step>; 2] {
    let command = format!("{program} {first} {count} {quiet}");
    [guest.sandbox.softib("run --link roce --").args(&command), guest.run(&command)]
        .map(|program| program.deadline(Duration::from_secs(3600)).spawn())
        .map(|running| running.succeeds().stdout.lines().map(Step::parse).collect())
}

#[test]
fn verbs_differ_only_as_listed() {
    let list: List = toml::from_str(include_str!("differences.toml")).unwrap();
    assert!(list.difference.iter().all(|difference| !difference.rule.is_empty()));
    let chosen = std::env::var("SEED").ok().map(|seed| seed.parse().expect("SEED is a number"));
    let guest = Guest::take();
    for (name, source) in SOURCES {
        guest.sandbox.write(name, source);
    }
    let main = include_str!("sequences/main.c");
    let program = guest.sandbox.compile("sequences", main, "-O2 -libverbs");

    let steps = run(&guest, &program, chosen.unwrap_or(1), SEQUENCES, QUIETS[0]);
    let [softib, rxe] = steps.each_ref().map(|it| it.chunk_by(|one, next| one.seed == next.seed));
    let (mut total, mut failures) = (Agreement::default(), Vec::new());
    for (softib, rxe) in softib.zip(rxe) {
        let seed = softib[0].seed;
        let outcome = QUIETS[1..].iter().fold(list.compare(softib, rxe), |outcome, &quiet| {
            outcome.or_else(|_| {
                let [softib, rxe] = run(&guest, &program, seed, 1, quiet);
                list.compare(&softib, &rxe)
            })
        });
        match outcome {
            Ok(agreement) => {
                total.steps += agreement.steps;
                total.identical_steps += agreement.identical_steps;
                total.met.extend(agreement.met);
            }
            Err(account) => failures.push(format!("seed {seed} (SoftIB / Soft-RoCE):{account}")),
        }
    }
    let (all, Agreement { steps, identical_steps, met }) = (steps[0].len(), total);
    println!("{steps} of {all} steps were compared, and {identical_steps} were identical");
    assert!(failures.is_empty(), "differences that are not listed:\n{}", failures.join("\n"));
    assert!(2 * steps > all, "too many sequences end early");
    let names = list.difference.iter().map(|difference| &*difference.name);
    let absent: Vec<_> = names.filter(|name| !met.contains(name)).collect();
    assert!(chosen.is_some() || absent.is_empty(), "listed, but not seen: {absent:?}");
}
