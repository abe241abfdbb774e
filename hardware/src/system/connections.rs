//! Identifiers of the system's connection manager. None of them has a queue pair of librdmacm's.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::ptr::{null_mut, without_provenance_mut};
use std::rc::Rc;

use rdma_sys::*;
use rustix::io::Errno;
use softib_cm_protocol::{
    Address, Details, IdOption, Parameters, Path, PortSpace, RejectReason, Transition, Transport,
};
use softib_hca_protocol::{AttributeMask, QueuePairState};
use softib_wire::{Guid, Lid, PKey};

use super::attributes::{attributes_from, gid_from};
use super::sockets::{SocketAddress, read_address};
use super::{Blank, EventChannel, Failure, Raw, Result, check};
use crate::Id;

const ADDRESS_TIMEOUT_MILLISECONDS: c_int = 5000;

pub struct Identifier {
    pub(super) raw: Raw<rdma_cm_id>,
    pub(super) _channel: Rc<EventChannel>,
}

impl Identifier {
    pub fn new(channel: &Rc<EventChannel>, space: PortSpace) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the channel is alive, and the identifier keeps it so.
        check("rdma_create_id", unsafe {
            rdma_create_id(channel.0.get(), &mut raw, null_mut(), space.0.into())
        })?;
        Ok(Self { raw: Raw::new("rdma_create_id", raw)?, _channel: channel.clone() })
    }

    /// Makes `id` the subject of its events.
    pub fn name(&mut self, id: Id) {
        // SAFETY: the field is the holder's to write.
        unsafe { (*self.raw.get()).context = without_provenance_mut(id as usize) };
    }

    /// The name of the adapter that it is tied to, if it is.
    pub fn adapter(&self) -> Option<String> {
        // SAFETY: the identifier keeps its adapter's context open.
        unsafe {
            (*self.raw.get()).verbs.as_ref().map(|verbs| super::device::name_of(verbs.device))
        }
    }

    pub fn details(&self) -> Details {
        // SAFETY: the identifier keeps its adapter's context and its paths, and its addresses are
        // of the families that they say.
        unsafe {
            let id = &*self.raw.get();
            let address = |given| read_address(given).map(Address::from).unwrap_or_default();
            let ends = &id.route.addr.addr.ibaddr;
            let guid = |device| Guid(u64::from_be(ibv_get_device_guid(device)));
            let (local_gid, remote_gid) = (gid_from(ends.sgid), gid_from(ends.dgid));
            let record = id.route.path_rec.as_ref().filter(|_| id.route.num_paths > 0);
            Details {
                space: PortSpace(id.ps as u16),
                transport: Transport::from(id.qp_type as u8),
                local: address((&raw const id.route.addr.src_addr_union).cast()),
                remote: address((&raw const id.route.addr.dst_addr_union).cast()),
                port: id.verbs.as_ref().map(|verbs| (guid(verbs.device), id.port_num)),
                pkey: PKey(u16::from_be(ends.pkey)),
                path: record.map_or(Path { local_gid, remote_gid, ..Path::default() }, path_from),
                routed: record.is_some(),
                alternate_path: None,
            }
        }
    }

    pub fn bind(&mut self, address: SocketAddr) -> Result<()> {
        // SAFETY: here and below, the identifier is alive and the call only reads its arguments.
        check("rdma_bind_addr", unsafe {
            rdma_bind_addr(self.raw.get(), SocketAddress::from(address).as_ptr())
        })
    }

    pub fn listen(&mut self, backlog: u32) -> Result<()> {
        // SAFETY: as in `bind`.
        check("rdma_listen", unsafe { rdma_listen(self.raw.get(), backlog as _) })
    }

    pub fn resolve_address(
        &mut self,
        source: Option<SocketAddr>,
        destination: SocketAddr,
    ) -> Result<()> {
        let mut source = source.map(SocketAddress::from);
        let mut destination = SocketAddress::from(destination);
        let source = source.as_mut().map_or(null_mut(), SocketAddress::as_ptr);
        let timeout = ADDRESS_TIMEOUT_MILLISECONDS;
        // SAFETY: as in `bind`.
        check("rdma_resolve_addr", unsafe {
            rdma_resolve_addr(self.raw.get(), source, destination.as_ptr(), timeout)
        })
    }

    /// Some of the library's calls look at the adapter without asking whether there is one.
    fn require_adapter(&self, call: &'static str) -> Result<()> {
        self.adapter().map(drop).ok_or(Failure { call, errno: Errno::INVAL })
    }

    pub fn resolve_route(&mut self, milliseconds: u32) -> Result<()> {
        self.require_adapter("rdma_resolve_route")?;
        let timeout = milliseconds.try_into().unwrap_or(c_int::MAX);
        // SAFETY: as in `bind`.
        check("rdma_resolve_route", unsafe { rdma_resolve_route(self.raw.get(), timeout) })
    }

    /// `None` for an option that librdmacm does not have in this form.
    pub fn set_option(&mut self, option: IdOption) -> Option<Result<()>> {
        const LEVEL_ID: c_int = 0;
        let word = |flag: bool| c_int::from(flag).to_ne_bytes().to_vec();
        let (name, mut value) = match option {
            IdOption::TypeOfService(service) => (0, vec![service]),
            IdOption::ReuseAddress(reuse) => (1, word(reuse)),
            IdOption::OwnFamilyOnly(only) => (2, word(only)),
            IdOption::AckTimeout(timeout) => (3, vec![timeout]),
            IdOption::Path(_) | IdOption::AlternatePath(_) => return None,
        };
        // SAFETY: as in `bind`.
        let status = unsafe {
            rdma_set_option(self.raw.get(), LEVEL_ID, name, value.as_mut_ptr().cast(), value.len())
        };
        Some(check("rdma_set_option", status))
    }

    /// How to take its queue pair to `state`.
    pub fn plan(&self, state: QueuePairState) -> Result<Transition> {
        let mut attributes = ibv_qp_attr { qp_state: state as _, ..ibv_qp_attr::blank() };
        let mut mask = 0;
        // SAFETY: the identifier is alive, and the call only fills the attributes and the mask.
        check("rdma_init_qp_attr", unsafe {
            rdma_init_qp_attr(self.raw.get(), &mut attributes, &mut mask)
        })?;
        attributes.qp_state = state as _;
        Ok(Transition {
            mask: AttributeMask::from_bits_truncate(mask as u32),
            attributes: attributes_from(&attributes),
        })
    }

    pub fn connect(&mut self, parameters: &Parameters, private_data: &[u8]) -> Result<()> {
        self.require_adapter("rdma_connect")?;
        let mut parameters = parameters_to_c("rdma_connect", parameters, private_data)?;
        // SAFETY: as in `bind`.
        check("rdma_connect", unsafe { rdma_connect(self.raw.get(), &mut parameters) })
    }

    pub fn accept(&mut self, parameters: &Parameters, private_data: &[u8]) -> Result<()> {
        self.require_adapter("rdma_accept")?;
        let mut parameters = parameters_to_c("rdma_accept", parameters, private_data)?;
        // SAFETY: as in `bind`.
        check("rdma_accept", unsafe { rdma_accept(self.raw.get(), &mut parameters) })
    }

    pub fn establish(&mut self) -> Result<()> {
        // SAFETY: as in `bind`.
        check("rdma_establish", unsafe { rdma_establish(self.raw.get()) })
    }

    pub fn reject(&mut self, reason: RejectReason, private_data: &[u8]) -> Result<()> {
        let data = private_data.as_ptr().cast();
        let length = length_of("rdma_reject", private_data)?;
        let reject =
            if reason == RejectReason::VENDOR_OPTION { rdma_reject_ece } else { rdma_reject };
        // SAFETY: as in `bind`.
        check("rdma_reject", unsafe { reject(self.raw.get(), data, length) })
    }

    pub fn disconnect(&mut self) -> Result<()> {
        self.require_adapter("rdma_disconnect")?;
        // SAFETY: as in `bind`.
        check("rdma_disconnect", unsafe { rdma_disconnect(self.raw.get()) })
    }

    /// Says that data has come on a connection that was not yet known to be established.
    pub fn data_arrived(&mut self) -> Result<()> {
        // SAFETY: as in `bind`.
        check("rdma_notify", unsafe {
            rdma_notify(self.raw.get(), ibv_event_type::IBV_EVENT_COMM_EST)
        })
    }
}

fn length_of(call: &'static str, private_data: &[u8]) -> Result<u8> {
    private_data.len().try_into().map_err(|_| Failure { call, errno: Errno::INVAL })
}

fn parameters_to_c(
    call: &'static str,
    given: &Parameters,
    private_data: &[u8],
) -> Result<rdma_conn_param> {
    Ok(rdma_conn_param {
        private_data: private_data.as_ptr().cast(),
        private_data_len: length_of(call, private_data)?,
        responder_resources: given.responder_resources,
        initiator_depth: given.initiator_depth,
        flow_control: given.flow_control.into(),
        retry_count: given.retry_count,
        rnr_retry_count: given.rnr_retry_count,
        srq: given.shared_receive_queue.into(),
        qp_num: given.queue_pair.0,
    })
}

fn path_from(record: &ibv_sa_path_rec) -> Path {
    Path {
        local_gid: gid_from(record.sgid),
        remote_gid: gid_from(record.dgid),
        flow_label: u32::from_be(record.flow_label),
        local_lid: Lid(u16::from_be(record.slid)),
        remote_lid: Lid(u16::from_be(record.dlid)),
        pkey: PKey(u16::from_be(record.pkey)),
        service_level: record.sl,
        traffic_class: record.traffic_class,
        hop_limit: record.hop_limit,
        mtu: record.mtu,
        rate: record.rate,
        packet_lifetime: record.packet_life_time,
    }
}

/// The kernel rejects a request that is unanswered, and ends a connection.
impl Drop for Identifier {
    fn drop(&mut self) {
        // SAFETY: this is its last use, and each of its events has been acknowledged.
        unsafe { rdma_destroy_id(self.raw.get()) };
    }
}
