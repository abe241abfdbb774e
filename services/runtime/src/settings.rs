//! What a fabric is told when it starts. None of it changes while the fabric runs.

use rkyv::{Archive, Deserialize, Serialize};
use softib_hca_protocol::{ObjectKind, Refusal};

use crate::Profile;

#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Settings {
    pub link: LinkLayer,
    pub binding: Option<crate::Binding>,
    pub real_adapter: Option<crate::RealAdapter>,
    pub subnet_manager: SubnetManager,
    /// Every random decision derives from this.
    pub seed: u64,
    /// Be the least forgiving legal adapter.
    pub strict: bool,
    pub profile: Profile,
    pub device: DeviceLimits,
    pub quotas: Quotas,
    /// The locked-memory budget of a host that has none of its own.
    pub default_locked_memory: Option<u64>,
    /// Hosts with a budget of their own.
    pub locked_memory_by_host: Vec<(u32, u64)>,
}

impl Settings {
    /// The bytes that `host` may have registered at once; `None` is unlimited.
    pub fn locked_memory(&self, host: u32) -> Option<u64> {
        let own = self.locked_memory_by_host.iter().find(|&&(it, _)| it == host);
        own.map(|&(_, bytes)| bytes).or(self.default_locked_memory)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum LinkLayer {
    #[default]
    InfiniBand,
    Roce,
}

/// Who configures the subnet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum SubnetManager {
    #[default]
    Builtin,
    /// Ports wait in `INIT` until the user runs a manager such as OpenSM.
    None,
}

/// Declares a table of limits, each with its default and the most that a user may ask for.
macro_rules! limits {
    ($(#[$doc:meta])* $table:ident { $($(#[$note:meta])* $field:ident: $default:expr, $most:expr;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
        #[derive(serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $table {
            $($(#[$note])* pub $field: u32,)*
        }

        impl $table {
            /// No setting exceeds these, so tables and rings can be laid out for them.
            pub const MOST: Self = Self { $($field: $most,)* };

            /// The lower of each pair of limits.
            pub fn min(self, other: Self) -> Self {
                Self { $($field: self.$field.min(other.$field),)* }
            }

            /// Each limit's name and value.
            pub fn entries(&self) -> impl Iterator<Item = (&'static str, u32)> + use<> {
                [$((stringify!($field), self.$field),)*].into_iter()
            }
        }

        impl Default for $table {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

limits! {
    /// What each adapter advertises and enforces.
    DeviceLimits {
        queue_pairs: 1 << 18, 1 << 18;
        /// Of one send or receive queue.
        work_requests: 1 << 15, 1 << 15;
        scatter_gather_entries: 32, 32;
        inline_bytes: 1024, 1024;
        /// Reads and atomics that one queue pair has in flight.
        outstanding_reads: 16, 16;
        message_bytes: 1 << 31, 1 << 31;
        completion_queues: 1 << 18, 1 << 18;
        /// Of one completion queue.
        completion_entries: (1 << 22) - 1, (1 << 22) - 1;
        shared_receive_queues: 1 << 16, 1 << 16;
        /// Of one shared receive queue.
        shared_work_requests: 1 << 15, 1 << 15;
        shared_scatter_entries: 32, 32;
        protection_domains: 1 << 18, 1 << 18;
        memory_regions: 1 << 21, 1 << 21;
        memory_windows: 1 << 18, 1 << 18;
        address_handles: 1 << 20, 1 << 20;
        multicast_groups: 1 << 13, 1 << 13;
        queue_pairs_per_group: 256, 256;
    }
}

limits! {
    /// What one client may hold, so that it cannot starve the others.
    Quotas {
        queue_pairs: 1 << 18, 1 << 18;
        completion_queues: 1 << 18, 1 << 18;
        shared_receive_queues: 1 << 16, 1 << 16;
        protection_domains: 1 << 18, 1 << 18;
        memory_regions: 1 << 20, 1 << 21;
        memory_windows: 1 << 18, 1 << 18;
        address_handles: 1 << 20, 1 << 20;
        /// Identifiers of the connection manager.
        connections: 1 << 18, 1 << 18;
    }
}

impl Quotas {
    /// Checks that one client may hold `count` objects of a kind.
    pub fn check(&self, kind: ObjectKind, count: u32) -> Result<(), Refusal> {
        /// The quota of the kinds that the settings do not name. Some cost the server a descriptor.
        const FIXED_QUOTA: u32 = 4096;
        let quota = match kind {
            ObjectKind::ProtectionDomain => self.protection_domains,
            ObjectKind::Address => self.address_handles,
            ObjectKind::Region => self.memory_regions,
            ObjectKind::Window => self.memory_windows,
            ObjectKind::CompletionQueue => self.completion_queues,
            ObjectKind::SharedReceiveQueue => self.shared_receive_queues,
            ObjectKind::QueuePair | ObjectKind::ReservedNumber | ObjectKind::EndToEndContext => {
                self.queue_pairs
            }
            ObjectKind::Segment
            | ObjectKind::XrcDomain
            | ObjectKind::DatagramDomain
            | ObjectKind::RegionPool
            | ObjectKind::CompletionChannel
            | ObjectKind::SchedulingGroup => FIXED_QUOTA,
        };
        if count <= quota {
            return Ok(());
        }
        Err(Refusal::QuotaExceeded { what: format!("of kind \"{kind}\""), quota: quota.into() })
    }
}
