//! Checks of a program that is to load SoftIB's library.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::PT_INTERP;
use elf::endian::AnyEndian;
use elf::file::Class;
use rustix::fs::{Access, Mode, access, getxattr};
use rustix::process::{getgid, getuid};

use super::{Finding, Verdict, machine};

pub(super) fn examine(name: &OsStr) -> Finding {
    match locate(name) {
        Some(path) => examine_file(&path),
        None => Finding::problem(
            format!("`{}` is not found", name.display()),
            "install it, or give its path",
        ),
    }
}

pub(super) fn locate(name: &OsStr) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(name.into()).filter(is_program);
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join(name))
        .find(is_program)
}

pub(super) fn examine_file(path: &Path) -> Finding {
    let name = path.display();
    if gains_privileges(path) {
        let text =
            format!("{name} is setuid, setgid or has capabilities, so it ignores LD_PRELOAD");
        return Finding::problem(text, "run a plain copy of it");
    }
    let Some(mut program) =
        File::open(path).ok().and_then(|file| ElfStream::<AnyEndian, _>::open_stream(file).ok())
    else {
        return Finding::ok(format!("{name} is no ELF program; check the programs that it starts"));
    };
    if program.ehdr.class != Class::ELF64 {
        return Finding::problem(format!("{name} is a 32-bit program"), "build it for 64 bits");
    }
    if !program.segments().iter().any(|segment| segment.p_type == PT_INTERP) {
        let text = format!("{name} is linked statically, so it ignores LD_PRELOAD");
        return Finding::problem(text, "link it dynamically, unless it uses SoftIB's SDK");
    }
    if path.starts_with("/usr") && uses_verbs(&mut program).unwrap_or(false) {
        let finding = machine::rdma_core();
        if finding.verdict == Verdict::Problem {
            return finding;
        }
    }
    Finding::ok(format!("{name} can load SoftIB's library"))
}

fn gains_privileges(path: &Path) -> bool {
    let Ok(file) = path.metadata() else { return false };
    let mode = Mode::from_bits_truncate(file.mode());
    mode.contains(Mode::SUID) && file.uid() != getuid().as_raw()
        || mode.contains(Mode::SGID) && file.gid() != getgid().as_raw()
        || !getuid().is_root() && getxattr(path, "security.capability", &mut [0u8; 64]).is_ok()
}

fn uses_verbs(program: &mut ElfStream<AnyEndian, File>) -> Option<bool> {
    let header = *program.section_header_by_name(".dynstr").ok()??;
    let (names, _) = program.section_data(&header).ok()?;
    Some(
        names
            .split(|&byte| byte == 0)
            .any(|name| name.starts_with(b"libibverbs.so") || name.starts_with(b"librdmacm.so")),
    )
}
