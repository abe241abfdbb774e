//! Making, changing and destroying queue pairs.

use std::cell::Cell;

use softib_sdk::protocol::queues::{Access, Route};
use softib_sdk::protocol::{
    AlternatePath, AttachMulticast, AttributeMask, Capacity, DetachMulticast, OpenQueuePair,
    QueuePairAttributes, QueuePairFlags, QueuePairKind, QueuePairStatus,
};
use softib_sdk::raw::{self, QueuePairOptions, Receives};
use softib_sdk::{Gid, Lid, Psn, QKey, Qpn};

use super::{Command, Verbs};
use crate::abi::kernel::{
    CreateQueuePair, Destination, ModifyQueuePair, Multicast, QueryQueuePairResponse,
    QueuePairResponse,
};
use crate::fabric::{OrErrno, invalid, unsupported};
use crate::process::Process;
use crate::{Result, lock, verbs};

thread_local! {
    /// What the queue pair being made really is, while the provider takes it for a plain one.
    pub static STANDS_FOR: Cell<Option<QueuePairRequest>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub enum QueuePairRequest {
    /// For an XRC receive queue pair, `pd_handle` names the XRC domain.
    Create {
        request: CreateQueuePair,
        flags: QueuePairFlags,
    },
    Open {
        xrc_domain: u32,
        number: Qpn,
    },
}

impl Verbs {
    pub(super) fn create_queue_pair(&self, command: &Command<'_>) -> Result<()> {
        let request: CreateQueuePair = command.body()?;
        let user_data = request.user_handle;
        let plain = QueuePairRequest::Create { request, flags: QueuePairFlags::empty() };
        let queue_pair = match STANDS_FOR.take().unwrap_or(plain) {
            QueuePairRequest::Create { request, flags } => {
                self.new_queue_pair(&request, flags, user_data)?
            }
            QueuePairRequest::Open { xrc_domain, number } => {
                let domain = lock(&self.objects).xrc_domains.get(xrc_domain)?;
                self.context
                    .open_queue_pair(OpenQueuePair { domain, number, user_data })
                    .or_errno()?
            }
        };
        let entry = verbs::QueuePair::new(queue_pair.clone());
        let granted = queue_pair.capacity();
        let response = QueuePairResponse {
            qp_handle: Process::current().queue_pairs.insert(user_data, entry)?,
            qpn: queue_pair.number().0,
            max_send_wr: granted.sends,
            max_recv_wr: granted.receives,
            max_send_sge: granted.send_pieces,
            max_recv_sge: granted.receive_pieces,
            max_inline_data: granted.inline_bytes,
            reserved: 0,
        };
        self.subjects.add(queue_pair.handle());
        lock(&self.objects).queue_pairs.add_as(response.qp_handle, queue_pair);
        let receives =
            if request.is_srq == 0 { self.rings.for_requests() } else { Default::default() };
        command.respond_with_provider_data(response, [receives, self.rings.for_requests()])
    }

    fn new_queue_pair(
        &self,
        request: &CreateQueuePair,
        mut flags: QueuePairFlags,
        user_data: u64,
    ) -> Result<raw::QueuePair> {
        use QueuePairKind::*;
        let kind = match request.qp_type.try_into() {
            Ok(
                kind @ (ReliableConnected | UnreliableConnected | UnreliableDatagram | XrcSend
                | XrcReceive),
            ) => kind,
            _ => return Err(unsupported(format_args!("queue pairs of type {}", request.qp_type))),
        };
        let objects = lock(&self.objects);
        let (has_sends, has_receives) = (kind != XrcReceive, !matches!(kind, XrcSend | XrcReceive));
        let queue = |present: bool, handle| {
            present.then(|| objects.completion_queues.get(handle)).transpose()
        };
        let sends = queue(has_sends, request.send_cq_handle)?;
        let receive_completions = queue(has_receives, request.recv_cq_handle)?;
        let shared = (has_receives && request.is_srq != 0)
            .then(|| objects.shared_queues.get(request.srq_handle));
        let shared = shared.transpose()?;
        let receives = match (&shared, &receive_completions) {
            (Some(shared), Some(completions)) => Receives::Shared(shared, completions),
            (None, Some(completions)) => Receives::Own(completions),
            _ if has_sends => Receives::None,
            _ => Receives::Xrc(objects.xrc_domains.get(request.pd_handle)?),
        };
        flags.set(QueuePairFlags::SIGNAL_ALL, has_sends && request.sq_sig_all != 0);
        let options = QueuePairOptions {
            kind,
            domain: has_sends.then(|| objects.domains.get(request.pd_handle)).transpose()?,
            sends: sends.as_ref(),
            receives,
            datagram_domain: None,
            capacity: capacity(
                request,
                self.context.attributes().limits.inline_bytes,
                has_sends,
                matches!(receives, Receives::Own(_)),
            ),
            flags,
            user_data,
        };
        self.context.create_queue_pair(options).or_errno()
    }

    fn queue_pair(&self, handle: u32) -> Result<raw::QueuePair> {
        lock(&self.objects).queue_pairs.get(handle)
    }

    pub(super) fn modify_queue_pair(&self, command: &Command<'_>) -> Result<()> {
        let request: ModifyQueuePair = command.body()?;
        let queue_pair = self.queue_pair(request.qp_handle)?;
        let mask = AttributeMask::from_bits_retain(request.attr_mask) - ignored(queue_pair.kind());
        queue_pair.modify(mask, &attributes(&request, mask)?).or_errno()
    }

    pub(super) fn query_queue_pair(&self, command: &Command<'_>) -> Result<()> {
        command.respond(status_response(
            &self.queue_pair(command.queue_handle()?)?.query().or_errno()?,
        ))
    }

    pub(super) fn destroy_queue_pair(&self, command: &Command<'_>) -> Result<()> {
        let handle = command.queue_handle()?;
        let queue_pair =
            lock(&self.objects).queue_pairs.destroy(handle, |queue_pair| queue_pair.destroy())?;
        Process::current().queue_pairs.remove(handle);
        command.respond(self.subjects.remove(queue_pair.handle()))
    }

    pub(super) fn attach_multicast(&self, command: &Command<'_>) -> Result<()> {
        let Multicast { gid, qp_handle, mlid, .. } = command.body()?;
        let queue_pair = self.queue_pair(qp_handle)?.handle();
        self.context
            .call(AttachMulticast { queue_pair, group: Gid(gid), lid: Lid(mlid) })
            .or_errno()
    }

    pub(super) fn detach_multicast(&self, command: &Command<'_>) -> Result<()> {
        let Multicast { gid, qp_handle, mlid, .. } = command.body()?;
        let queue_pair = self.queue_pair(qp_handle)?.handle();
        self.context
            .call(DetachMulticast { queue_pair, group: Gid(gid), lid: Lid(mlid) })
            .or_errno()
    }
}

/// Real adapters grant the room of at least one gather entry, and `rdma_xclient` counts on that.
const LEAST_INLINE: u32 = 16;

/// What is asked for a queue that the queue pair does not have is ignored.
fn capacity(
    request: &CreateQueuePair,
    most_inline: u32,
    has_sends: bool,
    has_receives: bool,
) -> Capacity {
    let mut capacity = Capacity::default();
    if has_sends {
        (capacity.sends, capacity.send_pieces) = (request.max_send_wr, request.max_send_sge);
        capacity.inline_bytes = request.max_inline_data.max(LEAST_INLINE.min(most_inline));
    }
    if has_receives {
        (capacity.receives, capacity.receive_pieces) = (request.max_recv_wr, request.max_recv_sge);
    }
    capacity
}

/// Linux lets a program give either half of an XRC connection the other half's attributes too.
fn ignored(kind: QueuePairKind) -> AttributeMask {
    use AttributeMask as Mask;
    match kind {
        QueuePairKind::XrcSend => Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER,
        QueuePairKind::XrcReceive => Mask::MAX_QP_RD_ATOMIC | Mask::RETRY_CNT | Mask::RNR_RETRY,
        _ => Mask::empty(),
    }
}

fn attributes(request: &ModifyQueuePair, mask: AttributeMask) -> Result<QueuePairAttributes> {
    fn choice<T: TryFrom<u8>>(given: bool, field: &str, value: u8, otherwise: T) -> Result<T> {
        if given { value.try_into().map_err(|_| invalid(field, value)) } else { Ok(otherwise) }
    }
    use AttributeMask as Mask;
    let (unset, has) = (QueuePairAttributes::default(), |bit| mask.contains(bit));
    Ok(QueuePairAttributes {
        state: choice(has(Mask::STATE), "qp_state", request.qp_state, unset.state)?,
        current_state: choice(
            has(Mask::CUR_STATE),
            "cur_qp_state",
            request.cur_qp_state,
            unset.state,
        )?,
        path_mtu: choice(has(Mask::PATH_MTU), "path_mtu", request.path_mtu, unset.path_mtu)?,
        migration: choice(
            has(Mask::PATH_MIG_STATE),
            "path_mig_state",
            request.path_mig_state,
            unset.migration,
        )?,
        notify_when_drained: request.en_sqd_async_notify != 0,
        access: Access::from_bits_retain(request.qp_access_flags),
        pkey_index: request.pkey_index,
        port: request.port_num,
        qkey: QKey(request.qkey),
        route: route(&request.dest),
        timeout: request.timeout,
        retry_count: request.retry_cnt,
        rnr_retry: request.rnr_retry,
        // Linux keeps the low 24 bits of a sequence number, and programs rely on it.
        receive_psn: Psn(request.rq_psn & Psn::MASK),
        send_psn: Psn(request.sq_psn & Psn::MASK),
        initiator_depth: request.max_rd_atomic,
        responder_depth: request.max_dest_rd_atomic,
        alternate: AlternatePath {
            route: route(&request.alt_dest),
            pkey_index: request.alt_pkey_index,
            port: request.alt_port_num,
            timeout: request.alt_timeout,
        },
        min_rnr_timer: request.min_rnr_timer,
        destination: Qpn(request.dest_qp_num),
    })
}

fn status_response(status: &QueuePairStatus) -> QueryQueuePairResponse {
    let QueuePairStatus { capacity, attributes, .. } = status;
    QueryQueuePairResponse {
        dest: destination(&attributes.route),
        alt_dest: destination(&attributes.alternate.route),
        max_send_wr: capacity.sends,
        max_recv_wr: capacity.receives,
        max_send_sge: capacity.send_pieces,
        max_recv_sge: capacity.receive_pieces,
        max_inline_data: capacity.inline_bytes,
        qkey: attributes.qkey.0,
        rq_psn: attributes.receive_psn.0,
        sq_psn: attributes.send_psn.0,
        dest_qp_num: attributes.destination.0,
        qp_access_flags: attributes.access.bits(),
        pkey_index: attributes.pkey_index,
        alt_pkey_index: attributes.alternate.pkey_index,
        qp_state: attributes.state as u8,
        cur_qp_state: attributes.state as u8,
        path_mtu: attributes.path_mtu as u8,
        path_mig_state: attributes.migration as u8,
        sq_draining: status.draining.into(),
        max_rd_atomic: attributes.initiator_depth,
        max_dest_rd_atomic: attributes.responder_depth,
        min_rnr_timer: attributes.min_rnr_timer,
        port_num: attributes.port,
        timeout: attributes.timeout,
        retry_cnt: attributes.retry_count,
        rnr_retry: attributes.rnr_retry,
        alt_port_num: attributes.alternate.port,
        alt_timeout: attributes.alternate.timeout,
        sq_sig_all: status.flags.contains(QueuePairFlags::SIGNAL_ALL).into(),
        reserved: [0; 5],
    }
}

fn route(destination: &Destination) -> Route {
    Route {
        destination_gid: Gid(destination.dgid),
        flow_label: destination.flow_label,
        destination_lid: Lid(destination.dlid),
        port: destination.port_num,
        service_level: destination.sl,
        source_path_bits: destination.src_path_bits,
        static_rate: destination.static_rate,
        global: destination.is_global,
        source_gid_index: destination.sgid_index,
        hop_limit: destination.hop_limit,
        traffic_class: destination.traffic_class,
        reserved: [0; 2],
    }
}

fn destination(route: &Route) -> Destination {
    Destination {
        dgid: route.destination_gid.0,
        flow_label: route.flow_label,
        dlid: route.destination_lid.0,
        reserved: 0,
        sgid_index: route.source_gid_index,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
        sl: route.service_level,
        src_path_bits: route.source_path_bits,
        static_rate: route.static_rate,
        is_global: route.global,
        port_num: route.port,
    }
}
