//! SoftIB against Linux's Soft-RoCE. `scripts/test-soft-roce` runs these beside their guest.

mod differential;
mod interoperation;

use std::sync::{Mutex, MutexGuard, PoisonError};

use softib_integration::{Program, Sandbox, Words};

/// The use of the guest and of the link to it, which one test has at a time.
struct Guest {
    sandbox: Sandbox,
    _turn: MutexGuard<'static, ()>,
}

impl Guest {
    fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        // The guest's namespace has only one user.
        Self { sandbox: Sandbox::as_own_user(), _turn }
    }

    fn run(&self, words: impl Words) -> Program {
        let console = std::env::var_os("GUEST_CONSOLE").expect("`scripts/guest` must run this");
        let caller = concat!(env!("CARGO_MANIFEST_DIR"), "/guest/bin/in-guest");
        self.sandbox.program([caller]).args(words).env("GUEST_CONSOLE", console)
    }
}
