//! Answers the requests that arrive on the control socket.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use ractor::ActorRef;
use rustix::net::SocketFlags;
use softib_ipc::parcel;
use softib_runtime::control::{Reply, Request, Status};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use crate::readiness::readable;
use crate::service::{Message, Waiter};
use crate::supervise::Shared;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub(crate) struct Control {
    pub(crate) shared: Arc<Shared>,
    pub(crate) services: Vec<(&'static str, ActorRef<Message>)>,
    /// Takes the socket of whoever asks for the fabric's end, to be answered after it.
    pub(crate) endings: mpsc::UnboundedSender<OwnedFd>,
    pub(crate) faults: std::sync::mpsc::Sender<crate::faults::Errand>,
}

impl Control {
    pub(crate) async fn serve(self: Arc<Self>, listener: AsyncFd<OwnedFd>) {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        loop {
            let accept = |listener: &OwnedFd| Ok(rustix::net::accept_with(listener, flags)?);
            match listener.async_io(Interest::READABLE, accept).await {
                Ok(socket) => drop(tokio::spawn(self.clone().answer(socket))),
                Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
            }
        }
    }

    async fn answer(self: Arc<Self>, socket: OwnedFd) -> io::Result<()> {
        let socket = readable(socket)?;
        let (request, descriptors) =
            socket.async_io(Interest::READABLE, |it| parcel::receive(it)).await?;
        let socket = socket.into_inner();
        let is_real = self.shared.plan.settings.real_adapter.is_some();
        let (reply, descriptor) = match request {
            Request::Tap | Request::Capture(_) | Request::Fault(_) if is_real => {
                let reason = "a fabric on a real adapter has no faults and no capture";
                (Reply::Refused(reason.into()), None)
            }
            Request::Status => (Reply::Status(self.status().await), None),
            Request::Logbook => (Reply::Done, Some(self.shared.logbook.as_fd())),
            Request::Subnet => (Reply::Done, Some(self.shared.subnet.as_fd())),
            Request::Tap => (Reply::Done, Some(self.shared.tap.as_fd())),
            Request::Restart { service } => {
                (self.restart(&service).await.map_or_else(Reply::Refused, |()| Reply::Done), None)
            }
            Request::Capture(filter) => {
                let [file] = parcel::exactly(descriptors)?;
                return self.shared.recorder.start(file, filter, Some(socket));
            }
            Request::Fault(request) => {
                return self.faults.send((request, socket)).map_err(io::Error::other);
            }
            Request::Down => return self.endings.send(socket).map_err(io::Error::other),
        };
        parcel::send(socket, &reply, descriptor.as_slice())
    }

    /// Waits until every service is ready.
    pub(crate) async fn all_ready(&self) -> Result<(), String> {
        let mut waits = tokio::task::JoinSet::new();
        for (_, actor) in &self.services {
            waits.spawn(wait_for(actor.clone(), Message::AwaitReady));
        }
        while let Some(answer) = waits.join_next().await {
            answer.map_err(|error| error.to_string())??;
        }
        Ok(())
    }

    async fn status(&self) -> Status {
        let mut services = Vec::new();
        for (_, actor) in &self.services {
            services.extend(ractor::call!(actor, Message::Status));
        }
        let plan = &self.shared.plan;
        Status {
            pid: std::process::id(),
            seed: plan.settings.seed,
            isolated: plan.isolated,
            services,
        }
    }

    async fn restart(&self, service: &str) -> Result<(), String> {
        let Some((_, actor)) = self.services.iter().find(|(name, _)| *name == service) else {
            let names: Vec<_> = self.services.iter().map(|(name, _)| *name).collect();
            let (service, names) = (service.escape_debug(), names.join(", "));
            return Err(format!("there is no service `{service}`; the services are {names}"));
        };
        wait_for(actor.clone(), Message::Restart).await
    }
}

async fn wait_for(actor: ActorRef<Message>, request: fn(Waiter) -> Message) -> Result<(), String> {
    ractor::call!(actor, request).unwrap_or_else(|_| Err("the fabric is ending".to_owned()))
}
