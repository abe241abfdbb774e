//! The handle on the shared memory, and the ways to find things in it.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::atomic::{AtomicU32, AtomicU64};

use softib_ipc::memory::{MemoryError, SharedMemory, View};
use softib_wire::{Gid, Guid, Lid};

use crate::layout::{Layout, Sizes, get, header};
use crate::{Host, LinkLayer, Node, NodeId, Port, PortId, PortState, Watcher};

/// A mapping of the subnet. Clones share it.
#[derive(Clone)]
pub struct Subnet {
    file: Arc<OwnedFd>,
    words: View<[AtomicU64]>,
    /// For each watcher, whether it has changes to take.
    pub(crate) pending: View<[AtomicU32]>,
    pub(crate) layout: Layout,
    pub(crate) link_layer: LinkLayer,
}

impl Subnet {
    /// Maps the subnet that another process built.
    pub fn open(file: OwnedFd) -> Result<Self, MemoryError> {
        let memory = SharedMemory::map(&file)?;
        let words = memory.slice(0, header::WORDS)?;
        let size = |word: usize| get(&words[word]) as u32 as usize;
        let layout = Layout::new(Sizes {
            hosts: size(header::HOSTS),
            nodes: size(header::NODES),
            ports: size(header::PORTS),
            switch_words: size(header::SWITCH_WORDS),
        });
        let link_layer =
            if size(header::ETHERNET) == 0 { LinkLayer::InfiniBand } else { LinkLayer::Roce };
        Self::over(&memory, file, layout, link_layer)
    }

    pub(crate) fn over(
        memory: &SharedMemory,
        file: OwnedFd,
        layout: Layout,
        link_layer: LinkLayer,
    ) -> Result<Self, MemoryError> {
        Ok(Self {
            file: Arc::new(file),
            words: memory.owned_slice(0, layout.words)?,
            pending: memory.owned_slice(header::PENDING * 8, Watcher::COUNT)?,
            layout,
            link_layer,
        })
    }

    pub fn link_layer(&self) -> LinkLayer {
        self.link_layer
    }

    /// Changes whenever a route may have. Read it before finding the route that it stamps.
    #[inline]
    pub fn generation(&self) -> u64 {
        get(&self.words()[header::GENERATION])
    }

    /// Gives the first host a real address in place of its loopback one, before any server starts.
    pub fn bind(&self, address: IpAddr) {
        let gid = Gid::from(address);
        self.words()[header::BOUND].store(gid.prefix(), std::sync::atomic::Ordering::Release);
        self.words()[header::BOUND + 1].store(gid.guid().0, std::sync::atomic::Ordering::Release);
    }

    pub fn bound_address(&self) -> Option<IpAddr> {
        let [prefix, guid] = [0, 1].map(|word| get(&self.words()[header::BOUND + word]));
        (prefix | guid != 0).then(|| Gid::new(prefix, Guid(guid)).address())
    }

    pub fn hosts(&self) -> impl ExactSizeIterator<Item = Host<'_>> {
        (0..self.layout.sizes.hosts as u32).map(|index| Host::new(self, index))
    }

    pub fn host(&self, index: u32) -> Option<Host<'_>> {
        ((index as usize) < self.layout.sizes.hosts).then(|| Host::new(self, index))
    }

    /// Host names are compared without regard to case.
    pub fn host_named(&self, name: &str) -> Option<Host<'_>> {
        self.hosts().find(|host| host.is_named(name))
    }

    pub fn host_at(&self, address: IpAddr) -> Option<Host<'_>> {
        if self.bound_address() == Some(address.to_canonical()) {
            return self.host(0);
        }
        let IpAddr::V4(address) = address.to_canonical() else { return None };
        self.host(softib_runtime::host_at(address)?)
    }

    /// The switches and the adapters that are plugged in.
    pub fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        let described = (0..self.layout.sizes.nodes as u32).map(|id| Node::new(self, NodeId(id)));
        let plugged = self.plugged_adapters().map(|(node, _)| node);
        described.chain(plugged).filter(|node| node.is_present())
    }

    /// A node that is present, or an adapter that was.
    pub fn node(&self, id: NodeId) -> Option<Node<'_>> {
        let node = ((id.0 as usize) < self.node_capacity()).then(|| Node::new(self, id))?;
        (node.port_count() > 0).then_some(node)
    }

    /// A port of a node that is present, or of an adapter that was.
    #[inline]
    pub fn port(&self, id: PortId) -> Option<Port<'_>> {
        let port = ((id.0 as usize) < self.port_capacity()).then(|| Port::new(self, id))?;
        port.is_in_use().then_some(port)
    }

    /// Every [`NodeId`] is below this, now and later.
    pub fn node_capacity(&self) -> usize {
        self.layout.sizes.all_nodes()
    }

    /// Every [`PortId`] is below this, now and later.
    pub fn port_capacity(&self) -> usize {
        self.layout.sizes.all_ports()
    }

    /// The ports that have addresses: those of the adapters, and port 0 of each switch.
    pub fn end_ports(&self) -> impl Iterator<Item = Port<'_>> {
        self.nodes().flat_map(|node| node.ports().take_while(|port| port.is_end_port()))
    }

    /// Searches every end port. Packets do not: they follow [`Port::route`].
    pub fn port_with_lid(&self, lid: Lid) -> Option<Port<'_>> {
        self.end_ports().find(|port| port.has_lid(lid))
    }

    /// A host's ports share the GID of its address: an active one is preferred.
    pub fn port_with_gid(&self, gid: Gid) -> Option<Port<'_>> {
        match self.host_at(gid.address()) {
            Some(host) => host
                .ports()
                .filter(|port| port.gid_index(gid).is_some())
                .min_by_key(|port| port.state() != PortState::Active),
            None => self.end_ports().find(|port| port.gid_index(gid).is_some()),
        }
    }

    #[inline]
    pub(crate) fn words(&self) -> &[AtomicU64] {
        &self.words
    }

    pub(crate) fn invalidate_routes(&self) {
        self.words()[header::GENERATION].fetch_add(1, AcqRel);
    }
}

impl AsFd for Subnet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
