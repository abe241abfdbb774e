//! Injected faults of every kind, with what follows from them and how it is explained.

mod command_line;
mod failures;
mod outages;
mod packets;
mod reliable_datagrams;

use softib_integration::wait_until;
use softib_sdk::{Fault, FaultState, Injected, PathOptions};

use crate::sdk::rig::{End, RC, Rig, pair};

fn inject(rig: &Rig, fault: Fault) -> Injected {
    rig.fabric.inject(fault).unwrap()
}

fn hits(fault: &Injected) -> u64 {
    fault.status().unwrap().hits
}

fn wait_until_over(fault: &Injected) {
    wait_until("the fault to be over", || fault.status().unwrap().state == FaultState::Over);
}

/// A connection that gives up after eight tries of about a millisecond.
fn hasty_pair(rig: &Rig) -> [End; 2] {
    pair(&rig.nodes(), RC, &PathOptions { timeout: 8, ..PathOptions::default() })
}
