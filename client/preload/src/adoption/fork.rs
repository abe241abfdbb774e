//! Shared pages would stay shared with a child of `fork`, so it gets copies made just before.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::MutexGuard;

use super::Adoptions;
use super::pages::{self, Snapshots};
use crate::lock;
use crate::process::Process;

type Held = ManuallyDrop<MutexGuard<'static, Adoptions>>;

thread_local! {
    static FOR_THE_CHILD: Cell<Option<(Held, Snapshots)>> = const { Cell::new(None) };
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
    let aliases = adoptions.adopted.iter().filter_map(|adoption| pages::aliases(&adoption.block));
    let snapshots = aliases.flatten().fold(Snapshots::NONE, Snapshots::with);
    FOR_THE_CHILD.set(Some((ManuallyDrop::new(adoptions), snapshots)));
    snapshots.take();
}

extern "C" fn in_parent() {
    if let Some((held, snapshots)) = FOR_THE_CHILD.take() {
        snapshots.free();
        drop(ManuallyDrop::into_inner(held));
    }
}

extern "C" fn in_child() {
    if let Some((_, snapshots)) = FOR_THE_CHILD.take() {
        snapshots.put_in_place();
        snapshots.free();
    }
}
