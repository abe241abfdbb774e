//! That the protocol's numbers and the preload library's structures are rdma-core's.
//!
//! The back end passes numbers through unchanged. The structures are also compared with the headers
//! by a C compiler; this ties in those that `rdma-sys` declares by hand.

use std::mem::offset_of;

use rdma_sys::*;
use softib_cm_protocol::{EventKind as Step, PortSpace};
use softib_hca_protocol::queues::{Access, CompletionFlags, Piece, SendFlags, SendOpcode, Status};
use softib_hca_protocol::{
    AttributeMask, EventKind, Features, MigrationState, PortState, QueuePairKind, QueuePairState,
    WindowKind,
};

macro_rules! structures {
    ($attributes:tt $($(#[$doc:meta])* pub struct $name:ident = $c_name:literal { $($field:ident: $type:ty),* $(,)? })*) => {
        $(#[derive(Clone, Copy)] #[repr(C)] pub struct $name { $(pub $field: $type),* })*
    };
}

#[allow(dead_code, reason = "only layouts are looked at")]
#[path = "../../client/preload/src/abi/library.rs"]
mod ours;

/// Each field is named as in C, or `ours = theirs` where `rdma-sys` has had to name a union.
macro_rules! same_layouts {
    ($($ours:ty = $theirs:ty { $($field:ident $(= $renamed:ident)?),* })*) => {$(
        assert_eq!(size_of::<$ours>(), size_of::<$theirs>(), stringify!($theirs));
        $(assert_eq!(offset_of!($ours, $field), same_layouts!(@offset $theirs, $field $($renamed)?), stringify!($theirs.$field));)*
    )*};
    (@offset $theirs:ty, $field:ident) => { offset_of!($theirs, $field) };
    (@offset $theirs:ty, $field:ident $renamed:ident) => { offset_of!($theirs, $renamed) };
}

#[test]
fn structures_are_laid_out_alike() {
    same_layouts! {
        Piece = ibv_sge { address = addr, length, key = lkey }
        ours::ProtectionDomain = ibv_pd { context, handle }
        ours::Address = ibv_ah { context, pd, handle }
        ours::Region = ibv_mr { context, pd, addr, length, handle, lkey, rkey }
        ours::Binding = ibv_mw_bind_info { mr, addr, length, mw_access_flags }
        ours::BindRequest = ibv_mw_bind { wr_id, send_flags, bind_info }
        ours::CompletionQueue = ibv_cq { context, channel, cq_context, handle, cqe, mutex, cond }
        ours::Completion = ibv_wc {
            wr_id, status, opcode, vendor_err, byte_len, imm_data = imm_data_invalidated_rkey_union,
            qp_num, src_qp, wc_flags, pkey_index, slid, sl, dlid_path_bits
        }
        ours::QueuePair = ibv_qp {
            context, qp_context, pd, send_cq, recv_cq, srq, handle, qp_num, state, qp_type, mutex,
            cond, events_completed
        }
        ours::Capacity = ibv_qp_cap {
            max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data
        }
        ours::SendRequest = ibv_send_wr {
            wr_id, next, sg_list, num_sge, opcode, send_flags,
            imm_data = imm_data_invalidated_rkey_union, wr, qp_type, bind_mw = bind_mw_tso_union
        }
        ours::MemoryTarget = rdma_t { address = remote_addr, key = rkey }
        ours::AtomicTarget = atomic_t {
            address = remote_addr, compare_or_add = compare_add, swap, key = rkey
        }
        ours::DatagramTarget = ud_t { address = ah, queue_pair = remote_qpn, queue_key = remote_qkey }
        ours::WindowTarget = bind_mw_t { window = mw, new_key = rkey, binding = bind_info }
        ours::ReceiveRequest = ibv_recv_wr { wr_id, next, sg_list, num_sge }
    }
}

/// `FORM: OURS = THEIRS { Ours = THEIRS, .. }`, where the form says how each side gives its number.
macro_rules! same_numbers {
    ($($form:ident: $ours:ident = $theirs:ident { $($our:ident = $their:ident),* $(,)? })*) => {$($(
        let (ours, theirs) = same_numbers!(@$form $ours::$our, $theirs::$their);
        assert_eq!(ours, theirs, stringify!($their));
    )*)*};
    (@variants $ours:expr, $theirs:expr) => { ($ours as u64, $theirs as u64) };
    (@flags $ours:expr, $theirs:expr) => { (u64::from($ours.bits()), u64::from($theirs.0)) };
    (@codes $ours:expr, $theirs:expr) => { (u64::from($ours.0), u64::from($theirs)) };
}

#[test]
fn numbers_are_the_same() {
    same_numbers! {
        variants: SendOpcode = ibv_wr_opcode {
            Write = IBV_WR_RDMA_WRITE, WriteWithImmediate = IBV_WR_RDMA_WRITE_WITH_IMM,
            Send = IBV_WR_SEND, SendWithImmediate = IBV_WR_SEND_WITH_IMM, Read = IBV_WR_RDMA_READ,
            CompareAndSwap = IBV_WR_ATOMIC_CMP_AND_SWP, FetchAndAdd = IBV_WR_ATOMIC_FETCH_AND_ADD,
            LocalInvalidate = IBV_WR_LOCAL_INV, BindWindow = IBV_WR_BIND_MW,
            SendWithInvalidate = IBV_WR_SEND_WITH_INV,
        }
        variants: Status = ibv_wc_status {
            Success = IBV_WC_SUCCESS, LocalLength = IBV_WC_LOC_LEN_ERR,
            LocalOperation = IBV_WC_LOC_QP_OP_ERR, LocalProtection = IBV_WC_LOC_PROT_ERR,
            Flushed = IBV_WC_WR_FLUSH_ERR, WindowBind = IBV_WC_MW_BIND_ERR,
            BadResponse = IBV_WC_BAD_RESP_ERR, LocalAccess = IBV_WC_LOC_ACCESS_ERR,
            RemoteInvalidRequest = IBV_WC_REM_INV_REQ_ERR, RemoteAccess = IBV_WC_REM_ACCESS_ERR,
            RemoteOperation = IBV_WC_REM_OP_ERR, RetriesExceeded = IBV_WC_RETRY_EXC_ERR,
            NotReadyRetriesExceeded = IBV_WC_RNR_RETRY_EXC_ERR, Fatal = IBV_WC_FATAL_ERR,
            General = IBV_WC_GENERAL_ERR,
        }
        variants: QueuePairKind = ibv_qp_type {
            ReliableConnected = IBV_QPT_RC, UnreliableConnected = IBV_QPT_UC,
            UnreliableDatagram = IBV_QPT_UD, XrcSend = IBV_QPT_XRC_SEND, XrcReceive = IBV_QPT_XRC_RECV,
        }
        variants: QueuePairState = ibv_qp_state {
            Reset = IBV_QPS_RESET, Init = IBV_QPS_INIT, ReadyToReceive = IBV_QPS_RTR,
            ReadyToSend = IBV_QPS_RTS, SendQueueDrained = IBV_QPS_SQD, SendQueueError = IBV_QPS_SQE,
            Failed = IBV_QPS_ERR,
        }
        variants: MigrationState = ibv_mig_state {
            Migrated = IBV_MIG_MIGRATED, Rearm = IBV_MIG_REARM, Armed = IBV_MIG_ARMED,
        }
        variants: PortState = ibv_port_state {
            Down = IBV_PORT_DOWN, Init = IBV_PORT_INIT, Armed = IBV_PORT_ARMED, Active = IBV_PORT_ACTIVE,
        }
        variants: WindowKind = ibv_mw_type { Type1 = IBV_MW_TYPE_1, Type2 = IBV_MW_TYPE_2 }
        variants: EventKind = ibv_event_type {
            CompletionQueueError = IBV_EVENT_CQ_ERR, QueuePairFatal = IBV_EVENT_QP_FATAL,
            InvalidRequest = IBV_EVENT_QP_REQ_ERR, AccessViolation = IBV_EVENT_QP_ACCESS_ERR,
            CommunicationEstablished = IBV_EVENT_COMM_EST, SendQueueDrained = IBV_EVENT_SQ_DRAINED,
            PathMigrated = IBV_EVENT_PATH_MIG, PathMigrationFailed = IBV_EVENT_PATH_MIG_ERR,
            AdapterFatal = IBV_EVENT_DEVICE_FATAL, PortActive = IBV_EVENT_PORT_ACTIVE,
            PortError = IBV_EVENT_PORT_ERR, LidChanged = IBV_EVENT_LID_CHANGE,
            PKeyChanged = IBV_EVENT_PKEY_CHANGE, ManagerChanged = IBV_EVENT_SM_CHANGE,
            SharedReceiveQueueError = IBV_EVENT_SRQ_ERR,
            SharedReceiveQueueLimit = IBV_EVENT_SRQ_LIMIT_REACHED,
            LastReceiveReached = IBV_EVENT_QP_LAST_WQE_REACHED,
            ClientReregister = IBV_EVENT_CLIENT_REREGISTER, GidChanged = IBV_EVENT_GID_CHANGE,
        }
        flags: Access = ibv_access_flags {
            LOCAL_WRITE = IBV_ACCESS_LOCAL_WRITE, REMOTE_WRITE = IBV_ACCESS_REMOTE_WRITE,
            REMOTE_READ = IBV_ACCESS_REMOTE_READ, REMOTE_ATOMIC = IBV_ACCESS_REMOTE_ATOMIC,
            WINDOW_BIND = IBV_ACCESS_MW_BIND, ZERO_BASED = IBV_ACCESS_ZERO_BASED,
            ON_DEMAND = IBV_ACCESS_ON_DEMAND, RELAXED_ORDERING = IBV_ACCESS_RELAXED_ORDERING,
        }
        flags: SendFlags = ibv_send_flags {
            FENCE = IBV_SEND_FENCE, SIGNALLED = IBV_SEND_SIGNALED, SOLICITED = IBV_SEND_SOLICITED,
            INLINE = IBV_SEND_INLINE,
        }
        flags: CompletionFlags = ibv_wc_flags {
            GRH = IBV_WC_GRH, IMMEDIATE = IBV_WC_WITH_IMM, INVALIDATED = IBV_WC_WITH_INV,
        }
        flags: AttributeMask = ibv_qp_attr_mask {
            STATE = IBV_QP_STATE, CUR_STATE = IBV_QP_CUR_STATE,
            EN_SQD_ASYNC_NOTIFY = IBV_QP_EN_SQD_ASYNC_NOTIFY, ACCESS_FLAGS = IBV_QP_ACCESS_FLAGS,
            PKEY_INDEX = IBV_QP_PKEY_INDEX, PORT = IBV_QP_PORT, QKEY = IBV_QP_QKEY, AV = IBV_QP_AV,
            PATH_MTU = IBV_QP_PATH_MTU, TIMEOUT = IBV_QP_TIMEOUT, RETRY_CNT = IBV_QP_RETRY_CNT,
            RNR_RETRY = IBV_QP_RNR_RETRY, RQ_PSN = IBV_QP_RQ_PSN,
            MAX_QP_RD_ATOMIC = IBV_QP_MAX_QP_RD_ATOMIC, ALT_PATH = IBV_QP_ALT_PATH,
            MIN_RNR_TIMER = IBV_QP_MIN_RNR_TIMER, SQ_PSN = IBV_QP_SQ_PSN,
            MAX_DEST_RD_ATOMIC = IBV_QP_MAX_DEST_RD_ATOMIC, PATH_MIG_STATE = IBV_QP_PATH_MIG_STATE,
            CAP = IBV_QP_CAP, DEST_QPN = IBV_QP_DEST_QPN, RATE_LIMIT = IBV_QP_RATE_LIMIT,
        }
        flags: Features = ibv_device_cap_flags {
            BAD_PKEY_COUNTER = IBV_DEVICE_BAD_PKEY_CNTR, BAD_QKEY_COUNTER = IBV_DEVICE_BAD_QKEY_CNTR,
            PATH_MIGRATION = IBV_DEVICE_AUTO_PATH_MIG, CHANGE_PORT = IBV_DEVICE_CHANGE_PHY_PORT,
            DATAGRAM_PORT_ENFORCED = IBV_DEVICE_UD_AV_PORT_ENFORCE,
            CURRENT_STATE_MODIFIER = IBV_DEVICE_CURR_QP_STATE_MOD,
            PORT_ACTIVE_EVENT = IBV_DEVICE_PORT_ACTIVE_EVENT,
            SYSTEM_IMAGE_GUID = IBV_DEVICE_SYS_IMAGE_GUID, RNR_NAK = IBV_DEVICE_RC_RNR_NAK_GEN,
            WINDOWS = IBV_DEVICE_MEM_WINDOW, WINDOWS_TYPE_2B = IBV_DEVICE_MEM_WINDOW_TYPE_2B,
        }
        codes: Step = rdma_cm_event_type {
            ADDRESS_RESOLVED = RDMA_CM_EVENT_ADDR_RESOLVED, ADDRESS_ERROR = RDMA_CM_EVENT_ADDR_ERROR,
            ROUTE_RESOLVED = RDMA_CM_EVENT_ROUTE_RESOLVED, ROUTE_ERROR = RDMA_CM_EVENT_ROUTE_ERROR,
            CONNECT_REQUEST = RDMA_CM_EVENT_CONNECT_REQUEST,
            CONNECT_RESPONSE = RDMA_CM_EVENT_CONNECT_RESPONSE,
            CONNECT_ERROR = RDMA_CM_EVENT_CONNECT_ERROR, UNREACHABLE = RDMA_CM_EVENT_UNREACHABLE,
            REJECTED = RDMA_CM_EVENT_REJECTED, ESTABLISHED = RDMA_CM_EVENT_ESTABLISHED,
            DISCONNECTED = RDMA_CM_EVENT_DISCONNECTED, ADAPTER_REMOVED = RDMA_CM_EVENT_DEVICE_REMOVAL,
            ADDRESS_CHANGED = RDMA_CM_EVENT_ADDR_CHANGE, TIME_WAIT_OVER = RDMA_CM_EVENT_TIMEWAIT_EXIT,
        }
        codes: PortSpace = rdma_port_space {
            IPOIB = RDMA_PS_IPOIB, TCP = RDMA_PS_TCP, UDP = RDMA_PS_UDP, IB = RDMA_PS_IB,
        }
    }
}
