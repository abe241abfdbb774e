//! What a real adapter is said to be: what it can do, less what the server cannot pass on.

use std::sync::Arc;

use rdma_sys::{ibv_atomic_cap, ibv_device_attr};
use softib_hca_protocol::queues::{CARRIED_BYTES, MAX_INLINE_BYTES};
use softib_hca_protocol::{
    AdapterAttributes, AdapterInfo, Capacity, Features, Identity, Limits, LinkLayer,
    PortAttributes, PortState, QueuePairKind, Refusal, rules,
};
use softib_runtime::{DeviceLimits, RealAdapter};
use softib_wire::{Gid, Guid, Lid, Mtu};

use crate::system::{
    self, CompletionChannel, CompletionQueue, Device, Domain, QueuePair, QueuePairParts,
};

/// The features that a client has if the adapter has them.
const PASSED_ON: Features = Features::BAD_PKEY_COUNTER
    .union(Features::BAD_QKEY_COUNTER)
    .union(Features::PATH_MIGRATION)
    .union(Features::CHANGE_PORT)
    .union(Features::DATAGRAM_PORT_ENFORCED)
    .union(Features::CURRENT_STATE_MODIFIER)
    .union(Features::PORT_ACTIVE_EVENT)
    .union(Features::SYSTEM_IMAGE_GUID)
    .union(Features::RNR_NAK)
    .union(Features::WINDOWS)
    .union(Features::WINDOWS_TYPE_2B);

pub struct Model {
    pub device: Arc<Device>,
    pub adapter: RealAdapter,
    /// As the first host sees it.
    pub attributes: AdapterAttributes,
}

impl Model {
    pub fn open(adapter: RealAdapter) -> system::Result<Self> {
        let device = Device::open(&adapter.name)?;
        let (given, port) = (device.query()?, device.query_port(1)?);
        let mut features = Features::from_bits_truncate(given.device_cap_flags.into()) & PASSED_ON;
        features.set(Features::ATOMICS, given.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE);
        let info = AdapterInfo {
            guid: Guid(u64::from_be(given.node_guid)),
            name: adapter.name.clone(),
            host: 0,
            node: 0,
            index: 0,
            ports: given.phys_port_cnt,
            link_layer: link_layer(port.link_layer),
        };
        let attributes = AdapterAttributes {
            info,
            description: adapter.name.clone(),
            system_image: Guid(u64::from_be(given.sys_image_guid)),
            identity: identity(&given),
            features: features | Features::TIMESTAMPS,
            limits: limits(&given, inline_bytes(&device)?, port.max_msg_sz),
            ack_delay: given.local_ca_ack_delay,
            strict: false,
        };
        Ok(Self { device, adapter, attributes })
    }

    pub fn limits(&self) -> &Limits {
        &self.attributes.limits
    }

    pub fn guid(&self) -> Guid {
        self.attributes.info.guid
    }

    /// The attributes of the adapter that a client on `host` has asked for.
    pub fn find(&self, adapter: Guid, host: u32) -> Result<AdapterAttributes, Refusal> {
        if adapter != self.guid() {
            return Err(Refusal::NoSuchAdapter { adapter: adapter.to_string() });
        }
        let info = AdapterInfo { host, ..self.attributes.info.clone() };
        Ok(AdapterAttributes { info, ..self.attributes.clone() })
    }

    pub fn port(&self, port: u8) -> Result<PortAttributes, Refusal> {
        self.judge(|adapter| rules::check_port(adapter, "port_num", port))?;
        let given = self.device.query_port(port)?;
        let mtu = |code: u32| Mtu::try_from(code as u8).unwrap_or(Mtu::Bytes256);
        let (gids, link_layer) = (self.gids(port)?, link_layer(given.link_layer));
        let pkeys = (0..given.pkey_tbl_len).map(|index| self.device.pkey(port, index));
        Ok(PortAttributes {
            state: PortState::try_from(given.state as u8).unwrap_or(PortState::Down),
            physical_state: given.phys_state,
            link_layer,
            guid: if link_layer == LinkLayer::InfiniBand { gids[0].guid() } else { self.guid() },
            max_mtu: mtu(given.max_mtu),
            active_mtu: mtu(given.active_mtu),
            lid: Lid(given.lid),
            lid_mask_count: given.lmc,
            manager_lid: Lid(given.sm_lid),
            manager_service_level: given.sm_sl,
            subnet_timeout: given.subnet_timeout,
            capabilities: given.port_cap_flags,
            max_message_bytes: given.max_msg_sz,
            pkey_violations: given.bad_pkey_cntr,
            qkey_violations: given.qkey_viol_cntr,
            virtual_lanes: given.max_vl_num,
            active_width: given.active_width,
            active_speed: given.active_speed,
            init_type: given.init_type_reply,
            gids,
            pkeys: pkeys.collect::<Result<_, _>>()?,
        })
    }

    /// Applies a rule to the adapter as clients see it.
    pub fn judge<T>(&self, rule: impl FnOnce(&rules::Adapter<'_>) -> T) -> T {
        let has_gid = |port, index| {
            let gid = self.gids(port).ok().and_then(|gids| gids.get(usize::from(index)).copied());
            gid.is_some_and(|gid| gid != Gid::default())
        };
        let AdapterAttributes { info, features, limits, .. } = &self.attributes;
        let (ports, link_layer, features) = (info.ports, info.link_layer, *features);
        rule(&rules::Adapter {
            ports,
            link_layer,
            features,
            limits,
            gids: u8::MAX,
            has_gid: &has_gid,
        })
    }

    /// A port's table, up to the last entry that is in use.
    fn gids(&self, port: u8) -> system::Result<Vec<Gid>> {
        let mut table = vec![Gid::default()];
        for entry in self.device.gids()?.into_iter().filter(|entry| entry.port == port) {
            let index = usize::from(self.adapter.swap_gid_index(port, entry.index));
            table.resize(table.len().max(index + 1), Gid::default());
            table[index] = entry.gid;
        }
        Ok(table)
    }
}

/// How much a queue pair can send inline, which no query tells: a power of two, or zero if that is
/// less than any send ring may carry.
pub fn inline_bytes(device: &Arc<Device>) -> system::Result<u32> {
    let domain = Domain::new(device)?;
    let completions = CompletionQueue::new(&CompletionChannel::new(device)?, 2)?;
    let create = |inline_bytes| {
        let parts = QueuePairParts {
            domain: domain.clone(),
            send_completions: completions.clone(),
            receive_completions: completions.clone(),
            shared_queue: None,
        };
        let capacity = Capacity { inline_bytes, ..Capacity::default() };
        QueuePair::new(0, QueuePairKind::ReliableConnected, capacity, parts)
    };
    create(0)?;
    let sizes = std::iter::successors(Some(MAX_INLINE_BYTES as u32), |bytes| Some(bytes / 2));
    let mut sizes = sizes.take_while(|&bytes| bytes >= CARRIED_BYTES as u32);
    Ok(sizes.find(|&bytes| create(bytes).is_ok()).unwrap_or(0))
}

/// Old drivers leave it unspecified, and mean InfiniBand.
fn link_layer(code: u8) -> LinkLayer {
    LinkLayer::try_from(code).unwrap_or(LinkLayer::InfiniBand)
}

fn identity(given: &ibv_device_attr) -> Identity {
    let version: String = given.fw_ver.iter().map(|&byte| char::from(byte as u8)).collect();
    let mut numbers = version.split(['.', '\0']).map(|number| number.parse().unwrap_or(0));
    Identity {
        vendor: given.vendor_id,
        part: given.vendor_part_id,
        hardware_version: given.hw_ver,
        firmware_version: std::array::from_fn(|_| numbers.next().unwrap_or(0)),
        board: String::new(),
    }
}

/// The lower of the adapter's limits and the rings'.
fn limits(given: &ibv_device_attr, inline_bytes: u32, message_bytes: u32) -> Limits {
    let (most, within) =
        (DeviceLimits::MOST, |value: i32, most: u32| (value.max(0) as u32).min(most));
    // Each work queue must fit one of the adapter's completion queues.
    let completions = within(given.max_cqe, most.completion_entries);
    Limits {
        protection_domains: within(given.max_pd, most.protection_domains),
        addresses: within(given.max_ah, most.address_handles),
        regions: within(given.max_mr, most.memory_regions),
        region_bytes: given.max_mr_size,
        windows: within(given.max_mw, most.memory_windows),
        completion_queues: within(given.max_cq, most.completion_queues),
        completions,
        completion_vectors: 1,
        queue_pairs: within(given.max_qp, most.queue_pairs),
        work_requests: within(given.max_qp_wr, most.work_requests).min(completions),
        pieces: within(given.max_sge, most.scatter_gather_entries),
        inline_bytes,
        responder_depth: within(given.max_qp_rd_atom, most.outstanding_reads) as u8,
        initiator_depth: within(given.max_qp_init_rd_atom, most.outstanding_reads) as u8,
        shared_receive_queues: within(given.max_srq, most.shared_receive_queues),
        shared_work_requests: within(given.max_srq_wr, most.shared_work_requests).min(completions),
        shared_pieces: within(given.max_srq_sge, most.shared_scatter_entries),
        multicast_groups: within(given.max_mcast_grp, u32::MAX),
        multicast_group_members: within(given.max_mcast_qp_attach, u32::MAX),
        multicast_attachments: within(given.max_total_mcast_qp_attach, u32::MAX),
        pkeys: given.max_pkeys.max(1),
        message_bytes: message_bytes.min(most.message_bytes),
        ..Limits::default()
    }
}
