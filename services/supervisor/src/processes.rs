//! What `/proc` says about processes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, str};

use rustix::process::{Pid, Signal};
use softib_runtime::Settings;

const TIME_TO_LOAD: Duration = Duration::from_secs(2);

/// A command that starts this binary again, even if its file has been replaced since.
pub fn this_program() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("softib").env_remove("LD_PRELOAD").env_remove(crate::OWNER_VARIABLE);
    command
}

/// The same, for a process of a fabric. A real adapter's libraries must find there what they found
/// for the user, who may have preloaded something for them.
pub(crate) fn this_program_in(settings: &Settings) -> Command {
    let mut command = this_program();
    let preloaded = std::env::var_os("LD_PRELOAD").filter(|_| settings.real_adapter.is_some());
    command.envs(preloaded.map(|libraries| ("LD_PRELOAD", libraries)));
    command
}

/// One thread, as the scheduler sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    /// `R` runnable, `S` asleep, `T` stopped, `t` held by a debugger, `Z` dead, and others.
    pub(crate) state: char,
    pub(crate) parent: u32,
    pub(crate) cpu_time: Duration,
    /// It has memory, but `exec` has not yet noted where its code starts.
    pub(crate) is_loading: bool,
}

impl Stat {
    pub(crate) fn of_main_thread(pid: u32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/task/{pid}/stat")).ok()?)
    }

    fn parse(line: &[u8]) -> Option<Self> {
        // The name, in brackets, can hold anything.
        let after_name = line.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let ticks = number(11)? + number(12)?;
        Some(Self {
            state: fields.first()?.chars().next()?,
            parent: number(1)?.try_into().ok()?,
            cpu_time: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
            is_loading: number(20).is_some_and(|bytes| bytes > 0) && number(23) == Some(0),
        })
    }
}

/// Nothing, if `/proc` is that of another PID namespace: its numbers would name strangers.
fn all() -> impl Iterator<Item = u32> {
    let is_ours = fs::read_link("/proc/self")
        .is_ok_and(|it| it.as_os_str() == &*std::process::id().to_string());
    let entries = fs::read_dir("/proc").into_iter().filter(move |_| is_ours).flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn children_by_parent() -> HashMap<u32, Vec<u32>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for (pid, stat) in all().filter_map(|pid| Some((pid, Stat::of_main_thread(pid)?))) {
        children.entry(stat.parent).or_default().push(pid);
    }
    children
}

pub fn children(parent: u32) -> Vec<u32> {
    children_by_parent().remove(&parent).unwrap_or_default()
}

/// `root` and all that descend from it.
pub fn family(root: u32) -> Vec<u32> {
    let mut children = children_by_parent();
    let mut family = vec![root];
    let mut visited = 0;
    while let Some(member) = family.get(visited) {
        family.extend(children.remove(member).unwrap_or_default());
        visited += 1;
    }
    family
}

/// The processes that were started with `variable` set to `value`.
pub(crate) fn with_variable(variable: &str, value: &OsStr) -> Vec<u32> {
    let wanted = [variable.as_bytes(), b"=", value.as_bytes()].concat();
    let has_it = |pid: &u32| {
        environment(*pid)
            .is_some_and(|environment| environment.split(|&byte| byte == 0).any(|it| it == wanted))
    };
    all().filter(has_it).collect()
}

/// An `exec` cuts a reading short, and shows nothing until it has finished, so that is waited for.
fn environment(pid: u32) -> Option<Vec<u8>> {
    let read = || fs::read(format!("/proc/{pid}/environ")).ok();
    let deadline = Instant::now() + TIME_TO_LOAD;
    loop {
        let environment = read()?;
        let is_settled = !Stat::of_main_thread(pid)?.is_loading && read()? == environment;
        if is_settled || Instant::now() > deadline {
            return Some(environment);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn id(pid: u32) -> Option<Pid> {
    Pid::from_raw(pid.try_into().ok()?)
}

/// Says whether the signal was sent.
pub fn signal(pid: u32, signal: Signal) -> bool {
    id(pid).is_some_and(|pid| rustix::process::kill_process(pid, signal).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_brackets_and_spaces() {
        let stat = Stat::parse(b"7 (a) R 1 (\xff) T 42 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0").unwrap();
        assert_eq!(
            stat,
            Stat { state: 'T', parent: 42, cpu_time: Duration::ZERO, is_loading: false }
        );
    }

    #[test]
    fn a_child_is_found_by_descent_and_by_its_variable() {
        let mark = std::process::id().to_string();
        let mut child = Command::new("sleep").arg("600").env("SOFTIB_MARK", &mark).spawn().unwrap();
        let descended = family(std::process::id()).contains(&child.id());
        // The kernel shows the new environment only once `exec` has finished.
        let marked = (0..60_000).any(|_| {
            std::thread::sleep(Duration::from_millis(1));
            with_variable("SOFTIB_MARK", mark.as_ref()) == [child.id()]
        });
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(descended && marked);
    }
}
