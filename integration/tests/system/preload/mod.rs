//! Unchanged programs on the preload library.

mod adoption;
mod files;
mod middleware;
mod perftest;
mod processes;
pub mod pyverbs;
mod surroundings;
pub mod utilities;

use softib_integration::Sandbox;

/// Compiles one of `programs/` in a sandbox, and returns its path.
#[track_caller]
fn compile(sandbox: &Sandbox, name: &str, flags: &str) -> String {
    let source = |file: &str| {
        let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/preload/programs");
        std::fs::read_to_string(format!("{directory}/{file}")).unwrap()
    };
    sandbox.write("common.h", source("common.h"));
    sandbox.compile(name, &source(&format!("{name}.c")), flags)
}
