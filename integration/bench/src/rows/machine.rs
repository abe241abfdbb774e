//! The floors by themselves: what this machine allows.

use crate::floors::{self, Memory};
use crate::row::Row;

pub fn rows() -> Vec<Row> {
    vec![
        Row::new("machine/shared-memory", floors::shared_memory_ping_pong()),
        Row::new("machine/hand-off/mapped", floors::hand_off(Memory::Mapped)),
        Row::new("machine/hand-off/process_vm", floors::hand_off(Memory::ProcessVm)),
        Row::new("machine/futex", floors::futex_round_trip()),
    ]
}
