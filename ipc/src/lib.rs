//! Channels, capabilities and state that outlives a process.
