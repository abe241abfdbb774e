//! When pages may be adopted.

use std::sync::LazyLock;

use crate::fabric;

/// Adoption copies, and so does `fork` afterwards.
const MOST_SAFE_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    Off,
    /// Only where the program cannot tell.
    Safe,
    Always,
}

impl Policy {
    pub fn current() -> Self {
        const VARIABLE: &str = "SOFTIB_ADOPT_PAGES";
        static CURRENT: LazyLock<Policy> = LazyLock::new(|| {
            let word =
                std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().to_lowercase();
            match word.trim() {
                "" | "safe" => Policy::Safe,
                "off" => Policy::Off,
                "always" => Policy::Always,
                _ => {
                    fabric::invalid_setting(VARIABLE, &word, "off, safe or always");
                    Policy::Off
                }
            }
        });
        *CURRENT
    }

    /// `bytes` counts all adopted memory, with the new pages.
    pub fn allows(self, bytes: usize) -> bool {
        match self {
            Self::Off => false,
            Self::Safe => bytes <= MOST_SAFE_BYTES && Status::read().lets_pages_move(),
            Self::Always => true,
        }
    }
}

/// The text of `/proc/thread-self/status`.
pub struct Status(String);

impl Status {
    pub fn read() -> Self {
        Self(
            String::from_utf8_lossy(&std::fs::read("/proc/thread-self/status").unwrap_or_default())
                .into_owned(),
        )
    }

    fn figure(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()
    }

    /// Whether the calling thread is the only one.
    pub fn is_alone(&self) -> bool {
        self.figure("Threads:") == Some("1")
    }

    /// Locked or pinned pages have been promised to stay where they are.
    fn lets_pages_move(&self) -> bool {
        self.is_alone() && self.is_zero("VmLck:") && !self.has_pinned_pages()
    }

    pub fn has_pinned_pages(&self) -> bool {
        !self.is_zero("VmPin:")
    }

    fn is_zero(&self, name: &str) -> bool {
        self.figure(name).is_none_or(|size| size == "0")
    }
}
