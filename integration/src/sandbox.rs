//! A directory and a user for one test's programs.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tempfile::TempDir;

use crate::{Program, Words};

const NOBODY: u32 = 65534;
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin";
const PASSED_ON: [&str; 2] = ["RUST_BACKTRACE", "SOFTIB_LOG"];
/// The prefix of an rdma-core that programs are to use instead of the system's.
const OTHER_RDMA_CORE: &str = "SOFTIB_TEST_RDMA_CORE";

/// The binary that is under test.
pub fn softib_binary() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let found =
        test.ancestors().skip(1).take(2).map(|it| it.join("softib")).find(|it| it.is_file());
    found.expect("`softib` is not built; `scripts/test` builds it")
}

/// The programs' working and home directory, which also holds their fabrics. It is removed once
/// the last clone has gone.
#[derive(Clone)]
pub struct Sandbox {
    directory: Arc<TempDir>,
    binaries: Arc<TempDir>,
    user: Option<u32>,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Sandbox {
    /// Its programs are unprivileged.
    pub fn new() -> Self {
        Self::for_user(rustix::process::geteuid().is_root().then_some(NOBODY))
    }

    /// Its programs run as the test's own user.
    pub fn as_own_user() -> Self {
        Self::for_user(None)
    }

    fn for_user(user: Option<u32>) -> Self {
        let directory = Arc::new(public_directory());
        chown(directory.path(), user, user).unwrap();
        // An emulated guest takes seconds to copy the binary, which the test's own user can reach.
        let is_linked = user.is_none() && crate::device_under_test().is_some();
        Self {
            directory,
            binaries: if is_linked { linked_binaries() } else { staged_binaries() },
            user,
        }
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }

    /// Makes a file that programs can read and write, by its name or by the path that is returned.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::write(&path, content).unwrap();
        chown(&path, self.user, self.user).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Makes a file that can be run. Were this process to write it, another test's `fork` could
    /// keep it busy.
    #[track_caller]
    pub fn write_program(&self, name: &str, content: impl AsRef<[u8]>) {
        let draft = self.write(&format!("{name}.draft"), content);
        self.program(["install", "-m", "755", &draft, name]).succeeds();
    }

    /// Compiles a C program, with flags such as `-libverbs`, and returns its path.
    #[track_caller]
    pub fn compile(&self, name: &str, source: &str, flags: impl Words) -> String {
        let source = self.write(&format!("{name}.c"), source);
        self.program(["cc", "-Wall", "-o", name, &source]).args(flags).succeeds();
        self.path(name).to_str().unwrap().to_owned()
    }

    pub fn softib(&self, arguments: impl Words) -> Program {
        self.program("softib").args(arguments)
    }

    /// A program in a clean environment, with default signal actions and `softib` on its path.
    pub fn program(&self, words: impl Words) -> Program {
        let mut command = Command::new("/usr/bin/env");
        command
            .arg("--default-signal")
            .current_dir(self.directory())
            .process_group(0)
            .env_clear()
            .env("PATH", format!("{}:{SYSTEM_PATH}", self.binaries.path().display()))
            .envs(["HOME", "TMPDIR", "XDG_RUNTIME_DIR"].map(|name| (name, self.directory())))
            .envs(PASSED_ON.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        if let Ok(prefix) = std::env::var(OTHER_RDMA_CORE) {
            let path = format!("{}:{prefix}/bin:{SYSTEM_PATH}", self.binaries.path().display());
            command.env("PATH", path).env("LD_LIBRARY_PATH", format!("{prefix}/lib"));
        }
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        Program::new(command, self.clone()).args(words)
    }
}

fn public_directory() -> TempDir {
    let directory = TempDir::with_prefix_in("softib-test-", "/tmp").unwrap();
    fs::set_permissions(directory.path(), Permissions::from_mode(0o755)).unwrap();
    directory
}

fn linked_binaries() -> Arc<TempDir> {
    let directory = public_directory();
    symlink(softib_binary(), directory.path().join("softib")).unwrap();
    Arc::new(directory)
}

/// A copy of the binary that `nobody` can reach wherever the checkout is, shared by the tests that
/// are running.
fn staged_binaries() -> Arc<TempDir> {
    static STAGE: Mutex<Weak<TempDir>> = Mutex::new(Weak::new());
    let mut stage = STAGE.lock().unwrap_or_else(PoisonError::into_inner);
    stage.upgrade().unwrap_or_else(|| {
        let directory = Arc::new(public_directory());
        // Were this process to write the file, another test's `fork` could keep it busy.
        let mut install = Command::new("install");
        install.args(["-m", "755"]).arg(softib_binary()).arg(directory.path());
        assert!(install.status().unwrap().success(), "{install:?} failed");
        *stage = Arc::downgrade(&directory);
        directory
    })
}
