//! Calls that name this host, or look a host up. Names outside the fabric go to the resolver.

use std::cell::UnsafeCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::net::Ipv4Addr;
use std::ptr;

use libc::{AF_INET, addrinfo, hostent, sockaddr_in, socklen_t};
use softib_sdk::Host;

use super::{as_system_call, c_string};
use crate::user_memory::UserAddress;
use crate::{Errno, Result, fabric, network};

type Text = *const c_char;

intercept! {
    fn [gethostname](name: *mut c_char, room: usize) -> c_int =
        this_host().map(|host| copy_name(host, name, room));
    fn [__gethostname_chk](name: *mut c_char, room: usize, most: usize) -> c_int =
        this_host().filter(|_| room <= most).map(|host| copy_name(host, name, room));
    fn [gethostbyname](name: Text) -> *mut hostent = named(name, AF_INET).map(thread_entry);
    fn [gethostbyname2](name: Text, family: c_int) -> *mut hostent = named(name, family).map(thread_entry);
    fn [gethostbyaddr](address: *const c_void, length: socklen_t, family: c_int) -> *mut hostent =
        addressed(address, family).map(thread_entry);
    fn [gethostbyname_r](
        name: Text, entry: *mut hostent, buffer: *mut u8, room: usize, found: *mut *mut hostent,
        error: *mut c_int
    ) -> c_int = named(name, AF_INET).map(|host| Ok(fill_entry(&host, entry, buffer, room, found, error)));
    fn [gethostbyname2_r](
        name: Text, family: c_int, entry: *mut hostent, buffer: *mut u8, room: usize,
        found: *mut *mut hostent, error: *mut c_int
    ) -> c_int = named(name, family).map(|host| Ok(fill_entry(&host, entry, buffer, room, found, error)));
    fn [gethostbyaddr_r](
        address: *const c_void, length: socklen_t, family: c_int, entry: *mut hostent, buffer: *mut u8,
        room: usize, found: *mut *mut hostent, error: *mut c_int
    ) -> c_int = addressed(address, family).map(|host| Ok(fill_entry(&host, entry, buffer, room, found, error)));
}

wrap! {
    fn [uname](system: *mut libc::utsname) -> c_int = |next| {
        let result = next(system);
        if let Some(host) = this_host().filter(|_| result == 0) {
            let name = &mut (*system).nodename;
            _ = copy_name(host, name.as_mut_ptr(), name.len());
        }
        result
    };
    fn [getaddrinfo](name: Text, service: Text, hints: *const addrinfo, found: *mut *mut addrinfo) -> c_int =
        |next| {
            let mut wanted = hints.as_ref().copied().unwrap_or(std::mem::zeroed());
            match named(name, AF_INET).filter(|_| wanted.ai_flags & libc::AI_NUMERICHOST == 0) {
                // `rdma_cm` has IPv6, even where the machine has not.
                None if c_string(name).is_some_and(|name| name.contains(&b':')) => {
                    wanted.ai_flags &= !libc::AI_ADDRCONFIG;
                    next(name, service, &wanted, found)
                }
                None => next(name, service, hints, found),
                Some(host) => {
                    // The resolver does not count a loopback address as a configured one.
                    wanted.ai_flags &= !libc::AI_ADDRCONFIG;
                    let result = next(text(host.address()).as_ptr(), service, &wanted, found);
                    if result == 0 {
                        set_canonical_name(&mut **found, &host);
                    }
                    result
                }
            }
        };
    fn [getnameinfo](
        address: *const sockaddr_in, length: socklen_t, name: *mut c_char, room: socklen_t,
        service: *mut c_char, service_room: socklen_t, flags: c_int
    ) -> c_int = |next| {
        let wants_name = !name.is_null() && room > 0 && flags & libc::NI_NUMERICHOST == 0;
        let is_whole = !address.is_null() && length as usize >= size_of::<sockaddr_in>();
        let look_up = || addressed((&raw const (*address).sin_addr).cast(), (*address).sin_family.into());
        match (wants_name && is_whole).then(look_up).flatten() {
            None => next(address, length, name, room, service, service_room, flags),
            Some(host) if copy_name(&host, name, room as usize).is_err() => libc::EAI_OVERFLOW,
            Some(_) if service.is_null() => 0,
            Some(_) => {
                next(address, length, ptr::null_mut(), 0, service, service_room, flags & !libc::NI_NAMEREQD)
            }
        }
    };
}

pub(super) fn this_host() -> Option<&'static Host> {
    as_system_call(fabric::host).ok()
}

fn text(value: impl ToString) -> CString {
    CString::new(value.to_string()).unwrap_or_default()
}

/// # Safety
/// `name` is null or a C string.
unsafe fn named(name: Text, family: c_int) -> Option<Host> {
    // SAFETY: the caller's promise.
    let name = unsafe { c_string(name) }.filter(|_| family == AF_INET)?;
    as_system_call(|| network::host_named(name)).ok()
}

fn addressed(address: *const c_void, family: c_int) -> Option<Host> {
    let look_up = || network::host_at(Ipv4Addr::from_octets(UserAddress::of(address).read()?));
    (family == AF_INET).then(|| as_system_call(look_up).ok()).flatten()
}

fn copy_name(host: &Host, output: *mut c_char, room: usize) -> Result<c_int> {
    let name = text(host.name());
    let bytes = name.as_bytes_with_nul();
    if bytes.len() > room {
        return Err(Errno::NAMETOOLONG);
    }
    UserAddress::of(output).write(bytes).map(|()| 0)
}

/// # Safety
/// `entry` comes from `getaddrinfo`, which allocates the name with `malloc`.
unsafe fn set_canonical_name(entry: &mut addrinfo, host: &Host) {
    if !entry.ai_canonname.is_null() {
        // SAFETY: the caller's promise; `freeaddrinfo` frees the new name.
        unsafe {
            libc::free(entry.ai_canonname.cast());
            entry.ai_canonname = libc::strdup(text(host.name()).as_ptr());
        }
    }
}

/// What a `hostent` points to.
#[repr(C)]
struct EntryData {
    /// Its end also serves as the empty list of aliases.
    addresses: [*mut c_char; 2],
    address: [u8; 4],
    name: [c_char; 256],
}

impl EntryData {
    fn describe(&mut self, host: &Host) -> hostent {
        self.address = host.address().octets();
        self.addresses = [self.address.as_mut_ptr().cast(), ptr::null_mut()];
        _ = copy_name(host, self.name.as_mut_ptr(), self.name.len());
        hostent {
            h_name: self.name.as_mut_ptr(),
            h_aliases: &raw mut self.addresses[1],
            h_addrtype: AF_INET,
            h_length: 4,
            h_addr_list: self.addresses.as_mut_ptr(),
        }
    }
}

/// An entry that lasts until the thread's next look-up.
fn thread_entry(host: Host) -> Result<*mut hostent> {
    thread_local! {
        // SAFETY: both are made of integers and raw pointers.
        static ENTRY: UnsafeCell<(hostent, EntryData)> = const { unsafe { std::mem::zeroed() } };
    }
    // SAFETY: only this function refers to it, and it is not re-entered.
    let (entry, data) = unsafe { &mut *ENTRY.with(UnsafeCell::get) };
    *entry = data.describe(&host);
    Ok(entry)
}

/// # Safety
/// The pointers are as `gethostbyname_r` wants them.
unsafe fn fill_entry(
    host: &Host,
    entry: *mut hostent,
    buffer: *mut u8,
    room: usize,
    found: *mut *mut hostent,
    error: *mut c_int,
) -> c_int {
    const SEE_ERRNO: c_int = -1;
    let padding = buffer.align_offset(align_of::<EntryData>());
    // SAFETY: the caller's promise; the data is aligned and fits the buffer.
    unsafe {
        if padding + size_of::<EntryData>() > room {
            (*found, *error) = (ptr::null_mut(), SEE_ERRNO);
            super::set_errno(Errno::RANGE);
            return libc::ERANGE;
        }
        let data = buffer.add(padding).cast::<EntryData>();
        data.write_bytes(0, 1);
        (*entry, *found, *error) = ((*data).describe(host), entry, 0);
    }
    0
}
