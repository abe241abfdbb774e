//! Questions to a fabric's CM server.

use softib_cm_protocol::{Call, ConnectionManager};
use softib_ipc::channel::Connection;
use softib_runtime::Location;

/// `None` if the server cannot be reached, or refuses.
pub fn ask<C: Call>(fabric: &Location, question: C) -> Option<C::Output> {
    let manager = Connection::<ConnectionManager>::connect(&fabric.broker_socket(), 0).ok()?;
    C::output(manager.call(&question.into()).ok()?.decode().ok()?)
}
