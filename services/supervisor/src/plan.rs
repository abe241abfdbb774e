//! What passes between the supervisor and the process that starts it.

use std::os::fd::BorrowedFd;

use rkyv::{Archive, Deserialize, Serialize};
use softib_runtime::capture::Filter;
use softib_runtime::{Hosts, Location, Settings};

use crate::Service;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Lifetime {
    /// The fabric ends with the process that started it.
    Private,
    /// The fabric runs until it is told to stop.
    Lasting,
}

/// The fabric that the user asked for.
#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct Plan {
    pub settings: Settings,
    pub directory: String,
    pub lifetime: Lifetime,
    pub isolated: bool,
    /// What to capture from the start. The file travels after the subnet's.
    pub capture: Option<Filter>,
}

impl Plan {
    pub(crate) fn location(&self) -> Location {
        Location::at(&self.directory)
    }
}

/// What every fabric of this binary is made of.
pub struct Blueprint {
    pub services: &'static [Service],
    /// What a fabric on a real adapter has instead.
    pub hardware_services: &'static [Service],
    /// Files for a simulated fabric's directory: each one's name and content.
    pub files: &'static [(&'static str, &'static [u8])],
    /// Reads the hosts from a subnet's file.
    pub hosts: fn(BorrowedFd) -> Result<Hosts, Box<dyn std::error::Error>>,
}

impl Blueprint {
    pub(crate) fn services_of(&self, settings: &Settings) -> &'static [Service] {
        if settings.real_adapter.is_some() { self.hardware_services } else { self.services }
    }
}

/// The supervisor's one answer to a [`Plan`].
#[derive(Debug, Archive, Serialize, Deserialize)]
pub(crate) enum Report {
    Up,
    Failed(String),
}
