//! A fabric, and clients of its CM server in the test's own process.

use std::net::SocketAddr;
use std::ops::Deref;

use softib_integration::DEADLINE;
use softib_sdk::cm::raw::*;
use softib_sdk::{Host, Location, Qpn, Result};

pub const LINKS: [&str; 2] = ["--link ib", "--link roce"];
pub const PORT: u16 = 7471;

pub struct Rig {
    pub sdk: softib_sdk::Fabric,
    fabric: softib_integration::Fabric,
}

impl Rig {
    pub fn new(options: &str) -> Self {
        Self::of(softib_integration::Fabric::for_this_process(options))
    }

    /// Each process may have so many connections.
    pub fn with_quota(connections: u32) -> Self {
        let quota = format!("[quotas]\nconnections = {connections}");
        Self::of(softib_integration::Fabric::configured(&quota))
    }

    fn of(fabric: softib_integration::Fabric) -> Self {
        Self { sdk: softib_sdk::Fabric::at(Location::at(fabric.directory())).unwrap(), fabric }
    }

    pub fn host(&self, name: &str) -> Host {
        self.sdk.host(name).unwrap()
    }

    pub fn end(&self, host: &str) -> End {
        End(Client::new(&self.host(host)).unwrap().create_channel().unwrap())
    }

    pub fn address(&self, host: &str, port: u16) -> Address {
        SocketAddr::from((self.host(host).address(), port)).into()
    }

    /// A listener on `host1` at [`PORT`], and a client on `host2`.
    pub fn server_and_client(&self) -> (End, End) {
        let server = self.end("host1");
        server.listen(PORT, 0);
        (server, self.end("host2"))
    }

    pub fn subnet(&self) -> softib_subnet::Subnet {
        softib_subnet::Subnet::open(self.sdk.location().subnet().unwrap()).unwrap()
    }
}

impl Deref for Rig {
    type Target = softib_integration::Fabric;

    fn deref(&self) -> &Self::Target {
        &self.fabric
    }
}

/// A connection to the server, with one channel.
pub struct End(pub EventChannel);

impl End {
    pub fn call<C: Call>(&self, call: C) -> Result<C::Output> {
        self.0.client().call(call)
    }

    pub fn id(&self) -> IdHandle {
        self.0.create_id(PortSpace::TCP, 0).unwrap()
    }

    /// The end of a time-wait comes whenever it is due, so it is passed over.
    pub fn next(&self) -> Event {
        let mut events = std::iter::repeat_with(|| self.0.next(Some(DEADLINE)).unwrap().unwrap());
        events.find(|event| event.kind != EventKind::TIME_WAIT_OVER).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, kind: EventKind) -> Event {
        let event = self.next();
        assert_eq!(event.kind, kind, "{event:?}");
        event
    }

    pub fn listen(&self, port: u16, backlog: u32) -> IdHandle {
        let id = self.id();
        self.call(Bind { id, address: address(&format!("0.0.0.0:{port}")) }).unwrap();
        self.call(Listen { id, backlog }).unwrap();
        id
    }

    pub fn resolve(&self, id: IdHandle, destination: Address) -> Details {
        self.call(ResolveAddress { id, source: None, destination }).unwrap();
        self.expect(EventKind::ADDRESS_RESOLVED);
        self.call(ResolveRoute { id, timeout_milliseconds: 60_000 }).unwrap();
        self.expect(EventKind::ROUTE_RESOLVED).details
    }

    pub fn routed(&self, destination: Address) -> IdHandle {
        let id = self.id();
        self.resolve(id, destination);
        id
    }

    pub fn connect(&self, id: IdHandle, queue_pair: u32, data: &[u8]) -> Result<()> {
        self.call(Connect { id, parameters: parameters(queue_pair), private_data: data.to_vec() })
    }

    pub fn accept(&self, id: IdHandle, queue_pair: u32, data: &[u8]) -> Result<()> {
        let (parameters, private_data) = (parameters(queue_pair), data.to_vec());
        self.call(Accept { id, user_data: 0, parameters, private_data })
    }

    /// Connects `id` to `server` under a queue-pair number, and returns the server's identifier.
    pub fn establish(&self, id: IdHandle, server: &Self, queue_pair: u32) -> IdHandle {
        self.connect(id, queue_pair, b"").unwrap();
        let accepted = server.expect(EventKind::CONNECT_REQUEST).id;
        server.accept(accepted, queue_pair + 0x1000, b"").unwrap();
        self.expect(EventKind::CONNECT_RESPONSE);
        self.call(Confirm { id }).unwrap();
        server.expect(EventKind::ESTABLISHED);
        accepted
    }
}

pub fn address(text: &str) -> Address {
    text.parse::<SocketAddr>().unwrap().into()
}

pub fn parameters(queue_pair: u32) -> Parameters {
    Parameters { queue_pair: Qpn(queue_pair), retry_count: 7, ..Parameters::default() }
}

pub fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251 + 1) as u8).collect()
}

#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: Result<T>) -> Refusal {
    match result {
        Err(softib_sdk::Error::CmRefused(refusal)) => refusal,
        other => panic!("the connection manager has not refused: {other:?}"),
    }
}

/// Returns once it has brought the subnet up.
pub fn start_opensm(fabric: &softib_integration::Fabric) -> softib_integration::Running {
    let script = "OSM_TMP_DIR=. OSM_CACHE_DIR=. exec opensm -f stdout -d 2 -t 2000";
    let mut opensm = fabric.shell("host1", script).spawn();
    opensm.wait_for_output("SUBNET UP");
    opensm
}
