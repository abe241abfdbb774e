//! RoCEv2 packets.

use std::hint::black_box;
use std::net::IpAddr;

use criterion::{BenchmarkId, Criterion, Throughput};
use softib_wire::grh::GlobalRoute;
use softib_wire::packet::{Envelope, Headers, IdentificationSolver, Kind, Opcode, Transport};

const WRITE: Opcode = Opcode { transport: Transport::ReliableConnection, kind: Kind::WriteOnly };

fn write_of(bytes: usize) -> (Headers, Vec<u8>) {
    let headers = Headers { opcode: WRITE, length: bytes as u32, ..Headers::default() };
    let mut packet = vec![0x55; Headers::packet_size(WRITE, bytes)];
    headers.emit(&mut packet, bytes);
    (headers, packet)
}

fn envelope(identification: u16) -> Envelope {
    let [source, destination] = [1, 2].map(|host| IpAddr::from([127, 0, 0, host]).into());
    let route = GlobalRoute { source, destination, hop_limit: 64, ..GlobalRoute::default() };
    Envelope::Roce { route, source_port: 49152, identification }
}

pub fn coding(criterion: &mut Criterion) {
    let (headers, mut packet) = write_of(1024);
    criterion.bench_function("packet/emit", |bencher| {
        bencher.iter(|| black_box(headers).emit(black_box(&mut packet), 1024))
    });
    criterion.bench_function("packet/parse", |bencher| {
        bencher.iter(|| Headers::parse(black_box(&packet)).unwrap())
    });
}

pub fn crc(criterion: &mut Criterion) {
    let (mut group, mut solver) =
        (criterion.benchmark_group("crc"), IdentificationSolver::default());
    // The receiver does not see the identification, and has to solve for it.
    let (sent, received) = (envelope(7), envelope(0));
    for bytes in [8, 1024, 4096] {
        let (_, mut packet) = write_of(bytes);
        sent.seal(&mut packet);
        group.throughput(Throughput::Bytes(packet.len() as u64));
        group.bench_function(BenchmarkId::new("seal", bytes), |bencher| {
            bencher.iter(|| sent.seal(black_box(&mut packet)))
        });
        group.bench_function(BenchmarkId::new("check", bytes), |bencher| {
            bencher.iter(|| received.check(black_box(&packet), &mut solver).unwrap())
        });
    }
}
