//! What a request may ask for, as functions without state.

mod access;
mod attributes;
mod creation;
mod route;

pub use access::region_access;
pub use attributes::{attributes_of, modified};
pub use creation::check_creation;
pub use route::{check_port, checked_route};
use softib_hca_protocol::{Features, Limits, LinkLayer, Refusal};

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

#[cfg(test)]
fn with_test_adapter<T>(link_layer: LinkLayer, test: impl FnOnce(&Adapter<'_>) -> T) -> T {
    let limits = &super::model::limits(&Default::default());
    let has_gid = &|_, index| index == 0;
    test(&Adapter { ports: 2, link_layer, features: Features::all(), limits, gids: 8, has_gid })
}
