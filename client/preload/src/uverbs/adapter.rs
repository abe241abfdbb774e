//! Setting a context up, and asking about its adapter.

use std::mem::offset_of;

use softib_sdk::protocol::{AdapterAttributes, Features, LinkLayer, QueryAdapter};

use super::{Command, Verbs};
use crate::abi::kernel::{
    ContextResponse, DeviceResponse, ExtendedDeviceResponse, Method, MethodAttribute,
    ModerationLimits, PagingAbilities, PortResponse, QueryPort,
};
use crate::fabric::OrErrno;
use crate::user_memory::UserAddress;
use crate::{Errno, Result};

/// `RDMA_VERBS_IOCTL`.
const INVOKE_METHOD: u32 = rustix::ioctl::opcode::read_write::<Method>(0x1b, 1) as _;
const GET_CONTEXT: (u16, u16) = (0, 3);
const OPEN_ASYNC_EVENTS: (u16, u16) = (16, 0);

/// Timestamps count nanoseconds.
const CLOCK_KILOHERTZ: u64 = 1_000_000;

impl Verbs {
    fn vectors(&self) -> u32 {
        self.context.attributes().limits.completion_vectors
    }

    /// Two methods have to come by `ioctl`. Without the first, libibverbs drops optional access
    /// flags such as relaxed ordering. The second is the only call that it makes after it has filled
    /// its function tables. `ENOTTY` makes it write every other command.
    pub(super) fn invoke_method(&self, request: u32, argument: UserAddress) -> Result<()> {
        const VECTORS: u16 = 0;
        const CORE_SUPPORT: u16 = 1;
        const OPTIONAL_ACCESS_FLAGS: u64 = 1;
        if request != INVOKE_METHOD {
            return Err(Errno::NOTTY);
        }
        let method: Method = argument.read()?;
        let mut attributes = (0..usize::from(method.num_attrs)).map(|index| {
            argument.offset(size_of::<Method>() + index * size_of::<MethodAttribute>())
        });
        match (method.object_id, method.method_id) {
            GET_CONTEXT => attributes.try_for_each(|attribute| match attribute.read()? {
                MethodAttribute { attr_id: VECTORS, len: 4, data, .. } => {
                    data.write(&self.vectors())
                }
                MethodAttribute { attr_id: CORE_SUPPORT, len: 8, data, .. } => {
                    data.write(&OPTIONAL_ACCESS_FLAGS)
                }
                _ => Ok(()),
            }),
            OPEN_ASYNC_EVENTS => {
                let output = attributes
                    .next()
                    .ok_or(Errno::INVAL)?
                    .offset(offset_of!(MethodAttribute, data));
                self.library.take_over();
                output.write(&i64::from(self.open_async_events()?))
            }
            // This refuses one method and, unlike `ENOTTY`, does not stop the two above being tried.
            (0, 0) => Err(Errno::PROTONOSUPPORT),
            _ => Err(Errno::NOTTY),
        }
    }

    /// For a libibverbs that was built without `ioctl`.
    pub(super) fn get_context(&self, command: &Command<'_>) -> Result<()> {
        command.respond(ContextResponse {
            async_fd: self.open_async_events()?,
            num_comp_vectors: self.vectors(),
        })
    }

    pub(super) fn query_device(&self, command: &Command<'_>) -> Result<()> {
        let adapter = self.context.attributes().info.guid;
        let adapter = self.context.call(QueryAdapter { adapter }).or_errno()?;
        match command.core_room {
            Some(room) => command.respond(extended_device(&adapter, room)),
            None => command.respond(device(&adapter)),
        }
    }

    pub(super) fn query_port(&self, command: &Command<'_>) -> Result<()> {
        const GRH_REQUIRED: u8 = 1;
        let port = self.context.query_port(command.body::<QueryPort>()?.port_num).or_errno()?;
        command.respond(PortResponse {
            port_cap_flags: port.capabilities,
            max_msg_sz: port.max_message_bytes,
            bad_pkey_cntr: port.pkey_violations,
            qkey_viol_cntr: port.qkey_violations,
            gid_tbl_len: port.gids.len() as u32,
            pkey_tbl_len: port.pkeys.len() as u16,
            lid: port.lid.0,
            sm_lid: port.manager_lid.0,
            state: port.state as u8,
            max_mtu: port.max_mtu as u8,
            active_mtu: port.active_mtu as u8,
            lmc: port.lid_mask_count,
            max_vl_num: port.virtual_lanes,
            sm_sl: port.manager_service_level,
            subnet_timeout: port.subnet_timeout,
            init_type_reply: port.init_type,
            active_width: port.active_width,
            active_speed: port.active_speed,
            phys_state: port.physical_state,
            link_layer: port.link_layer as u8,
            flags: if port.link_layer == LinkLayer::Ethernet { GRH_REQUIRED } else { 0 },
            reserved: 0,
        })
    }
}

/// Reliable datagrams and pooled regions are left out: libibverbs has no calls for them.
fn device(adapter: &AdapterAttributes) -> DeviceResponse {
    let AdapterAttributes { info, identity, features, limits, .. } = adapter;
    let responder_depth = u32::from(limits.responder_depth);
    DeviceResponse {
        fw_ver: identity
            .firmware_version
            .iter()
            .fold(0, |version, &part| version << 16 | u64::from(part)),
        node_guid: info.guid.0.to_be_bytes(),
        sys_image_guid: adapter.system_image.0.to_be_bytes(),
        max_mr_size: limits.region_bytes,
        page_size_cap: !(rustix::param::page_size() as u64 - 1),
        vendor_id: identity.vendor,
        vendor_part_id: identity.part,
        hw_ver: identity.hardware_version,
        max_qp: limits.queue_pairs,
        max_qp_wr: limits.work_requests,
        device_cap_flags: features.verbs_flags(),
        max_sge: limits.pieces,
        max_sge_rd: limits.pieces,
        max_cq: limits.completion_queues,
        max_cqe: limits.completions,
        max_mr: limits.regions,
        max_pd: limits.protection_domains,
        max_qp_rd_atom: responder_depth,
        max_res_rd_atom: responder_depth.saturating_mul(limits.queue_pairs).min(i32::MAX as u32),
        max_qp_init_rd_atom: limits.initiator_depth.into(),
        atomic_cap: features.contains(Features::ATOMICS).into(),
        max_mw: limits.windows,
        max_mcast_grp: limits.multicast_groups,
        max_mcast_qp_attach: limits.multicast_group_members,
        max_total_mcast_qp_attach: limits.multicast_attachments,
        max_ah: limits.addresses,
        max_srq: limits.shared_receive_queues,
        max_srq_wr: limits.shared_work_requests,
        max_srq_sge: limits.shared_pieces,
        max_pkeys: limits.pkeys,
        local_ca_ack_delay: adapter.ack_delay,
        phys_port_cnt: info.ports,
        ..DeviceResponse::default()
    }
}

fn extended_device(adapter: &AdapterAttributes, room: usize) -> ExtendedDeviceResponse {
    let mut response = ExtendedDeviceResponse {
        base: device(adapter),
        response_length: room.min(size_of::<ExtendedDeviceResponse>()) as u32,
        device_cap_flags_ex: adapter.features.verbs_flags().into(),
        ..ExtendedDeviceResponse::default()
    };
    if adapter.features.contains(Features::ON_DEMAND_PAGING) {
        (response.odp_caps, response.xrc_odp_caps) = paging(adapter.features);
    }
    if adapter.features.contains(Features::TIMESTAMPS) {
        (response.timestamp_mask, response.hca_core_clock) = (u64::MAX, CLOCK_KILOHERTZ);
    }
    if adapter.features.contains(Features::MODERATION) {
        let most = u16::MAX;
        response.cq_moderation_caps = ModerationLimits {
            max_cq_moderation_count: most,
            max_cq_moderation_period: most,
            reserved: 0,
        };
    }
    response
}

/// Every operation that a transport has works on on-demand memory. The second value is XRC's.
fn paging(features: Features) -> (PagingAbilities, u32) {
    const SEND: u32 = 1;
    const RECEIVE: u32 = 1 << 1;
    const WRITE: u32 = 1 << 2;
    const READ_AND_ATOMICS: u32 = 3 << 3;
    const SHARED_RECEIVE: u32 = 1 << 5;
    const DATAGRAM: u32 = SEND | RECEIVE | SHARED_RECEIVE;
    const RELIABLE: u32 = DATAGRAM | WRITE | READ_AND_ATOMICS;
    let general_caps = 1 | u64::from(features.contains(Features::IMPLICIT_ON_DEMAND_PAGING)) << 1;
    let per_transport_caps = [RELIABLE, DATAGRAM | WRITE, DATAGRAM];
    (PagingAbilities { general_caps, per_transport_caps, reserved: 0 }, RELIABLE)
}
