//! Takes from a server all that its job does not need, before it sees its first request.

use std::collections::BTreeMap;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope, path_beneath_rules,
};
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// What a server touches besides its descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Nothing,
    /// Landlock forbids this to every process that it confines, so such a server has only seccomp.
    ClientMemory,
    /// What `ClientMemory` becomes in a fabric that is bound to a real address.
    ClientMemoryAndUdp,
    /// What rdma-core needs: to read files, to open [`DEVICES`], and netlink and Unix sockets.
    RealAdapter,
}

const DEVICES: &str = "/dev/infiniband";

/// For the number of processors, and for a backtrace.
const READABLE: [&str; 4] =
    ["/proc/self", "/proc/self/exe", "/sys/devices/system/cpu", "/sys/fs/cgroup"];

#[rustfmt::skip]
const CALLS_OF_EVERY_SERVER: &[c_long] = &[
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_memfd_create, SYS_ftruncate,
    SYS_fallocate, SYS_membarrier,
    // Descriptors that it has.
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_lseek, SYS_close, SYS_dup,
    SYS_dup3, SYS_fcntl, SYS_fstat, SYS_fstatfs, SYS_newfstatat, SYS_statx, SYS_readlinkat,
    // Channels.
    SYS_socketpair, SYS_sendmsg, SYS_recvmsg, SYS_sendto, SYS_recvfrom, SYS_getsockopt, SYS_setsockopt,
    SYS_shutdown, SYS_pipe2, SYS_eventfd2,
    // Waiting.
    SYS_futex, SYS_ppoll, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
    SYS_timerfd_create, SYS_timerfd_settime, SYS_nanosleep, SYS_clock_nanosleep, SYS_clock_gettime,
    SYS_restart_syscall, SYS_sched_yield,
    // Its own threads.
    SYS_set_robust_list, SYS_rseq, SYS_sigaltstack, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,
    SYS_sched_getaffinity, SYS_getcpu, SYS_prctl, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid,
    SYS_getrandom, SYS_getrusage, SYS_exit, SYS_exit_group,
    #[cfg(target_arch = "x86_64")] SYS_poll,
    #[cfg(target_arch = "x86_64")] SYS_epoll_wait,
];

const CALLS_FOR_CLIENT_MEMORY: &[c_long] =
    &[SYS_process_vm_readv, SYS_process_vm_writev, SYS_sched_setaffinity, SYS_mincore];

const CALLS_FOR_UDP: &[c_long] =
    &[SYS_bind, SYS_getsockname, SYS_recvmmsg, SYS_sendmmsg, SYS_uname];

#[rustfmt::skip]
const CALLS_FOR_RDMA_CORE: &[c_long] = &[
    SYS_bind, SYS_connect, SYS_getsockname, SYS_getdents64, SYS_faccessat, SYS_faccessat2, SYS_getcwd,
    SYS_prlimit64, SYS_uname, SYS_sysinfo, SYS_sched_setaffinity,
    #[cfg(target_arch = "x86_64")] SYS_access,
    #[cfg(target_arch = "x86_64")] SYS_readlink,
];

/// Confines the calling thread and those that it will start. Returns what could not be applied.
pub(crate) fn confine(reach: Reach) -> Vec<String> {
    let landlock = match reach {
        Reach::Nothing => restrict_files(&READABLE, AccessFs::ReadFile.into(), &[]),
        Reach::RealAdapter => {
            restrict_files(&["/"], AccessFs::ReadFile | AccessFs::ReadDir, &[DEVICES])
        }
        Reach::ClientMemory | Reach::ClientMemoryAndUdp => Ok(()),
    };
    let outcomes = [("Landlock", landlock), ("seccomp", restrict_calls(reach))];
    outcomes
        .into_iter()
        .filter_map(|(name, outcome)| Some(format!("{name} ({})", outcome.err()?)))
        .collect()
}

fn restrict_files(readable: &[&str], reading: BitFlags<AccessFs>, devices: &[&str]) -> Outcome {
    let abi = ABI::V6;
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(abi))?
        .handle_access(AccessNet::from_all(abi))?
        .scope(Scope::from_all(abi))?
        .create()?
        .add_rules(path_beneath_rules(readable, reading))?
        .add_rules(path_beneath_rules(devices, AccessFs::WriteFile | AccessFs::IoctlDev))?
        .restrict_self()?;
    if status.ruleset == RulesetStatus::NotEnforced {
        Err("the kernel does not offer it".into())
    } else {
        Ok(())
    }
}

fn restrict_calls(reach: Reach) -> Outcome {
    let special = match reach {
        Reach::Nothing => &[],
        Reach::ClientMemory | Reach::ClientMemoryAndUdp => CALLS_FOR_CLIENT_MEMORY,
        Reach::RealAdapter => CALLS_FOR_RDMA_CORE,
    };
    let mut rules: BTreeMap<_, _> =
        CALLS_OF_EVERY_SERVER.iter().chain(special).map(|&call| (call, vec![])).collect();
    let only_if = |argument, comparison, value| -> Result<_, seccompiler::BackendError> {
        let condition =
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value)?;
        Ok(vec![SeccompRule::new(vec![condition])?])
    };
    let (thread, writing) = (CLONE_THREAD as u64, (O_ACCMODE | O_CREAT | O_TRUNC) as u64);
    rules.insert(SYS_clone, only_if(0, SeccompCmpOp::MaskedEq(thread), thread)?);
    rules.insert(SYS_openat, only_if(2, SeccompCmpOp::MaskedEq(writing), 0)?);
    for signalling in [SYS_kill, SYS_tgkill] {
        rules.insert(signalling, only_if(0, SeccompCmpOp::Eq, std::process::id().into())?);
    }
    rules.insert(SYS_ioctl, only_if(1, SeccompCmpOp::Ne, TIOCSTI as _)?);
    if reach == Reach::ClientMemoryAndUdp {
        let udp = |family: c_int| {
            let family =
                SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, family as u64)?;
            let kind = SeccompCmpOp::MaskedEq(!(SOCK_CLOEXEC | SOCK_NONBLOCK) as u32 as u64);
            SeccompRule::new(vec![
                family,
                SeccompCondition::new(1, SeccompCmpArgLen::Dword, kind, SOCK_DGRAM as u64)?,
            ])
        };
        rules.insert(SYS_socket, vec![udp(AF_INET)?, udp(AF_INET6)?]);
        rules.extend(CALLS_FOR_UDP.iter().map(|&call| (call, vec![])));
    }
    if reach == Reach::RealAdapter {
        let creating = (O_CREAT | O_TRUNC) as u64;
        rules.insert(SYS_openat, only_if(2, SeccompCmpOp::MaskedEq(creating), 0)?);
        #[cfg(target_arch = "x86_64")]
        rules.insert(SYS_open, only_if(1, SeccompCmpOp::MaskedEq(creating), 0)?);
        let family = |family: c_int| only_if(0, SeccompCmpOp::Eq, family as u64);
        rules.insert(SYS_socket, [family(AF_NETLINK)?, family(AF_UNIX)?].concat());
    }
    // Libraries fall back from a call that does not exist: glibc from `clone3` to `clone`, say.
    let refusal = SeccompAction::Errno(ENOSYS as u32);
    let filter = SeccompFilter::new(
        rules,
        refusal,
        SeccompAction::Allow,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::ErrorKind;
    use std::process::{Command, Stdio};
    use std::thread;

    use rustix::process::{Pid, test_kill_process};

    use super::{Reach, confine};

    /// Runs `attempt` on a confined thread, and tells it whether Landlock is in force.
    fn confined(reach: Reach, attempt: impl FnOnce(bool) + Send + 'static) {
        let confined = thread::spawn(move || {
            let lacking = confine(reach);
            assert!(!lacking.iter().any(|it| it.starts_with("seccomp")), "{lacking:?}");
            attempt(lacking.is_empty() && reach != Reach::ClientMemory);
        });
        confined.join().unwrap();
    }

    #[test]
    fn no_server_can_use_the_network_start_a_program_or_write_a_file() {
        for reach in [Reach::Nothing, Reach::ClientMemory] {
            confined(reach, |_| {
                let refusals = [
                    std::net::UdpSocket::bind("127.0.0.1:0").map(drop),
                    Command::new("true").status().map(drop),
                    File::options().write(true).open("/dev/null").map(drop),
                ];
                assert_eq!(refusals.map(|it| it.unwrap_err().kind()), [ErrorKind::Unsupported; 3]);
                assert_eq!(thread::spawn(|| 7).join().unwrap(), 7);
            });
        }
    }

    #[test]
    fn no_server_can_signal_another_process_or_use_tcp() {
        for reach in [Reach::Nothing, Reach::ClientMemory, Reach::ClientMemoryAndUdp] {
            let mut other = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
            let pid = Pid::from_child(&other);
            confined(reach, move |_| {
                assert_eq!(test_kill_process(pid), Err(rustix::io::Errno::NOSYS));
                let refusal = std::net::TcpListener::bind("127.0.0.1:0").unwrap_err();
                assert_eq!(refusal.kind(), ErrorKind::Unsupported);
            });
            other.wait().unwrap();
        }
    }

    #[test]
    fn a_real_adapter_s_server_reads_files_but_makes_none_and_has_no_network() {
        confined(Reach::RealAdapter, |landlock| {
            assert!(std::fs::read_dir("/sys/class").is_ok());
            assert_eq!(File::options().write(true).open("/dev/null").is_err(), landlock);
            let refusals = [
                std::net::UdpSocket::bind("127.0.0.1:0").map(drop),
                Command::new("true").status().map(drop),
                File::create("/dev/null").map(drop),
            ];
            assert_eq!(refusals.map(|it| it.unwrap_err().kind()), [ErrorKind::Unsupported; 3]);
        });
    }

    #[test]
    fn files_are_unreadable_exactly_where_landlock_is_said_to_be_in_force() {
        for reach in [Reach::Nothing, Reach::ClientMemory] {
            confined(reach, |landlock| {
                assert_eq!(File::open("/dev/null").is_err(), landlock);
                assert!(File::open("/proc/self/status").is_ok());
            });
        }
    }
}
