//! The actor that keeps one service running.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::time::Instant;

use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};

use softib_ipc::parcel;
use softib_runtime::control::{ServiceState, ServiceStatus};
use softib_runtime::{Explanation, Handover, Severity};

use tokio::io::unix::AsyncFd;

use crate::SERVE_COMMAND;
use crate::policy::{CHECK_INTERVAL, Death, Deaths, Stall, Watchdog};
use crate::processes::{self, Stat};
use crate::readiness::readable;
use crate::supervise::Shared;

/// Told once the service is ready, or why it never will be.
pub(crate) type Waiter = RpcReplyPort<Result<(), String>>;

pub(crate) enum Message {
    /// The process with this ID announced that it is ready.
    Announced(u32),
    Exited,
    Check,
    AwaitReady(Waiter),
    Restart(Waiter),
    /// An injected fault. The sender is dropped once the signal has been sent.
    Signal(Signal, std::sync::mpsc::Sender<()>),
    Status(RpcReplyPort<ServiceStatus>),
}

pub(crate) struct ServiceActor {
    pub(crate) name: &'static str,
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct State {
    /// The running process, or why there will be none again.
    process: Result<Process, String>,
    restarts: u32,
    deaths: Deaths,
    has_been_ready: bool,
    waiters: Vec<Waiter>,
}

struct Process {
    child: Child,
    started: Instant,
    ready: bool,
    watchdog: Watchdog,
    /// Set once the supervisor has killed it.
    killed: Option<Reason>,
}

#[derive(Clone, Copy)]
enum Reason {
    Requested,
    Stalled(Stall),
}

impl Actor for ServiceActor {
    type Msg = Message;
    type State = State;
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        (): (),
    ) -> Result<State, ActorProcessingErr> {
        let process = Ok(self.spawn(&myself, 0)?);
        myself.send_interval(CHECK_INTERVAL, || Message::Check);
        let (deaths, waiters) = Default::default();
        Ok(State { process, restarts: 0, deaths, has_been_ready: false, waiters })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match (message, &mut state.process) {
            (Message::Announced(pid), Ok(process)) if pid == process.child.id() => {
                process.ready = true;
                state.has_been_ready = true;
            }
            (Message::Exited, Ok(process)) => {
                let status = process.child.wait()?;
                let ending = process.ending(status);
                self.replace(&myself, state, ending);
            }
            (Message::Check, Ok(process)) => self.check(process),
            (Message::Signal(Signal::KILL, _sent), Ok(process)) => process.kill(Reason::Requested),
            (Message::Signal(signal, _sent), Ok(process)) => {
                processes::signal(process.child.id(), signal);
            }
            (Message::Restart(waiter), Ok(process)) => {
                process.kill(Reason::Requested);
                state.waiters.push(waiter);
            }
            (Message::AwaitReady(waiter) | Message::Restart(waiter), _) => {
                state.waiters.push(waiter)
            }
            (Message::Status(reply), _) => drop(reply.send(state.status(self.name))),
            (Message::Announced(_) | Message::Exited | Message::Check | Message::Signal(..), _) => {
            }
        }
        state.answer_waiters();
        Ok(())
    }

    async fn post_stop(
        &self,
        _: ActorRef<Message>,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        if let Ok(process) = &mut state.process {
            process.kill(Reason::Requested);
            process.child.wait()?;
        }
        Ok(())
    }
}

impl ServiceActor {
    fn spawn(&self, myself: &ActorRef<Message>, restarts: u32) -> io::Result<Process> {
        let shared = &self.shared;
        let (socket, far_end) = parcel::socket_pair()?;
        let link = shared.broker().start(self.name).map_err(io::Error::other)?;
        let handover = Handover {
            settings: &shared.plan.settings,
            location: &shared.plan.location(),

            subnet: shared.subnet.as_fd(),
            logbook: &shared.logbook,
            tap: shared.tap.as_fd(),
            link: link.as_fd(),
            restarts,
        };
        handover.send(&socket)?;
        let child = processes::this_program_in(&shared.plan.settings)
            .args([SERVE_COMMAND, self.name])
            .stdin(far_end)
            .spawn()?;
        shared.broker().set_process(self.name, child.id());
        let pidfd = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
        tokio::spawn(follow(myself.clone(), child.id(), readable(socket)?, readable(pidfd)?));
        let watchdog = Watchdog::default();
        Ok(Process { child, started: Instant::now(), ready: false, watchdog, killed: None })
    }

    fn replace(
        &self,
        myself: &ActorRef<Message>,
        state: &mut State,
        (death, how): (Death, String),
    ) {
        let event = format!("the {} server {how}", self.name);
        state.process = if death.crashed && !state.has_been_ready {
            Err(format!("{event} while starting"))
        } else if state.deaths.allow_restart_after(death) {
            state.restarts += 1;
            self.spawn(myself, state.restarts)
                .map_err(|error| format!("{event}, and cannot be started again: {error}"))
        } else {
            Err(format!("{event}; it keeps dying, so it is not started again"))
        };
        self.shared.logbook.record(match &state.process {
            Ok(_) => Explanation::new("service-restarted", format!("{event}, and was replaced"))
                .severity(Severity::Warning),
            Err(reason) => {
                self.shared.broker().retire(self.name);
                Explanation::new("service-failed", reason)
                    .fix("start a new fabric; the server's last words are on standard error, or in `log` in a lasting fabric's directory")
            }
        });
    }

    fn check(&self, process: &mut Process) {
        let mut broker = self.shared.broker();
        let stall = Stat::of_main_thread(process.child.id())
            .and_then(|thread| process.watchdog.check(broker.turns(self.name), thread));
        match stall {
            Some(stall) => process.kill(Reason::Stalled(stall)),
            None => broker.ping(self.name),
        }
    }
}

impl State {
    fn status(&self, name: &str) -> ServiceStatus {
        let state = match &self.process {
            Ok(process) if process.is_serving() => ServiceState::Ready,
            Ok(_) => ServiceState::Starting,
            Err(_) => ServiceState::Failed,
        };
        let pid = self.process.as_ref().ok().map(|process| process.child.id());
        ServiceStatus { name: name.to_owned(), pid, restarts: self.restarts, state }
    }

    fn answer_waiters(&mut self) {
        let answer = match &self.process {
            Ok(process) if process.is_serving() => Ok(()),
            Ok(_) => return,
            Err(reason) => Err(reason.clone()),
        };
        self.waiters.drain(..).for_each(|waiter| drop(waiter.send(answer.clone())));
    }
}

impl Process {
    fn is_serving(&self) -> bool {
        self.ready && self.killed.is_none()
    }

    fn kill(&mut self, reason: Reason) {
        self.killed.get_or_insert(reason);
        let _ = self.child.kill();
    }

    /// How it died, for the policy and in words.
    fn ending(&self, status: ExitStatus) -> (Death, String) {
        let from_outside =
            [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP].map(Signal::as_raw);
        let (crashed, how) = match (self.killed, status.signal()) {
            (Some(Reason::Requested), _) => (false, "was ended on request".to_owned()),
            (Some(Reason::Stalled(stall)), _) => (stall != Stall::Stopped, stall.to_string()),
            (None, Some(signal)) => (!from_outside.contains(&signal), format!("died ({status})")),
            (None, None) => (true, format!("ended ({status})")),
        };
        (Death { crashed, was_ready: self.ready, age: self.started.elapsed() }, how)
    }
}

/// Tells the actor when a process is ready and when the last of its threads has ended.
async fn follow(
    actor: ActorRef<Message>,
    pid: u32,
    socket: AsyncFd<OwnedFd>,
    pidfd: AsyncFd<OwnedFd>,
) {
    if socket.readable().await.is_ok() && parcel::receive::<bool>(socket.get_ref()).is_ok() {
        let _ = actor.cast(Message::Announced(pid));
    }
    let _ = pidfd.readable().await;
    let _ = actor.cast(Message::Exited);
}
