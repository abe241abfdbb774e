//! What anyone in a fabric can ask of its supervisor: one request a connection.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rkyv::{Archive, Deserialize, Serialize};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use softib_ipc::parcel;

use crate::{FabricError, Location, Logbook};

/// Long enough for a server to recover a large state on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum Request {
    Status,
    Logbook,
    Subnet,
    Tap,
    /// Brings the file. Answered when the capture has begun, and with a summary when it has ended.
    Capture(crate::capture::Filter),
    Fault(crate::fault::FaultRequest),
    /// Answered once the new process is ready.
    Restart {
        service: String,
    },
    /// Answered once nothing of the fabric is left.
    Down,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Status(Status),
    FaultAdded(u32),
    Faults(crate::fault::Faults),
    Refused(String),
}

impl Reply {
    pub(crate) fn unexpected(&self) -> FabricError {
        FabricError::Refused(format!("the supervisor answered {self:?}"))
    }
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize, serde::Serialize)]
pub struct Status {
    /// The supervisor's process.
    pub pid: u32,
    pub seed: u64,
    /// Whether the fabric has a network namespace of its own.
    pub isolated: bool,
    pub services: Vec<ServiceStatus>,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize, serde::Serialize)]
pub struct ServiceStatus {
    pub name: String,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub state: ServiceState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ServiceState {
    Starting,
    Ready,
    /// It kept dying, and is not started again.
    Failed,
}

impl Location {
    pub fn status(&self) -> Result<Status, FabricError> {
        match self.ask(&Request::Status)? {
            (Reply::Status(status), _) => Ok(status),
            (reply, _) => Err(reply.unexpected()),
        }
    }

    #[doc(hidden)]
    pub fn logbook(&self) -> Result<Logbook, FabricError> {
        Ok(Logbook::open(self.descriptor(&Request::Logbook)?)?)
    }

    /// The memory that holds the subnet's nodes, links and counters.
    #[doc(hidden)]
    pub fn subnet(&self) -> Result<OwnedFd, FabricError> {
        self.descriptor(&Request::Subnet)
    }

    /// The memory through which faults are set and packets captured.
    #[doc(hidden)]
    pub fn tap(&self) -> Result<softib_tap::Tap, FabricError> {
        Ok(softib_tap::Tap::open(self.descriptor(&Request::Tap)?).map_err(std::io::Error::other)?)
    }

    /// Kills a service's process and waits until its replacement is ready.
    pub fn restart(&self, service: &str) -> Result<(), FabricError> {
        self.ask(&Request::Restart { service: service.to_owned() }).map(drop)
    }

    /// Ends the fabric.
    pub fn down(&self) -> Result<(), FabricError> {
        self.ask(&Request::Down).map(drop)
    }

    fn descriptor(&self, request: &Request) -> Result<OwnedFd, FabricError> {
        let [descriptor] = parcel::exactly(self.ask(request)?.1)?;
        Ok(descriptor)
    }

    fn ask(&self, request: &Request) -> Result<(Reply, Vec<OwnedFd>), FabricError> {
        self.converse(request, &[]).map(|(_, reply, descriptors)| (reply, descriptors))
    }

    /// Also returns the socket, on which more may follow.
    pub(crate) fn converse(
        &self,
        request: &Request,
        descriptors: &[BorrowedFd],
    ) -> Result<(OwnedFd, Reply, Vec<OwnedFd>), FabricError> {
        self.check_owner()?;
        let socket = self.connect_to_supervisor().map_err(|error| self.blame(error))?;
        parcel::send(&socket, request, descriptors)?;
        match parcel::receive(&socket)? {
            (Reply::Refused(reason), _) => Err(FabricError::Refused(reason)),
            (reply, descriptors) => Ok((socket, reply, descriptors)),
        }
    }

    fn connect_to_supervisor(&self) -> std::io::Result<OwnedFd> {
        let socket = parcel::connect(&self.control_socket())?;
        set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
        Ok(socket)
    }
}
