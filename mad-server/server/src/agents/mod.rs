//! The agents that every adapter and switch has built in. They keep nothing of their own: a
//! request reads or writes the subnet, and doing so twice gives the same result.

pub mod m_key;
pub mod performance;
pub mod subnet;
pub mod traps;

use softib_subnet::{Node, Port};
use softib_wire::mad::smp::NodeType;
use softib_wire::mad::{Header, Method, Status};

/// A request's port: on an adapter, number 0 stands for the one by which the request came.
fn port_numbered(entry: Port<'_>, number: u8) -> Result<Port<'_>, Status> {
    let node = entry.node();
    if number == 0 && !node.is_switch() {
        return Ok(entry);
    }
    node.port(number).ok_or(Status::INVALID_VALUE)
}

/// Whether a request is a Set rather than a Get.
fn is_set(header: &Header) -> Result<bool, Status> {
    match header.method {
        _ if header.class_version != 1 => Err(Status::BAD_VERSION),
        Method::GET => Ok(false),
        Method::SET => Ok(true),
        _ => Err(Status::UNSUPPORTED_METHOD),
    }
}

fn require(holds: bool) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(Status::INVALID_VALUE) }
}

/// Counters stop at the most that their field holds.
fn saturated<T: TryFrom<u64> + Default + std::ops::Not<Output = T>>(count: u64) -> T {
    T::try_from(count).unwrap_or(!T::default())
}

fn node_type(node: Node<'_>) -> NodeType {
    if node.is_switch() { NodeType::SWITCH } else { NodeType::CHANNEL_ADAPTER }
}
