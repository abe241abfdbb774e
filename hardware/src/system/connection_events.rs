//! The channel on which the system's connection manager reports, and its events.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::rc::Rc;

use rdma_sys::*;
use rustix::io::Errno;
use softib_cm_protocol::{EventKind, Parameters};
use softib_hca_protocol::queues::Route;
use softib_wire::{QKey, Qpn};

use super::attributes::route_from;
use super::{Identifier, Raw, Result, check, never_block};
use crate::Id;

pub struct EventChannel(pub(super) Raw<rdma_event_channel>);

pub struct ConnectionEvent {
    pub kind: EventKind,
    /// The name of its identifier; for a request, of the listener.
    pub subject: Id,
    /// A request's new identifier, which has yet to be [named](Identifier::name).
    pub request: Option<Identifier>,
    pub status: i32,
    pub parameters: Parameters,
    pub route: Route,
    pub private_data: Vec<u8>,
}

impl EventChannel {
    pub fn new() -> Result<Rc<Self>> {
        // SAFETY: the call takes nothing.
        let channel =
            Self(Raw::new("rdma_create_event_channel", unsafe { rdma_create_event_channel() })?);
        never_block(channel.as_fd())?;
        Ok(Rc::new(channel))
    }

    pub fn next(self: &Rc<Self>) -> Result<Option<ConnectionEvent>> {
        let mut event = null_mut();
        // SAFETY: the channel is alive.
        match check("rdma_get_cm_event", unsafe { rdma_get_cm_event(self.0.get(), &mut event) }) {
            Err(failure) if failure.errno == Errno::AGAIN => return Ok(None),
            outcome => outcome?,
        }
        // SAFETY: the event lasts until it is acknowledged.
        unsafe {
            let copy = self.copy(&*event);
            rdma_ack_cm_event(event);
            Ok(Some(copy))
        }
    }

    /// # Safety
    /// The event is of this channel, not yet acknowledged, and copied only once.
    unsafe fn copy(self: &Rc<Self>, event: &rdma_cm_event) -> ConnectionEvent {
        let kind = EventKind(event.event as u8);
        // SAFETY: the identifier's type tells which member of the union is valid. A request's
        // identifier belongs to nobody yet, and has its listener's context.
        unsafe {
            let (parameters, route, data, length) = if (*event.id).qp_type
                == ibv_qp_type::IBV_QPT_UD
            {
                let given = &event.param.ud;
                let (queue_pair, qkey) = (Qpn(given.qp_num), QKey(given.qkey));
                let parameters = Parameters { queue_pair, qkey, ..Parameters::default() };
                (parameters, route_from(&given.ah_attr), given.private_data, given.private_data_len)
            } else {
                let given = &event.param.conn;
                (
                    parameters_from(given),
                    Route::default(),
                    given.private_data,
                    given.private_data_len,
                )
            };
            let private_data = match data.is_null() {
                true => Vec::new(),
                false => std::slice::from_raw_parts(data.cast(), length.into()).to_vec(),
            };
            let request = Raw::new("rdma_get_cm_event", event.id)
                .ok()
                .filter(|_| kind == EventKind::CONNECT_REQUEST);
            let request = request.map(|raw| Identifier { raw, _channel: self.clone() });
            let subject = (*event.id).context.addr() as Id;
            ConnectionEvent {
                kind,
                subject,
                request,
                status: event.status,
                parameters,
                route,
                private_data,
            }
        }
    }
}

fn parameters_from(given: &rdma_conn_param) -> Parameters {
    Parameters {
        queue_pair: Qpn(given.qp_num),
        qkey: QKey(0),
        responder_resources: given.responder_resources,
        initiator_depth: given.initiator_depth,
        retry_count: given.retry_count,
        rnr_retry_count: given.rnr_retry_count,
        flow_control: given.flow_control != 0,
        shared_receive_queue: given.srq != 0,
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps the descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.0.get()).fd) }
    }
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        // SAFETY: its identifiers held it, and so are gone.
        unsafe { rdma_destroy_event_channel(self.0.get()) }
    }
}
