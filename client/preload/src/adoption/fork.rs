//! Shared pages would stay shared with a child of `fork`, so it gets copies made just before.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::MutexGuard;

use super::Adoptions;
use super::pages::{self, Snapshots};
use crate::hooks::as_system_call;
use crate::lock;
use crate::process::Process;

const NO_COPY: &str = "softib: cannot copy adopted pages for a child of fork, for want of /proc, \
    a descriptor or memory; set SOFTIB_ADOPT_PAGES=off\n";

type Held = ManuallyDrop<MutexGuard<'static, Adoptions>>;

thread_local! {
    static FOR_THE_CHILD: Cell<Option<(Held, Option<Snapshots>)>> = const { Cell::new(None) };
}

/// Handlers that are registered first run last before a fork, and first after it.
#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER: extern "C" fn() = {
    extern "C" fn register() {
        crate::hooks::at_fork(before, in_parent, in_child);
    }
    register
};

extern "C" fn before() {
    let Some(process) = Process::existing() else { return };
    let adoptions = lock(&process.adoptions);
    let make_room = || {
        let aliases: Option<Vec<_>> =
            adoptions.adopted.iter().map(|adoption| pages::aliases(&adoption.block)).collect();
        aliases?.into_iter().flatten().try_fold(Snapshots::NONE, Snapshots::with)
    };
    let snapshots = as_system_call(|| Ok(make_room())).ok().flatten();
    FOR_THE_CHILD.set(Some((ManuallyDrop::new(adoptions), snapshots)));
    snapshots.into_iter().for_each(Snapshots::take);
}

extern "C" fn in_parent() {
    if let Some((held, snapshots)) = FOR_THE_CHILD.take() {
        snapshots.into_iter().for_each(Snapshots::free);
        drop(ManuallyDrop::into_inner(held));
    }
}

extern "C" fn in_child() {
    match FOR_THE_CHILD.take() {
        None => {}
        Some((_, Some(snapshots))) => {
            snapshots.put_in_place();
            snapshots.free();
        }
        // To go on would let the two processes write over each other's memory.
        Some((_, None)) => {
            _ = rustix::io::write(rustix::stdio::stderr(), NO_COPY.as_bytes());
            std::process::abort();
        }
    }
}
