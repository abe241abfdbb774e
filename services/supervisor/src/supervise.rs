//! The supervisor's process, from the plan to the last file removed.

use std::error::Error;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ractor::Actor;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use softib_ipc::broker::Broker;
use softib_ipc::{lock, parcel};
use softib_runtime::control::Reply;
use softib_runtime::{Hosts, Location, Logbook, Outcome};
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::capture::Recorder;
use crate::control::Control;
use crate::directory::{self, Directory};
use crate::plan::Report;
use crate::readiness::readable;
use crate::service::ServiceActor;
use crate::{Blueprint, Lifetime, OWNER_VARIABLE, Plan, processes};

/// Enough for the largest subnet on a busy machine.
const TIME_TO_START: Duration = Duration::from_secs(600);

/// What all services have in common.
pub(crate) struct Shared {
    pub(crate) plan: Plan,
    pub(crate) subnet: OwnedFd,
    pub(crate) logbook: Logbook,
    pub(crate) tap: OwnedFd,
    pub(crate) recorder: Arc<Recorder>,
    broker: Mutex<Broker>,
}

impl Shared {
    pub(crate) fn broker(&self) -> MutexGuard<'_, Broker> {
        lock(&self.broker)
    }
}

/// Runs the fabric that [`Fabric::start`](crate::Fabric::start) describes on standard input.
pub fn supervise(blueprint: &Blueprint) -> Outcome {
    let lifeline = std::io::stdin().as_fd().try_clone_to_owned()?;
    rustix::thread::set_name(c"softib-fabric")?;
    if let Err(error) = run(blueprint, &lifeline) {
        parcel::send(&lifeline, &Report::Failed(error.to_string()), &[])?;
    }
    Ok(())
}

fn run(blueprint: &Blueprint, lifeline: &OwnedFd) -> Outcome {
    let (plan, mut descriptors): (Plan, _) = parcel::receive(lifeline)?;
    let capture = plan.capture.clone().and_then(|filter| Some((descriptors.pop()?, filter)));
    let [subnet] = parcel::exactly(descriptors)?;
    crate::logging::start()?;
    let (location, lifetime) = (plan.location(), plan.lifetime);
    let hosts = (blueprint.hosts)(subnet.as_fd())?.sharing(plan.settings.real_adapter.as_ref());
    let directory = furnish(blueprint, &plan, &hosts)?;
    std::env::set_current_dir("/")?;
    allow_many_descriptors();

    let names: Vec<_> =
        blueprint.services_of(&plan.settings).iter().map(|service| service.name).collect();
    let broker = Mutex::new(Broker::bind(
        &location.broker_socket(),
        hosts.iter().len().try_into()?,
        &names,
    )?);
    let tap = softib_tap::Tap::create_file(plan.settings.seed)?;
    let logbook = Logbook::create()?;
    let recorder = Recorder::new(softib_tap::Tap::open(&tap)?, plan.settings.link, logbook.clone());
    capture.map(|(file, filter)| recorder.start(file, filter, None)).transpose()?;
    let shared =
        Arc::new(Shared { plan, subnet, tap, logbook, recorder: recorder.clone(), broker });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ending = runtime.block_on(run_services(blueprint, shared, lifeline));
    recorder.finish();
    let ending = ending?;

    if lifetime == Lifetime::Lasting || matches!(ending, Ending::Abandoned) {
        kill_owned_processes(&location);
    }
    drop(directory);
    if let Ending::Requested(socket) = ending {
        let _ = parcel::send(socket, &Reply::Done, &[]);
    }
    Ok(())
}

fn furnish(blueprint: &Blueprint, plan: &Plan, hosts: &Hosts) -> Result<Directory, Box<dyn Error>> {
    let location = plan.location();
    let directory = Directory::claim(&location)?;
    directory.write(location.hosts_file(), hosts.to_string().as_bytes())?;
    if plan.settings.real_adapter.is_none() {
        blueprint.files.iter().try_for_each(|(name, content)| directory.write(name, content))?;
    }
    if plan.lifetime == Lifetime::Lasting {
        rustix::stdio::dup2_stderr(File::create(location.directory().join("log"))?)?;
    }
    Ok(directory)
}

/// Each client costs the supervisor and the servers a few descriptors.
fn allow_many_descriptors() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

enum Ending {
    /// By `softib down`, which waits on this socket.
    Requested(OwnedFd),
    Signalled,
    /// The process that started the fabric has finished with it, or is dead.
    Abandoned,
}

async fn run_services(
    blueprint: &Blueprint,
    shared: Arc<Shared>,
    lifeline: &OwnedFd,
) -> Result<Ending, Box<dyn Error>> {
    let listener = readable(parcel::listen(&shared.plan.location().control_socket())?)?;
    let (endings, mut requested) = mpsc::unbounded_channel();
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // A lasting fabric outlives its terminal.
    let _hangups = signal(SignalKind::hangup())?;

    let introductions = readable(shared.broker().as_fd().try_clone_to_owned()?)?;
    tokio::spawn(drive_broker(shared.clone(), introductions));

    // All start at once: the broker holds a call until its server is there.
    let mut services = Vec::new();
    for service in blueprint.services_of(&shared.plan.settings) {
        let actor = ServiceActor { name: service.name, shared: shared.clone() };
        services.push((service.name, Actor::spawn(None, actor, ()).await?.0));
    }
    let faults = crate::faults::start(&shared, services.clone())?;
    let control = Arc::new(Control { shared, services, endings, faults });
    tokio::spawn(control.clone().serve(listener));

    let ending = tokio::select! {
        outcome = serve_owner(&control, lifeline) => outcome.map(|()| Ending::Abandoned),
        Some(socket) = requested.recv() => Ok(Ending::Requested(socket)),
        _ = terminate.recv() => Ok(Ending::Signalled),
        _ = interrupt.recv() => Ok(Ending::Signalled),
    };
    // Callers go before those whom they call, so that none complains of a missing server.
    for (_, actor) in control.services.iter().rev() {
        let _ = actor.stop_and_wait(None, None).await;
    }
    ending
}

async fn drive_broker(shared: Arc<Shared>, work: AsyncFd<OwnedFd>) {
    while let Ok(mut readiness) = work.readable().await {
        readiness.clear_ready();
        shared.broker().turn();
    }
}

/// Tells the fabric's owner when it is up. Returns when the owner's leaving ends the fabric.
async fn serve_owner(control: &Control, lifeline: &OwnedFd) -> Outcome {
    let owner = readable(lifeline.try_clone()?)?;
    tokio::select! {
        ready = tokio::time::timeout(TIME_TO_START, control.all_ready()) => {
            ready.map_err(|_| format!("the fabric did not come up within {TIME_TO_START:?}"))??;
        }
        _ = owner.readable() => return Ok(()),
    }
    if parcel::send(lifeline, &Report::Up, &[]).is_err() {
        return Ok(());
    }
    directory::sweep();
    if control.shared.plan.lifetime == Lifetime::Lasting {
        std::future::pending::<()>().await;
    }
    let _ = owner.readable().await;
    Ok(())
}

/// These are the commands of an owner that was killed, or a lasting fabric's web server. They may
/// fork while we look.
fn kill_owned_processes(location: &Location) {
    loop {
        let owned = processes::with_variable(OWNER_VARIABLE, location.directory().as_os_str());
        if owned.into_iter().filter(|&pid| processes::signal(pid, Signal::KILL)).count() == 0 {
            break;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
