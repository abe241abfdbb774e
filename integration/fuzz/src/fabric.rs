//! The real servers on threads of this process, where the fuzzer sees what they cover.

use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::time::Duration;

use softib_ipc::channel::{Connection, Protocol};
use softib_ipc::parcel;
use softib_ipc::rig::Rig;
use softib_runtime::{Handover, Hosts, LinkLayer, Location, Logbook, Outcome, Settings, Startup};
use softib_subnet::{Description, Port, Subnet};
use softib_tap::Tap;
use tempfile::TempDir;

/// A server that is silent for this long counts as hanging.
pub const PATIENCE: Duration = Duration::from_secs(180);

type Server = (&'static str, fn(Startup) -> Outcome);

/// Each calls only those before it.
const SERVERS: [Server; 5] = [
    ("hca", softib_hca_server::serve),
    ("mad", softib_mad_server::serve),
    ("sm", softib_subnet_manager::serve),
    ("cm", softib_cm_server::serve),
    ("dapl", softib_dapl_server::serve),
];

pub fn service_names() -> [&'static str; 5] {
    SERVERS.map(|(name, _)| name)
}

pub fn two_hosts() -> Subnet {
    Subnet::build(&Description::two_hosts(), LinkLayer::InfiniBand).unwrap()
}

pub struct Fabric {
    pub subnet: Subnet,
    clients: softib_sdk::Fabric,
    /// The servers last as long as the process, since nothing else ends an engine.
    _broker: ManuallyDrop<Rig>,
    _directory: TempDir,
}

impl Fabric {
    /// Two hosts, with every server.
    pub fn whole() -> Self {
        Self::start(two_hosts(), &SERVERS)
    }

    /// Two hosts with active ports, and only the HCA and MAD servers.
    pub fn unmanaged() -> Self {
        let subnet = two_hosts();
        subnet.configure_without_manager();
        Self::start(subnet, &SERVERS[..2])
    }

    fn start(subnet: Subnet, servers: &[Server]) -> Self {
        let directory = TempDir::with_prefix("softib-fuzz-").unwrap();
        let location = Location::at(directory.path());
        let hosts = Hosts::new(subnet.hosts().map(|host| host.name()));
        std::fs::write(location.hosts_file(), hosts.to_string()).unwrap();
        let broker = ManuallyDrop::new(Rig::at(location.broker_socket(), &service_names()));
        let (logbook, tap) = (Logbook::create().unwrap(), Tap::create_file(0).unwrap());
        for &(name, serve) in servers {
            let (ours, theirs) = parcel::socket_pair().unwrap();
            let link = broker.with_broker(|broker| broker.start(name)).unwrap();
            let handover = Handover {
                settings: &Settings::default(),
                location: &location,
                subnet: subnet.as_fd(),
                logbook: &logbook,
                tap: tap.as_fd(),
                link: link.as_fd(),
                restarts: 0,
            };
            handover.send(&ours).unwrap();
            std::thread::spawn(move || serve(Startup::receive(theirs).unwrap()).unwrap());
            parcel::receive::<bool>(ours).expect("the server becomes ready");
        }
        let clients = softib_sdk::Fabric::at(location).unwrap();
        Self { subnet, clients, _broker: broker, _directory: directory }
    }

    pub fn host(&self, index: usize) -> softib_sdk::Host {
        self.clients.hosts().nth(index).unwrap()
    }

    /// The first port of a host's first adapter.
    pub fn port(&self, host: usize) -> Port<'_> {
        let adapter = self.subnet.hosts().nth(host).unwrap().adapters().next().unwrap();
        adapter.port(1).unwrap()
    }

    /// A new client on the first host.
    pub fn connect<P: Protocol>(&self) -> Connection<P> {
        self.host(0).connect().unwrap()
    }
}
