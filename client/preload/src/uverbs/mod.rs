//! `/dev/infiniband/uverbsN`: the commands with which libibverbs makes and changes objects.
//!
//! The stock rxe provider drives the device, but only its control path is used: the data path's
//! functions are replaced by [`crate::verbs`]. Each open file is one context of the SDK.

mod adapter;
mod command;
mod completion_queue;
mod events;
mod memory;
mod objects;
mod provider;
mod queue_pair;
mod shared_queue;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use command::Command;
pub use completion_queue::WANTS_TIMESTAMPS;
use objects::Objects;
pub use queue_pair::{QueuePairRequest, STANDS_FOR};
use softib_sdk::Guid;
use softib_sdk::protocol::AdapterInfo;
use softib_sdk::raw::Context;

use crate::device::Device;
use crate::fabric::{self, OrErrno};
use crate::process::Process;
use crate::sysfs::{self, for_each_adapter};
use crate::tree::{DeviceNumber, Mount, Node, named};
use crate::user_memory::UserAddress;
use crate::{Result, adoption, lock, verbs};

pub const MOUNTS: &[Mount] = &[
    Mount { path: "/sys/class/infiniband_verbs", root: class },
    Mount { path: "/dev/infiniband", root: device_nodes },
];

const KERNEL_ABI_VERSION: u32 = 6;
const RXE_ABI_VERSION: u32 = 2;

pub fn file_name(adapter: &AdapterInfo) -> String {
    format!("uverbs{}", adapter.index)
}

fn device_number(adapter: &AdapterInfo) -> DeviceNumber {
    DeviceNumber { major: 231, minor: 192 + adapter.index }
}

fn class() -> Node {
    let adapters = for_each_adapter(|adapter| {
        let entries = named([
            ("abi_version", Node::line(RXE_ABI_VERSION)),
            ("ibdev", Node::line(&adapter.name)),
            ("dev", Node::line(device_number(&adapter))),
            ("device", sysfs::device(&adapter)),
        ]);
        (file_name(&adapter), Node::directory(entries))
    });
    adapters.merge(Node::directory([("abi_version", Node::line(KERNEL_ABI_VERSION))]))
}

fn device_nodes() -> Node {
    for_each_adapter(|adapter| {
        let guid = adapter.guid;
        (file_name(&adapter), Node::device(device_number(&adapter), move |_| Verbs::open(guid)))
    })
}

/// An open adapter.
pub struct Verbs {
    pub context: Context,
    pub library: verbs::Library,
    objects: Mutex<Objects>,
    subjects: Arc<events::Subjects>,
    rings: provider::Rings,
}

impl Verbs {
    fn open(adapter: Guid) -> Result<Self> {
        let context = Context::open(fabric::host()?, adapter).or_errno()?;
        Process::current().change_contexts(|contexts| contexts.push(context.clone()));
        let (library, objects, subjects, rings) = Default::default();
        Ok(Self { context, library, objects, subjects, rings })
    }

    /// The numbers are those of `ib_uverbs_write_cmds`.
    fn execute(&self, command: &Command<'_>) -> Result<()> {
        match (command.number, command.is_extended) {
            (0, false) => self.get_context(command),
            (1, _) => self.query_device(command),
            (2, false) => self.query_port(command),
            (3, false) => self.create_domain(command),
            (4, false) => self.destroy_domain(command),
            (5, false) => self.create_address(command),
            (8, false) => self.destroy_address(command),
            (9, false) => self.register_region(command),
            (13, false) => self.deregister_region(command),
            (14, false) => self.create_window(command),
            (16, false) => self.destroy_window(command),
            (17, false) => self.create_completion_channel(command),
            (18, _) => self.create_completion_queue(command),
            (19, false) => self.resize_completion_queue(command),
            (20, false) => self.destroy_completion_queue(command),
            (24, false) => self.create_queue_pair(command),
            (25, false) => self.query_queue_pair(command),
            (26, false) => self.modify_queue_pair(command),
            (27, false) => self.destroy_queue_pair(command),
            (30, false) => self.attach_multicast(command),
            (31, false) => self.detach_multicast(command),
            (32, false) => self.create_basic_shared_queue(command),
            (33, false) => self.modify_shared_queue(command),
            (34, false) => self.query_shared_queue(command),
            (35, false) => self.destroy_shared_queue(command),
            (39, false) => self.create_shared_queue(command, command.body()?),
            (number, _) => Err(fabric::unsupported(format_args!("verbs command {number}"))),
        }
    }
}

impl Device for Verbs {
    fn descriptor(&self) -> std::io::Result<OwnedFd> {
        Ok(provider::Rings::file()?)
    }

    fn write(&self, bytes: &[u8]) -> Result<usize> {
        self.execute(&Command::parse(bytes)?).map(|()| bytes.len())
    }

    fn ioctl(&self, request: u32, argument: UserAddress) -> Result<()> {
        self.invoke_method(request, argument)
    }
}

impl Drop for Verbs {
    /// Closing the file frees every object, even while a channel or the event file is still open.
    fn drop(&mut self) {
        Process::current()
            .change_contexts(|contexts| contexts.retain(|open| !open.is(&self.context)));
        _ = self.context.close();
        adoption::closed(&self.context);
        lock(&self.objects).release_queues();
    }
}
