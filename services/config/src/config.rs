//! The configuration file.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;
use std::path::PathBuf;

use serde::Deserialize;
use softib_runtime::{DeviceLimits, Hosts, Quotas, suggestion};
use toml::Spanned;

use crate::bytes::Bytes;
use crate::network::Network;
use crate::source::{ConfigError, Source};
use crate::{Link, Manager, profile};

/// The budgets travel to every server in one message.
const MOST_HOST_TABLES: usize = 8192;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    version: Option<Spanned<u32>>,
    topology: Option<String>,
    profile: Option<String>,
    faults: Option<String>,
    pub link: Option<Link>,
    pub bind: Option<IpAddr>,
    allow: Vec<Network>,
    capture: Option<String>,
    pub capture_filter: Vec<String>,
    pub sm: Option<Manager>,
    pub strict: bool,
    pub seed: Option<u64>,
    pub isolate: bool,
    locked_memory: Option<Bytes>,
    limits: Option<Spanned<DeviceLimits>>,
    quotas: Option<Spanned<Quotas>>,
    hosts: BTreeMap<Spanned<String>, HostConfig>,
    #[serde(skip)]
    source: Source,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct HostConfig {
    locked_memory: Bytes,
}

impl Config {
    pub fn parse(source: Source) -> Result<Self, ConfigError> {
        let config: Self = source.parse()?;
        source.check_version(config.version.as_ref())?;
        let config = Self { source, ..config };
        if let Some(limits) = &config.limits {
            config.check_range(
                limits.span(),
                limits.get_ref().entries(),
                DeviceLimits::MOST.entries(),
            )?;
        }
        if let Some(quotas) = &config.quotas {
            config.check_range(
                quotas.span(),
                quotas.get_ref().entries(),
                Quotas::MOST.entries(),
            )?;
        }
        Ok(config)
    }

    fn check_range(
        &self,
        table: Range<usize>,
        values: impl Iterator<Item = (&'static str, u32)>,
        maxima: impl Iterator<Item = (&'static str, u32)>,
    ) -> Result<(), ConfigError> {
        match values.zip(maxima).find(|((_, value), (_, most))| value > most) {
            Some(((name, value), (_, most))) => {
                let key = self.source.find_word(name, table.start);
                Err(self
                    .source
                    .error(key..key, format!("`{name}` is {value}; the maximum is {most}")))
            }
            None => Ok(()),
        }
    }

    /// The first key that is set and means something only to simulated adapters.
    pub fn key_for_simulation(&self) -> Option<&'static str> {
        let keys = [
            ("topology", self.topology.is_some()),
            ("profile", self.profile.is_some()),
            ("faults", self.faults.is_some()),
            ("link", self.link.is_some()),
            ("bind", self.bind.is_some()),
            ("capture", self.capture.is_some()),
            ("sm", self.sm.is_some()),
            ("strict", self.strict),
            ("isolate", self.isolate),
            ("locked_memory", self.locked_memory.is_some()),
            ("limits", self.limits.is_some()),
            ("hosts", !self.hosts.is_empty()),
        ];
        keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
    }

    pub fn topology(&self) -> Option<String> {
        let topology = self.topology.as_ref()?;
        Some(if topology.starts_with("fat-tree:") {
            topology.clone()
        } else {
            self.beside(topology)
        })
    }

    pub fn profile(&self) -> Option<String> {
        let name = self.profile.as_ref()?;
        Some(if profile::is_built_in(name) { name.clone() } else { self.beside(name) })
    }

    pub fn faults(&self) -> Option<PathBuf> {
        self.faults.as_ref().map(|path| self.beside(path).into())
    }

    pub fn capture(&self) -> Option<PathBuf> {
        self.capture.as_ref().map(|path| self.beside(path).into())
    }

    pub fn allow(&self) -> Vec<(IpAddr, u8)> {
        self.allow.iter().map(|network| network.0).collect()
    }

    /// A relative path starts from the file's own directory.
    fn beside(&self, path: &str) -> String {
        self.source.path.with_file_name("").join(path).display().to_string()
    }

    pub fn device(&self) -> DeviceLimits {
        self.limits.as_ref().map(|limits| *limits.get_ref()).unwrap_or_default()
    }

    pub fn quotas(&self) -> Quotas {
        self.quotas.as_ref().map(|quotas| *quotas.get_ref()).unwrap_or_default()
    }

    pub fn default_locked_memory(&self) -> Option<u64> {
        self.locked_memory.map(|bytes| bytes.0)
    }

    pub fn locked_memory_by_host(&self, hosts: &Hosts) -> Result<Vec<(u32, u64)>, ConfigError> {
        if let Some(name) = self.hosts.keys().nth(MOST_HOST_TABLES) {
            let problem =
                format!("at most {MOST_HOST_TABLES} hosts can have settings of their own");
            return Err(self.source.error(name.span(), problem));
        }
        let budget =
            |(name, config): (&Spanned<String>, &HostConfig)| match hosts.find(name.get_ref()) {
                Ok(host) => Ok((host.index, config.locked_memory.0)),
                Err(error) => {
                    let hint = suggestion(name.get_ref(), hosts.iter().map(|host| &*host.name));
                    Err(self.source.error(name.span(), format!("{error}{hint}")))
                }
            };
        self.hosts.iter().map(budget).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config, ConfigError> {
        Config::parse(Source { path: "conf/a.toml".into(), text: text.into() })
    }

    fn complaint(text: &str) -> String {
        let hosts = Hosts::new(["host1", "host2"]);
        parse(text).and_then(|config| config.locked_memory_by_host(&hosts)).unwrap_err().to_string()
    }

    #[test]
    fn a_file_from_windows_reads_like_a_clean_one() {
        let text = "\u{feff}# lab\r\n\r\nversion = 1\r\nlink = \"RoCE\"\r\ntopology = \"lab.net\"\r\n\
                    locked_memory = \"64 MiB\"\r\n[limits]\r\nqueue_pairs = 10\r\n\
                    [hosts.HOST2]\r\nlocked_memory = 4096\r\n";
        let config = parse(text).unwrap();
        assert_eq!(config.link, Some(Link::Roce));
        assert_eq!(config.topology().unwrap(), "conf/lab.net");
        assert_eq!(config.default_locked_memory(), Some(64 << 20));
        assert_eq!(config.device(), DeviceLimits { queue_pairs: 10, ..Default::default() });
        assert_eq!(
            config.locked_memory_by_host(&Hosts::new(["host1", "host2"])).unwrap(),
            [(1, 4096)]
        );
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        for (text, expected) in [
            ("seed = 1", "1: the file must begin with `version = 1`"),
            ("\nversion = 2", "2: `version` is 2; this SoftIB reads 1"),
            ("version = 1\nstrcit = true", "2: unknown key `strcit`; did you mean `strict`?"),
            (
                "version = 1\n[quotas]\nqueuepairs = 1",
                "3: unknown key `queuepairs`; did you mean `queue_pairs`?",
            ),
            (
                "version = 1\n[limits]\n\ninline_bytes = 9999",
                "4: `inline_bytes` is 9999; the maximum is 1024",
            ),
            (
                "version = 1\n[limits]\nshared_work_requests = 1\nwork_requests = 99999",
                "4: `work_requests` is 99999",
            ),
            ("version = 1\nseed = '7'", "2: \"7\" must be a whole number, without quotes"),
            (
                "version = 1\nseed =\u{a0}7",
                "2: string values must be quoted, expected literal string; the line has U+00A0",
            ),
            ("version = 1\nlink = 'eth'", "2: `eth` is not `ib` or `roce`"),
            ("version = 1\nbind = 'host1'", "2: invalid IP address"),
            ("version = 1\nallow = ['::1/129']", "2: the prefix length must be from 0 to 128"),
            ("version = 1\nlocked_memory = -1", "2: -1 is not a size"),
            (
                "version = 1\nlocked_memory = '99999999999 TiB'",
                "2: \"99999999999 TiB\" is not a size",
            ),
            (
                "version = 1\n[hosts.hots2]\nlocked_memory = 1",
                "2: the fabric has no host `hots2`; did you mean `host2`?",
            ),
        ] {
            let complaint = complaint(text);
            assert!(complaint.starts_with(&format!("conf/a.toml:{expected}")), "{complaint}");
        }
    }
}
