//! RoCEv2 packets.

use std::hint::black_box;
use std::net::IpAddr;

use criterion::{BenchmarkId, Criterion, Throughput};
use softib_wire::grh::GlobalRoute;
use softib_wire::packet::{Envelope, Headers, Kind, Opcode, Sealer, Transport};

const WRITE: Opcode = Opcode { transport: Transport::ReliableConnection, kind: Kind::WriteOnly };

fn write_of(bytes: usize) -> (Headers, Vec<u8>) {
    let headers = Headers { opcode: WRITE, length: bytes as u32, ..Headers::default() };
    let mut packet = vec![0x55; Headers::packet_size(WRITE, bytes)];
    headers.emit(&mut packet, bytes);
    (headers, packet)
}

fn envelope() -> Envelope {
    let [source, destination] = [1, 2].map(|host| IpAddr::from([127, 0, 0, host]).into());
    let route = GlobalRoute { source, destination, hop_limit: 64, ..GlobalRoute::default() };
    Envelope::Roce { route, source_port: 49152 }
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
    let (mut group, mut sealer) = (criterion.benchmark_group("crc"), Sealer::new(envelope()));
    for bytes in [8, 1024, 4096] {
        let (_, mut packet) = write_of(bytes);
        sealer.seal(&mut packet, 7);
        group.throughput(Throughput::Bytes(packet.len() as u64));
        group.bench_function(BenchmarkId::new("seal", bytes), |bencher| {
            bencher.iter(|| sealer.seal(black_box(&mut packet), 7))
        });
        // The receiver does not see the identification, and here has to solve for it.
        group.bench_function(BenchmarkId::new("check", bytes), |bencher| {
            bencher.iter(|| sealer.check(black_box(&packet), 0).unwrap())
        });
    }
}
