//! A private fabric that the test process itself attaches to, and ready-made queue pairs on it.

use std::fmt::Debug;
use std::ops::Deref;

use softib_integration::{DEADLINE, Words, wait_for};
use softib_sdk::*;
use softib_subnet::Subnet;

pub use QueuePairKind::{
    ReliableConnected as RC, UnreliableConnected as UC, UnreliableDatagram as UD,
};

pub const QKEY: QKey = QKey(0x1234);
pub const ALL_RIGHTS: Access = Access::LOCAL_WRITE.union(Access::REMOTE);
/// The room for a global route header at the head of a datagram's buffer.
pub const HEADER: usize = 40;

/// False when the tests run on the hardware back end. That reaches only the SDK's own memory, and
/// knows a failed request's status but not its cause.
pub fn is_simulated() -> bool {
    softib_integration::device_under_test().is_none()
}

pub fn is_soft_roce() -> bool {
    softib_integration::device_under_test().is_some_and(|name| name.starts_with("rxe"))
}

/// The status that the rules give a failure, or the one that Soft-RoCE is known to give it.
/// `soft_roce/differences.toml` has the rule for each.
pub fn or_on_soft_roce(right: Status, instead: Status) -> Status {
    if is_soft_roce() { instead } else { right }
}

/// Checks the cause of a failure, where the adapter gives one.
#[track_caller]
pub fn check_cause(cause: Cause, is_right: impl FnOnce(Cause) -> bool) {
    let is_unknown = matches!(cause, Cause::Adapter { .. }) && !is_simulated();
    let is_lost = cause == Cause::Flushed && is_soft_roce();
    assert!(is_unknown || is_lost || is_right(cause), "{cause:?}");
}

/// Dereferences to the harness's fabric, for `kill` and `explanation`.
pub struct Rig {
    pub fabric: Fabric,
    harness: softib_integration::Fabric,
}

/// An open adapter with a protection domain and a completion queue.
#[derive(Clone)]
pub struct Node {
    pub context: Context,
    pub domain: ProtectionDomain,
    pub completions: CompletionQueue,
}

/// A queue pair on a node. Dereferences to the queue pair.
#[derive(Clone)]
pub struct End {
    pub node: Node,
    pub queue_pair: QueuePair,
}

impl Rig {
    pub fn new(options: impl Words) -> Self {
        Self::of(softib_integration::Fabric::for_this_process(options))
    }

    pub fn of(harness: softib_integration::Fabric) -> Self {
        Self { fabric: Fabric::at(Location::at(harness.directory())).unwrap(), harness }
    }

    /// With these lines as its configuration file.
    pub fn configured(lines: &str) -> Self {
        Self::of(softib_integration::Fabric::configured(lines))
    }

    /// With active ports and no subnet manager, so that only the test changes the subnet.
    pub fn unmanaged() -> (Self, Subnet) {
        let rig = Self::new("--sm none");
        let subnet = Subnet::open(rig.fabric.location().subnet().unwrap()).unwrap();
        subnet.configure_without_manager();
        (rig, subnet)
    }

    /// Checks that a simulated adapter explains a failed request under `rule`, with these words.
    #[track_caller]
    pub fn explains(&self, rule: &str, words: &[&str]) {
        if is_simulated() {
            let explanation = self.explanation(rule);
            words.iter().for_each(|word| _ = explanation.mentions(word));
        }
    }

    pub fn host(&self, name: &str) -> Host {
        self.fabric.host(name).unwrap()
    }

    pub fn node(&self, host: &str) -> Node {
        Node::new(self.host(host).open().unwrap())
    }

    pub fn nodes(&self) -> [Node; 2] {
        ["host1", "host2"].map(|host| self.node(host))
    }

    /// Two queue pairs in RTS, on `host1` and `host2`, connected if their kind connects.
    pub fn pair(&self, kind: QueuePairKind) -> [End; 2] {
        pair(&self.nodes(), kind, &PathOptions::default())
    }
}

impl Deref for Rig {
    type Target = softib_integration::Fabric;

    fn deref(&self) -> &Self::Target {
        &self.harness
    }
}

pub fn pair(nodes: &[Node; 2], kind: QueuePairKind, options: &PathOptions) -> [End; 2] {
    let ends = nodes.each_ref().map(|node| node.end(kind));
    match kind {
        UD => ends.iter().for_each(|end| end.activate(QKEY).unwrap()),
        _ => connect(&ends[0], &ends[1], options),
    }
    ends
}

pub fn connect(one: &QueuePair, other: &QueuePair, options: &PathOptions) {
    let (here, there) = (one.endpoint().unwrap(), other.endpoint().unwrap());
    one.connect_with(&here, &there, options).unwrap();
    other.connect_with(&there, &here, options).unwrap();
}

impl Node {
    pub fn new(context: Context) -> Self {
        let (domain, completions) = (context.protection_domain(), context.completion_queue(1024));
        Self { context, domain: domain.unwrap(), completions: completions.unwrap() }
    }

    pub fn builder(&self, kind: QueuePairKind) -> QueuePairBuilder {
        self.domain.queue_pair(kind, &self.completions)
    }

    /// A queue pair in RESET.
    pub fn end(&self, kind: QueuePairKind) -> End {
        self.end_from(self.builder(kind))
    }

    pub fn end_from(&self, builder: QueuePairBuilder) -> End {
        End { node: self.clone(), queue_pair: builder.build().unwrap() }
    }

    pub fn buffer(&self, bytes: usize) -> Buffer {
        self.domain.buffer(bytes).unwrap()
    }

    pub fn filled(&self, bytes: &[u8]) -> Buffer {
        self.domain.buffer_from(bytes).unwrap()
    }

    /// A region that grants everything.
    pub fn region(&self, bytes: usize) -> Region {
        self.domain.region(bytes, ALL_RIGHTS).unwrap()
    }

    #[track_caller]
    pub fn next(&self) -> Completion {
        self.completions.wait(DEADLINE).unwrap()
    }

    #[track_caller]
    pub fn succeeded(&self) -> Completion {
        self.next().ok().unwrap()
    }

    /// Takes a completion that has failed with `status`.
    #[track_caller]
    pub fn failed(&self, status: Status) -> Completion {
        let completion = self.next();
        assert_eq!(completion.status(), status, "{:?}", completion.failure);
        completion
    }

    /// Takes events until one of this kind.
    #[track_caller]
    pub fn event(&self, kind: EventKind) -> Event {
        loop {
            let event = self.context.events().next_within(Some(DEADLINE)).unwrap();
            let event = event.unwrap_or_else(|| panic!("there was no `{kind}` event"));
            if event.kind() == Some(kind) {
                return event;
            }
        }
    }
}

impl End {
    /// Posts a request and waits for its success.
    #[track_caller]
    pub fn run(&self, request: Request<'_>) -> Completion {
        self.post(request).unwrap();
        self.node.succeeded()
    }

    /// Posts a request, waits for it to fail with `status`, and returns the cause.
    #[track_caller]
    pub fn fails(&self, request: Request<'_>, status: Status) -> Cause {
        self.post(request).unwrap();
        self.node.failed(status).failure.unwrap().cause.unwrap()
    }

    #[track_caller]
    pub fn expect_message(&self, bytes: usize) {
        self.post_receive(self.node.buffer(bytes)).unwrap();
    }

    /// Checks that a message gets through to the connected `peer`.
    #[track_caller]
    pub fn reaches(&self, peer: &End) {
        let message = pattern(300, 99);
        peer.expect_message(message.len());
        let _ = self.run(Request::send(self.node.filled(&message)));
        assert_eq!(peer.node.succeeded().bytes(), message);
    }

    /// A send of `bytes` to a datagram queue pair.
    pub fn datagram(&self, peer: &QueuePair, bytes: &[u8], qkey: QKey) -> Request<'static> {
        let route = self.endpoint().unwrap().route_to(&peer.endpoint().unwrap());
        let address = self.node.domain.address(route).unwrap();
        Request::send(self.node.filled(bytes)).to(&address, peer.number(), qkey)
    }

    #[track_caller]
    pub fn wait_for_state(&self, state: QueuePairState) {
        wait_for(&format!("{state}"), || (self.state().unwrap() == state).then_some(()));
    }
}

impl Deref for End {
    type Target = QueuePair;

    fn deref(&self) -> &QueuePair {
        &self.queue_pair
    }
}

/// Bytes that differ with their place and with `seed`.
pub fn pattern(length: usize, seed: u64) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut bytes = Vec::with_capacity(length + 8);
    while bytes.len() < length {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        bytes.extend_from_slice(&state.to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}

/// The old value that an atomic operation fetched.
pub fn fetched(completion: Completion) -> u64 {
    u64::from_ne_bytes(completion.into_buffer().unwrap()[..].try_into().unwrap())
}

/// Checks that a verb was refused under `rule`, and returns the refusal.
#[track_caller]
pub fn refused<T: Debug>(outcome: Result<T>, rule: &str) -> Refusal {
    match outcome {
        Err(Error::Refused(refusal)) if refusal.rule() == rule => refusal,
        other => panic!("expected a refusal under `{rule}`, got {other:?}"),
    }
}
