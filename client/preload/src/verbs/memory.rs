//! Changing a region, and prefetching one.

use std::ffi::{CStr, c_int};

use softib_sdk::protocol::queues::Piece;
use softib_sdk::protocol::{PrefetchRegions, RegionRange};

use super::{error_number, library_function, list, with_adapter};
use crate::abi::library::{ProtectionDomain, Region};
use crate::fabric::{OrErrno, invalid, unsupported};
use crate::hooks::set_errno;
use crate::{Errno, Result};

/// `ibv_advise_mr`. A prefetch is done when the call returns, whether or not that is asked for.
pub(super) unsafe extern "C" fn advise(
    domain: &ProtectionDomain,
    advice: u32,
    flags: u32,
    first: *const Piece,
    count: u32,
) -> c_int {
    const FOR_WRITING: u32 = 1;
    const WITHOUT_FAULTS: u32 = 2;
    const WAIT: u32 = 1;
    let range = |piece: &Piece| RegionRange {
        key: piece.key,
        iova: piece.address,
        length: piece.length.into(),
    };
    // SAFETY: the program passes its domain and its list.
    error_number(unsafe {
        with_adapter(domain.context, |verbs| {
            if advice > WITHOUT_FAULTS {
                return Err(unsupported(format_args!("advice {advice}")));
            }
            if flags & !WAIT != 0 {
                return Err(invalid("flags", flags));
            }
            let ranges = list(first, count as usize).iter().map(range).collect();
            let (domain, for_writing) = (verbs.domain(domain.handle)?, advice == FOR_WRITING);
            verbs.context.call(PrefetchRegions { domain, ranges, for_writing }).or_errno()
        })
    })
}

const CHANGE_MEMORY: u32 = 1;
const CHANGE_DOMAIN: u32 = 1 << 1;
const CHANGE_ACCESS: u32 = 1 << 2;

/// `ibv_rereg_mr_err_code`.
const BAD_INPUT: c_int = -1;
const COMMAND_FAILED: c_int = -4;

/// The provider's slot for this verb is in a private table, so it is replaced by name.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_rereg_mr(
    region: &mut Region,
    flags: u32,
    domain: *mut ProtectionDomain,
    address: u64,
    length: u64,
    access: u32,
) -> c_int {
    let changes = |bit: u32| flags & bit != 0;
    if flags & !(CHANGE_MEMORY | CHANGE_DOMAIN | CHANGE_ACCESS) != 0
        || changes(CHANGE_MEMORY) && (address == 0 || length == 0)
        || changes(CHANGE_DOMAIN) && domain.is_null()
        || !changes(CHANGE_ACCESS) && access != 0
    {
        set_errno(Errno::INVAL);
        return BAD_INPUT;
    }
    let (domain, range) = (
        changes(CHANGE_DOMAIN).then_some(domain),
        changes(CHANGE_MEMORY).then_some((address, length)),
    );
    // SAFETY: the region and the domain are the program's.
    match unsafe { reregister(region, domain, range, changes(CHANGE_ACCESS).then_some(access)) } {
        Ok(()) => 0,
        Err(errno) => {
            set_errno(errno);
            COMMAND_FAILED
        }
    }
}

unsafe fn reregister(
    region: &mut Region,
    domain: Option<*mut ProtectionDomain>,
    range: Option<(u64, u64)>,
    access: Option<u32>,
) -> Result<()> {
    // SAFETY: as for `ibv_rereg_mr`.
    unsafe {
        let new_domain = domain.map(|domain| (*domain).handle);
        let changed = with_adapter(region.context, |verbs| {
            verbs.reregister_region(region.handle, new_domain, range, access)
        })?;
        (region.lkey, region.rkey) = (changed.local_key, changed.remote_key);
        region.pd = domain.unwrap_or(region.pd);
        if let Some((address, length)) = range {
            count_for_fork(c"ibv_dontfork_range", address, length);
            count_for_fork(c"ibv_dofork_range", region.addr, region.length);
            (region.addr, region.length) = (address, length);
        }
    }
    Ok(())
}

/// After `ibv_fork_init`, libibverbs counts the regions over each page.
unsafe fn count_for_fork(function: &CStr, address: u64, length: u64) {
    // SAFETY: both functions have this signature.
    unsafe {
        library_function::<unsafe extern "C" fn(u64, u64) -> c_int>(function)
            .map(|count| count(address, length))
    };
}
