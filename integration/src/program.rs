//! Running a program under a deadline, and judging what it did.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{DEADLINE, Sandbox, poll};

/// Arguments: a string is split at white space; the items of a list are taken as they are.
pub trait Words {
    fn words(self) -> Vec<String>;
}

impl Words for &str {
    fn words(self) -> Vec<String> {
        self.split_whitespace().map(str::to_owned).collect()
    }
}

impl Words for &String {
    fn words(self) -> Vec<String> {
        self.as_str().words()
    }
}

impl Words for String {
    fn words(self) -> Vec<String> {
        self.as_str().words()
    }
}

impl<T: AsRef<str>> Words for &[T] {
    fn words(self) -> Vec<String> {
        self.iter().map(|word| word.as_ref().to_owned()).collect()
    }
}

impl<T: AsRef<str>, const N: usize> Words for [T; N] {
    fn words(self) -> Vec<String> {
        self.as_slice().words()
    }
}

/// A program that has not been started yet.
#[must_use]
pub struct Program {
    command: Command,
    sandbox: Sandbox,
    deadline: Duration,
}

impl Program {
    pub(crate) fn new(command: Command, sandbox: Sandbox) -> Self {
        Self { command, sandbox, deadline: DEADLINE }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn args(mut self, arguments: impl Words) -> Self {
        self.command.args(arguments.words());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// For a program that needs longer than [`DEADLINE`].
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Its standard input stays open until it is waited for.
    pub fn spawn(mut self) -> Running {
        let (stdout, stderr) = (Transcript::new(), Transcript::new());
        let words: Vec<_> = self.command.get_args().skip(1).map(OsStr::to_string_lossy).collect();
        let name = words.join(" ");
        let command =
            self.command.stdin(Stdio::piped()).stdout(stdout.writer()).stderr(stderr.writer());
        let child =
            command.spawn().unwrap_or_else(|error| panic!("cannot start `{name}`: {error}"));
        Running { name, child, stdout, stderr, deadline: self.deadline, _sandbox: self.sandbox }
    }

    #[track_caller]
    pub fn finish(self) -> Output {
        self.spawn().finish()
    }

    #[track_caller]
    pub fn succeeds(self) -> Output {
        self.spawn().succeeds()
    }

    #[track_caller]
    pub fn fails(self) -> Output {
        self.spawn().fails()
    }
}

/// Dropping it kills the program and its process group.
pub struct Running {
    name: String,
    child: Child,
    stdout: Transcript,
    stderr: Transcript,
    deadline: Duration,
    _sandbox: Sandbox,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            crate::signal(self.pid(), signal);
        }
    }

    /// As a terminal does.
    pub fn signal_group(&mut self, signal: Signal) {
        if self.is_running() {
            let _ = kill_process_group(Pid::from_child(&self.child), signal);
        }
    }

    /// Writes to its standard input.
    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits until `text` is on its standard output or error. A C program has to flush for that.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        let printed = poll(self.deadline, || {
            let running = self.is_running();
            let printed = self.stdout().contains(text) || self.stderr().contains(text);
            (printed || !running).then_some(printed)
        });
        assert!(
            printed == Some(true),
            "`{}` did not print {text:?}\n{}",
            self.name,
            self.printed()
        );
    }

    /// Closes its standard input and waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        let Some(status) = self.wait() else {
            let printed = self.last_words();
            panic!("`{}` still runs after {:?}\n{printed}", self.name, self.deadline);
        };
        Output { name: self.name.clone(), status, stdout: self.stdout(), stderr: self.stderr() }
    }

    #[track_caller]
    pub fn succeeds(self) -> Output {
        let output = self.finish();
        assert!(output.status.success(), "{output}");
        output
    }

    #[track_caller]
    pub fn fails(self) -> Output {
        let output = self.finish();
        assert!(!output.status.success(), "a failure was expected, but {output}");
        output
    }

    pub(crate) fn wait(&mut self) -> Option<ExitStatus> {
        drop(self.child.stdin.take());
        poll(self.deadline, || self.child.try_wait().unwrap())
    }

    pub(crate) fn printed(&self) -> String {
        layout(&self.stdout(), &self.stderr())
    }

    /// `softib run` answers `SIGTERM` with its explanations.
    fn last_words(&mut self) -> String {
        self.signal(Signal::TERM);
        poll(Duration::from_secs(10), || self.child.try_wait().unwrap());
        self.printed()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() && self.is_running() {
            let printed = self.last_words();
            eprintln!("`{}` was still running\n{printed}", self.name);
        }
        self.signal_group(Signal::KILL);
        let _ = self.child.wait();
    }
}

/// A file, unlike a pipe, never blocks its writer and can be read at any time.
struct Transcript(File);

impl Transcript {
    fn new() -> Self {
        let file = tempfile::tempfile().unwrap();
        fcntl_setfl(&file, OFlags::APPEND).unwrap();
        Self(file)
    }

    fn writer(&self) -> File {
        self.0.try_clone().unwrap()
    }

    fn text(&self) -> String {
        let mut bytes = vec![0; self.0.metadata().unwrap().len() as usize];
        self.0.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// What a program did. Displays as a full account, for assertions' messages.
pub struct Output {
    name: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts that `text` is on standard output.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "{text:?} is not on standard output: {self}");
        self
    }

    /// Asserts that `text` is on standard error.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "{text:?} is not on standard error: {self}");
        self
    }

    #[track_caller]
    pub fn json<T: serde::de::DeserializeOwned>(&self) -> T {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("{error}: {self}"),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "`{}` ended with {}\n{}",
            self.name,
            self.status,
            layout(&self.stdout, &self.stderr)
        )
    }
}

fn layout(stdout: &str, stderr: &str) -> String {
    const MOST_BYTES: usize = 16 << 10;
    let end = |text: &str| {
        text[text.ceil_char_boundary(text.len().saturating_sub(MOST_BYTES))..].to_owned()
    };
    format!("--- standard output\n{}--- standard error\n{}---", end(stdout), end(stderr))
}
