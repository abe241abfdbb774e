//! The M_Key, which keeps other managers away from a port (IBA vol. 1, 14.2.4).

use softib_subnet::{Counter, Port};
use softib_wire::mad::Method;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const NANOSECONDS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Granted,
    /// The request is answered, but must not learn the key.
    KeyHidden,
    Refused,
}

/// When a port's protection lapses unless its manager shows the key first; zero if it will not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Lease(u64);

impl Lease {
    /// Judges a request that shows `key` to the end port `port`.
    pub fn admit(&mut self, port: Port<'_>, method: Method, key: u64, now: fn() -> u64) -> Access {
        if self.0 != 0 && now() >= self.0 {
            port.change_settings(|settings| settings.m_key_protect_bits = 0);
            self.0 = 0;
        }
        let settings = port.settings();
        if settings.m_key == 0 || settings.m_key == key {
            self.0 = 0;
            return Access::Granted;
        }
        match (method, settings.m_key_protect_bits) {
            (Method::GET, 0) => Access::Granted,
            (Method::GET, 1) => Access::KeyHidden,
            _ => {
                port.count(Counter::MKeyViolations, 1);
                if self.0 == 0 && settings.m_key_lease_period != 0 {
                    self.0 = now() + u64::from(settings.m_key_lease_period) * NANOSECONDS;
                }
                Access::Refused
            }
        }
    }
}
