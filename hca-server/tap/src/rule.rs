//! A fault that acts on single packets, requests or calls.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What a rule does. [`Rule::amount`] means something to some of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, num_enum::TryFromPrimitive)]
#[repr(u8)]
pub enum Effect {
    Drop = 1,
    /// Flips a bit, so that the receiving port drops the packet and counts an error.
    Corrupt,
    Duplicate,
    /// Lets the next packet pass this one.
    Reorder,
    /// By `amount` nanoseconds.
    Delay,
    /// To `amount` bytes a second, shared by all that the rule matches.
    Cap,
    /// Fails a send work request with the completion status `amount`.
    FailRequest,
    /// Refuses the call that [`Rule::verb`] names, with the errno `amount`.
    RefuseVerb,
}

/// Which ends of a packet must be among a rule's hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, num_enum::TryFromPrimitive)]
#[repr(u8)]
pub enum HostAim {
    /// The rule has no hosts.
    Any,
    Either,
    Source,
    Destination,
    /// Just one: the hosts are one side of a partition.
    Crossing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Operations(u8);

bitflags::bitflags! {
    impl Operations: u8 {
        const SEND = 1;
        const WRITE = 1 << 1;
        /// Requests and responses alike.
        const READ = 1 << 2;
        const ATOMIC = 1 << 3;
        const ACKNOWLEDGE = 1 << 4;
        const MAD = 1 << 5;
    }
}

/// A field that is zero does not narrow the aim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Rule {
    pub amount: u64,
    /// The first match that it acts on, counted from 1, and how many it acts on at most.
    pub first: u64,
    pub times: u64,
    /// The chance of acting on a match, in parts of 2^32.
    pub chance: u64,
    /// Its span of time, on the monotonic clock.
    pub from: u64,
    pub until: u64,
    /// The name of a call of the HCA server, padded with zeros.
    pub verb: [u8; 32],
    /// One more than the subnet's number of a port whose link the packet crosses.
    pub link: u32,
    /// One more than the number of the queue pair at either end.
    pub queue_pair: u32,
    /// One more than a MAD's management class.
    pub mad_class: u16,
    pub operations: Operations,
    effect: u8,
    host_aim: u8,
    reserved: [u8; 3],
}

impl Rule {
    pub fn new(effect: Effect, host_aim: HostAim) -> Self {
        Self { effect: effect as u8, host_aim: host_aim as u8, ..Self::default() }
    }

    pub fn effect(&self) -> Option<Effect> {
        self.effect.try_into().ok()
    }

    pub fn host_aim(&self) -> HostAim {
        self.host_aim.try_into().unwrap_or(HostAim::Any)
    }
}
