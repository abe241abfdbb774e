//! Reads, checks and draws topology files.
