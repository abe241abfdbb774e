//! `/dev/infiniband/rdma_cm`, the device under librdmacm. Each open file is an event channel.

mod abi;
mod address;
mod commands;
mod failure;
mod responses;
mod session;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use softib_sdk::Explanation;
use softib_sdk::cm::raw::EventChannel;

use self::commands::Invocation;
use self::failure::Failure;
use self::session::Session;
use crate::Result;
use crate::device::Device;
use crate::fabric::OrErrno;
use crate::tree::{DeviceNumber, Mount, Node};

const NUMBER: DeviceNumber = DeviceNumber { major: 10, minor: 58 };

pub const MOUNTS: &[Mount] = &[
    Mount {
        path: "/sys/class/misc/rdma_cm",
        root: || {
            Node::directory([
                ("abi_version", Node::line(abi::VERSION)),
                ("dev", Node::line(NUMBER)),
            ])
        },
    },
    Mount {
        path: "/dev/infiniband",
        root: || Node::directory([("rdma_cm", Node::device(NUMBER, |_| Channel::open()))]),
    },
];

struct Channel {
    session: Arc<Session>,
    events: EventChannel,
}

impl Channel {
    fn open() -> Result<Self> {
        let session = Session::of_this_process()?;
        let events = session.client.create_channel().or_errno()?;
        Ok(Self { session, events })
    }
}

impl Device for Channel {
    fn descriptor(&self) -> std::io::Result<OwnedFd> {
        self.events.as_fd().try_clone_to_owned()
    }

    fn write(&self, bytes: &[u8]) -> Result<usize> {
        match Invocation::parse(self, bytes).and_then(Invocation::run) {
            Ok(()) => Ok(bytes.len()),
            Err(Failure::Plain(errno)) => Err(errno),
            Err(Failure::Malformed(errno, text)) => {
                let text = format!("a command to the rdma_cm device is refused: {text}");
                self.session.client.host().explain(Explanation::new("rdma-cm-command", text));
                Err(errno)
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.session.known().forget_channel(self.events.handle());
    }
}
