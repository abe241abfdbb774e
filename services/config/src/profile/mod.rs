//! `--profile`: an adapter's name, limits and features, in the words of `ibv_devinfo -v`.

mod devinfo;

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::Path;

use softib_runtime::{DeviceLimits, Profile, suggestion};
use softib_subnet::{DEVICE_PREFIX, Description, Role};

use crate::{ConfigError, Source};

const DEFAULT: &str = "default";
const BUILT_IN: [(&str, &str); 3] = [
    ("connectx", include_str!("connectx.txt")),
    ("rxe", include_str!("rxe.txt")),
    ("minimal", include_str!("minimal.txt")),
];

fn names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|(name, _)| *name).chain([DEFAULT])
}

pub(crate) fn is_built_in(name: &str) -> bool {
    names().any(|built_in| built_in.eq_ignore_ascii_case(name))
}

/// The built-in profile of that name, or else the one in that file.
pub fn load(name: Option<&str>) -> Result<(Profile, DeviceLimits), ConfigError> {
    let Some(name) = name.filter(|name| !name.eq_ignore_ascii_case(DEFAULT)) else {
        return Ok(Default::default());
    };
    let source = match BUILT_IN.iter().find(|(built_in, _)| built_in.eq_ignore_ascii_case(name)) {
        Some((_, text)) => Source { path: name.into(), text: (*text).into() },
        None => read(name)?,
    };
    parse(&source)
}

pub fn parse(source: &Source) -> Result<(Profile, DeviceLimits), ConfigError> {
    devinfo::parse(&source.text).map_err(|devinfo::Flaw { line, problem }| ConfigError::Invalid {
        path: source.path.clone(),
        line,
        problem,
    })
}

/// Gives a topology's adapters the profile's make, and its name unless they have their own.
pub fn apply(profile: &Profile, description: &mut Description) {
    let adapters = description.nodes.iter().filter_map(|node| match &node.role {
        Role::Adapter { host, device } => Some((*host, device.clone())),
        Role::Switch { .. } => None,
    });
    let taken: HashSet<_> = adapters.collect();
    for node in &mut description.nodes {
        let Role::Adapter { host, device } = &mut node.role else { continue };
        if let Some(identity) = &profile.identity {
            (node.vendor_id, node.device_id) = (identity.vendor, identity.part as u16);
        }
        let number = device.strip_prefix(DEVICE_PREFIX);
        let Some((prefix, number)) = profile.device_prefix.as_ref().zip(number) else { continue };
        let renamed = format!("{prefix}{number}");
        if !taken.contains(&(*host, renamed.clone())) {
            node.description = node.description.replace(device.as_str(), &renamed);
            *device = renamed;
        }
    }
}

fn read(name: &str) -> Result<Source, ConfigError> {
    Source::read(Path::new(name)).map_err(|error| match error {
        ConfigError::Unreadable(path, cause)
            if cause.kind() == ErrorKind::NotFound && path.iter().count() == 1 =>
        {
            ConfigError::UnknownProfile { name: name.into(), hint: suggestion(name, names()) }
        }
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use softib_hca_protocol::Features;

    use super::*;

    #[test]
    fn every_built_in_profile_loads_in_any_case() {
        let features = |name| load(Some(name)).unwrap().0.features;
        assert_eq!(features("Default"), Features::all());
        assert!(features("ConnectX").contains(Features::XRC | Features::ON_DEMAND_PAGING));
        assert!(!features("rxe").intersects(Features::XRC | Features::ON_DEMAND_PAGING));
        assert_eq!(features("minimal"), Features::RNR_NAK);
    }

    #[test]
    fn an_unknown_name_gets_the_nearest() {
        let error = load(Some("conectx")).unwrap_err().to_string();
        assert_eq!(
            error,
            "`conectx` is neither a built-in profile nor a file; did you mean `connectx`?"
        );
    }

    #[test]
    fn only_adapters_without_a_name_of_their_own_are_renamed() {
        let mut description = Description::two_hosts();
        description.add_adapter(0, "mine", 1);
        description.add_adapter(1, "mlx5_0", 1);
        apply(&load(Some("connectx")).unwrap().0, &mut description);
        let names = description.nodes[1..].iter().map(|node| node.description.as_str());
        assert_eq!(
            names.collect::<Vec<_>>(),
            ["host1 mlx5_0", "host2 softib0", "host1 mine", "host2 mlx5_0"]
        );
    }
}
