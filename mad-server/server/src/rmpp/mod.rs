//! The reliable multi-packet transaction protocol (IBA vol. 1, 13.6), as state machines that see
//! only headers. They are plain data, so they live in the store; the caller keeps the segments.

mod receiver;
mod sender;
#[cfg(test)]
mod tests;

use softib_wire::mad::rmpp::{RmppHeader, RmppStatus, RmppType, VERSION};
use softib_wire::mad::{Header, Mad, Method};

pub use receiver::{Progress, Receiver};
pub use sender::Sender;

/// The segments that a receiver lets be on their way at once.
pub const WINDOW: u32 = 64;

/// Checks what can be judged without knowing the transfer.
pub fn check(header: &RmppHeader) -> Result<(), RmppStatus> {
    let require = |holds: bool, status| if holds { Ok(()) } else { Err(status) };
    require(header.version == VERSION, RmppStatus::UNSUPPORTED_VERSION)?;
    let status_fits = match header.kind {
        RmppType::DATA | RmppType::ACK => header.status == RmppStatus::NORMAL,
        RmppType::STOP => header.status == RmppStatus::RESOURCES_EXHAUSTED,
        RmppType::ABORT => {
            (RmppStatus::TOTAL_TIME_TOO_LONG..=RmppStatus::UNSPECIFIED).contains(&header.status)
        }
        _ => return Err(RmppStatus::BAD_TYPE),
    };
    require(status_fits, RmppStatus::ILLEGAL_STATUS)?;
    match header.kind {
        RmppType::DATA => {
            require(header.first == (header.segment == 1), RmppStatus::INCONSISTENT_FIRST)
        }
        RmppType::ACK => {
            require(header.length_or_window >= header.segment, RmppStatus::WINDOW_TOO_SMALL)
        }
        _ => Ok(()),
    }
}

pub fn acknowledgement(segment: u32, window_last: u32) -> RmppHeader {
    RmppHeader { segment, length_or_window: window_last, ..RmppHeader::new(RmppType::ACK) }
}

/// The STOP or ABORT that gives `status` as its reason.
pub fn termination(status: RmppStatus) -> RmppHeader {
    let stops = status == RmppStatus::RESOURCES_EXHAUSTED;
    RmppHeader { status, ..RmppHeader::new(if stops { RmppType::STOP } else { RmppType::ABORT }) }
}

/// A packet without data that travels the same way as `model`.
pub fn control_along(model: &Mad, control: &RmppHeader) -> Mad {
    Mad::from_prefix(&model.0[..model.class().data_offset()]).with(control)
}

/// A packet without data that goes back to the sender of `model`.
pub fn control_against(model: &Mad, control: &RmppHeader) -> Mad {
    let mut mad = control_along(model, control);
    mad.update(|header: &mut Header| header.method.0 ^= Method::RESPONSE_BIT);
    mad
}
