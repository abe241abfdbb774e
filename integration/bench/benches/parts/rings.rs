//! One entry through each kind of ring: written by one side, and read by the other.

use std::hint::black_box;
use std::sync::Arc;

use criterion::Criterion;
use softib_hca_protocol::queues::{
    Board, Completion, CompletionRing, Doorbell, Geometry, Payload, Pending, Piece, ReceiveHeader,
    ReceiveRing, Ring, SendFlags, SendHeader, SendOpcode, SendRing,
};
use softib_ipc::memory::SharedMemory;

const DEPTH: u32 = 256;
const PIECE: Piece = Piece { address: 0x1000, length: 64, key: 0x100 };

fn memory(bytes: usize) -> SharedMemory {
    SharedMemory::create("softib-bench", bytes).unwrap().0
}

fn bell() -> Arc<Doorbell> {
    Arc::new(Doorbell::new(&memory(Doorbell::BYTES), &memory(size_of::<Board>()), 0).unwrap())
}

pub fn work_requests(criterion: &mut Criterion) {
    let geometry = Geometry::send(DEPTH, 1, 0);
    let server = SendRing::prepare(&memory(geometry.bytes()), geometry).unwrap();
    let mut client = SendRing::new(server.clone(), bell(), 0, true);
    let header = SendHeader::new(1, SendOpcode::Write, SendFlags::SIGNALLED);
    criterion.bench_function("ring/send", |bencher| {
        bencher.iter(|| {
            client.push(black_box(header), Payload::Pieces(&[PIECE])).unwrap();
            let _ = client.publish();
            let position = server.tail().wrapping_sub(1);
            client.reset();
            (
                server.read::<SendHeader>(position, 0),
                server.read::<Piece>(position, SendHeader::BYTES),
            )
        })
    });

    let geometry = Geometry::receive(DEPTH, 1);
    let memory = memory(geometry.bytes());
    let mut client = ReceiveRing::new(&memory, geometry, bell()).unwrap();
    let server = Ring::new(&memory, 0, geometry).unwrap();
    criterion.bench_function("ring/receive", |bencher| {
        bencher.iter(|| {
            client.push(black_box(1), &[PIECE]).unwrap();
            client.publish();
            let tail = server.tail();
            let piece = server.read::<Piece>(tail.wrapping_sub(1), ReceiveHeader::BYTES);
            server.publish_head(tail);
            piece
        })
    });
}

pub fn completions(criterion: &mut Criterion) {
    let geometry = Geometry::completion(DEPTH);
    let memory = memory(geometry.bytes());
    let mut client = CompletionRing::new(&memory, geometry, bell()).unwrap();
    let server = Ring::new(&memory, 0, geometry).unwrap();
    criterion.bench_function("ring/completion", |bencher| {
        bencher.iter(|| {
            let tail = server.tail();
            server.write(tail, 0, &black_box(Completion::default()));
            server.publish_tail(tail.wrapping_add(1));
            assert_eq!(client.poll(1, |polled| _ = black_box(polled.completion)), 1);
        })
    });
}

pub fn doorbell(criterion: &mut Criterion) {
    let slots = memory(size_of::<Pending>()).owned_view::<Pending>(0).unwrap();
    criterion.bench_function("ring/doorbell", |bencher| {
        bencher.iter(|| {
            slots.insert(black_box(1234));
            slots.drain(|slot| _ = black_box(slot));
        })
    });
}
