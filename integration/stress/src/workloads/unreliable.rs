//! UC and UD: what arrives is whole, and without packet faults all arrives, once and in order.

use anyhow::{Result, ensure};
use fastrand::Rng;
use softib_sdk::{Address, Completion, QKey, QueuePair, QueuePairKind, Request};

use super::side::{Side, connect};
use crate::dice::{self, same_bytes};
use crate::{Setting, Workload};

const QKEY: QKey = QKey(0x5eed);
const HEADER_BYTES: usize = 40;
const MOST_MESSAGES: u32 = 8;
const RECEIVES: usize = 32;

pub struct Unreliable {
    sides: [Side; 2],
    sender: QueuePair,
    receiver: QueuePair,
    /// Present for datagrams.
    address: Option<Address>,
    most_bytes: usize,
    is_lossy: bool,
    /// The serial numbers of the last message sent, and of the latest that has arrived.
    sent: u32,
    arrived: u32,
}

impl Unreliable {
    pub fn new(setting: &Setting, kind: QueuePairKind) -> Result<Self> {
        let sides = Side::both(setting)?;
        let (sender, receiver) = (sides[0].builder(kind).build()?, sides[1].builder(kind).build()?);
        let (address, most_bytes) = if kind == QueuePairKind::UnreliableDatagram {
            [&sender, &receiver].iter().try_for_each(|end| end.activate(QKEY))?;
            (
                Some(sides[0].domain.address(sender.endpoint()?.route_to(&receiver.endpoint()?))?),
                1024,
            )
        } else {
            connect(&sender, &receiver)?;
            (None, 20_000)
        };
        let room = HEADER_BYTES + most_bytes;
        receiver.post_receives(sides[1].domain.buffer(RECEIVES * room)?.into_chunks(room))?;
        Ok(Self {
            sides,
            sender,
            receiver,
            address,
            most_bytes,
            is_lossy: setting.is_lossy,
            sent: 0,
            arrived: 0,
        })
    }

    /// A message follows from its serial number, so that one can be checked whenever it comes.
    fn message(&self, serial: u32) -> Vec<u8> {
        dice::message(&mut Rng::with_seed(serial.into()), self.most_bytes)
    }

    fn send(&mut self) -> Result<()> {
        self.sent += 1;
        let buffer = self.sides[0].domain.buffer_from(&self.message(self.sent))?;
        let request = Request::send_with_immediate(buffer, self.sent).id(self.sent.into());
        Ok(self.sender.post(match &self.address {
            Some(address) => request.to(address, self.receiver.number(), QKEY),
            None => request,
        })?)
    }

    fn check(&mut self, received: Completion) -> Result<()> {
        let received = received.ok()?;
        let (serial, last) = (received.immediate.unwrap_or(0), self.arrived);
        // Neither transport removes duplicates, or puts messages back in order.
        let due = if self.is_lossy { 1..=self.sent } else { last + 1..=last + 1 };
        ensure!(due.contains(&serial), "message {serial} came after {last}");
        let header = if self.address.is_some() { HEADER_BYTES } else { 0 };
        same_bytes(
            "a message",
            received.bytes().get(header..).unwrap_or_default(),
            &self.message(serial),
        )?;
        self.arrived = last.max(serial);
        self.receiver.post_receives(received.into_buffer())?;
        Ok(())
    }
}

impl Workload for Unreliable {
    fn round(&mut self, dice: &mut Rng) -> Result<()> {
        let first = self.sent + 1;
        (0..dice.u32(1..=MOST_MESSAGES)).try_for_each(|_| self.send())?;
        (first..=self.sent).try_for_each(|serial| self.sides[0].expect(serial.into()).map(drop))?;
        while !self.is_lossy && self.arrived < self.sent {
            self.check(self.sides[1].next()?)?;
        }
        while let Some(received) = self.sides[1].completions.poll() {
            self.check(received)?;
        }
        self.sides[0].check_quiet()
    }
}
