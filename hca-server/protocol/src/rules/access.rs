//! The rights that a region may have.

use super::require;
use crate::queues::Access;
use crate::{Features, Refusal};

/// The bits that an adapter ignores if it does not know them.
const OPTIONAL: Access = Access::from_bits_retain(0x3ff << 20);

/// Checks the access flags of a registration, and returns those that count.
pub fn region_access(features: Features, asked: Access) -> Result<Access, Refusal> {
    let invalid = |requirement| Err(Refusal::invalid("access", asked.bits(), requirement));
    if !(asked - Access::all() - OPTIONAL).is_empty() {
        return invalid("have only known flags");
    }
    if asked.lets_peers_write() && !asked.contains(Access::LOCAL_WRITE) {
        return invalid("have LOCAL_WRITE, to go with REMOTE_WRITE or REMOTE_ATOMIC");
    }
    if asked.contains(Access::ON_DEMAND) {
        require(features, Features::ON_DEMAND_PAGING)?;
    }
    Ok(asked & Access::all())
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn flags_are_checked_as_on_linux() {
        let check = |bits| {
            let checked = region_access(Features::empty(), Access::from_bits_retain(bits));
            checked.map(|access| access.bits()).map_err(|refusal| refusal.errno())
        };
        assert_eq!(check(0xf), Ok(0xf));
        assert_eq!(check(Access::REMOTE_READ.bits()), Ok(4));
        assert_eq!(check(Access::REMOTE_WRITE.bits()), Err(Errno::INVAL));
        assert_eq!(check(Access::REMOTE_ATOMIC.bits()), Err(Errno::INVAL));
        assert_eq!(check(1 << 15), Err(Errno::INVAL));
        assert_eq!(check(1 << 25 | 1), Ok(1));
        assert_eq!(check(Access::ON_DEMAND.bits()), Err(Errno::OPNOTSUPP));
    }
}
