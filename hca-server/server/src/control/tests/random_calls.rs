//! Seeded runs of calls, right and wrong, after which nothing may be left.

use std::collections::{HashMap, HashSet};

use softib_hca_protocol::queues::{ListEntry, Route};
use softib_wire::{Gid, Lid, Qpn};

use super::*;

struct Caller {
    client: Client,
    state: u64,
    /// Every handle that it has been given, destroyed or not.
    handles: HashMap<ObjectKind, Vec<u64>>,
    numbers: Vec<Qpn>,
}

impl Caller {
    fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Mostly `usual`.
    fn number(&mut self, usual: u32) -> u32 {
        if self.below(8) == 0 { self.pick(&[0, 1, 33, 1 << 31, u32::MAX]) } else { usual }
    }

    /// Mostly one of its latest handles of that kind; sometimes one that another may have.
    fn handle(&mut self, kind: ObjectKind) -> u64 {
        let known = self.handles.get(&kind).cloned().unwrap_or_default();
        match self.below(12) {
            1.. if !known.is_empty() => self.pick(&known[known.len().saturating_sub(3)..]),
            _ => 1 << 32 | self.below(64) as u64,
        }
    }

    fn place(&mut self) -> Placement {
        let right = self.client.place();
        match self.below(24) {
            0 => Placement::new(self.number(2), right.offset),
            1 => Placement::new(
                right.segment,
                self.pick(&[1, SEGMENT_BYTES as u64 - 64, u64::MAX - 63]),
            ),
            _ => right,
        }
    }

    fn buffers(&mut self) -> BufferList {
        let (list, address) = (self.place(), self.client.memory.as_ptr() as u64);
        let entries = [100, self.number(200).into()].map(|end| ListEntry { address, end });
        let _misplaced = self.client.memory.write(list.offset as usize, &entries);
        BufferList { list, entries: self.number(2) }
    }

    fn memory(&mut self) -> Memory {
        let address = self.client.memory.as_ptr() as u64;
        let length = self.pick(&[0, 1, 5000, 5000, u64::MAX - 8192, u64::MAX]);
        match self.below(6) {
            0 => Memory::Segment { address, length, placement: self.place() },
            1 => Memory::Buffers(self.buffers()),
            2 => Memory::SameAs(RegionHandle(self.handle(ObjectKind::Region))),
            3 => Memory::AddressSpace,
            _ => Memory::Range { address: self.pick(&[address, address, 0, u64::MAX]), length },
        }
    }

    fn access(&mut self) -> Access {
        Access::from_bits_retain(self.pick(&[0, 1, 1, 2, 0xf, 0x1f, 0x21, 0x41, 0x100]))
    }

    fn queue_pair(&mut self) -> CreateQueuePair {
        use QueuePairKind::*;
        let kind = self.pick(&[
            ReliableConnected,
            UnreliableDatagram,
            UnreliableDatagram,
            XrcReceive,
            GeneralServices,
        ]);
        let domain = ProtectionDomainHandle(self.handle(ObjectKind::ProtectionDomain));
        let completion_queue = CompletionQueueHandle(self.handle(ObjectKind::CompletionQueue));
        let mut call = self.client.queue_pair(kind, domain, completion_queue);
        call.capacity.sends = self.number(4);
        if kind == XrcReceive {
            let receives = Receives::Xrc(XrcDomainHandle(self.handle(ObjectKind::XrcDomain)));
            call = CreateQueuePair { domain: None, sends: None, receives, ..call };
        } else if self.below(3) == 0 {
            let queue = SharedReceiveQueueHandle(self.handle(ObjectKind::SharedReceiveQueue));
            call.receives = Receives::Shared { queue, completion_queue };
        }
        call
    }

    fn request(&mut self) -> Request {
        let domain = ProtectionDomainHandle(self.handle(ObjectKind::ProtectionDomain));
        let queue = CompletionQueueHandle(self.handle(ObjectKind::CompletionQueue));
        let queue_pair = QueuePairHandle(self.handle(ObjectKind::QueuePair));
        let xrc = XrcDomainHandle(self.handle(ObjectKind::XrcDomain));
        let pool = RegionPoolHandle(self.handle(ObjectKind::RegionPool));
        let region = RegionHandle(self.handle(ObjectKind::Region));
        let kind = ObjectKind::try_from(self.below(15) as u8).unwrap();
        let object = Object { kind, handle: self.handle(kind) };
        let (group, lid) =
            (Gid([self.pick(&[0xff, 0xff, 0xfe]); 16]), Lid(self.pick(&[0xc000, 0xc001, 1])));
        let (ring, access, size) = (self.place(), self.access(), self.number(4));
        let iova = self.pick(&[None, None, Some(4096), Some(u64::MAX)]);
        match self.below(36) {
            0 => CreateProtectionDomain.into(),
            1 => CreateDatagramDomain.into(),
            2 => OpenXrcDomain { create: size != 0, exclusive: size == 1 }.into(),
            3 => CreateAddress {
                domain,
                route: Route { port: self.number(1) as u8, ..Route::default() },
            }
            .into(),
            4 => RegisterRegion { domain, memory: self.memory(), iova, access }.into(),
            5 => {
                let memory = (self.below(2) == 0).then(|| self.memory());
                ReregisterRegion {
                    region,
                    domain: Some(domain),
                    memory,
                    iova,
                    access: Some(access),
                }
                .into()
            }
            6 => ReserveKey { domain, max_buffers: size }.into(),
            7 => CreateWindow { domain, kind: WindowKind::Type2 }.into(),
            8 => CreateRegionPool {
                domain,
                regions: size,
                max_buffers: 2,
                access,
                dirty_watermark: 3,
            }
            .into(),
            9 | 10 => {
                MapPooledRegion { pool, buffers: self.buffers(), iova: iova.unwrap_or(0) }.into()
            }
            11 => CreateCompletionChannel.into(),
            12 => CreateSchedulingGroup { first_vector: self.number(1), vectors: size }.into(),
            13 | 14 => {
                let channel = CompletionChannelHandle(self.handle(ObjectKind::CompletionChannel));
                let group =
                    Vector::Group(SchedulingGroupHandle(self.handle(ObjectKind::SchedulingGroup)));
                let (channel, vector) = self.pick(&[
                    (Some(channel), Vector::Number(size)),
                    (None, group),
                    (None, Vector::Number(0)),
                ]);
                CreateCompletionQueue {
                    entries: size,
                    ring,
                    vector,
                    ..self.client.completion_queue(channel)
                }
                .into()
            }
            15 => ResizeCompletionQueue { queue, entries: size, ring }.into(),
            16 => {
                let xrc =
                    self.pick(&[None, Some(XrcReceiver { domain: xrc, completion_queue: queue })]);
                CreateSharedReceiveQueue {
                    domain,
                    work_requests: size,
                    pieces: 1,
                    ring,
                    xrc,
                    user_data: 0,
                }
                .into()
            }
            17 => {
                let queue = SharedReceiveQueueHandle(self.handle(ObjectKind::SharedReceiveQueue));
                let resize = Some(Resize { work_requests: size, ring });
                ModifySharedReceiveQueue { queue, resize, limit: Some(self.number(1)) }.into()
            }
            18..=20 => self.queue_pair().into(),
            21 => CreateQueuePairRange {
                queue_pairs: (0..self.below(4)).map(|_| self.queue_pair()).collect(),
            }
            .into(),
            22 => OpenQueuePair {
                domain: xrc,
                number: self.pick(&self.numbers.clone()),
                user_data: 0,
            }
            .into(),
            23 => RetireQueuePair { queue_pair }.into(),
            24 => {
                let (mut call, states) =
                    (initialise(queue_pair), [QueuePairState::Reset, QueuePairState::Failed]);
                if self.below(2) == 0 {
                    (call.mask, call.attributes.state) = (AttributeMask::STATE, self.pick(&states));
                }
                call.into()
            }
            25 | 26 => AttachMulticast { queue_pair, group, lid }.into(),
            27 => DetachMulticast { queue_pair, group, lid }.into(),
            28 => LendQueuePair { queue_pair }.into(),
            29 => {
                let domain = DatagramDomainHandle(self.handle(ObjectKind::DatagramDomain));
                CreateEndToEndContext { domain, user_data: 0 }.into()
            }
            30 => ExportData { object }.into(),
            _ => Destroy { object }.into(),
        }
    }

    /// Makes one call, and returns its name if it succeeds.
    fn call(&mut self, file: BorrowedFd<'_>) -> Option<&'static str> {
        let request = self.request();
        let files = [file].into_iter().take(self.below(2)).collect::<Vec<_>>();
        let reply =
            self.client.connection.call_with(&request, &files, Some(PATIENCE)).unwrap().reply;
        let made: Object = match reply.decode().ok()? {
            Reply::CreateProtectionDomain(handle) => handle.into(),
            Reply::CreateDatagramDomain(handle) => handle.into(),
            Reply::OpenXrcDomain(handle) => handle.into(),
            Reply::CreateAddress(made) => made.handle.into(),
            Reply::RegisterRegion(made)
            | Reply::ReserveKey(made)
            | Reply::MapPooledRegion(made) => made.handle.into(),
            Reply::CreateWindow(made) => made.handle.into(),
            Reply::CreateRegionPool(handle) => handle.into(),
            Reply::CreateCompletionChannel(handle) => handle.into(),
            Reply::CreateSchedulingGroup(handle) => handle.into(),
            Reply::CreateCompletionQueue(made) => made.handle.into(),
            Reply::CreateSharedReceiveQueue(made) => made.handle.into(),
            Reply::CreateQueuePair(made) | Reply::OpenQueuePair(made) => {
                self.numbers = vec![made.number, *self.numbers.first().unwrap()];
                made.handle.into()
            }
            Reply::RetireQueuePair(handle) => handle.into(),
            Reply::CreateEndToEndContext(made) => made.handle.into(),
            _ => return Some(request.name()),
        };
        self.handles.entry(made.kind).or_default().push(made.handle);
        Some(request.name())
    }
}

/// Returns the calls that succeeded at least once.
fn run(seeds: std::ops::Range<u64>) -> HashSet<&'static str> {
    let rig = Rig::new(&[Hca::SERVICE]);
    let tables = Tables::serve(&rig, new_subnet());
    let file = softib_ipc::memory::create_file("xrc", 1).unwrap();
    let mut succeeded = HashSet::new();
    for seed in seeds {
        let mut callers = [2 * seed, 2 * seed + 1].map(|state| {
            let client = Client::open(&rig);
            let handles = HashMap::from([(ObjectKind::Segment, vec![client.segment.handle.0])]);
            Caller { client, state, handles, numbers: vec![Qpn(1)] }
        });
        for turn in 0..1600 {
            succeeded.extend(callers[turn % 2].call(file.as_fd()));
        }
        callers[0].client.call(Close);
        assert_eq!(tables.0.contexts.len(), 1, "seed {seed}");
        drop(callers);
        tables.assert_all_freed(&rig);
    }
    succeeded
}

#[test]
fn no_run_of_calls_upsets_the_server_or_leaves_anything_behind() {
    let succeeded = run(0..3);
    assert!(succeeded.len() >= 25, "only these calls ever succeeded: {succeeded:?}");
}

#[test]
#[ignore = "takes minutes"]
fn nor_do_many_more_runs() {
    assert_eq!(run(3..300).len(), 27);
}
