//! The InfiniBand transport as a state machine without I/O and without a clock.
//!
//! A [`Requester`] turns the requests of a send queue into runs of packets, and a [`Responder`]
//! admits them and answers. Both work on [`Burst`]s, runs of packet sequence numbers, so that a
//! megabyte in memory costs what one packet on a wire does. Neither sees payload. Both are plain
//! data: the server stores them, and tries things out on copies.
//!
//! The requester's calls, in order: [`Requester::next_run`], [`Requester::sent`], then
//! [`Requester::handle_answer`] for each answer; [`Requester::arm_timer`] before it rests, and
//! [`Requester::handle_timeout`] at its [`Requester::deadline`]. The responder's:
//! [`Responder::admit`], then [`Responder::executed`] or [`Responder::not_ready`].

mod burst;
mod replay;
mod requester;
mod responder;

pub use burst::{
    Answer, Burst, Operation, Rejection, Service, Target, not_ready_delay, packets_for,
};
pub use replay::Replays;
pub use requester::{Failure, Policy, Requester, Requests, Run, Shape};
pub use responder::{Admission, Responder, Violation};
