//! Two hosts on a switch, with their ports open for MADs.

use std::time::Duration;

use softib_integration::{DEADLINE, Fabric};
use softib_sdk::mad::wire::rmpp::{RmppHeader, RmppType};
use softib_sdk::mad::wire::smp::{self, PortInfo};
use softib_sdk::mad::wire::{Attribute, Class, Header, Mad, Method, Part, Status, VendorHeader};
use softib_sdk::mad::{Address, Agent, Message, Port, Registration, Retries, Role};
use softib_sdk::{Host, Lid, Location};
use softib_tap::{Effect, HostAim, Rule};

/// A class that has RMPP, and that nothing in the fabric uses.
pub const VENDOR: Class = Class(0x35);
const OUI: u32 = 0x12_3456;
/// For a request that is answered.
pub const PATIENT: Retries = Retries { timeout: DEADLINE, count: 0 };
/// For a request that is not.
pub const BRIEF: Retries = Retries { timeout: Duration::from_millis(5), count: 0 };

pub struct Rig {
    pub one: Station,
    pub two: Station,
    pub fabric: Fabric,
}

pub struct Station {
    pub host: Host,
    pub port: Port,
    /// Sends SMPs.
    pub prober: Agent,
}

impl Rig {
    pub fn new(options: &str) -> Self {
        let fabric = Fabric::for_this_process(options);
        let hosts = softib_sdk::Fabric::at(Location::at(fabric.directory())).unwrap();
        let [one, two] = ["host1", "host2"].map(|name| Station::new(hosts.host(name).unwrap()));
        Self { one, two, fabric }
    }

    /// Has a fault hit some of the vendor class's MADs. The result tells how many so far.
    pub fn inject(&self, effect: Effect, percent: u64, amount: u64) -> impl Fn() -> u64 + use<> {
        let (tap, id) = (Location::at(self.fabric.directory()).tap().unwrap(), effect as u32);
        let mut rule = Rule::new(effect, HostAim::Any);
        (rule.chance, rule.amount, rule.mad_class) =
            ((percent << 32) / 100, amount, u16::from(VENDOR.0) + 1);
        assert!(tap.add(id, &rule, []));
        move || tap.tally(id).unwrap().hits
    }

    /// QP1 of the second host, from the first.
    pub fn forward(&self) -> Address {
        Address::general_services(self.one.port.id(), self.two.lid())
    }

    /// QP1 of the first host, from the second.
    pub fn backward(&self) -> Address {
        Address::general_services(self.two.port.id(), self.one.lid())
    }
}

impl Station {
    fn new(host: Host) -> Self {
        let port = Port::open(&host, None, 1).unwrap();
        let prober = port
            .register(&port.registration(Class::SUBNET_DIRECTED_ROUTE, Role::REQUESTER))
            .unwrap();
        Self { host, port, prober }
    }

    pub fn lid(&self) -> Lid {
        self.get::<PortInfo>(&[], 0).lid
    }

    pub fn vendor(&self, role: Role) -> Registration {
        Registration { oui: OUI, ..self.port.registration(VENDOR, role) }
    }

    pub fn vendor_agent(&self, role: Role) -> Agent {
        self.port.register(&self.vendor(role)).unwrap()
    }

    /// An agent that sees and sends single segments.
    pub fn raw_agent(&self, role: Role) -> Agent {
        self.port.register(&Registration { rmpp: false, ..self.vendor(role) }).unwrap()
    }

    pub fn directed(&self, request: &Mad, retries: Retries) -> softib_sdk::Result<Mad> {
        Ok(self.prober.request(Address::directed(self.port.id()), &request.0, retries)?.mad)
    }

    #[track_caller]
    pub fn get<A: Part + Attribute>(&self, path: &[u8], modifier: u32) -> A {
        let response = self
            .directed(&smp::directed(Method::GET, A::ID, modifier, 0, path).unwrap(), PATIENT)
            .unwrap();
        assert_eq!(response.header().outcome(), Status::SUCCESS);
        response.get()
    }

    pub fn try_set<A: Part + Attribute>(&self, path: &[u8], modifier: u32, value: &A) -> Status {
        let request = smp::directed(Method::SET, A::ID, modifier, 0, path).unwrap().with(value);
        self.directed(&request, PATIENT).unwrap().header().outcome()
    }

    #[track_caller]
    pub fn change<A: Part + Attribute>(
        &self,
        path: &[u8],
        modifier: u32,
        change: impl FnOnce(&mut A),
    ) {
        let mut value = self.get(path, modifier);
        change(&mut value);
        assert_eq!(self.try_set(path, modifier, &value), Status::SUCCESS);
    }
}

pub fn vendor_mad(method: Method, transaction: u64) -> Mad {
    Mad::new(Header::new(VENDOR, method, 0x10, transaction)).with(&VendorHeader { oui: OUI })
}

/// A message for RMPP: the headers of `model`, then `data`.
pub fn long_message(model: &Mad, data: &[u8]) -> Vec<u8> {
    [&model.with(&RmppHeader::new(RmppType::DATA)).0[..VENDOR.data_offset()], data].concat()
}

pub fn data_of(message: &Message) -> &[u8] {
    &message.bytes()[VENDOR.data_offset()..]
}

/// Bytes in which no two segments are alike.
pub fn pattern(length: usize, seed: usize) -> Vec<u8> {
    (0..length).map(|index| ((index + seed).wrapping_mul(2_654_435_761) >> 13) as u8).collect()
}

#[track_caller]
pub fn next(agent: &Agent) -> Message {
    agent.receive(DEADLINE).unwrap().expect("a message comes")
}
