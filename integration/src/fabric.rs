//! A private fabric that lasts as long as a test needs it.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::{
    Killer, Program, Running, SIMULATED_DEVICE, Sandbox, Signal, Words, device_under_test, signal,
    wait_for, wait_until,
};

#[derive(Clone, Debug, Deserialize)]
pub struct ServiceStatus {
    pub name: String,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub state: String,
}

#[derive(Deserialize)]
struct Status {
    pid: u32,
    services: Vec<ServiceStatus>,
}

/// One entry of `softib why --json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Explanation {
    pub severity: String,
    pub rule: String,
    pub host: Option<String>,
    pub process: Option<u32>,
    pub queue_pair: Option<u32>,
    pub work_request: Option<u64>,
    pub text: String,
    pub fix: Option<String>,
    pub count: u64,
}

impl Explanation {
    #[track_caller]
    pub fn mentions(&self, words: &str) -> &Self {
        assert!(self.text.contains(words), "{words:?} is not in {self:#?}");
        self
    }
}

/// Dereferences to its [`Sandbox`], for `write`, `compile` and `path`. When it is dropped, so are
/// all programs on it.
pub struct Fabric {
    address: Address,
    holder: Running,
}

/// The means to ask a fabric, also from another thread.
#[derive(Clone)]
pub(crate) struct Address {
    sandbox: Sandbox,
    directory: PathBuf,
}

impl Fabric {
    /// An unprivileged fabric with a network namespace of its own, for stock programs.
    #[track_caller]
    pub fn start(options: impl Words) -> Self {
        Self::start_in(Sandbox::new(), options)
    }

    /// As [`start`](Self::start), for options that name files which were written to `sandbox`.
    #[track_caller]
    pub fn start_in(sandbox: Sandbox, options: impl Words) -> Self {
        let holder = sandbox.softib("hold --isolate").args(options);
        Self::hold(sandbox, holder)
    }

    /// A fabric of the test's own user and network, which the test itself can attach to at
    /// [`directory`](Self::directory).
    #[track_caller]
    pub fn for_this_process(options: impl Words) -> Self {
        match device_under_test() {
            Some(device) => Self::on_device(&device, options),
            None => Self::as_own_user(["hold"], options),
        }
    }

    /// The same, with these lines as its configuration file.
    #[track_caller]
    pub fn configured(lines: &str) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("version = 1\n{lines}\n")).unwrap();
        Self::for_this_process(["--config", file.path().to_str().unwrap()])
    }

    /// As [`for_this_process`](Self::for_this_process), with `--device`.
    #[track_caller]
    pub fn on_device(device: &str, options: impl Words) -> Self {
        match device {
            SIMULATED_DEVICE => Self::on_simulated_device("", options),
            _ => Self::as_own_user(["hold", "--device", device], options),
        }
    }

    /// The same, on the adapter of another fabric, which has the `outer` options.
    #[track_caller]
    pub fn on_simulated_device(outer: &str, options: impl Words) -> Self {
        Self::as_own_user(
            format!("run {outer} -- softib hold --device {SIMULATED_DEVICE}"),
            options,
        )
    }

    #[track_caller]
    fn as_own_user(command: impl Words, options: impl Words) -> Self {
        let sandbox = Sandbox::as_own_user();
        let holder = sandbox.softib(command).args(options);
        Self::hold(sandbox, holder)
    }

    #[track_caller]
    fn hold(sandbox: Sandbox, holder: Program) -> Self {
        let mut holder = holder.spawn();
        // Warnings about the topology may come first, on standard error.
        wait_until("the fabric", || holder.stdout().contains('\n') || !holder.is_running());
        let directory = PathBuf::from(holder.stdout().trim_end());
        assert!(directory.is_absolute(), "the fabric did not start\n{}", holder.printed());
        Self { address: Address { sandbox, directory }, holder }
    }

    /// What `$SOFTIB_FABRIC` holds.
    pub fn directory(&self) -> &Path {
        &self.address.directory
    }

    /// `softib ARGUMENTS`, with this fabric as the current one.
    pub fn softib(&self, arguments: impl Words) -> Program {
        self.address.softib(arguments)
    }

    pub fn exec(&self, host: &str, command: impl Words) -> Program {
        self.softib(["exec", host, "--"]).args(command)
    }

    pub fn shell(&self, host: &str, script: &str) -> Program {
        self.exec(host, ["sh", "-ec", script])
    }

    /// Waits until something listens at `[HOST:]PORT`, on TCP or rdma_cm.
    #[track_caller]
    pub fn wait_for_listener(&self, place: &str) {
        self.softib(["wait", place]).succeeds();
    }

    pub fn supervisor_pid(&self) -> u32 {
        self.address.status().pid
    }

    pub fn services(&self) -> Vec<ServiceStatus> {
        self.address.status().services
    }

    pub fn service(&self, name: &str) -> ServiceStatus {
        self.address.service(name)
    }

    /// Kills a service's process and waits until its replacement is ready.
    pub fn kill(&self, service: &str) {
        self.address.kill(service);
    }

    /// Kills these services in turn, each time the last has recovered, until the killer is stopped.
    pub fn keep_killing(&self, services: &[&str]) -> Killer {
        Killer::start(self.address.clone(), services.words())
    }

    /// As [`keep_killing`](Self::keep_killing), with every service.
    pub fn keep_killing_all(&self) -> Killer {
        Killer::start(self.address.clone(), self.services().into_iter().map(|it| it.name).collect())
    }

    pub fn explanations(&self) -> Vec<Explanation> {
        self.softib("why --json").succeeds().json()
    }

    /// Waits for the first explanation under `rule`.
    #[track_caller]
    pub fn explanation(&self, rule: &str) -> Explanation {
        wait_for(&format!("an explanation under `{rule}`"), || {
            self.explanations().into_iter().find(|explanation| explanation.rule == rule)
        })
    }
}

impl Deref for Fabric {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.address.sandbox
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for question in ["status", "why"] {
                let mut answer = self.softib(question).spawn();
                answer.wait();
                eprintln!("softib {question}:\n{}{}", answer.stdout(), answer.stderr());
            }
            eprintln!("the servers said:\n{}", self.holder.stderr());
        }
        self.holder.wait();
    }
}

impl Address {
    fn softib(&self, arguments: impl Words) -> Program {
        let program = self.sandbox.softib(arguments);
        program.env("SOFTIB_FABRIC", &self.directory).env("SOFTIB_OWNER", &self.directory)
    }

    fn status(&self) -> Status {
        self.softib("status --json").succeeds().json()
    }

    fn service(&self, name: &str) -> ServiceStatus {
        let found = self.status().services.into_iter().find(|service| service.name == name);
        found.unwrap_or_else(|| panic!("there is no service `{name}`"))
    }

    pub(crate) fn kill(&self, name: &str) {
        let before = self.service(name);
        signal(before.pid.expect("the service has a process"), Signal::KILL);
        wait_until("the service to be replaced", || {
            let now = self.service(name);
            assert_ne!(now.state, "failed", "`{name}` did not recover");
            now.restarts > before.restarts && now.state == "ready"
        });
    }
}
