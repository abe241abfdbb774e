//! Every operation of the reliable transports, checked against a [`Model`].

mod bugs;
mod link;
mod model;

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use link::Link;
use model::{COUNTERS, MEMORY_BYTES, MOST_MESSAGE_BYTES, MOST_STEPS, Model, Step};
use softib_sdk::{Buffer, Completion, Receive, Region, Request};

use super::side::{ALL_RIGHTS, Side};
use crate::dice::same_bytes;
use crate::{Bug, Setting, Workload};

pub struct Reliable {
    sides: [Side; 2],
    link: Link,
    model: Model,
    memory: Region,
    counters: Region,
    /// Each side's free buffers.
    spares: [Vec<Buffer>; 2],
    bug: Option<Bug>,
}

impl Reliable {
    pub fn connected(setting: &Setting) -> Result<Self> {
        Self::new(setting, Link::connected, false)
    }

    pub fn shared(setting: &Setting) -> Result<Self> {
        Self::new(setting, Link::shared, true)
    }

    pub fn extended(setting: &Setting) -> Result<Self> {
        Self::new(setting, Link::extended, false)
    }

    pub fn datagrams(setting: &Setting) -> Result<Self> {
        Self::new(setting, Link::datagrams, false)
    }

    fn new(
        setting: &Setting,
        link: fn(&[Side; 2]) -> Result<Link>,
        ordinary_memory: bool,
    ) -> Result<Self> {
        let sides = Side::both(setting)?;
        let spares = |side: &Side| -> Result<Vec<Buffer>> {
            let bytes = MOST_STEPS * MOST_MESSAGE_BYTES;
            let all = if ordinary_memory {
                side.domain.adopt(vec![0; bytes])
            } else {
                side.domain.buffer(bytes)
            };
            Ok(all?.into_chunks(MOST_MESSAGE_BYTES).collect())
        };
        Ok(Self {
            link: link(&sides)?,
            model: Model::new(),
            memory: sides[1].domain.region(MEMORY_BYTES, ALL_RIGHTS)?,
            counters: sides[1].domain.region(8 * COUNTERS, ALL_RIGHTS)?,
            spares: [spares(&sides[0])?, spares(&sides[1])?],
            bug: setting.bug,
            sides,
        })
    }

    fn request(&mut self, step: &Step) -> Result<Request<'static>> {
        let (memory, counters) = (self.memory.remote(), self.counters.remote());
        let mut buffer = self.spares[0].pop().context("a buffer has not come back")?;
        let mut holding = |bytes: &[u8]| {
            buffer.set_len(bytes.len());
            buffer.copy_from_slice(bytes);
        };
        match step {
            Step::Send { bytes, .. } | Step::Write { bytes, .. } => holding(bytes),
            _ => holding(&vec![0xee; step.answer().map_or(0, |answer| answer.len())]),
        }
        Ok(match *step {
            Step::Send { serial, .. } => Request::send_with_immediate(buffer, serial),
            Step::Write { at, serial, fenced, .. } => {
                let request = match serial {
                    Some(serial) => {
                        Request::write_with_immediate(buffer, memory.slice(at..), serial)
                    }
                    None => Request::write(buffer, memory.slice(at..)),
                };
                if fenced { request.fenced() } else { request }
            }
            Step::Read { at, .. } => Request::read(buffer, memory.slice(at..)),
            Step::Add { counter, addend, .. } => {
                Request::fetch_and_add(buffer, counters.slice(8 * counter..), addend)
            }
            Step::Swap { counter, compare, new, .. } => {
                Request::compare_and_swap(buffer, counters.slice(8 * counter..), compare, new)
            }
        })
    }

    fn post_receives(&mut self, steps: &[Step]) -> Result<()> {
        for serial in steps.iter().filter_map(Step::serial) {
            let mut buffer = self.spares[1].pop().context("a buffer has not come back")?;
            buffer.set_len(MOST_MESSAGE_BYTES);
            self.link.post_receive(Receive::new(buffer).id(serial.into()))?;
        }
        Ok(())
    }

    fn check_step(&mut self, id: u64, step: &Step) -> Result<()> {
        let sent = self.sides[0].expect(id)?.into_buffer().context("a completion has no buffer")?;
        if let Some(answer) = step.answer() {
            same_bytes("what a read or an atomic brought", &sent, &answer)?;
        }
        self.spares[0].push(sent);
        if let Some(serial) = step.serial() {
            let received = self.sides[1].expect(serial.into())?;
            check_message(&received, serial, step)?;
            self.spares[1].extend(received.into_buffer());
        }
        Ok(())
    }

    fn check_responder(&self) -> Result<()> {
        same_bytes("the responder's memory", &self.memory.area().to_vec(), &self.model.memory)?;
        for (index, expected) in self.model.counters.into_iter().enumerate() {
            let sum = self.counters.area().word(8 * index).load(Relaxed);
            ensure!(sum == expected, "counter {index} is {sum}, not {expected}");
        }
        Ok(())
    }
}

fn check_message(received: &Completion, serial: u32, step: &Step) -> Result<()> {
    ensure!(
        received.immediate == Some(serial),
        "message {:?} came where {serial} was due",
        received.immediate
    );
    match step {
        Step::Send { bytes, .. } => same_bytes("a message", received.bytes(), bytes),
        _ => Ok(()),
    }
}

impl Workload for Reliable {
    fn round(&mut self, dice: &mut Rng) -> Result<()> {
        let steps = self.model.plan(dice);
        let mut posted = steps.clone();
        self.bug.inspect(|bug| bug.spoil(&mut posted));
        let requests = (0..)
            .zip(&posted)
            .map(|(id, step)| Ok(self.request(step)?.id(id)))
            .collect::<Result<_>>()?;
        // Now and then the messages come before their receives.
        let is_late = dice.u8(..4) == 0;
        if !is_late {
            self.post_receives(&steps)?;
        }
        self.link.post(requests)?;
        if is_late {
            self.post_receives(&steps)?;
        }
        (0..).zip(&steps).try_for_each(|(id, step)| self.check_step(id, step))?;
        self.check_responder()?;
        self.sides.iter().try_for_each(Side::check_quiet)
    }
}
