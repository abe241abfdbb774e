//! Checks of the machine.
#![allow(unsafe_code)]

use std::path::PathBuf;
use std::process::Stdio;
use std::{fs, io};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::{Resource, getrlimit};
use softib_runtime::Location;
use softib_supervisor::processes;

use super::Finding;

type Check = fn() -> Finding;

pub(super) const CHECKS: &[(&str, Check)] = &[
    ("directory", || directory(&Location::current())),
    ("fabric", fabric),
    ("rdma-core", rdma_core),
    ("ptrace", ptrace),
    ("copying", copying),
    ("isolation", isolation),
    ("descriptors", descriptors),
];

const OLDEST_TRIED_RDMA_CORE: u32 = 44;
const AMPLE_DESCRIPTORS: u64 = 16_384;

pub(super) fn directory(location: &Location) -> Finding {
    let parent = location.directory().parent().unwrap_or(location.directory());
    let advice = "with XDG_RUNTIME_DIR or SOFTIB_FABRIC, choose a writable place on a mount that allows execution";
    match statvfs(parent) {
        Ok(mount) if mount.f_flag.contains(StatVfsMountFlags::NOEXEC) => Finding::problem(
            format!("{} is mounted noexec, so no library loads from it", parent.display()),
            advice,
        ),
        Ok(_) => Finding::ok(format!("fabrics live in {}", parent.display())),
        Err(error) => Finding::problem(format!("{}: {error}", parent.display()), advice),
    }
}

/// Runs `true` on a private fabric; fails with what that says.
fn trial(options: &[&str]) -> Result<(), String> {
    let mut run = processes::this_program();
    let output = run.arg("run").args(options).args(["--", "true"]).stdin(Stdio::null()).output();
    let output = output.map_err(|error| error.to_string())?;
    let complaint = String::from_utf8_lossy(&output.stderr)
        .lines()
        .last()
        .unwrap_or_default()
        .replace("softib: ", "");
    if output.status.success() { Ok(()) } else { Err(complaint) }
}

fn fabric() -> Finding {
    match trial(&[]) {
        Ok(()) => Finding::ok("a private fabric starts and ends"),
        Err(complaint) => Finding::problem(
            complaint,
            "SoftIB needs Linux 5.6 or later, /proc, and a seccomp profile that allows memfd_create and pidfd_open",
        ),
    }
}

fn isolation() -> Finding {
    match trial(&["--isolate"]) {
        Ok(()) => Finding::ok("--isolate works"),
        Err(_) => Finding::warning(
            "--isolate fails, so fabrics that run at once need different TCP ports",
            "allow user namespaces: on Ubuntu, sysctl kernel.apparmor_restrict_unprivileged_userns=0; in Docker, \
             a seccomp profile that allows unshare",
        ),
    }
}

/// The files of the system's library directories whose names begin with `prefix`.
fn system_libraries(subdirectory: &str, prefix: &str) -> Vec<String> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let directories = [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"];
    let entries = directories
        .into_iter()
        .flat_map(|it| fs::read_dir(PathBuf::from(it).join(subdirectory)))
        .flatten();
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| name.starts_with(prefix)).collect()
}

pub(super) fn rdma_core() -> Finding {
    let install = "install ibverbs-providers (Debian, Ubuntu) or libibverbs (Fedora, RHEL)";
    // As in libibverbs.so.1.14.44.0.
    let release = |name: &String| name.split('.').nth(4)?.parse::<u32>().ok();
    let libraries = system_libraries("", "libibverbs.so.1");
    match libraries.iter().find_map(release) {
        _ if libraries.is_empty() => Finding::warning(
            "the system has no libibverbs; only programs that bring their own will run",
            install,
        ),
        _ if system_libraries("libibverbs", "librxe").is_empty() => Finding::problem(
            "libibverbs lacks its rxe provider, so programs will find no device",
            install,
        ),
        Some(release @ OLDEST_TRIED_RDMA_CORE..) => {
            Finding::ok(format!("release {release}, with the rxe provider"))
        }
        _ => Finding::warning(
            "this libibverbs is of an old or unknown release",
            "if programs find no device, use rdma-core 44 or later",
        ),
    }
}

fn ptrace() -> Finding {
    match fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default().trim() {
        scope @ ("2" | "3") => Finding::warning(
            format!(
                "kernel.yama.ptrace_scope is {scope}, so programs' memory is reached the slow way"
            ),
            "for full speed, set it to 1",
        ),
        _ => Finding::ok("the adapter may reach the memory of the programs that ask it to"),
    }
}

fn copying() -> Finding {
    let (mut source, mut destination) = (1u8, 0u8);
    let [from, to] = [&raw mut source, &raw mut destination]
        .map(|it| libc::iovec { iov_base: it.cast(), iov_len: 1 });
    // SAFETY: each vector names one live byte of this process.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) };
    if copied == 1 {
        return Finding::ok("process_vm_readv works");
    }
    Finding::warning(
        format!(
            "process_vm_readv fails ({}), so programs' memory is reached the slow way",
            io::Error::last_os_error()
        ),
        "for full speed, allow process_vm_readv and process_vm_writev in the container's seccomp profile",
    )
}

fn descriptors() -> Finding {
    match getrlimit(Resource::Nofile).maximum {
        Some(limit @ ..AMPLE_DESCRIPTORS) => Finding::warning(
            format!("the hard limit is {limit}, and each open adapter takes about ten"),
            "for large jobs, raise it: ulimit -Hn, or docker run --ulimit nofile=65536",
        ),
        Some(limit) => Finding::ok(format!("the hard limit is {limit}")),
        None => Finding::ok("there is no limit"),
    }
}
