//! Subnet management packets (IBA vol. 1, chapter 14).

mod attributes;

pub use attributes::*;

use super::{Class, Header, Mad, Method, Part};
use crate::{Lid, layout};

/// Where an SMP's attribute lies.
pub const DATA: std::ops::Range<usize> = 64..128;
/// The most links that a directed route crosses.
pub const MAX_HOPS: usize = 63;

const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;

layout! {
    /// The key that an SMP shows to a node's agent.
    pub struct ManagementKey[8] {
        m_key: u64 = (0, 64),
    }

    /// The ends of the LID-routed parts around a directed route; permissive where there is none.
    pub struct DirectedLids[4] {
        source: Lid = (0, 16),
        destination: Lid = (16, 16),
    }
}

impl Part for ManagementKey {
    const OFFSET: usize = 24;
}

impl Part for DirectedLids {
    const OFFSET: usize = 32;
}

/// The routing fields of a directed-route SMP (14.2.1.2). Entry 0 of each path is unused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DirectedRoute {
    pub returning: bool,
    pub hop_pointer: u8,
    pub hop_count: u8,
    pub lids: DirectedLids,
    pub initial_path: [u8; MAX_HOPS + 1],
    pub return_path: [u8; MAX_HOPS + 1],
}

impl DirectedRoute {
    #[inline]
    pub fn of(mad: &Mad) -> Self {
        let header = mad.header();
        let [hop_pointer, hop_count] = header.class_specific.to_be_bytes();
        let mut route = Self {
            returning: header.status.0 & Header::RETURNING != 0,
            hop_pointer,
            hop_count,
            lids: mad.get(),
            initial_path: [0; MAX_HOPS + 1],
            return_path: [0; MAX_HOPS + 1],
        };
        route.initial_path.copy_from_slice(&mad.0[INITIAL_PATH..RETURN_PATH]);
        route.return_path.copy_from_slice(&mad.0[RETURN_PATH..]);
        route
    }

    #[inline]
    pub fn emit(&self, mad: &mut Mad) {
        mad.update(|header: &mut Header| {
            header.status.0 &= !Header::RETURNING;
            header.status.0 |= if self.returning { Header::RETURNING } else { 0 };
            header.class_specific = u16::from_be_bytes([self.hop_pointer, self.hop_count]);
        });
        mad.set(&self.lids);
        mad.0[INITIAL_PATH..RETURN_PATH].copy_from_slice(&self.initial_path);
        mad.0[RETURN_PATH..].copy_from_slice(&self.return_path);
    }
}

/// A request that is routed by LID.
pub fn lid_routed(method: Method, attribute: u16, modifier: u32, transaction: u64) -> Mad {
    Mad::new(Header {
        modifier,
        ..Header::new(Class::SUBNET_LID_ROUTED, method, attribute, transaction)
    })
}

/// A request that leaves each node on its way by the next of the ports in `path`; `None` if these
/// are more than [`MAX_HOPS`]. It is sent to the permissive LID.
pub fn directed(
    method: Method,
    attribute: u16,
    modifier: u32,
    transaction: u64,
    path: &[u8],
) -> Option<Mad> {
    let header = Header::new(Class::SUBNET_DIRECTED_ROUTE, method, attribute, transaction);
    let mut mad = Mad::new(Header { modifier, class_specific: path.len() as u16, ..header });
    mad.set(&DirectedLids { source: Lid::PERMISSIVE, destination: Lid::PERMISSIVE });
    mad.0[INITIAL_PATH + 1..RETURN_PATH].get_mut(..path.len())?.copy_from_slice(path);
    Some(mad)
}
