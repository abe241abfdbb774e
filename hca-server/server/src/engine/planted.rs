//! Bugs that the fault-injection runner must find. Only `scripts/planted-bugs` builds them in.

const ARE_BUILT_IN: bool = option_env!("SOFTIB_BUILD_BUGS").is_some();

/// Whether the server is to have this bug. In an ordinary build that is never so.
#[inline]
pub fn has_bug(name: &str) -> bool {
    ARE_BUILT_IN && std::env::var_os("SOFTIB_BUG").is_some_and(|chosen| chosen == name)
}
