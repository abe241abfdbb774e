//! What a thread has just learnt of its host's adapters, for the files that describe them.
//!
//! libibumad reads some twenty files to describe one port, and each question would cost a new
//! connection to the HCA server. So an answer serves for a millisecond, unless the thread uses a
//! device meanwhile, which may change it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use softib_sdk::Guid;
use softib_sdk::protocol::{AdapterAttributes, AdapterInfo, PortAttributes};

use crate::{Result, fabric};

const LIFE: Duration = Duration::from_millis(1);

/// The last question of each kind, with its answer and when that came.
#[derive(Default)]
struct Answers {
    adapters: Answer<(), Vec<AdapterInfo>>,
    adapter: Answer<Guid, AdapterAttributes>,
    port: Answer<(Guid, u8), PortAttributes>,
}

type Answer<Question, T> = Option<(Question, T, Instant)>;

thread_local! {
    static ANSWERS: Cell<Option<Box<Answers>>> = const { Cell::new(None) };
}

pub fn adapters() -> Result<Vec<AdapterInfo>> {
    recall(|answers| &mut answers.adapters, (), fabric::adapters)
}

pub fn adapter(guid: Guid) -> Result<AdapterAttributes> {
    recall(|answers| &mut answers.adapter, guid, || fabric::adapter(guid))
}

pub fn port(guid: Guid, number: u8) -> Result<PortAttributes> {
    recall(|answers| &mut answers.port, (guid, number), || fabric::port(guid, number))
}

pub fn forget() {
    let _thread_is_ending = ANSWERS.try_with(Cell::take);
}

fn recall<Question: PartialEq, T: Clone>(
    place: fn(&mut Answers) -> &mut Answer<Question, T>,
    question: Question,
    ask: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let mut answers = ANSWERS.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let value = match place(&mut answers) {
        Some((asked, value, time)) if *asked == question && time.elapsed() < LIFE => value.clone(),
        stale => stale.insert((question, ask()?, Instant::now())).1.clone(),
    };
    let _thread_is_ending = ANSWERS.try_with(|kept| kept.set(Some(answers)));
    Ok(value)
}
