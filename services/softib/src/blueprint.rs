//! What every fabric is made of.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use softib_runtime::{Hosts, LinkLayer};
use softib_subnet::{Description, Subnet};
use softib_supervisor::{Blueprint, Service};

/// A service calls only those before it.
const SERVICES: &[Service] = &[];

pub const BLUEPRINT: Blueprint = Blueprint {
    services: SERVICES,
    files: include!(concat!(env!("OUT_DIR"), "/libraries.rs")),
    hosts: |subnet| Ok(hosts(&open_subnet(subnet)?)),
};

/// Builds the subnet that `--topology` asks for, and returns its file.
pub fn subnet(topology: Option<&str>, link: LinkLayer) -> Result<(OwnedFd, Hosts)> {
    anyhow::ensure!(topology.is_none(), "only the default topology is available");
    let subnet = Subnet::build(&Description::two_hosts(), link)?;
    subnet.configure_without_manager();
    Ok((subnet.as_fd().try_clone_to_owned()?, hosts(&subnet)))
}

fn open_subnet(file: BorrowedFd) -> Result<Subnet> {
    Ok(Subnet::open(file.try_clone_to_owned()?)?)
}

fn hosts(subnet: &Subnet) -> Hosts {
    Hosts::new(subnet.hosts().map(|host| host.name()))
}
