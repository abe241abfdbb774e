//! `--faults`: a plan of faults in TOML.

use std::collections::BTreeMap;

use serde::Deserialize;
use softib_faults::{MOST_FAULTS, check};
use softib_runtime::fault::Fault;
use softib_subnet::Subnet;
use toml::{Spanned, Value};

use crate::{ConfigError, Source};

type Table = Spanned<BTreeMap<Spanned<String>, Value>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Plan {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    fault: Vec<Table>,
}

/// Reads a plan, and checks it against the subnet and the services that it is for.
pub fn parse(
    source: &Source,
    subnet: &Subnet,
    services: &[&str],
) -> Result<Vec<Fault>, ConfigError> {
    let plan: Plan = source.parse()?;
    source.check_version(plan.version.as_ref())?;
    if let Some(extra) = plan.fault.get(MOST_FAULTS) {
        return Err(source.error(extra.span(), format!("a plan may have {MOST_FAULTS} faults")));
    }
    plan.fault.iter().map(|table| fault(source, table, subnet, services)).collect()
}

fn fault(
    source: &Source,
    table: &Table,
    subnet: &Subnet,
    services: &[&str],
) -> Result<Fault, ConfigError> {
    let mut terms: Vec<_> = table.get_ref().iter().collect();
    terms.sort_by_key(|(key, _)| key.span().start);
    let Some(place) = terms.iter().position(|(key, _)| key.get_ref().eq_ignore_ascii_case("kind"))
    else {
        return Err(source.error(table.span(), "the fault has no `kind`".into()));
    };
    let (kind_key, kind) = terms.remove(place);
    let fault = terms.iter().fold(Fault::new(&words(kind)), |fault, (key, value)| {
        fault.with(key.get_ref(), words(value))
    });
    match check(&fault, subnet, services) {
        Ok(_) => Ok(fault),
        Err(mistake) => {
            let key = mistake.term.map_or(kind_key, |index| terms[index].0);
            Err(source.error(key.span(), mistake.problem))
        }
    }
}

/// A value as it would be written on the command line.
fn words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(values) => values.iter().map(words).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use softib_runtime::LinkLayer;
    use softib_subnet::Description;

    use super::*;

    fn plan(text: &str) -> Result<Vec<String>, String> {
        let subnet = Subnet::build(&Description::two_hosts(), LinkLayer::InfiniBand).unwrap();
        let faults = parse(&Source { path: "plan.toml".into(), text: text.into() }, &subnet, &[]);
        Ok(faults.map_err(|error| error.to_string())?.iter().map(Fault::to_string).collect())
    }

    #[test]
    fn a_plan_says_what_the_command_line_would() {
        let text = "\u{feff}version = 1\r\n[[fault]]\r\nkind = 'drop'\r\nhost = ['host1', 'host2']\r\nchance = 0.05\r\n\
                    \r\n[[fault]]\r\nqp = 0x11\r\nKind = 'fail-qp'\r\n";
        assert_eq!(plan(text).unwrap(), ["drop host=host1,host2 chance=0.05", "fail-qp qp=17"]);
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        for (text, expected) in [
            ("[[fault]]\nkind = 'drop'", "1: the file must begin with `version = 1`"),
            (
                "version = 1\n[[faults]]\nkind = 'drop'",
                "2: unknown key `faults`; did you mean `fault`?",
            ),
            ("version = 1\n\n[[fault]]\nknid = 'drop'", "3: the fault has no `kind`"),
            (
                "version = 1\n[[fault]]\nnth = 1\nkind = 'dorp'",
                "4: there is no kind of fault `dorp`",
            ),
            (
                "version = 1\n[[fault]]\nkind = 'drop'\nnth = 1\nlink = 'hots1'",
                "5: `link` is `hots1`: there is no",
            ),
        ] {
            let complaint = plan(text).unwrap_err();
            assert!(complaint.starts_with(&format!("plan.toml:{expected}")), "{complaint}");
        }
    }
}
