//! What an endpoint keeps in the store.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::ClientId;
use crate::field;
use crate::memory::SharedMemory;
use crate::store::{Array, Layout, Step, Value};

/// The most connections that one server has at a time.
pub const MAX_CLIENTS: u32 = 1 << 16;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Seat {
    /// The broker's number for the connection; zero while the seat is free.
    serial: u64,
    request_head: u64,
    reply_tail: u64,
}

/// Whose turn it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    /// The client in this seat.
    Client(u32),
    /// The descriptor watched under this token.
    Watched(u64),
    Deadline,
}

/// The stored part of an [`Endpoint`](super::Endpoint): its clients and its place in their rings.
#[derive(Clone)]
pub struct Roster {
    seats: Array<Seat>,
    /// No seat from this one on has ever been taken.
    touched: Value<u32>,
    /// The turn in progress. No journal covers it, so that a successor finds it.
    turn: SharedMemory,
}

impl Roster {
    pub fn new(layout: &mut Layout) -> Self {
        let turn = layout.bytes(size_of::<[u64; 2]>());
        Self { seats: layout.array(MAX_CLIENTS), touched: layout.value(), turn }
    }

    /// The serial in each seat that was ever taken.
    pub(super) fn serials(&self) -> impl Iterator<Item = u64> + '_ {
        (0..self.touched.get()).map(|seat| self.seats.get(seat).serial)
    }

    /// Gives a free seat, whose positions are zero, to a connection.
    pub(super) fn seat(&self, step: &Step<'_>, seat: u32, serial: u64) {
        self.touched.set_lasting(step, &self.touched.get().max(seat + 1));
        self.seats.value(seat, field!(Seat, serial)).set_lasting(step, &serial);
    }

    pub(super) fn vacate(&self, step: &Step<'_>, seat: u32) {
        let free = Seat { serial: 0, request_head: 0, reply_tail: 0 };
        self.seats.set(step, seat, &free);
    }

    pub(super) fn request_head(&self, seat: u32) -> Value<u64> {
        self.seats.value(seat, field!(Seat, request_head))
    }

    pub(super) fn reply_tail(&self, seat: u32) -> Value<u64> {
        self.seats.value(seat, field!(Seat, reply_tail))
    }

    pub(super) fn note_turn(&self, turn: Option<Turn>) {
        let words: [u64; 2] = match turn {
            None => [0, 0],
            Some(Turn::Client(seat)) => [1, seat.into()],
            Some(Turn::Watched(token)) => [2, token],
            Some(Turn::Deadline) => [3, 0],
        };
        self.turn.write(0, &words).expect("the roster has room for a turn");
    }

    pub(super) fn turn_in_progress(&self) -> Option<Turn> {
        match self.turn.read::<[u64; 2]>(0).ok()? {
            [1, seat] => Some(Turn::Client(seat as u32)),
            [2, token] => Some(Turn::Watched(token)),
            [3, _] => Some(Turn::Deadline),
            _ => None,
        }
    }
}

/// The name of the connection `serial` in `seat`.
pub(super) fn client_id(seat: u32, serial: u64) -> ClientId {
    ClientId::new(seat, (serial as u32) << 1 | 1)
}
