//! The provider library that libdat2 loads: a thin translation of DAT 2.0 onto [`softib_sdk::dat`].
//!
//! | module | its job |
//! |---|---|
//! | `registry` | the two exported functions, which register a provider and take it back |
//! | `table` | the provider's table of functions |
//! | `calls` | those functions, by kind of object |
//! | `handles` | what the program's handles point to |
//! | `events` | the SDK's events as `DAT_EVENT`s |
//! | `pointers`, `variadic` | the caller's arguments, which are trusted as far as C requires |

mod calls;
mod events;
mod handles;
mod pointers;
mod registry;
mod table;
mod variadic;

use softib_ipc::lock;
use softib_sdk::dat::{Error, Refusal, Result};
use softib_sdk::{Explanation, Host};

/// `DAT_RETURN`.
type Code = u32;

#[inline]
fn code(call: impl FnOnce() -> Result<()>) -> Code {
    call().map_or_else(|error| error.status().code(), |()| 0)
}

/// Explains a refusal that neither the SDK nor the server sees.
#[cold]
fn refuse(refusal: Refusal) -> Error {
    static HOST: std::sync::OnceLock<Option<Host>> = std::sync::OnceLock::new();
    if let Some(host) = HOST.get_or_init(|| Host::current().ok()) {
        host.explain(Explanation::new(refusal.rule(), &refusal).fix(refusal.fix()));
    }
    refusal.into()
}
