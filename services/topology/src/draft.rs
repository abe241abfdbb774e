//! What a file says, whatever its format: not yet checked, and with gaps.

use softib_subnet::{DEFAULT_VENDOR, LinkRate, limits};
use softib_wire::Guid;

use crate::problems::{Cause, Fault, quoted};

#[derive(Default)]
pub(crate) struct Draft {
    pub nodes: Vec<DraftNode>,
    pub mentions: Vec<Mention>,
    /// Whether the format lists each link at both of its ends.
    pub lists_both_ends: bool,
}

pub(crate) struct DraftNode {
    pub line: usize,
    pub kind: Kind,
    pub description: String,
    /// An adapter's host and device name, where the format gives them apart from the description.
    pub owner: Option<(String, String)>,
    pub ports: u8,
    pub guid: Option<Guid>,
    pub system_guid: Option<Guid>,
    pub vendor_id: u32,
    pub device_id: u16,
    pub port_guids: Vec<(u8, Guid)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Adapter,
    Switch { enhanced_port_zero: bool },
}

impl Kind {
    pub const SWITCH: Self = Self::Switch { enhanced_port_zero: false };
}

/// One line's account of a link.
pub(crate) struct Mention {
    pub line: usize,
    /// The end that speaks comes first.
    pub ends: [DraftEnd; 2],
    pub rate: Option<LinkRate>,
}

#[derive(Clone, Copy)]
pub(crate) struct DraftEnd {
    pub node: usize,
    pub port: u64,
    pub guid: Option<Guid>,
}

impl DraftNode {
    pub fn new(line: usize, kind: Kind, description: &str, ports: u64) -> Result<Self, Fault> {
        let valid =
            u8::try_from(ports).ok().filter(|ports| (1..=limits::PORTS_PER_NODE).contains(ports));
        Ok(Self {
            line,
            kind,
            description: description.replace(char::is_control, " "),
            ports: valid
                .ok_or_else(|| Cause::PortCount { node: quoted(description), ports }.at(line))?,
            owner: None,
            guid: None,
            system_guid: None,
            vendor_id: DEFAULT_VENDOR,
            device_id: 1,
            port_guids: Vec::new(),
        })
    }

    /// What messages call the node.
    pub fn label(&self) -> String {
        match self.guid {
            Some(guid) if self.description.is_empty() => guid.to_string(),
            _ => quoted(&self.description),
        }
    }
}
