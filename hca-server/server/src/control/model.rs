//! What kind of adapter the fabric's adapters are.

use softib_hca_protocol::{Features, Identity, Limits};
use softib_runtime::Settings;
use softib_subnet::Node;
use softib_subnet::limits::PKEYS_PER_END_PORT;

/// An adapter acknowledges within 4.096 µs × 2 to this power: about 130 ms.
pub const ACK_DELAY: u8 = 15;

pub struct Model {
    pub features: Features,
    pub limits: Limits,
    /// Those of the context that holds the special queue pairs.
    pub fabric_limits: Limits,
}

impl Model {
    pub fn new(settings: &Settings) -> Self {
        Self {
            features: settings.profile.features,
            limits: limits(settings),
            fabric_limits: limits(&Settings::default()),
        }
    }
}

/// The make and model of an adapter whose profile gives none.
pub fn own_identity(node: Node<'_>) -> Identity {
    Identity {
        vendor: node.vendor_id(),
        part: node.device_id().into(),
        hardware_version: 1,
        firmware_version: [0, 1, 0],
        board: "SoftIB".into(),
    }
}

pub fn limits(Settings { device, profile, .. }: &Settings) -> Limits {
    let with = |feature, limit| if profile.features.contains(feature) { limit } else { 0 };
    let reads = device.outstanding_reads as u8;
    Limits {
        protection_domains: device.protection_domains,
        xrc_domains: with(Features::XRC, 1 << 12),
        datagram_domains: with(Features::RELIABLE_DATAGRAMS, 1 << 12),
        end_to_end_contexts: with(Features::RELIABLE_DATAGRAMS, 1 << 14),
        addresses: device.address_handles,
        regions: device.memory_regions,
        region_bytes: profile.region_bytes,
        region_buffers: 1 << 10,
        pooled_regions: with(Features::REGION_POOLS, 1 << 13),
        pooled_region_maps: with(Features::REGION_POOLS, 1),
        windows: with(Features::WINDOWS, device.memory_windows),
        completion_queues: device.completion_queues,
        completions: device.completion_entries,
        completion_vectors: 8,
        queue_pairs: device.queue_pairs,
        work_requests: device.work_requests,
        pieces: device.scatter_gather_entries,
        inline_bytes: device.inline_bytes,
        responder_depth: reads,
        initiator_depth: reads,
        shared_receive_queues: device.shared_receive_queues,
        shared_work_requests: device.shared_work_requests,
        shared_pieces: device.shared_scatter_entries,
        multicast_groups: device.multicast_groups,
        multicast_group_members: device.queue_pairs_per_group,
        multicast_attachments: (device.multicast_groups * device.queue_pairs_per_group)
            .min(1 << 16),
        pkeys: PKEYS_PER_END_PORT as u16,
        message_bytes: device.message_bytes,
    }
}
