//! An open adapter.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use softib_hca_protocol::queues::{Doorbell, Geometry};
use softib_hca_protocol::{
    AdapterAttributes, Close, Destroy, Object, ObjectKind, Open, OpenXrcDomain, PortAttributes,
    QueryPort, Refusal, RegionHandle, SetDoorbell, XrcDomainHandle,
};
use softib_ipc::memory::SharedMemory;
use softib_wire::Guid;

use super::memory::{Heap, Regions};
use super::strict::Watch;
use super::{Block, Connection, Events, SimpleCall};
use crate::{Host, Result};

/// One open adapter, and the holder of every object made through it. Clones share it, and it
/// closes with the last of them.
#[derive(Clone, Debug)]
pub struct Context(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    connection: Connection,
    attributes: AdapterAttributes,
    heap: Arc<Heap>,
    doorbell: Arc<Doorbell>,
    regions: Regions,
    watch: Mutex<Watch>,
}

impl Context {
    pub fn open(host: &Host, adapter: Guid) -> Result<Self> {
        let connection = Connection::new(host)?;
        connection.admit_servers();
        let memory = File::options().read(true).write(true).open("/proc/self/mem").ok();
        let memory = memory.as_ref().map(File::as_fd);
        let (opened, _) = connection.exchange(Open { adapter }, memory.as_slice())?;

        let heap = Heap::new();
        let page = heap.allocate(&connection, Doorbell::BYTES)?;
        page.abandon(); // The server reads it for as long as the context lasts.
        let ((), board) = connection.fetch(SetDoorbell { page: page.placement() })?;
        let doorbell = Arc::new(Doorbell::new(&page, &SharedMemory::map(board)?, opened.context)?);
        let (attributes, regions) = (opened.attributes, Regions::new());
        Ok(Self(Arc::new(Shared {
            connection,
            attributes,
            heap,
            doorbell,
            regions,
            watch: Mutex::default(),
        })))
    }

    pub fn host(&self) -> &Host {
        self.connection().host()
    }

    /// The adapter as it was when opened.
    #[inline]
    pub fn attributes(&self) -> &AdapterAttributes {
        &self.0.attributes
    }

    pub fn connection(&self) -> &Connection {
        &self.0.connection
    }

    /// Any verb that leaves nothing behind in the client.
    pub fn call<C: SimpleCall>(&self, call: C) -> Result<C::Output> {
        self.connection().ask(call)
    }

    /// Destroys a region, or an object that [`call`](Self::call) made.
    pub fn destroy(&self, object: impl Into<Object>) -> Result<()> {
        match object.into() {
            Object { kind: ObjectKind::Region, handle } => self.deregister(RegionHandle(handle)),
            object => self.connection().ask(Destroy { object }),
        }
    }

    pub fn query_port(&self, port: u8) -> Result<PortAttributes> {
        self.call(QueryPort { adapter: self.attributes().info.guid, port })
    }

    /// Opens the XRC domain of `file`, or without one a private domain.
    pub fn open_xrc_domain(
        &self,
        request: OpenXrcDomain,
        file: Option<BorrowedFd<'_>>,
    ) -> Result<XrcDomainHandle> {
        Ok(self.connection().exchange(request, file.as_slice())?.0)
    }

    /// Starts the context's one queue of asynchronous events.
    pub fn subscribe(&self) -> Result<Events> {
        self.connection().subscribe()
    }

    /// Zeroed memory that the server maps too. It still has to be registered.
    pub fn allocate(&self, bytes: usize) -> Result<Block> {
        self.heap().allocate_buffer(self.connection(), bytes)
    }

    /// Frees every object. From then on the server keeps out of this process's memory, so this
    /// comes before `exec`.
    pub fn close(&self) -> Result<()> {
        // Handles that are dropped later then fail here, and leave no refusal in the logbook.
        self.connection().ask(Close).inspect(|()| self.connection().hang_up())
    }

    /// Whether both are the same open adapter.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Refuses an object of another context, whose handle may mean something else in this one.
    pub(crate) fn check_holds(&self, holder: &Self, object: impl Into<Object>) -> Result<()> {
        let Object { kind, handle } = object.into();
        if self.is(holder) { Ok(()) } else { Err(Refusal::BadHandle { kind, handle }.into()) }
    }

    /// A block for a ring of `shape(depth)`. A depth beyond `limit` is the server's to refuse and
    /// to explain, and gets no more memory than the limit would.
    pub(super) fn allocate_ring(
        &self,
        depth: u32,
        limit: u32,
        shape: impl FnOnce(u32) -> Geometry,
    ) -> Result<(Block, Geometry)> {
        let geometry = shape(depth.min(limit));
        Ok((self.heap().allocate(self.connection(), geometry.bytes())?, geometry))
    }

    pub(super) fn watch(&self) -> &Mutex<Watch> {
        &self.0.watch
    }

    pub(super) fn heap(&self) -> &Arc<Heap> {
        &self.0.heap
    }

    #[inline]
    pub(super) fn doorbell(&self) -> &Arc<Doorbell> {
        &self.0.doorbell
    }

    #[inline]
    pub(super) fn regions(&self) -> &Regions {
        &self.0.regions
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Hanging up would free the objects too, but only some time after this returns.
        let _ = self.connection.ask(Close);
    }
}
