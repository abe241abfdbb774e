//! What `scripts/fuzz` runs. Each [`Target`] has a program in `targets/`, and a test that its seeds
//! are accepted, so that it cannot silently stop reaching the code that it is for.

mod calls;
mod fabric;
mod files;
mod mads;
mod packets;
mod rings;

use std::path::Path;

pub use calls::{CmCalls, DaplCalls, HcaCalls, MadCalls};
pub use files::{Configurations, FaultPlans, Profiles, Topologies};
pub use mads::{Mads, Smps};
pub use packets::{CmMessages, Packets};
pub use rings::RingEntries;

/// A way in for untrusted bytes. One value serves all inputs of a process.
pub trait Target {
    fn start() -> Self;

    /// Right inputs, for the fuzzer to start from.
    fn seeds(&self) -> Vec<Vec<u8>>;

    /// Tells whether the input was accepted. A panic on any thread is a finding.
    fn run(&self, input: &[u8]) -> bool;
}

/// Adds the target's seeds to the directory that `$SOFTIB_FUZZ_CORPUS` names, if it is set.
pub fn sow(target: &impl Target) {
    let Some(corpus) = std::env::var_os("SOFTIB_FUZZ_CORPUS") else { return };
    for (number, seed) in target.seeds().iter().enumerate() {
        let path = Path::new(&corpus).join(format!("seed-{number}"));
        std::fs::write(path, seed).expect("the corpus is a writable directory");
    }
}

/// The whole of a target's program.
#[macro_export]
macro_rules! fuzz {
    ($target:ty) => {
        use $crate::Target;

        static TARGET: std::sync::LazyLock<$target> = std::sync::LazyLock::new(Target::start);

        libfuzzer_sys::fuzz_target!(init: $crate::sow(&*TARGET), |input: &[u8]| {
            TARGET.run(input);
        });
    };
}
