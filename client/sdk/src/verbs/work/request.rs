//! Describing work.

use softib_hca_protocol::queues::{SendFlags, SendHeader, SendOpcode};
use softib_wire::{QKey, Qpn};

use super::{Data, Parts};
use crate::verbs::memory::Rekeying;
use crate::{Address, Context, EndToEndContext, RemoteSlice, Resource};

/// Work for a send queue. It is signalled unless told otherwise, and owns its buffers.
#[derive(Debug)]
#[must_use]
pub struct Request<'a> {
    pub(super) header: SendHeader,
    pub(super) data: Data<'a>,
    pub(super) companion: Companion,
}

/// What a request needs until it has completed, besides its memory.
#[derive(Debug)]
pub(super) enum Companion {
    None,
    Address(Address),
    Path(EndToEndContext),
    Rekeying(Rekeying),
}

/// Room for one incoming message.
#[derive(Debug)]
pub struct Receive {
    pub id: u64,
    pub parts: Parts,
}

impl Receive {
    pub fn new(parts: impl Into<Parts>) -> Self {
        Self { id: 0, parts: parts.into() }
    }

    /// Sets the number that comes back in the completion.
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }
}

impl<P: Into<Parts>> From<P> for Receive {
    fn from(parts: P) -> Self {
        Self::new(parts)
    }
}

impl<'a> Request<'a> {
    #[inline]
    pub fn send(data: impl Into<Data<'a>>) -> Self {
        Self::new(SendOpcode::Send, data)
    }

    #[inline]
    pub fn write(data: impl Into<Data<'a>>, to: RemoteSlice) -> Self {
        Self::new(SendOpcode::Write, data).at(to)
    }

    #[inline]
    pub fn read(into: impl Into<Parts>, from: RemoteSlice) -> Self {
        Self::new(SendOpcode::Read, into.into()).at(from)
    }

    /// The 8 bytes of `old` get the word's earlier value.
    pub fn compare_and_swap(
        old: impl Into<Parts>,
        word: RemoteSlice,
        expected: u64,
        new: u64,
    ) -> Self {
        Self::new(SendOpcode::CompareAndSwap, old.into())
            .at(word)
            .with(|it| it.operands(expected, new))
    }

    /// The 8 bytes of `old` get the word's earlier value.
    pub fn fetch_and_add(old: impl Into<Parts>, word: RemoteSlice, addend: u64) -> Self {
        Self::new(SendOpcode::FetchAndAdd, old.into()).at(word).with(|it| it.operands(addend, 0))
    }

    /// Writes 8 aligned bytes, which appear all at once.
    pub fn atomic_write(data: impl Into<Data<'a>>, word: RemoteSlice) -> Self {
        Self::new(SendOpcode::AtomicWrite, data).at(word)
    }

    /// Withdraws a key of this end: a window of type 2, or a fast registration.
    pub fn invalidate(key: u32) -> Self {
        Self::new(SendOpcode::LocalInvalidate, ()).with(|header| header.invalidate(key))
    }

    /// A send that also withdraws one of the receiver's keys.
    pub fn send_and_invalidate(data: impl Into<Data<'a>>, key: u32) -> Self {
        Self::new(SendOpcode::SendWithInvalidate, data).with(|header| header.invalidate(key))
    }

    /// A send whose completion at the receiver also has `immediate`.
    pub fn send_with_immediate(data: impl Into<Data<'a>>, immediate: u32) -> Self {
        Self::new(SendOpcode::SendWithImmediate, data).with(|header| header.immediate(immediate))
    }

    /// A write that also completes one of the peer's receives, with `immediate`.
    pub fn write_with_immediate(
        data: impl Into<Data<'a>>,
        to: RemoteSlice,
        immediate: u32,
    ) -> Self {
        Self::new(SendOpcode::WriteWithImmediate, data)
            .at(to)
            .with(|header| header.immediate(immediate))
    }

    /// Sets the number that comes back in the completion.
    #[inline]
    pub fn id(self, id: u64) -> Self {
        self.with(|header| SendHeader { id, ..header })
    }

    /// Asks for no completion unless it fails. Its slot comes back, and its buffers are dropped,
    /// when a later request's completion is polled.
    #[inline]
    pub fn unsignalled(mut self) -> Self {
        self.header.flags.remove(SendFlags::SIGNALLED);
        self
    }

    /// Makes it wait until the earlier reads and atomics have completed.
    pub fn fenced(mut self) -> Self {
        self.header.flags.insert(SendFlags::FENCE);
        self
    }

    /// Wakes a receiver that has armed its queue for solicited completions only.
    pub fn solicited(mut self) -> Self {
        self.header.flags.insert(SendFlags::SOLICITED);
        self
    }

    /// Where an unreliable datagram goes.
    pub fn to(self, address: &Address, queue_pair: Qpn, qkey: QKey) -> Self {
        self.addressed(address.number(), queue_pair, qkey, Companion::Address(address.clone()))
    }

    /// Where a reliable datagram goes.
    pub fn through(self, path: &EndToEndContext, queue_pair: Qpn, qkey: QKey) -> Self {
        self.addressed(path.number().0, queue_pair, qkey, Companion::Path(path.clone()))
    }

    /// The number of the peer's shared receive queue that an XRC request is for.
    pub fn to_shared_queue(self, number: u32) -> Self {
        self.with(|header| header.shared_queue(number))
    }

    /// Takes the buffers back from a request that was not posted.
    pub fn into_parts(self) -> Parts {
        self.data.into_parts()
    }

    pub(crate) fn rekey(
        opcode: SendOpcode,
        change: Rekeying,
        fill: impl FnOnce(SendHeader) -> SendHeader,
    ) -> Self {
        Self { companion: Companion::Rekeying(change), ..Self::new(opcode, ()).with(fill) }
    }

    /// Makes it signalled, under `id`, and returns the id that it had.
    pub(crate) fn track(&mut self, id: u64) -> u64 {
        self.header.flags.insert(SendFlags::SIGNALLED);
        std::mem::replace(&mut self.header.id, id)
    }

    #[inline]
    fn new(opcode: SendOpcode, data: impl Into<Data<'a>>) -> Self {
        let header = SendHeader::new(0, opcode, SendFlags::SIGNALLED);
        Self { header, data: data.into(), companion: Companion::None }
    }

    #[inline]
    fn with(self, change: impl FnOnce(SendHeader) -> SendHeader) -> Self {
        Self { header: change(self.header), ..self }
    }

    #[inline]
    fn at(self, remote: RemoteSlice) -> Self {
        self.with(|header| header.remote(remote.address, remote.key))
    }

    /// A change of keys goes nowhere, and uses the header's fields for other things.
    fn addressed(self, handle: u32, queue_pair: Qpn, qkey: QKey, companion: Companion) -> Self {
        match self.companion {
            Companion::Rekeying(_) => self,
            _ => {
                Self { companion, ..self.with(|header| header.datagram(handle, queue_pair, qkey)) }
            }
        }
    }
}

impl Data<'_> {
    pub(super) fn into_parts(self) -> Parts {
        match self {
            Self::Parts(parts) => parts,
            Self::Inline(_) => Parts::default(),
        }
    }
}

impl Companion {
    #[inline]
    pub fn context(&self) -> Option<&Context> {
        match self {
            Self::None => None,
            Self::Address(address) => Some(address.context()),
            Self::Path(path) => Some(path.context()),
            Self::Rekeying(change) => Some(change.context()),
        }
    }
}
