//! The MAD server: management datagrams and the nodes' agents.
