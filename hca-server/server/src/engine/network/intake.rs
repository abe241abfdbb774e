//! Taking what has come from the network, by the listening thread or by an engine.

use std::io::IoSliceMut;
use std::rc::Rc;
use std::{mem, thread};

use quinn_udp::{BATCH_SIZE, RecvMeta};
use softib_ipc::memory::clock;
use softib_runtime::Binding;
use softib_wire::packet::Kind;

use super::Network;
use super::attendance::Ban;
use super::gate::{Datagrams, Gate};
use crate::engine::packets::{Arrivals, Frame};
use crate::engine::turn::Worker;
use crate::engine::{explain, lock, transfer};

const RECEIVE_BYTES: usize = 1 << 16;
/// How many datagrams, or runs of them, one system call takes in.
const RECEIVES: usize = if BATCH_SIZE < 8 { BATCH_SIZE } else { 8 };
/// For how many nanoseconds after the last packet a thread keeps looking for the next.
const VIGIL: u64 = 100_000;
/// How often an idle engine looks before it lets its client run.
const GLANCES: u32 = 6;
/// A yield this long, in nanoseconds, has given a time slice to somebody who does not yield.
const LONG_YIELD: u64 = 300_000;
/// So many bytes at one look, with those that its reads ask for, are a stream, which is better
/// off on the listener's processor.
const STREAM_BYTES: usize = 8 << 10;

pub struct Intake {
    buffer: Vec<u8>,
    gate: Gate,
}

impl Intake {
    pub fn new(binding: Binding) -> Self {
        Self { buffer: vec![0; RECEIVES * RECEIVE_BYTES], gate: Gate::new(binding) }
    }

    /// Hands what has come to its queue pairs. Returns its bytes, unless nothing was admitted.
    fn take(&mut self, network: &Network, worker: &mut Worker<'_>) -> Option<usize> {
        let mut metas = [RecvMeta::default(); RECEIVES];
        let mut rooms = self.buffer.chunks_mut(RECEIVE_BYTES).map(IoSliceMut::new);
        let mut rooms: [_; RECEIVES] =
            std::array::from_fn(|_| rooms.next().unwrap_or_else(|| IoSliceMut::new(&mut [])));
        let count = network.socket.receive(&mut rooms, &mut metas)?;
        let (world, mut frames) = (worker.crew.share(), Vec::new());
        for (room, meta) in self.buffer.chunks_mut(RECEIVE_BYTES).zip(&metas[..count]) {
            let (bytes, size) = (&mut room[..meta.len], meta.stride.max(1));
            let datagrams = Datagrams { bytes, size, source: meta.addr };
            self.gate.admit(&world, &mut worker.tools.bench.ways, datagrams, &mut frames);
        }
        drop(world);
        frames.chunk_by(belong_together).for_each(|run| hand_over(worker, run));
        let bytes = |Frame { headers, payloads, .. }: &Frame<'_>| match headers.opcode.kind {
            Kind::ReadRequest => headers.length as usize,
            _ => payloads.bytes() as usize,
        };
        frames.iter().map(bytes).reduce(usize::saturating_add)
    }
}

fn belong_together(one: &Frame<'_>, other: &Frame<'_>) -> bool {
    let flow = |Frame { headers, .. }: &Frame<'_>| {
        (headers.destination, headers.opcode.transport, headers.opcode.kind.is_answer())
    };
    Rc::ptr_eq(&one.way, &other.way) && flow(one) == flow(other)
}

fn hand_over(worker: &mut Worker<'_>, run: &[Frame<'_>]) {
    let (world, Frame { headers, way, label, .. }) = (worker.crew.share(), &run[0]);
    match way.arrive(0).and_then(|end| transfer::addressee(&world, end, headers)) {
        Ok(slot) => {
            drop(world);
            worker.take(slot, &Arrivals::new(run));
        }
        Err(why) => (run.iter().flat_map(|frame| 0..frame.payloads.count()))
            .for_each(|_| explain::lost_packet(&world, way, headers, label, why)),
    }
}

/// The listening thread takes what arrives, and sends what that sets free.
pub fn listen(network: &Network, worker: &mut Worker<'_>) {
    let Network { socket, intake, attendance, listener } = network;
    listener.get_or_init(thread::current);
    let (mut last_packet, vigil_ban) = (0, Ban::default());
    loop {
        // A client that is fed from its own processor yields at once, and lets this thread run.
        worker.tools.bench.desk = worker.crew.board.local_desk().0;
        // One acknowledgement would be enough to draw an engine's whole stream to this thread.
        let is_left_to_engines = attendance.covered_until(clock::now()).is_some();
        let has_taken = !is_left_to_engines && lock(intake).take(network, worker).is_some();
        let now = clock::now();
        worker.keep_time(now);
        worker.give_turn();
        if has_taken {
            last_packet = now;
        }
        if worker.tools.bench.agenda.has_ready() {
            continue;
        }
        if let Some(until) = attendance.covered_until(now) {
            let until = worker.rest().map_or(until, |timer| timer.min(until));
            thread::park_timeout(clock::until(until));
        } else if now - last_packet < VIGIL && !vigil_ban.holds(now) {
            // Also in a stream, which an engine on this processor may be sending.
            let before = clock::now();
            thread::yield_now();
            if clock::now() - before > LONG_YIELD {
                vigil_ban.impose(clock::now());
            }
        } else {
            socket.wait(worker.rest().map(clock::until));
        }
    }
}

/// An engine's part in the intake.
pub struct Attendant<'a> {
    network: &'a Network,
    desk: u8,
    /// Until when it looks, if it does.
    vigil: Option<u64>,
    /// Whether a client has rung since the last look.
    pub was_rung: bool,
}

impl<'a> Attendant<'a> {
    pub fn new(network: &'a Network, desk: u8) -> Self {
        Self { network, desk, vigil: None, was_rung: false }
    }

    /// Looks at the socket if the engine has lately used the network. Tells whether anything came.
    pub fn look(&mut self, worker: &mut Worker<'_>, is_idle: bool, now: u64) -> bool {
        let Network { intake, attendance, .. } = self.network;
        let under_way = worker.tools.bench.on_network.take();
        let takes_over = mem::take(&mut self.was_rung) && under_way.is_some();
        if let Some(bytes) = under_way.filter(|_| !attendance.ban.holds(now)) {
            // A peer takes about a nanosecond a byte before it acknowledges them.
            self.vigil = Some(now + VIGIL + u64::from(bytes));
        }
        if !self.vigil.is_some_and(|end| now < end && attendance.attend(self.desk, takes_over, now))
        {
            self.leave();
            return false;
        }
        let Ok(mut intake) = intake.try_lock() else { return false };
        let looks = if is_idle { GLANCES } else { 1 };
        let Some(bytes) = (0..looks).find_map(|_| intake.take(self.network, worker)) else {
            return false;
        };
        self.vigil = Some(now + VIGIL);
        if bytes >= STREAM_BYTES {
            attendance.ban.impose(now);
        }
        true
    }

    pub fn keeps_vigil(&self) -> bool {
        self.vigil.is_some()
    }

    /// Gives the socket back to the listener.
    pub fn leave(&mut self) {
        if self.vigil.take().is_some() && self.network.attendance.leave(self.desk) {
            self.network.listener.get().inspect(|listener| listener.unpark());
        }
    }
}
