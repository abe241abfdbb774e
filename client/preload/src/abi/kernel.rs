//! Commands and responses of `/dev/infiniband/uverbsN`: `rdma/ib_user_verbs.h`, and the part of
//! `rdma/rdma_user_rxe.h` that the rxe provider needs.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::user_memory::UserAddress;

structures! {
    [derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]

    pub struct Header = "ib_uverbs_cmd_hdr" { command: u32, in_words: u16, out_words: u16 }
    pub struct ExtendedHeader = "ib_uverbs_ex_cmd_hdr" {
        response: UserAddress, provider_in_words: u16, provider_out_words: u16, cmd_hdr_reserved: u32,
    }
    pub struct Method = "ib_uverbs_ioctl_hdr" {
        length: u16, object_id: u16, method_id: u16, num_attrs: u16, _reserved: [u64; 2],
    }
    pub struct MethodAttribute = "ib_uverbs_attr" { attr_id: u16, len: u16, _flags: u32, data: UserAddress }

    pub struct AsyncEvent = "ib_uverbs_async_event_desc" { element: u64, event_type: u32, reserved: u32 }
    pub struct ContextResponse = "ib_uverbs_get_context_resp" { async_fd: i32, num_comp_vectors: u32 }
    pub struct DeviceResponse = "ib_uverbs_query_device_resp" {
        fw_ver: u64, node_guid: [u8; 8], sys_image_guid: [u8; 8], max_mr_size: u64, page_size_cap: u64,
        vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: u32, max_qp_wr: u32,
        device_cap_flags: u32, max_sge: u32, max_sge_rd: u32, max_cq: u32, max_cqe: u32, max_mr: u32,
        max_pd: u32, max_qp_rd_atom: u32, max_ee_rd_atom: u32, max_res_rd_atom: u32,
        max_qp_init_rd_atom: u32, max_ee_init_rd_atom: u32, atomic_cap: u32, max_ee: u32, max_rdd: u32,
        max_mw: u32, _raw_queue_pairs: [u32; 2], max_mcast_grp: u32, max_mcast_qp_attach: u32,
        max_total_mcast_qp_attach: u32, max_ah: u32, max_fmr: u32, max_map_per_fmr: u32, max_srq: u32,
        max_srq_wr: u32, max_srq_sge: u32, max_pkeys: u16, local_ca_ack_delay: u8, phys_port_cnt: u8,
        reserved: [u8; 4],
    }
    pub struct PagingAbilities = "ib_uverbs_odp_caps" {
        general_caps: u64, per_transport_caps: [u32; 3], reserved: u32,
    }
    pub struct ModerationLimits = "ib_uverbs_cq_moderation_caps" {
        max_cq_moderation_count: u16, max_cq_moderation_period: u16, reserved: u32,
    }
    pub struct ExtendedDeviceResponse = "ib_uverbs_ex_query_device_resp..." {
        base: DeviceResponse, comp_mask: u32, response_length: u32, odp_caps: PagingAbilities,
        timestamp_mask: u64, hca_core_clock: u64, device_cap_flags_ex: u64, _offloads: [u32; 12],
        cq_moderation_caps: ModerationLimits, max_dm_size: u64, xrc_odp_caps: u32, reserved: u32,
    }
    pub struct QueryPort = "ib_uverbs_query_port" { response: UserAddress, port_num: u8, reserved: [u8; 7] }
    pub struct PortResponse = "ib_uverbs_query_port_resp" {
        port_cap_flags: u32, max_msg_sz: u32, bad_pkey_cntr: u32, qkey_viol_cntr: u32, gid_tbl_len: u32,
        pkey_tbl_len: u16, lid: u16, sm_lid: u16, state: u8, max_mtu: u8, active_mtu: u8, lmc: u8,
        max_vl_num: u8, sm_sl: u8, subnet_timeout: u8, init_type_reply: u8, active_width: u8,
        active_speed: u8, phys_state: u8, link_layer: u8, flags: u8, reserved: u8,
    }

    pub struct RegisterRegion = "ib_uverbs_reg_mr" {
        response: UserAddress, start: u64, length: u64, hca_va: u64, pd_handle: u32, access_flags: u32,
    }
    pub struct RegionResponse = "ib_uverbs_reg_mr_resp" { mr_handle: u32, lkey: u32, rkey: u32 }
    pub struct CreateWindow = "ib_uverbs_alloc_mw" {
        response: UserAddress, pd_handle: u32, mw_type: u8, reserved: [u8; 3],
    }
    pub struct WindowResponse = "ib_uverbs_alloc_mw_resp" { mw_handle: u32, rkey: u32 }

    pub struct GlobalRoute = "ib_uverbs_global_route" {
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8, reserved: u8,
    }
    pub struct AddressAttributes = "ib_uverbs_ah_attr" {
        grh: GlobalRoute, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8,
        port_num: u8, reserved: u8,
    }
    pub struct CreateAddress = "ib_uverbs_create_ah" {
        response: UserAddress, user_handle: u64, pd_handle: u32, reserved: u32, attr: AddressAttributes,
    }
    pub struct Multicast = "ib_uverbs_attach_mcast" { gid: [u8; 16], qp_handle: u32, mlid: u16, reserved: u16 }

    pub struct CreateCompletionQueue = "ib_uverbs_create_cq" {
        response: UserAddress, user_handle: u64, cqe: u32, comp_vector: u32, comp_channel: i32, reserved: u32,
    }
    pub struct ExtendedCreateCompletionQueue = "ib_uverbs_ex_create_cq" {
        user_handle: u64, cqe: u32, comp_vector: u32, comp_channel: i32, comp_mask: u32, flags: u32,
        reserved: u32,
    }
    pub struct CompletionQueueResponse = "ib_uverbs_create_cq_resp" { cq_handle: u32, cqe: u32 }
    pub struct ResizeCompletionQueue = "ib_uverbs_resize_cq" { response: UserAddress, cq_handle: u32, cqe: u32 }
    pub struct ResizeResponse = "ib_uverbs_resize_cq_resp" { cqe: u32, reserved: u32 }
    pub struct DestroyCompletionQueueResponse = "ib_uverbs_destroy_cq_resp" {
        comp_events_reported: u32, async_events_reported: u32,
    }

    pub struct CreateQueuePair = "ib_uverbs_create_qp" {
        response: UserAddress, user_handle: u64, pd_handle: u32, send_cq_handle: u32, recv_cq_handle: u32,
        srq_handle: u32, max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32, sq_sig_all: u8, qp_type: u8, is_srq: u8, reserved: u8,
    }
    pub struct QueuePairResponse = "ib_uverbs_create_qp_resp" {
        qp_handle: u32, qpn: u32, max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32,
        max_recv_sge: u32, max_inline_data: u32, reserved: u32,
    }
    pub struct Destination = "ib_uverbs_qp_dest" {
        dgid: [u8; 16], flow_label: u32, dlid: u16, reserved: u16, sgid_index: u8, hop_limit: u8,
        traffic_class: u8, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }
    pub struct ModifyQueuePair = "ib_uverbs_modify_qp" {
        dest: Destination, alt_dest: Destination, qp_handle: u32, attr_mask: u32, qkey: u32, rq_psn: u32,
        sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32, pkey_index: u16, alt_pkey_index: u16,
        qp_state: u8, cur_qp_state: u8, path_mtu: u8, path_mig_state: u8, en_sqd_async_notify: u8,
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8,
        retry_cnt: u8, rnr_retry: u8, alt_port_num: u8, alt_timeout: u8, reserved: [u8; 2],
    }
    pub struct QueryQueuePairResponse = "ib_uverbs_query_qp_resp" {
        dest: Destination, alt_dest: Destination, max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32,
        max_recv_sge: u32, max_inline_data: u32, qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32,
        qp_access_flags: u32, pkey_index: u16, alt_pkey_index: u16, qp_state: u8, cur_qp_state: u8,
        path_mtu: u8, path_mig_state: u8, sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8, alt_port_num: u8,
        alt_timeout: u8, sq_sig_all: u8, reserved: [u8; 5],
    }
    /// Also the command that queries one, and the same for the other two kinds of queue.
    pub struct DestroyQueuePair = "ib_uverbs_destroy_qp" { response: UserAddress, qp_handle: u32, reserved: u32 }

    pub struct CreateSharedQueue = "ib_uverbs_create_srq" {
        response: UserAddress, user_handle: u64, pd_handle: u32, max_wr: u32, max_sge: u32, srq_limit: u32,
    }
    pub struct CreateTypedSharedQueue = "ib_uverbs_create_xsrq" {
        response: UserAddress, user_handle: u64, srq_type: u32, pd_handle: u32, max_wr: u32, max_sge: u32,
        srq_limit: u32, max_num_tags: u32, xrcd_handle: u32, cq_handle: u32,
    }
    pub struct SharedQueueResponse = "ib_uverbs_create_srq_resp" {
        srq_handle: u32, max_wr: u32, max_sge: u32, srqn: u32,
    }
    pub struct ModifySharedQueue = "ib_uverbs_modify_srq" {
        srq_handle: u32, attr_mask: u32, max_wr: u32, srq_limit: u32,
    }
    pub struct QuerySharedQueueResponse = "ib_uverbs_query_srq_resp" {
        max_wr: u32, max_sge: u32, srq_limit: u32, reserved: u32,
    }

    /// Which part of the device file the provider is to map as a ring.
    pub struct Mapping = "mminfo" { offset: u64, size: u32, pad: u32 }
    pub struct RingHeader = "rxe_queue_buf..." { log2_elem_size: u32, index_mask: u32 }
}
