//! The choices that a connection leaves open.

use crate::ProtectionDomain;

#[derive(Clone, Debug)]
pub struct Options {
    /// For the peer: at most 56 bytes when connecting, and 196 when accepting.
    pub private_data: Vec<u8>,
    /// The longest message that this end sends or receives. A longer one ends the connection.
    pub message_bytes: usize,
    /// How many messages can wait to be received before the peer's sends wait.
    pub receives: u32,
    /// Lets connections share registered memory. By default each has a domain of its own.
    pub domain: Option<ProtectionDomain>,
}

impl Default for Options {
    fn default() -> Self {
        Self { private_data: Vec::new(), message_bytes: 64 << 10, receives: 16, domain: None }
    }
}
