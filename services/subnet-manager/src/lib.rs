//! The built-in subnet manager and administrator.
