//! What every fabric is made of.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use softib_config::profile;
use softib_runtime::{Hosts, LinkLayer, Profile};
use softib_subnet::{Description, Subnet};
use softib_supervisor::{Blueprint, Reach, Service};
use softib_topology::Topology;

use crate::options::{binding, hardware};
use crate::text::say;

/// A service calls only those before it.
const SERVICES: &[Service] = &[
    Service { name: "hca", reach: Reach::ClientMemory, serve: softib_hca_server::serve },
    Service { name: "mad", reach: Reach::Nothing, serve: softib_mad_server::serve },
    Service { name: "sm", reach: Reach::Nothing, serve: softib_subnet_manager::serve },
    Service { name: "cm", reach: Reach::Nothing, serve: softib_cm_server::serve },
    Service { name: "dapl", reach: Reach::Nothing, serve: softib_dapl_server::serve },
];

pub const BLUEPRINT: Blueprint = Blueprint {
    services: SERVICES,
    hardware_services: hardware::SERVICES,
    files: include!(concat!(env!("OUT_DIR"), "/libraries.rs")),
    hosts: |subnet| Ok(hosts(&open_subnet(subnet)?)),
};

/// Builds the subnet that `--topology` asks for, and returns its file.
pub fn subnet(
    topology: Option<&str>,
    profile: &Profile,
    link: LinkLayer,
    bind: Option<IpAddr>,
) -> Result<(OwnedFd, Hosts)> {
    let mut description = match topology {
        Some(source) => load_topology(source)?.description,
        None => Description::two_hosts(),
    };
    profile::apply(profile, &mut description);
    let subnet = Subnet::build(&description, link)?;
    bind.map_or(Ok(()), |address| binding::apply(&subnet, address))?;
    Ok((subnet.as_fd().try_clone_to_owned()?, hosts(&subnet)))
}

/// Tells the user what had to be assumed.
pub fn load_topology(source: &str) -> Result<Topology> {
    let topology = Topology::load(source)?;
    topology.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    Ok(topology)
}

pub fn open_subnet(file: BorrowedFd) -> Result<Subnet> {
    Ok(Subnet::open(file.try_clone_to_owned()?)?)
}

fn hosts(subnet: &Subnet) -> Hosts {
    Hosts::new(subnet.hosts().map(|host| host.name())).bound_to(subnet.bound_address())
}
