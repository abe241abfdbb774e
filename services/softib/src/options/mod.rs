//! From the fabric options and the configuration file to a running fabric.

pub mod binding;
pub mod capture;
pub mod hardware;

use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use softib_config::{Config, Link, Manager, Source, fault_plan, profile};
use softib_runtime::capture::Filter;
use softib_runtime::fault::Fault;
use softib_runtime::{Binding, Hosts, LinkLayer, Location, Settings, SubnetManager};
use softib_supervisor::{Fabric, Lifetime, Plan};

use crate::{blueprint, isolation, progress, signals, text};

#[derive(Args, Default)]
#[command(next_help_heading = "Fabric options")]
pub struct FabricOptions {
    /// A topology file, or fat-tree:HOSTS [default: host1 and host2 on one switch]
    #[arg(long, value_name = "FILE")]
    topology: Option<String>,
    /// The link layer [default: ib]
    #[arg(long, ignore_case = true)]
    link: Option<Link>,
    /// With --link roce: the first host speaks RoCEv2 at this address of the machine, on UDP 4791
    #[arg(long, value_name = "ADDRESS")]
    bind: Option<IpAddr>,
    /// Take packets only from these networks [default: from anyone]
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = softib_config::parse_network)]
    allow: Vec<(IpAddr, u8)>,
    /// Simulate nothing: SDK programs on every host use this adapter of the machine
    #[arg(long, value_name = "NAME", conflicts_with_all = hardware::EXCLUDED)]
    device: Option<String>,
    /// Who configures the subnet [default: builtin]
    #[arg(long, ignore_case = true)]
    sm: Option<Manager>,
    /// The adapters' name, limits and features: default, connectx, rxe, minimal, or a file with
    /// the output of `ibv_devinfo -v`
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Be the least forgiving legal adapter, and fail on what works only by luck
    #[arg(long)]
    strict: bool,
    /// A TOML file of faults, which begin once the fabric is up
    #[arg(long, value_name = "FILE")]
    faults: Option<PathBuf>,
    /// Repeat the random decisions of an earlier run [default: a new one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Write every packet, from the first, to a pcap file
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Narrow the capture, with the terms that `softib capture` takes
    #[arg(long, value_name = "KEY=VALUE")]
    capture_filter: Vec<String>,
    /// A TOML file with these options, limits and quotas; the command line wins
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use a network namespace of the fabric's own, so that TCP ports meet nobody else's
    #[arg(long)]
    isolate: bool,
}

/// A fabric that has been checked and not yet started.
pub struct Design {
    pub settings: Settings,
    pub hosts: Hosts,
    subnet: OwnedFd,
    capture: Option<(PathBuf, Filter)>,
    faults: Vec<Fault>,
    isolate: bool,
}

impl FabricOptions {
    pub fn design(self) -> Result<Design> {
        let source = self.config.as_deref().map(Source::read).transpose()?;
        let config = source.map(Config::parse).transpose()?.unwrap_or_default();
        if let (Some(_), Some(key)) = (&self.device, config.key_for_simulation()) {
            bail!("the configuration sets `{key}`, which cannot be used with `--device`");
        }
        let real_adapter = self.device.as_deref().map(hardware::find).transpose()?;
        let link = match self.link.or(config.link) {
            Some(Link::Ib) | None => LinkLayer::InfiniBand,
            Some(Link::Roce) => LinkLayer::Roce,
        };
        let subnet_manager = match self.sm.or(config.sm) {
            Some(Manager::Builtin) | None => SubnetManager::Builtin,
            Some(Manager::None) => SubnetManager::None,
        };
        let (profile, limits) = profile::load(self.profile.or(config.profile()).as_deref())?;
        let bind = self.bind.or(config.bind).map(|address| address.to_canonical());
        let allowed = if self.allow.is_empty() { config.allow() } else { self.allow };
        ensure!(bind.is_some() || allowed.is_empty(), "`--allow` needs `--bind`");
        if bind.is_some() {
            ensure!(link == LinkLayer::Roce, "`--bind` needs `--link roce`");
            ensure!(
                !self.isolate && !config.isolate,
                "`--bind` needs the machine's network, which `--isolate` hides"
            );
        }
        let (subnet, hosts) = blueprint::subnet(
            self.topology.or(config.topology()).as_deref(),
            &profile,
            link,
            bind,
        )?;
        let hosts = hosts.sharing(real_adapter.as_ref());
        let settings = Settings {
            real_adapter,
            binding: bind.map(|address| Binding { address, allowed }),
            link,
            subnet_manager,
            seed: self.seed.or(config.seed).map_or_else(new_seed, Ok)?,
            strict: self.strict || config.strict,
            profile,
            device: config.device().min(limits),
            quotas: config.quotas(),
            default_locked_memory: config.default_locked_memory(),
            locked_memory_by_host: config.locked_memory_by_host(&hosts)?,
        };
        let terms = if self.capture_filter.is_empty() {
            &config.capture_filter
        } else {
            &self.capture_filter
        };
        let filter = softib_faults::capture_filter(terms, &hosts)?;
        let capture = self.capture.or(config.capture()).map(|path| (path, filter));
        ensure!(capture.is_some() || terms.is_empty(), "`--capture-filter` needs `--capture`");
        let faults = match self.faults.or(config.faults()) {
            Some(path) => {
                let services: Vec<_> =
                    blueprint::BLUEPRINT.services.iter().map(|it| it.name).collect();
                let subnet = blueprint::open_subnet(subnet.as_fd())?;
                fault_plan::parse(&Source::read(&path)?, &subnet, &services)?
            }
            None => Vec::new(),
        };
        Ok(Design {
            settings,
            hosts,
            subnet,
            faults,
            capture,
            isolate: self.isolate || config.isolate,
        })
    }
}

impl Design {
    /// With isolation, this process moves into the fabric's namespace too.
    pub fn start(self, location: &Location, lifetime: Lifetime) -> Result<Fabric> {
        signals::keep_exit_statuses();
        let capture_file =
            self.capture.as_ref().map(|(path, _)| capture::open(path)).transpose()?;
        if self.isolate {
            isolation::enter_new(&self.hosts)?;
        }
        let directory = location.directory().to_str().filter(|path| !path.contains([' ', ':']));
        let directory = directory
            .context("`LD_PRELOAD` cannot name a fabric whose path has a space or a colon")?;
        let plan = Plan {
            settings: self.settings,
            directory: directory.into(),
            lifetime,
            isolated: self.isolate,
            capture: self.capture.map(|(_, filter)| filter),
        };
        let subnet = self.subnet.as_fd();
        let start = || Fabric::start(&plan, subnet, capture_file.as_ref().map(AsFd::as_fd));
        let fabric = progress::during(&blueprint::open_subnet(subnet)?, start)?;
        for fault in self.faults {
            let words = fault.to_string();
            if let Err(error) = location.add_fault(fault) {
                text::say(format_args!(
                    "warning: the fault `{}` did not act: {error}",
                    words.escape_debug()
                ));
            }
        }
        if lifetime == Lifetime::Lasting {
            tell_seed(location);
        }
        Ok(fabric)
    }
}

/// Says how to get the same faults again, if any has left something to chance.
pub fn tell_seed(location: &Location) {
    if let Some(seed) = location.faults().ok().and_then(|faults| faults.seed) {
        text::say(format_args!("faults use chance; `--seed {seed}` repeats their decisions"));
    }
}

/// Short enough to type, and to survive JSON.
fn new_seed() -> Result<u64> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u32::from_ne_bytes(bytes).into())
}
