//! What a request may ask for, as functions without state. Every back end applies them.

mod access;
mod attributes;
mod creation;
mod route;

pub use access::region_access;
pub use attributes::{check_same_port, checked_attributes};
pub use creation::{check_creation, completion_geometry, shared_geometry};
pub use route::{check_group, check_port, checked_route};

use crate::{Features, Limits, LinkLayer, Refusal};

/// What the rules need to know about an adapter.
pub struct Adapter<'a> {
    pub ports: u8,
    pub link_layer: LinkLayer,
    pub features: Features,
    pub limits: &'a Limits,
    /// The length of each port's GID table.
    pub gids: u8,
    /// Whether an entry of a port's GID table is in use.
    pub has_gid: &'a dyn Fn(u8, u8) -> bool,
}

pub fn require(features: Features, feature: Features) -> Result<(), Refusal> {
    features.contains(feature).then_some(()).ok_or(Refusal::MissingFeature { feature })
}
