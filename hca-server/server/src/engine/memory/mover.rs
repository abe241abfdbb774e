//! Collects a batch's copies, and makes them in order with as few system calls as it can.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{Ordering, fence};

use libc::iovec;
use rustix::io::Errno;
use softib_ipc::memory::SharedMemory;

use super::process::{Direction, MAX_RANGES, Process, range};

/// The end of a write that is placed after the rest, since programs poll it.
const TAIL_BYTES: u32 = 8;
const KEPT_BYTES: usize = 512 << 10;
const PAGE_BYTES: usize = 4096;
/// On some AMD processors the string instruction that the C library uses for long copies is twenty
/// times slower if the target lies so many bytes further into its page than the source, as two
/// buffers from `malloc` often do. Up to the second size, the library copies with vectors.
const ALIASING_LEADS: Range<usize> = 1..32;
const VECTOR_COPY_BYTES: usize = 2048;

/// Bytes in the server's own address space, or in a client's.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    address: u64,
    length: u32,
    is_mapped: bool,
    mapping: PhantomData<&'a SharedMemory>,
}

impl<'a> Span<'a> {
    #[inline]
    pub fn mapped(memory: &'a SharedMemory, offset: usize, length: u32) -> Option<Self> {
        let address =
            memory.pointer(offset, length as usize).ok()?.expose_provenance().get() as u64;
        Some(Self { address, length, is_mapped: true, mapping: PhantomData })
    }

    #[inline]
    pub fn of_cells(cells: &'a [Cell<u8>]) -> Self {
        let address = cells.as_ptr().expose_provenance() as u64;
        Self { address, length: cells.len() as u32, is_mapped: true, mapping: PhantomData }
    }

    #[inline]
    pub fn foreign(address: u64, length: u32) -> Self {
        Self { address, length, is_mapped: false, mapping: PhantomData }
    }

    pub fn length(&self) -> u32 {
        self.length
    }

    /// The `length` bytes at `offset`, if the span has them.
    #[inline]
    pub fn part(&self, offset: u64, length: u32) -> Option<Self> {
        let fits = length <= self.length && offset <= u64::from(self.length - length);
        fits.then_some(Self { address: self.address.wrapping_add(offset), length, ..*self })
    }

    /// Like [`read`](Self::read), if that takes no system call.
    #[inline]
    pub fn read_mapped<'b>(&self, bytes: &'b mut [u8]) -> Option<&'b mut [u8]> {
        let (filled, rest) =
            bytes.split_at_mut_checked(self.length as usize).filter(|_| self.is_mapped)?;
        // SAFETY: a mapped span is valid for its lifetime, and `filled` has its length.
        unsafe { ptr::copy(self.pointer(), filled.as_mut_ptr(), filled.len()) };
        Some(rest)
    }

    /// Copies the span to the start of `bytes`, and returns the rest of them.
    pub fn read<'b>(&self, owner: &Process, bytes: &'b mut [u8]) -> Option<&'b mut [u8]> {
        if self.is_mapped {
            return self.read_mapped(bytes);
        }
        let (filled, rest) = bytes.split_at_mut_checked(self.length as usize)?;
        (owner.read(self.address, filled) == Ok(filled.len())).then_some(rest)
    }

    /// Copies the start of `bytes` to the span, and returns the rest of them.
    pub fn write<'b>(&self, owner: &Process, bytes: &'b [u8]) -> Option<&'b [u8]> {
        let (bytes, rest) = bytes.split_at_checked(self.length as usize)?;
        if self.is_mapped {
            // SAFETY: a mapped span is valid for its lifetime, and `bytes` has its length.
            unsafe { ptr::copy(bytes.as_ptr(), self.pointer(), bytes.len()) };
        }
        (self.is_mapped || owner.write(self.address, bytes) == Ok(bytes.len())).then_some(rest)
    }

    #[inline]
    fn pointer(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address as usize)
    }

    /// Splits off up to `length` bytes at the front.
    #[inline]
    fn take(&mut self, length: u32) -> Self {
        let front = Self { length: length.min(self.length), ..*self };
        (self.address, self.length) =
            (self.address.wrapping_add(front.length.into()), self.length - front.length);
        front
    }
}

/// In which order a message's bytes are placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Any,
    EndLast,
    /// What relaxed ordering allows, and strict mode does.
    EndFirst,
}

/// A copy that failed. Those of earlier bursts have been made.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub burst: u32,
    pub in_source: bool,
    pub address: u64,
    /// The whole process is gone.
    pub is_gone: bool,
}

#[derive(Clone, Copy)]
struct Copy {
    from: Span<'static>,
    to: Span<'static>,
    burst: u32,
}

/// What a mover keeps from batch to batch, so that it allocates nothing.
#[derive(Default)]
pub struct Buffers {
    copies: Vec<Copy>,
    local: Vec<iovec>,
    remote: Vec<iovec>,
    /// Holds bytes on their way from one process to another.
    bounce: Vec<u8>,
    /// Packets, and bytes that the server itself supplies. It never moves while a mover lives.
    kept: Vec<u8>,
}

impl Buffers {
    pub fn kept(&mut self) -> &mut [u8] {
        &mut self.kept
    }
}

/// All of a mover's copies go from one process to one other, so none depends on an earlier one.
pub struct Mover<'a> {
    buffers: &'a mut Buffers,
    ends: Option<(&'a Process, &'a Process)>,
    fetches: bool,
    bytes: usize,
    kept: usize,
}

impl<'a> Mover<'a> {
    #[inline]
    pub fn new(buffers: &'a mut Buffers) -> Self {
        buffers.copies.clear();
        if buffers.kept.is_empty() {
            buffers.kept = vec![0; KEPT_BYTES];
        }
        Self { buffers, ends: None, fetches: false, bytes: 0, kept: 0 }
    }

    /// How many bytes wait to be copied.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the planned copies are those of reads.
    #[inline]
    pub fn fetches(&self) -> bool {
        self.ends.is_some() && self.fetches
    }

    /// Forgets the planned copies and the kept bytes.
    #[inline]
    pub fn rewind(&mut self) {
        self.clear();
        self.kept = 0;
    }

    #[inline]
    fn clear(&mut self) {
        self.buffers.copies.clear();
        (self.ends, self.bytes) = (None, 0);
    }

    /// Plans copies from `source`'s memory to `target`'s, unless the mover is busy between others.
    /// Within one process, a copy that `fetches` may depend on one that does not.
    #[inline]
    #[must_use]
    pub fn connect(&mut self, source: &'a Process, target: &'a Process, fetches: bool) -> bool {
        let Some((from, to)) = self.ends else {
            (self.ends, self.fetches) = (Some((source, target)), fetches);
            return true;
        };
        ptr::eq(from, source) && ptr::eq(to, target) && self.fetches == fetches
    }

    /// Keeps a copy of some bytes while the mover lives, if it has room.
    pub fn keep(&mut self, bytes: &[u8]) -> Option<Span<'a>> {
        let (_, span) = self.make_room(bytes.len())?;
        // SAFETY: the span is new, lies in the kept bytes, and has the length of `bytes`.
        unsafe { ptr::copy(bytes.as_ptr(), span.pointer(), bytes.len()) };
        Some(span)
    }

    /// Sets aside `size` of the kept bytes. Returns which they are, and their span.
    #[inline]
    pub fn make_room(&mut self, size: usize) -> Option<(Range<usize>, Span<'a>)> {
        let room = self.kept..self.kept + size;
        (room.end <= self.buffers.kept.len()).then_some(())?;
        let address =
            self.buffers.kept.as_mut_ptr().wrapping_add(room.start).expose_provenance() as u64;
        self.kept = room.end;
        Some((room, Span { address, length: size as u32, is_mapped: true, mapping: PhantomData }))
    }

    /// Plans to copy the bytes of `from` to `to`, as far as both go.
    #[inline]
    pub fn plan(&mut self, burst: u32, from: &[Span<'a>], to: &[Span<'a>], order: Order) {
        let first = self.buffers.copies.len();
        let (mut targets, mut target) = (to.iter(), Span::foreign(0, 0));
        for mut source in from.iter().copied() {
            while source.length > 0 {
                if target.length == 0 {
                    let Some(&next) = targets.next() else { return };
                    target = next;
                }
                let from = source.take(target.length);
                self.push(burst, from, target.take(from.length));
            }
        }
        if order != Order::Any && self.buffers.copies.len() > first {
            self.split_off_end(first, order);
        }
    }

    /// Like [`plan`](Self::plan), for two spans of one length.
    #[inline]
    pub fn plan_one(&mut self, burst: u32, from: Span<'a>, to: Span<'a>, order: Order) {
        let length = from.length.min(to.length);
        self.push(burst, Span { length, ..from }, Span { length, ..to });
        if length > TAIL_BYTES {
            self.split_off_end(self.buffers.copies.len() - 1, order);
        }
    }

    #[inline]
    fn push(&mut self, burst: u32, from: Span<'a>, to: Span<'a>) {
        // The spans are forgotten when this mover ends, which is within their lifetime.
        let detach = |Span { address, length, is_mapped, .. }| Span {
            address,
            length,
            is_mapped,
            mapping: PhantomData,
        };
        self.bytes += from.length as usize;
        self.buffers.copies.push(Copy { from: detach(from), to: detach(to), burst });
    }

    #[inline]
    fn split_off_end(&mut self, first: usize, order: Order) {
        let copies = &mut self.buffers.copies;
        let tail = if order == Order::EndFirst { 1 } else { TAIL_BYTES };
        if let Some(mut end) = copies.pop_if(|last| last.from.length > tail) {
            let body = end.from.length - tail;
            copies.extend([Copy { from: end.from.take(body), to: end.to.take(body), ..end }, end]);
        }
        if order == Order::EndFirst {
            copies[first..].rotate_right(1);
        }
    }

    /// Makes the planned copies.
    #[inline]
    pub fn run(&mut self) -> Result<(), Fault> {
        let Some((source, target)) = self.ends else { return Ok(()) };
        let gathered = self.gather(source);
        if let Err(fault) = gathered {
            self.buffers.copies.retain(|copy| copy.burst < fault.burst);
        }
        let placed = self.place(source, target);
        self.clear();
        placed.and(gathered)
    }

    /// Reads into the bounce buffer whatever neither comes from nor goes to mapped memory.
    fn gather(&mut self, source: &Process) -> Result<(), Fault> {
        let Buffers { copies, local, remote, bounce, .. } = &mut *self.buffers;
        let bounces = |copy: &Copy| !copy.from.is_mapped && !copy.to.is_mapped;
        if !copies.iter().any(bounces) {
            return Ok(());
        }
        if bounce.len() < self.bytes + PAGE_BYTES {
            bounce.resize(self.bytes + PAGE_BYTES, 0);
        }
        let mut free =
            (bounce.as_mut_ptr().expose_provenance().next_multiple_of(PAGE_BYTES)) as u64;
        let mut outcome = Ok(());
        for chunk in copies.chunks_mut(MAX_RANGES) {
            let reads = chunk.iter().filter(|copy| bounces(copy)).scan(free, |next, copy| {
                let to = Span { address: *next, is_mapped: true, ..copy.to };
                *next += u64::from(to.length);
                Some(Copy { to, ..*copy })
            });
            outcome =
                outcome.and_then(|()| transfer(source, Direction::Read, reads, local, remote));
            for copy in chunk.iter_mut().filter(|copy| bounces(copy)) {
                copy.from = Span { address: free, is_mapped: true, ..copy.from };
                free += u64::from(copy.from.length);
            }
        }
        outcome
    }

    fn place(&mut self, source: &Process, target: &Process) -> Result<(), Fault> {
        let Buffers { copies, local, remote, .. } = &mut *self.buffers;
        let kind = |copy: &Copy| (copy.from.is_mapped, copy.to.is_mapped);
        for run in copies
            .chunk_by(|one, other| kind(one) == kind(other))
            .flat_map(|run| run.chunks(MAX_RANGES))
        {
            match kind(&run[0]) {
                (true, true) => run.iter().for_each(copy_mapped),
                (false, _) => {
                    transfer(source, Direction::Read, run.iter().copied(), local, remote)?
                }
                (true, false) => {
                    transfer(target, Direction::Write, run.iter().copied(), local, remote)?
                }
            }
        }
        Ok(())
    }
}

#[inline]
fn copy_mapped(copy: &Copy) {
    let (from, to, length) = (copy.from.pointer(), copy.to.pointer(), copy.from.length as usize);
    // SAFETY: both spans are mapped while the mover lives, and have the same length.
    let copy_part = |start, bytes| unsafe { ptr::copy(from.add(start), to.add(start), bytes) };
    let lead = to.addr().wrapping_sub(from.addr());
    if (VECTOR_COPY_BYTES..=lead).contains(&length) && ALIASING_LEADS.contains(&(lead % PAGE_BYTES))
    {
        for start in (0..length).step_by(VECTOR_COPY_BYTES) {
            copy_part(start, VECTOR_COPY_BYTES.min(length - start));
        }
    } else {
        copy_part(0, length);
    }
    fence(Ordering::Release);
}

/// Makes copies of which the side in `process` is foreign and the other is mapped.
fn transfer(
    process: &Process,
    direction: Direction,
    copies: impl Iterator<Item = Copy> + Clone,
    local: &mut Vec<iovec>,
    remote: &mut Vec<iovec>,
) -> Result<(), Fault> {
    let in_source = direction == Direction::Read;
    let sides = |copy: &Copy| if in_source { (copy.to, copy.from) } else { (copy.from, copy.to) };
    let mut total = 0;
    local.clear();
    remote.clear();
    for (here, there) in copies.clone().map(|copy| sides(&copy)) {
        // The kernel pins pages for each remote range, so neighbours are joined. Local ranges
        // cost little, and the kernel copies them in order.
        match remote.last_mut() {
            Some(last)
                if last.iov_base.addr().wrapping_add(last.iov_len) as u64 == there.address =>
            {
                last.iov_len += there.length as usize
            }
            _ => remote.push(range(there.address, there.length as usize)),
        }
        local.push(range(here.address, here.length as usize));
        total += here.length as usize;
    }
    // SAFETY: the local ranges are mapped spans or the bounce buffer, of which none is borrowed.
    let outcome = unsafe { process.transfer(direction, local, remote) };
    if outcome == Ok(total) {
        return Ok(());
    }
    let mut copied = outcome.unwrap_or(0) as u64;
    for copy in copies {
        let there = sides(&copy).1;
        if copied < there.length.into() {
            let is_gone = outcome == Err(Errno::SRCH);
            return Err(Fault {
                burst: copy.burst,
                in_source,
                address: there.address.wrapping_add(copied),
                is_gone,
            });
        }
        copied -= u64::from(there.length);
    }
    Ok(())
}
