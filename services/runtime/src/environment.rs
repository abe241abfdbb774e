//! The variables that `softib run` and `softib exec` give to programs.

/// The directory of the current fabric. See [`Location`](crate::Location).
pub const FABRIC: &str = "SOFTIB_FABRIC";

/// The name of the host that the program runs on. See [`Hosts::current`](crate::Hosts::current).
pub const HOST: &str = "SOFTIB_HOST";

/// The path of the `softib` binary that started the program.
pub const PROGRAM: &str = "SOFTIB";
