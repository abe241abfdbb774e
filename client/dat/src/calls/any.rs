//! The calls that take a handle of any kind.

use std::sync::atomic::Ordering::Relaxed;

use crate::handles::Handle;
use crate::pointers::Out;
use crate::{Code, code};

pub extern "C" fn set_context(handle: Handle, context: u64) -> Code {
    code(|| handle.any().map(|(_, stored)| stored.store(context, Relaxed)))
}

pub extern "C" fn get_context(handle: Handle, context: Out<u64>) -> Code {
    code(|| {
        let (_, stored) = handle.any()?;
        context.required(2).map(|place| place.set(stored.load(Relaxed)))
    })
}

pub extern "C" fn get_kind(handle: Handle, kind: Out<u32>) -> Code {
    code(|| {
        let (found, _) = handle.any()?;
        kind.required(2).map(|place| place.set(found.0.into()))
    })
}
