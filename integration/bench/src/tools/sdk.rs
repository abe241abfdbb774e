//! Programs written against the SDK, with both ends in the benchmark's own thread.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use softib_sdk::{
    Access, Completion, CompletionQueue, Fabric, PrivateFabric, ProtectionDomain, QueuePair,
    QueuePairKind, Region, Request,
};

use crate::bench::Bench;
use crate::row::{Figure, Unit, size_name};
use crate::statistics::quantile;

const PATIENCE: Duration = Duration::from_secs(60);
const ROUND_TRIPS: usize = 20_000;
/// How many writes are posted together.
const LIST: usize = 32;

/// An open adapter on each of the default fabric's hosts.
pub struct Stage {
    fabric: Fabric,
    pub sides: [Side; 2],
}

pub struct Side {
    pub domain: ProtectionDomain,
    completions: CompletionQueue,
}

impl Side {
    fn open(fabric: &Fabric, host: &str) -> Result<Self> {
        let context = fabric.host(host)?.open()?;
        Ok(Self {
            domain: context.protection_domain()?,
            completions: context.completion_queue(4096)?,
        })
    }

    fn region(&self, bytes: usize, filling: u8) -> Result<Region> {
        let region = self.domain.region(bytes, Access::LOCAL_WRITE | Access::REMOTE)?;
        region.area().fill(filling);
        Ok(region)
    }

    fn next(&self) -> Result<Completion> {
        Ok(self.completions.wait(PATIENCE)?.ok()?)
    }
}

impl Stage {
    pub fn new(bench: &Bench) -> Result<Self> {
        let fabric = PrivateFabric::new().program(bench.softib()).start()?;
        let sides = [Side::open(&fabric, "host1")?, Side::open(&fabric, "host2")?];
        Ok(Self { fabric, sides })
    }

    /// The HCA server's process.
    pub fn server(&self) -> Result<Pid> {
        let services = self.fabric.location().status()?.services;
        let server = services.iter().find(|service| service.name == "hca");
        server
            .and_then(|server| Pid::from_raw(server.pid?.cast_signed()))
            .context("there is no HCA server")
    }

    /// Makes `count` RC connections, whose queues hold `depth` requests.
    pub fn connect(&self, count: usize, depth: u32) -> Result<Vec<[QueuePair; 2]>> {
        let [near, far] = self.sides.each_ref().map(|side| {
            side.domain.queue_pair(QueuePairKind::ReliableConnected, &side.completions).depth(depth)
        });
        let connection = |_| {
            let (near, far) = (near.build()?, far.build()?);
            near.connect(&far.endpoint()?)?;
            far.connect(&near.endpoint()?)?;
            Ok([near, far])
        };
        (0..count).map(connection).collect()
    }

    /// The median time, one way, of 8-byte messages that go to and fro.
    pub fn ping_pong(&self, connection: &[QueuePair; 2], round_trips: usize) -> Result<f64> {
        let mut buffers =
            [Some(self.sides[0].domain.buffer(8)?), Some(self.sides[1].domain.buffer(8)?)];
        let mut times = Vec::with_capacity(round_trips);
        for round in 0..round_trips {
            let (start, message) = (Instant::now(), round.to_ne_bytes());
            for (from, to) in [(0, 1), (1, 0)] {
                connection[to].post_receives(buffers[to].take())?;
                // One in 16 is signalled, which keeps the send queue from filling.
                let request = Request::send(&message);
                let signalled = round % 16 == 0;
                connection[from]
                    .post(if signalled { request } else { request.unsignalled() })
                    .map_err(|it| it.error)?;
                let received = self.sides[to].next()?;
                ensure!(received.bytes() == message, "the wrong bytes arrived");
                buffers[to] = received.into_buffer();
                if signalled {
                    let _ = self.sides[from].next()?;
                }
            }
            times.push(start.elapsed().as_secs_f64() / 2.0);
        }
        Ok(quantile(&mut times, 0.5))
    }

    /// Writes of `size` bytes a second, over the connections in turn, with two lists under way.
    fn write_rate(&self, bench: &Bench, connections: usize, size: usize) -> Result<f64> {
        let connections = self.connect(connections, 2 * LIST as u32)?;
        let (source, target) = (self.sides[0].region(size, 1)?, self.sides[1].region(size, 2)?);
        let list = LIST.min((8usize << 20).div_ceil(size));
        let mut turns = connections.iter().cycle();
        let mut post = || -> Result<usize> {
            let write = |index| {
                let request = Request::write(source.slice(..), target.remote());
                if index + 1 == list { request } else { request.unsignalled() }
            };
            let [writer, _] = turns.next().expect("there is a connection");
            Ok(writer.post_all((0..list).map(write))?)
        };
        post()?;
        let rate = bench.rate(|| post().and_then(|posted| self.sides[0].next().map(|_| posted)))?;
        let _ = self.sides[0].next()?;
        ensure!(target.area().to_vec() == source.area().to_vec(), "the bytes did not arrive");
        Ok(rate)
    }
}

/// With `idle` more queue pairs connected.
pub fn ping_pong(idle: usize) -> Figure {
    let name = match idle {
        0 => "SDK ping-pong".to_owned(),
        _ => format!("SDK ping-pong, {idle} idle queue pairs"),
    };
    Figure::new(name, Unit::Seconds, move |bench| {
        let stage = Stage::new(bench)?;
        let _idle = stage.connect(bench.count(idle) / 2, 1)?;
        stage.ping_pong(&stage.connect(1, 64)?[0], bench.count(ROUND_TRIPS))
    })
}

pub fn write_bandwidth(size: usize) -> Figure {
    Figure::new(format!("SDK write, {}", size_name(size)), Unit::BytesPerSecond, move |bench| {
        Ok(Stage::new(bench)?.write_rate(bench, 1, size)? * size as f64)
    })
}

pub fn write_rate(connections: usize, size: usize) -> Figure {
    let name = format!("SDK write rate, {}, {connections} connection(s)", size_name(size));
    Figure::new(name, Unit::PerSecond, move |bench| {
        Stage::new(bench)?.write_rate(bench, bench.count(connections), size)
    })
}

/// The median time to register `size` bytes of ordinary memory that has been written.
#[allow(unsafe_code)]
pub fn registration(size: usize) -> Figure {
    Figure::new(format!("registering {}", size_name(size)), Unit::Seconds, move |bench| {
        let (stage, memory) = (Stage::new(bench)?, vec![1u8; bench.count(size)]);
        let (address, length) = (memory.as_ptr().expose_provenance() as u64, memory.len() as u64);
        let time = |_| {
            let start = Instant::now();
            // SAFETY: no request uses the region, no peer may, and it goes before the memory.
            let region = unsafe {
                stage.sides[0].domain.register_foreign(address, length, None, Access::LOCAL_WRITE)
            };
            region.map(|_region| start.elapsed().as_secs_f64())
        };
        Ok(quantile(&mut (0..bench.count(500)).map(time).collect::<Result<Vec<_>, _>>()?, 0.5))
    })
}
