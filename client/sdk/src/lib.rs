//! Safe Rust for SoftIB: verbs, management datagrams and connections.
