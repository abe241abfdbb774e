//! An adapter's asynchronous events.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use rdma_sys::*;
use rustix::io::Errno;
use softib_hca_protocol::EventKind;

use super::{Device, Result, check};
use crate::Id;

pub struct AdapterEvent {
    pub kind: EventKind,
    pub subject: Subject,
}

pub enum Subject {
    Adapter,
    Port(u8),
    /// A queue pair or a shared receive queue, by the name that it was made with.
    Object(Id),
    CompletionQueue,
}

impl Device {
    /// The next event that the protocol has a name for, if one waits.
    pub fn next_event(&self) -> Result<Option<AdapterEvent>> {
        loop {
            let mut event = MaybeUninit::<ibv_async_event>::zeroed();
            // SAFETY: the context is open, and the call only fills the event.
            let status = unsafe { ibv_get_async_event(self.raw(), event.as_mut_ptr()) };
            match check("ibv_get_async_event", status) {
                Err(failure) if failure.errno == Errno::AGAIN => return Ok(None),
                outcome => outcome?,
            }
            // SAFETY: it has just been filled, and its object lasts until it is acknowledged.
            let described = unsafe {
                let described = describe(event.as_ptr());
                ibv_ack_async_event(event.as_mut_ptr());
                described
            };
            if described.is_some() {
                return Ok(described);
            }
        }
    }
}

/// # Safety
/// The event is filled, and not yet acknowledged.
unsafe fn describe(event: *const ibv_async_event) -> Option<AdapterEvent> {
    use EventKind::*;
    // SAFETY: the kind tells which member of the union is valid. It is read as a number, because a
    // newer library may know kinds that the binding's enumeration lacks.
    unsafe {
        let number = (&raw const (*event).event_type).cast::<u32>().read();
        let kind = EventKind::try_from(u8::try_from(number).ok()?).ok()?;
        let element = &(*event).element;
        let subject = match kind {
            CompletionQueueError => Subject::CompletionQueue,
            QueuePairFatal
            | InvalidRequest
            | AccessViolation
            | CommunicationEstablished
            | SendQueueDrained
            | PathMigrated
            | PathMigrationFailed
            | LastReceiveReached => Subject::Object((*element.qp).qp_context.addr() as Id),
            SharedReceiveQueueError | SharedReceiveQueueLimit => {
                Subject::Object((*element.srq).srq_context.addr() as Id)
            }
            PortActive | PortError | LidChanged | PKeyChanged | ManagerChanged
            | ClientReregister | GidChanged => Subject::Port(element.port_num as u8),
            AdapterFatal => Subject::Adapter,
            // The other kinds are SoftIB's own.
            _ => return None,
        };
        Some(AdapterEvent { kind, subject })
    }
}

/// Readable while asynchronous events wait.
impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps the descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.raw()).async_fd) }
    }
}
