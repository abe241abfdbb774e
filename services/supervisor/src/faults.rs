//! The thread that injects faults. It may wait for a server, which the supervisor's own must not.

use std::error::Error;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use ractor::ActorRef;
use softib_faults::{Injector, Surroundings};
use softib_ipc::memory::clock;
use softib_ipc::parcel;
use softib_runtime::fault::FaultRequest;
use softib_subnet::Subnet;
use softib_tap::Tap;

use crate::service::Message;
use crate::supervise::Shared;

/// A request, and the socket to answer it on.
pub(crate) type Errand = (FaultRequest, OwnedFd);

pub(crate) fn start(
    shared: &Shared,
    services: Vec<(&'static str, ActorRef<Message>)>,
) -> Result<Sender<Errand>, Box<dyn Error>> {
    let injector = Injector::new(Surroundings {
        subnet: Subnet::open(shared.subnet.try_clone()?)?,
        tap: Tap::open(&shared.tap)?,
        logbook: shared.logbook.clone(),
        location: shared.plan.location(),
        seed: shared.plan.settings.seed,
        services: services.iter().map(|(name, _)| *name).collect(),
        signal: Box::new(move |service, signal| {
            for (_, actor) in services.iter().filter(|(name, _)| *name == service) {
                let (sent, done) = mpsc::channel();
                let _the_fabric_is_ending = actor.cast(Message::Signal(signal, sent));
                let _ = done.recv();
            }
        }),
    });
    let (sender, errands) = mpsc::channel();
    thread::Builder::new().name("faults".into()).spawn(move || run(injector, &errands))?;
    Ok(sender)
}

fn run(mut injector: Injector, errands: &Receiver<Errand>) {
    loop {
        match errands.recv_timeout(injector.poll_timeout().map_or(Duration::MAX, clock::until)) {
            Ok((request, socket)) => {
                let reply = injector.handle_request(request, clock::now());
                let _the_asker_has_gone = parcel::send(socket, &reply, &[]);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        injector.handle_timeout(clock::now());
    }
}
