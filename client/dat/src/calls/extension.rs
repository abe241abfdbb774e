//! `dat_extension_op`: the InfiniBand extensions.
#![allow(unsafe_code)]

use std::ffi::c_char;

use softib_sdk::dat::{Refusal, Result, Segment, Transfer};

use super::adapter;
use super::attributes::{AdapterAttributes, ProviderAttributes};
use super::transfer::post;
use crate::handles::Handle;
use crate::pointers::{In, Out};
use crate::variadic::Arguments;
use crate::{Code, code, refuse};

/// `DAT_IB_OP`.
const FETCH_AND_ADD: i32 = 0;
const COMPARE_AND_SWAP: i32 = 1;
const WRITE_WITH_IMMEDIATE: i32 = 2;
const OPEN_TO_QUERY: i32 = 0x1000;
const CLOSE_AFTER_QUERY: i32 = 0x2000;

pub extern "C" fn dispatch(handle: Handle, operation: i32, arguments: &mut Arguments) -> Code {
    if operation == CLOSE_AFTER_QUERY {
        return adapter::close(handle, 0);
    }
    // SAFETY: the header's macro for each operation passes the arguments that are read for it.
    code(|| unsafe {
        match operation {
            FETCH_AND_ADD => {
                let add = arguments.next();
                atomic(handle, arguments, |target| Transfer::FetchAndAdd { target, add })
            }
            COMPARE_AND_SWAP => {
                let (compare, swap) = (arguments.next(), arguments.next());
                atomic(handle, arguments, |target| Transfer::CompareAndSwap {
                    target,
                    compare,
                    swap,
                })
            }
            WRITE_WITH_IMMEDIATE => {
                let (count, local, cookie): (_, In<Segment>, _) =
                    (arguments.next(), arguments.next(), arguments.next());
                let transfer = Transfer::WriteWithImmediate(
                    *arguments.next::<In<_>>().get(5)?,
                    arguments.next(),
                );
                post(handle, transfer, local.slice(count, 3)?, cookie, arguments.next())
            }
            // In place of a handle, libdat2 passes the adapter's name.
            OPEN_TO_QUERY => {
                open_to_query(&std::mem::transmute::<Handle, In<c_char>>(handle), arguments)
            }
            _ => {
                Err(refuse(Refusal::NotImplemented(format!("the extended operation {operation}"))))
            }
        }
    })
}

/// # Safety
/// The arguments that are left are the local segment, the cookie, the target and the flags.
unsafe fn atomic(
    endpoint: Handle,
    arguments: &mut Arguments,
    transfer: impl FnOnce(Segment) -> Transfer,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (local, cookie, target, flags): (In<Segment>, _, In<Segment>, _) =
        unsafe { (arguments.next(), arguments.next(), arguments.next(), arguments.next()) };
    post(endpoint, transfer(*target.get(5)?), local.slice(1, 3)?, cookie, flags)
}

/// # Safety
/// The arguments are the place for the handle, and two masks, each followed by its attributes.
unsafe fn open_to_query(name: &In<c_char>, arguments: &mut Arguments) -> Result<()> {
    // SAFETY: the caller's promise.
    let (created, _, attributes, _, provider): (Out<Handle>, u64, Out<_>, u64, Out<_>) = unsafe {
        (arguments.next(), arguments.next(), arguments.next(), arguments.next(), arguments.next())
    };
    let (created, open) = (created.required(2)?, adapter::open_named(name)?);
    attributes.offer(AdapterAttributes::of(&open));
    provider.offer(ProviderAttributes::of(&open));
    created.set(open.handle());
    Ok(())
}
