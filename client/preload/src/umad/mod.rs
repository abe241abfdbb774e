//! The `umad` and `issm` devices, through which libibumad sends management datagrams.

mod abi;
mod file;

use std::os::fd::OwnedFd;

use softib_sdk::mad::{self, Client, PortId};
use softib_sdk::protocol::LinkLayer;

use self::file::Umad;
use crate::Result;
use crate::device::{Device, silent_descriptor};
use crate::fabric::{self, OrErrno};
use crate::tree::{DeviceNumber, Entries, Mount, Node};

pub const MOUNTS: &[Mount] = &[
    Mount { path: "/sys/class/infiniband_mad", root: class },
    Mount { path: "/dev/infiniband", root: devices },
];

const ABI_VERSION: u32 = 5;
const MAJOR: u32 = 231;
const FIRST_ISSM_MINOR: u32 = 64;

/// One device file. Each port has a `umad`, and on InfiniBand an `issm` of the same number.
#[derive(Clone)]
struct DeviceFile {
    adapter: String,
    port: u8,
    index: u32,
    is_issm: bool,
}

impl DeviceFile {
    fn all() -> Result<Vec<Self>> {
        let adapters = crate::recent::adapters()?;
        let ports = adapters
            .iter()
            .flat_map(|adapter| (1..=adapter.ports).map(move |port| (adapter, port)));
        let mut files = Vec::new();
        for (index, (adapter, port)) in (0..).zip(ports) {
            let file = |is_issm| Self { adapter: adapter.name.clone(), port, index, is_issm };
            files.push(file(false));
            files.extend((adapter.link_layer == LinkLayer::InfiniBand).then(|| file(true)));
        }
        Ok(files)
    }

    fn name(&self) -> String {
        format!("{}{}", if self.is_issm { "issm" } else { "umad" }, self.index)
    }

    fn number(&self) -> DeviceNumber {
        DeviceNumber {
            major: MAJOR,
            minor: self.index + if self.is_issm { FIRST_ISSM_MINOR } else { 0 },
        }
    }

    fn attributes(&self) -> Node {
        Node::directory([
            ("ibdev", Node::line(&self.adapter)),
            ("port", Node::line(self.port)),
            ("dev", Node::line(self.number())),
        ])
    }

    fn node(&self) -> Node {
        let file = self.clone();
        if self.is_issm {
            Node::device(self.number(), move |_| Issm::claim(file.connect()?))
        } else {
            Node::device(self.number(), move |_| {
                file.connect().map(|(client, port)| Umad::new(client, port))
            })
        }
    }

    fn connect(&self) -> Result<(Client, PortId)> {
        let client = mad::connect(fabric::host()?).or_errno()?;
        let port = client.find_port(Some(&self.adapter), self.port).map_err(errno_of)?;
        Ok((client, port))
    }
}

fn errno_of(error: impl Into<softib_sdk::Error>) -> crate::Errno {
    error.into().errno()
}

fn entries(node: fn(&DeviceFile) -> Node) -> Result<Entries> {
    Ok(DeviceFile::all()?.iter().map(|file| (file.name(), node(file))).collect())
}

fn class() -> Node {
    let version = ("abi_version".to_owned(), Node::line(ABI_VERSION));
    Node::live_directory(|| {
        Ok(entries(DeviceFile::attributes)?.into_iter().chain([version]).collect())
    })
}

fn devices() -> Node {
    Node::live_directory(|| entries(DeviceFile::node))
}

/// While it is open, its port announces a subnet manager. A second opener waits.
struct Issm {
    _claim: Client,
}

impl Issm {
    fn claim((client, port): (Client, PortId)) -> Result<Self> {
        client.claim_manager_port(port).map_err(errno_of)?;
        Ok(Self { _claim: client })
    }
}

impl Device for Issm {
    fn descriptor(&self) -> std::io::Result<OwnedFd> {
        silent_descriptor()
    }
}
