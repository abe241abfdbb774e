//! Hosts: a name, a loopback address and some adapters.

use std::iter;
use std::net::Ipv4Addr;
use std::sync::atomic::AtomicU64;

use crate::layout::{get_bytes, get_index, get_text, host, limits};
use crate::{Node, NodeId, Port, Subnet};

#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub(crate) subnet: &'a Subnet,
    index: u32,
    pub(crate) row: &'a [AtomicU64],
}

impl<'a> Host<'a> {
    pub(crate) fn new(subnet: &'a Subnet, index: u32) -> Self {
        Self { subnet, index, row: subnet.layout.hosts.row(subnet.words(), index as usize) }
    }

    /// The position in the description; the first is the default host.
    pub fn index(self) -> u32 {
        self.index
    }

    pub fn name(self) -> String {
        get_text(&self.row[host::NAME])
    }

    pub fn address(self) -> Ipv4Addr {
        softib_runtime::host_address(self.index)
    }

    /// The adapters that are present: the described ones in order, then the hot-plugged ones.
    pub fn adapters(self) -> impl Iterator<Item = Node<'a>> {
        let first = get_index(&self.row[host::FIRST_ADAPTER]);
        let first = first.map(|id| Node::new(self.subnet, NodeId(id)));
        let plugged = self.subnet.plugged_adapters().filter(move |(_, host)| *host == self.index);
        iter::successors(first, |node| node.next_adapter())
            .chain(plugged.map(|(node, _)| node))
            .filter(|node| node.is_present())
    }

    pub fn adapter_named(self, device: &str) -> Option<Node<'a>> {
        self.adapters().find(|node| node.device_name() == device)
    }

    pub fn ports(self) -> impl Iterator<Item = Port<'a>> {
        self.adapters().flat_map(Node::ports)
    }

    pub(crate) fn is_named(self, name: &str) -> bool {
        let mut own = [0; limits::TEXT_BYTES];
        get_bytes(&self.row[host::NAME], &mut own);
        own.split_at_checked(name.len()).is_some_and(|(start, rest)| {
            rest.first().is_none_or(|next| *next == 0)
                && start.eq_ignore_ascii_case(name.as_bytes())
        })
    }
}
