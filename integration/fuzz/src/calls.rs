//! Runs of calls to each server, as archives.
//!
//! An input is a run of archives, each after two bytes with its length. No fuzzer guesses a handle,
//! so a word of an archive may instead [refer](from_reply) to a word of an earlier reply.

use std::net::SocketAddr;
use std::os::fd::AsFd;

use rkyv::rancor::Error;
use rkyv::util::AlignedVec;
use softib_hca_protocol::queues::{Access, Placement};
use softib_ipc::channel::{CallError, Protocol};
use softib_ipc::{Message, Received, memory};
use softib_wire::mad::{Class, Header, Mad, Method};
use {
    softib_cm_protocol as cm, softib_dapl_protocol as dapl, softib_hca_protocol as hca,
    softib_mad_protocol as mad,
};

use crate::Target;
use crate::fabric::{Fabric, PATIENCE};

const REFERENCE: [u8; 6] = [0xfe; 6];
/// The size of the memory file that goes with each call, for those that want one.
const FILE_BYTES: usize = 16 << 20;

/// Stands for the eight bytes at `offset` of the reply to the run's call with this number.
fn word_of_reply(call: u8, offset: u8) -> u64 {
    let mut word = [call, offset, 0, 0, 0, 0, 0, 0];
    word[2..].copy_from_slice(&REFERENCE);
    u64::from_le_bytes(word)
}

/// Stands for the handle that a call returns, which follows the tags of `Result` and `Reply`.
fn from_reply(call: u8) -> u64 {
    word_of_reply(call, 16)
}

fn resolve_references(archive: &mut [u8], replies: &[AlignedVec]) {
    for start in 0..archive.len().saturating_sub(7) {
        let word = &mut archive[start..start + 8];
        if word[2..] == REFERENCE {
            let reply = replies.get(usize::from(word[0]));
            let found =
                reply.and_then(|reply| reply.as_slice().get(usize::from(word[1])..)?.first_chunk());
            word.copy_from_slice(found.unwrap_or(&[0; 8]));
        }
    }
}

fn run_of<R: Message>(requests: impl IntoIterator<Item = R>) -> Vec<u8> {
    let record = |request: R| {
        let archive = rkyv::to_bytes::<Error>(&request).unwrap();
        [&(archive.len() as u16).to_le_bytes(), &archive[..]].concat()
    };
    requests.into_iter().flat_map(record).collect()
}

/// Makes the input's calls on a new connection, and tells whether the server granted them all.
fn converse<P: Protocol>(
    fabric: &Fabric,
    mut input: &[u8],
    is_posted: fn(&P::Request) -> bool,
    is_granted: fn(&P::Reply) -> bool,
) -> bool {
    let connection = fabric.connect::<P>();
    let file = memory::create_file("softib-fuzz", FILE_BYTES).unwrap();
    let (mut replies, mut all_granted) = (Vec::new(), true);
    while let Some((length, rest)) = input.split_first_chunk() {
        let (bytes, rest) = rest.split_at(rest.len().min(u16::from_le_bytes(*length).into()));
        input = rest;
        let mut archive = AlignedVec::<16>::new();
        archive.extend_from_slice(bytes);
        resolve_references(&mut archive, &replies);
        let Some(request) = Received::<P::Request>::check(archive) else { return false };
        let request = request.decode();
        if is_posted(&request) {
            all_granted &= connection.post(&request).is_ok();
            continue;
        }
        let reply = match connection.call_with(&request, &[file.as_fd()], Some(PATIENCE)) {
            Err(CallError::Closed { .. } | CallError::TooLarge { .. }) => return false,
            answer => answer.unwrap().reply.decode(),
        };
        all_granted &= is_granted(&reply);
        replies.push(rkyv::to_bytes::<Error>(&reply).unwrap());
    }
    all_granted
}

pub struct HcaCalls(Fabric);

impl Target for HcaCalls {
    fn start() -> Self {
        Self(Fabric::unmanaged())
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        use hca::*;
        let domain = ProtectionDomainHandle(from_reply(3));
        let completion_queue = CompletionQueueHandle(from_reply(4));
        let queue_pair = QueuePairHandle(from_reply(5));
        let place =
            |index: u64| -> Placement { zerocopy::transmute!([index << 21, word_of_reply(1, 24)]) };
        let queue = |index| WorkQueue { ring: place(index), completion_queue };
        let requests: [Request; _] = [
            Open { adapter: self.0.port(0).node().guid() }.into(),
            AddSegment { bytes: FILE_BYTES as u64 }.into(),
            SetDoorbell { page: place(0) }.into(),
            CreateProtectionDomain.into(),
            CreateCompletionQueue {
                entries: 8,
                ring: place(5),
                channel: None,
                token: 0,
                vector: Vector::Number(0),
                flags: CompletionQueueFlags::empty(),
                user_data: 0,
            }
            .into(),
            CreateQueuePair {
                kind: QueuePairKind::ReliableConnected,
                domain: Some(domain),
                sends: Some(queue(6)),
                receives: Receives::Own(queue(7)),
                datagram_domain: None,
                capacity: Capacity { sends: 4, receives: 4, ..Capacity::default() },
                flags: QueuePairFlags::empty(),
                user_data: 0,
            }
            .into(),
            ModifyQueuePair {
                queue_pair,
                mask: AttributeMask::STATE
                    | AttributeMask::PORT
                    | AttributeMask::PKEY_INDEX
                    | AttributeMask::ACCESS_FLAGS,
                attributes: QueuePairAttributes {
                    state: QueuePairState::Init,
                    port: 1,
                    ..QueuePairAttributes::default()
                },
            }
            .into(),
            RegisterRegion {
                domain,
                memory: Memory::Segment { address: 4096, length: 100, placement: place(4) },
                iova: None,
                access: Access::LOCAL_WRITE,
            }
            .into(),
            Destroy { object: queue_pair.into() }.into(),
        ];
        vec![run_of(requests)]
    }

    fn run(&self, input: &[u8]) -> bool {
        converse::<hca::Hca>(&self.0, input, |_| false, Result::is_ok)
    }
}

pub struct MadCalls(Fabric);

impl Target for MadCalls {
    fn start() -> Self {
        Self(Fabric::unmanaged())
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        use mad::*;
        let (port, class) = (self.0.port(0).id(), Class::PERFORMANCE);
        let agent = AgentHandle::from_bits(word_of_reply(1, 12));
        let address = Address::general_services(port, self.0.port(1).lid());
        let question = Mad::new(Header::new(class, Method::GET, 0x12, 1));
        let expect = Expect::Response { timeout_ms: 1, retries: 1 };
        vec![run_of([
            Request::Open,
            Request::Register(Registration::new(Ports::One(port), class, Role::REQUESTER)),
            Request::Send(vec![Outgoing::new(agent, address, expect, question)]),
            Request::FindPort { adapter: Some("softib0".into()), number: 1 },
            Request::Unregister(agent),
        ])]
    }

    fn run(&self, input: &[u8]) -> bool {
        converse::<mad::MadService>(
            &self.0,
            input,
            |request| matches!(request, mad::Request::Send(_) | mad::Request::Resume),
            Result::is_ok,
        )
    }
}

pub struct CmCalls(Fabric);

impl Target for CmCalls {
    fn start() -> Self {
        Self(Fabric::whole())
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        use cm::*;
        let channel = ChannelHandle(from_reply(0));
        let [passive, active] = [1, 2].map(|call| IdHandle(from_reply(call)));
        let address = |port| SocketAddr::from((self.0.host(0).address(), port)).into();
        let (space, transport) = (PortSpace::TCP, Transport::Reliable);
        let create = CreateId { channel, user_data: 0, space, transport, on_behalf_of: None };
        let requests: [Request; _] = [
            CreateChannel::default().into(),
            create.into(),
            create.into(),
            Bind { id: passive, address: address(7471) }.into(),
            Listen { id: passive, backlog: 1 }.into(),
            ResolveAddress { id: active, source: None, destination: address(7471) }.into(),
            ResolveRoute { id: active, timeout_milliseconds: 500 }.into(),
            TakeEvent { channel }.into(),
            Query { id: active }.into(),
            DestroyId { id: passive }.into(),
        ];
        vec![run_of(requests)]
    }

    fn run(&self, input: &[u8]) -> bool {
        converse::<cm::ConnectionManager>(&self.0, input, |_| false, Result::is_ok)
    }
}

pub struct DaplCalls(Fabric);

impl Target for DaplCalls {
    fn start() -> Self {
        Self(Fabric::whole())
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        use dapl::*;
        let [zone, notifier, dispatcher, endpoint] =
            [1, 2, 3, 4].map(|it| ObjectId(from_reply(it)));
        let parts = EndpointParts {
            zone: Some(zone),
            connections: Some(dispatcher),
            ..EndpointParts::default()
        };
        let requests: [Request; _] = [
            Open { adapter: self.0.port(0).node().guid() }.into(),
            CreateZone.into(),
            CreateNotifier.into(),
            CreateDispatcher { streams: Streams::all(), notifier: Some(notifier) }.into(),
            CreateEndpoint { parts, attributes: None }.into(),
            QueryEndpoint { endpoint }.into(),
            Free { object: endpoint, kind: Kind::ENDPOINT }.into(),
            Close { graceful: false }.into(),
        ];
        vec![run_of(requests)]
    }

    fn run(&self, input: &[u8]) -> bool {
        converse::<dapl::Dapl>(&self.0, input, |_| false, Result::is_ok)
    }
}
