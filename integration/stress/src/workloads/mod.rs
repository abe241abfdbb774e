//! The workloads. Each has both of its ends in one value, and knows exactly what must arrive.

mod connections;
mod dat;
mod keys;
mod management;
mod reliable;
mod side;
mod unreliable;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;
use softib_sdk::{Fabric, QueuePairKind};

pub trait Workload: Send {
    /// Does some random work to its end, and fails if anything is not as it must be.
    fn round(&mut self, dice: &mut Rng) -> Result<()>;
}

/// Where workloads run.
#[derive(Clone, Debug)]
pub struct Setting {
    pub fabric: Fabric,
    /// Whether packets may be lost, duplicated and reordered.
    pub is_lossy: bool,
    pub bug: Option<Bug>,
}

impl Setting {
    pub fn calm(fabric: &Fabric) -> Self {
        Self { fabric: fabric.clone(), is_lossy: false, bug: None }
    }
}

/// What a faulty adapter might do. The reliable workloads can do it themselves, behind their
/// checker's back, to show that it is noticed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Bug {
    FlippedBit,
    LostWrite,
    RepeatedAtomic,
    SwappedMessages,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// Sends, writes, reads and atomics over RC, in the SDK's memory
    Rc,
    /// The same from and into ordinary memory, with a shared receive queue
    RcShared,
    Xrc,
    Rd,
    Uc,
    Ud,
    /// Objects made and destroyed, windows, fast registration, errors, events and flushes
    Keys,
    /// Connections made, used, rejected and ended through the connection manager
    Cm,
    /// Queries to the nodes' agents, and long messages between two agents
    Mad,
    /// DAT endpoints connected, used and disconnected
    Dat,
}

impl Kind {
    pub fn all() -> &'static [Self] {
        Self::value_variants()
    }

    /// The servers that its rounds go through.
    pub fn services(self) -> &'static [&'static str] {
        match self {
            Self::Mad => &["hca", "mad"],
            Self::Cm => &["hca", "mad", "cm"],
            Self::Dat => &["hca", "cm", "dapl"],
            _ => &["hca"],
        }
    }

    pub fn start(self, setting: &Setting) -> Result<Box<dyn Workload>> {
        Ok(match self {
            Self::Rc => Box::new(reliable::Reliable::connected(setting)?),
            Self::RcShared => Box::new(reliable::Reliable::shared(setting)?),
            Self::Xrc => Box::new(reliable::Reliable::extended(setting)?),
            Self::Rd => Box::new(reliable::Reliable::datagrams(setting)?),
            Self::Uc => {
                Box::new(unreliable::Unreliable::new(setting, QueuePairKind::UnreliableConnected)?)
            }
            Self::Ud => {
                Box::new(unreliable::Unreliable::new(setting, QueuePairKind::UnreliableDatagram)?)
            }
            Self::Keys => Box::new(keys::Keys::new(setting)?),
            Self::Cm => Box::new(connections::Connections::new(setting)?),
            Self::Dat => Box::new(dat::Dat::new(setting)?),
            Self::Mad => Box::new(management::Management::new(setting)?),
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}
