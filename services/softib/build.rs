//! Builds the client libraries and embeds them, because `cargo install` delivers only executables.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Each library's package and file.
const LIBRARIES: &[(&str, &str)] =
    &[("softib-preload", "libsoftib_preload.so"), ("softib-dat", "libsoftib_dat.so")];

/// Names a directory with libraries that are already built, which saves the nested build.
const PREBUILT: &str = "SOFTIB_CLIENT_LIBRARIES";

/// The folders whose code can end up in a library.
const SOURCES: &[&str] = &[
    "Cargo.lock",
    "Cargo.toml",
    "client",
    "cm-server/protocol",
    "dapl-server/protocol",
    "hca-server/protocol",
    "hca-server/subnet",
    "hca-server/tap",
    "ipc",
    "mad-server/protocol",
    "services/runtime",
    "wire",
];

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let entries: Vec<_> = if env::var_os("CLIPPY_ARGS").is_some() {
        Vec::new()
    } else {
        let directory = env::var_os(PREBUILT)
            .filter(|it| !it.is_empty())
            .map_or_else(|| build(&out), PathBuf::from);
        let entry = |(_, file): &(_, &str)| {
            format!("({file:?}, include_bytes!({:?}))", directory.join(file))
        };
        LIBRARIES.iter().map(entry).collect()
    };
    fs::write(out.join("libraries.rs"), format!("&[{}]", entries.join(", ")))
        .expect("OUT_DIR is writable");
}

/// Returns the directory that holds the libraries.
fn build(out: &Path) -> PathBuf {
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    for source in SOURCES.iter().map(|source| workspace.join(source)).filter(|it| it.exists()) {
        println!("cargo::rerun-if-changed={}", source.display());
    }
    let (target, profile, nested) = (variable("TARGET"), variable("PROFILE"), out.join("nested"));
    let status = Command::new(variable("CARGO"))
        .current_dir(workspace)
        .args(["build", "--locked", "--target", &target, "--target-dir"])
        .arg(&nested)
        .args((profile == "release").then_some("--release"))
        .args(LIBRARIES.iter().flat_map(|(package, _)| ["--package", package]))
        .env("CARGO_BUILD_BUILD_DIR", &nested)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .status()
        .expect("cargo can be started");
    assert!(status.success(), "the client libraries did not build");
    nested.join(target).join(profile)
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}
