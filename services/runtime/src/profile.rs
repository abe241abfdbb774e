//! What kind of adapter a fabric's adapters pass for.

use rkyv::{Archive, Deserialize, Serialize};
use softib_hca_protocol::{Features, Identity};

/// With the [`DeviceLimits`](crate::DeviceLimits), all that `--profile` decides.
#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct Profile {
    /// Adapters that the topology does not name are called this, followed by a number.
    pub device_prefix: Option<String>,
    /// Without one, each adapter has the make and model that the topology gives it.
    pub identity: Option<Identity>,
    pub features: Features,
    /// The size of the largest memory region.
    pub region_bytes: u64,
}

impl Default for Profile {
    /// All that SoftIB can do.
    fn default() -> Self {
        Self {
            device_prefix: None,
            identity: None,
            features: Features::all(),
            region_bytes: u64::MAX,
        }
    }
}
