//! RoCEv2 on a real network.
//!
//! Packets leave by the [`socket`], as fast as their connection's [`pacing`] allows. Those that
//! come are made into frames by the [`gate`], and handed to their queue pairs by the [`intake`].
//! That is the work of a thread of its own, except while an engine [attends](attendance) to it.

mod attendance;
mod gate;
mod intake;
mod pacing;
mod socket;

use std::io;
use std::sync::{Mutex, OnceLock};
use std::thread::Thread;

pub(super) use intake::{Attendant, listen};
pub(super) use pacing::Pacing;
use softib_runtime::Binding;

pub struct Network {
    pub socket: socket::Socket,
    /// Whoever holds it takes the datagrams, so that they stay in order.
    intake: Mutex<intake::Intake>,
    attendance: attendance::Attendance,
    listener: OnceLock<Thread>,
}

impl Network {
    pub fn bind(binding: Binding) -> io::Result<Self> {
        Ok(Self {
            socket: socket::Socket::bind(binding.address)?,
            intake: Mutex::new(intake::Intake::new(binding)),
            attendance: attendance::Attendance::default(),
            listener: OnceLock::new(),
        })
    }
}
