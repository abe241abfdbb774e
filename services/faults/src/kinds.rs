//! The kinds of fault: the keys that each takes, and the action and timing that they come to.

use softib_runtime::fault::Fault;
use softib_subnet::{Host, Subnet};
use softib_tap::{Effect, HostAim, Rule};

use crate::actions::{Action, Outage};
use crate::schedule::{Rhythm, Timing};
use crate::terms::{Mistake, Terms, normal};
use crate::{places, values};

/// Nothing repeats faster than this many nanoseconds.
const SHORTEST_PERIOD: u64 = 1_000_000;
const LONGEST_DELAY: u64 = 60_000_000_000;

type Keys = &'static [&'static str];

const PACKETS: Keys = &["host", "from", "to", "link", "qp", "operation", "mad-class"];
const MATCHES: Keys = &["nth", "times", "chance", "after", "for"];
const PLACES: Keys = &["link", "port", "switch", "host"];
const REPEATS: Keys = &["every", "times", "after", "for"];

#[derive(Clone, Copy)]
enum Kind {
    Rule(Effect),
    Partition,
    Down,
    Flap,
    Up,
    Fatal,
    Remove,
    FailQueuePair,
    Kill,
    Stall,
}

const KINDS: [(&str, (Kind, &[Keys])); 17] = [
    ("drop", (Kind::Rule(Effect::Drop), &[PACKETS, MATCHES])),
    ("corrupt", (Kind::Rule(Effect::Corrupt), &[PACKETS, MATCHES])),
    ("duplicate", (Kind::Rule(Effect::Duplicate), &[PACKETS, MATCHES])),
    ("reorder", (Kind::Rule(Effect::Reorder), &[PACKETS, MATCHES])),
    ("delay", (Kind::Rule(Effect::Delay), &[&["by"], PACKETS, MATCHES])),
    ("cap", (Kind::Rule(Effect::Cap), &[&["rate", "after", "for"], PACKETS])),
    (
        "fail-request",
        (
            Kind::Rule(Effect::FailRequest),
            &[&["status", "host", "from", "to", "qp", "operation"], MATCHES],
        ),
    ),
    ("fail-verb", (Kind::Rule(Effect::RefuseVerb), &[&["verb", "errno", "host"], MATCHES])),
    ("partition", (Kind::Partition, &[&["host", "after", "for"]])),
    ("down", (Kind::Down, &[PLACES, &["after", "for"]])),
    ("flap", (Kind::Flap, &[PLACES, REPEATS])),
    ("up", (Kind::Up, &[PLACES, &["after"]])),
    ("fatal", (Kind::Fatal, &[&["host", "device"], REPEATS])),
    ("remove", (Kind::Remove, &[&["host", "device", "after"]])),
    ("fail-qp", (Kind::FailQueuePair, &[&["host", "qp"], REPEATS])),
    ("kill", (Kind::Kill, &[&["service"], REPEATS])),
    ("stall", (Kind::Stall, &[&["service", "after", "for"]])),
];

/// A fault that makes sense on a fabric.
pub struct Checked {
    pub(crate) action: Action,
    pub(crate) timing: Timing,
}

impl Checked {
    /// Whether what it does depends on the fabric's seed.
    pub fn uses_chance(&self) -> bool {
        matches!(self.action, Action::Rule { rule, .. } if rule.chance != 0)
    }
}

/// Reads a fault for a fabric with this subnet and these services.
pub fn check(fault: &Fault, subnet: &Subnet, services: &[&str]) -> Result<Checked, Mistake> {
    let name = normal(&fault.kind);
    let (kind, keys) =
        values::named("kind of fault", &name, KINDS.into_iter()).map_err(Mistake::general)?;
    let terms = &Terms::of(&name, &fault.terms, &keys.concat())?;
    let service = || {
        let known = services.iter().map(|&name| (name, name.to_owned()));
        terms.need("service", |name| values::named("service", name, known))
    };
    let action = match kind {
        Kind::Rule(effect) => rule(effect, terms, subnet)?,
        Kind::Partition => {
            let hosts = terms.need("host", |names| host_numbers(subnet, names))?;
            Action::Rule { rule: Rule::new(Effect::Drop, HostAim::Crossing), hosts }
        }
        Kind::Down | Kind::Flap => Action::Down(outages(&name, terms, subnet)?),
        Kind::Up => Action::Up(outages(&name, terms, subnet)?),
        Kind::Fatal | Kind::Remove => {
            let host = terms.need("host", |name| places::host(subnet, name))?;
            let named = terms.get("device", |device| places::adapter(host, Some(device)))?;
            let adapter =
                named.map_or_else(|| places::adapter(host, None).map_err(Mistake::general), Ok)?;
            let (host, device) = (host.index(), adapter.device_name());
            match kind {
                Kind::Fatal => Action::Fatal { host, device },
                _ => Action::Remove { host, device },
            }
        }
        Kind::FailQueuePair => Action::FailQueuePairs {
            host: terms.get("host", |name| places::host(subnet, name))?.map(Host::index),
            number: terms.get("qp", values::queue_pair)?,
        },
        Kind::Kill => Action::Kill(service()?),
        Kind::Stall => Action::Stall(service()?),
    };
    Ok(Checked { timing: timing(kind, terms)?, action })
}

fn timing(kind: Kind, terms: &Terms<'_>) -> Result<Timing, Mistake> {
    let period = |text: &str| match values::time(text)? {
        period @ SHORTEST_PERIOD.. => Ok(period),
        _ => Err("it must be at least 1ms".to_owned()),
    };
    let (times, span) = (times(terms)?.flatten(), terms.get("for", values::time)?);
    let rhythm = match kind {
        Kind::Rule(_) | Kind::Partition | Kind::Down | Kind::Stall => Rhythm::Held,
        Kind::Flap => Rhythm::Flapping(terms.need("every", period)?),
        _ if times.is_some() || span.is_some() => Rhythm::Repeated(terms.need("every", period)?),
        _ => terms.get("every", period)?.map_or(Rhythm::Once, Rhythm::Repeated),
    };
    Ok(Timing { rhythm, after: terms.get("after", values::time)?.unwrap_or(0), span, times })
}

/// If the term is there: a count, or none for `all`.
fn times(terms: &Terms<'_>) -> Result<Option<Option<u64>>, Mistake> {
    terms.get("times", |text| match text.eq_ignore_ascii_case("all") {
        true => Ok(None),
        false => {
            values::number(text, 1..=u64::MAX).map(Some).map_err(|problem| problem + ", or `all`")
        }
    })
}

fn rule(effect: Effect, terms: &Terms<'_>, subnet: &Subnet) -> Result<Action, Mistake> {
    let (aim, hosts) = match terms.one_of(&["host", "from", "to"])? {
        None => (HostAim::Any, Vec::new()),
        Some(key) => {
            let aim = match key {
                "from" => HostAim::Source,
                "to" => HostAim::Destination,
                _ => HostAim::Either,
            };
            (aim, terms.need(key, |names| host_numbers(subnet, names))?)
        }
    };
    let mut rule = Rule::new(effect, aim);
    rule.amount = amount(effect, terms)?;
    if effect == Effect::RefuseVerb {
        let call = terms.need("verb", values::verb)?;
        rule.verb[..call.len()].copy_from_slice(call.as_bytes());
    }
    let nth = terms.get("nth", |text| values::number(text, 1..=u64::MAX))?;
    rule.first = nth.unwrap_or(0);
    rule.times = times(terms)?.unwrap_or(nth.map(|_| 1)).unwrap_or(0);
    rule.chance = terms.get("chance", values::chance)?.unwrap_or(0);
    rule.link =
        terms.get("link", |path| places::port(subnet, path))?.map_or(0, |port| port.id().0 + 1);
    rule.queue_pair = terms.get("qp", values::queue_pair)?.map_or(0, |number| number.0 + 1);
    rule.operations = terms.get("operation", values::operations)?.unwrap_or_default();
    rule.mad_class =
        terms.get("mad-class", values::mad_class)?.map_or(0, |class| u16::from(class) + 1);
    Ok(Action::Rule { rule, hosts })
}

fn amount(effect: Effect, terms: &Terms<'_>) -> Result<u64, Mistake> {
    match effect {
        Effect::Delay => terms.need("by", |text| match values::time(text)? {
            delay @ ..=LONGEST_DELAY => Ok(delay),
            _ => Err("it must be at most a minute".into()),
        }),
        Effect::Cap => terms.need("rate", values::rate),
        Effect::FailRequest => terms.need("status", values::status),
        Effect::RefuseVerb => terms.need("errno", values::errno),
        _ => Ok(0),
    }
}

fn outages(kind: &str, terms: &Terms<'_>, subnet: &Subnet) -> Result<Vec<Outage>, Mistake> {
    let missing = || Mistake::general(format!("`{kind}` needs `link`, `port`, `switch` or `host`"));
    let key = terms.one_of(PLACES)?.ok_or_else(missing)?;
    terms.need(key, |name| {
        Ok(match key {
            "link" => vec![Outage::cable_at(places::port(subnet, name)?)],
            "port" => vec![Outage::Port(places::port(subnet, name)?.id())],
            "switch" => vec![Outage::Node(places::switch(subnet, name)?.id())],
            _ => {
                let adapters = places::hosts(subnet, name)?.into_iter().flat_map(Host::adapters);
                adapters.map(|node| Outage::Node(node.id())).collect()
            }
        })
    })
}

fn host_numbers(subnet: &Subnet, names: &str) -> Result<Vec<u32>, String> {
    Ok(places::hosts(subnet, names)?.into_iter().map(Host::index).collect())
}

#[cfg(test)]
mod tests {
    use softib_runtime::LinkLayer;
    use softib_subnet::Description;

    use super::*;

    fn checked(words: &str) -> Result<Checked, Mistake> {
        let subnet = Subnet::build(&Description::two_hosts(), LinkLayer::InfiniBand).unwrap();
        let mut words = words.split(' ');
        check(&Fault::from_words(words.next().unwrap(), words), &subnet, &["hca", "mad"])
    }

    #[test]
    fn the_nth_match_alone_is_hit_unless_times_says_otherwise() {
        let counts = |words| match checked(words).unwrap().action {
            Action::Rule { rule, .. } => (rule.first, rule.times),
            _ => panic!("not a rule"),
        };
        let all =
            ["drop", "drop nth=3", "drop nth=3 times=2", "DROP Nth=3 times=all", "drop times=4"];
        assert_eq!(all.map(counts), [(0, 0), (3, 1), (3, 2), (3, 0), (0, 4)]);
    }

    #[test]
    fn a_cable_is_the_same_from_either_end() {
        let cable = |path| checked(&format!("down link={path}")).unwrap().action;
        for path in ["host2/1", "HOST2/softib0", "host2/softib0/1", "switch1/2"] {
            assert_eq!(cable(path), cable("host2"));
        }
        assert_ne!(cable("host1"), cable("host2"));
    }

    #[test]
    fn a_mistake_names_its_term_and_what_would_do() {
        for (words, term, problem) in [
            ("dorp", None, "there is no kind of fault `dorp`; did you mean `drop`?"),
            ("drop nth=1 chanse=5%", Some(1), "`drop` has no key `chanse`; did you mean `chance`?"),
            ("drop host=host1,hots2", Some(0), "there is no host `hots2`; did you mean `host2`?"),
            ("drop from=host1 to=host2", Some(1), "`from` and `to` cannot be given together"),
            ("drop nth=1 nth=2", Some(1), "`nth` is given twice"),
            ("drop opcode=send operation=read", Some(1), "`operation` is given twice"),
            ("drop nth", Some(0), "`nth` needs a value"),
            ("drop nth=0", Some(0), "`nth` is `0`: it must be a whole number from 1"),
            ("delay", None, "`delay` needs `by`"),
            ("delay by=2min", Some(0), "at most a minute"),
            ("down", None, "`down` needs `link`, `port`, `switch` or `host`"),
            ("down link=swich1/1", Some(0), "no host or switch `swich1`; did you mean `switch1`?"),
            ("down link=switch1", Some(0), "as in switch1/1"),
            ("down link=switch1/99", Some(0), "has ports 1 to 16"),
            ("down link=switch1/9", Some(0), "port 9 has no cable"),
            ("down port=host1/mlx5_0", Some(0), "no device `mlx5_0`; did you mean `softib0`?"),
            ("flap host=host1 every=1us", Some(1), "at least 1ms"),
            ("kill service=hac", Some(0), "did you mean `hca`?"),
            ("kill service=hca times=3", None, "`kill` needs `every`"),
        ] {
            let mistake = checked(words).err().unwrap();
            assert!(
                mistake.term == term && mistake.problem.contains(problem),
                "{words}: {mistake:?}"
            );
        }
    }
}
