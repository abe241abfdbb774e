//! What a process keeps beside its descriptors. A forked child starts with none of it, so it can
//! reach neither its parent's queues nor a lock that another thread held.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Mutex, Once, PoisonError, RwLock, RwLockReadGuard};

use softib_sdk::raw::{Context, SharedReceiveQueue};

use crate::adoption::{AdoptedRanges, Adoptions};
use crate::lock;
use crate::verbs::{CompletionQueue, QueuePair, Slab};

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

#[derive(Default)]
pub struct Process {
    id: u32,
    pub queue_pairs: Slab<QueuePair>,
    pub completion_queues: Slab<CompletionQueue>,
    pub shared_queues: Slab<SharedReceiveQueue>,
    pub adoptions: Mutex<Adoptions>,
    pub adopted_ranges: AdoptedRanges,
    /// Read by `munmap`, which allocators call: nothing is allocated or freed under this lock.
    contexts: RwLock<Vec<Context>>,
    changing_contexts: Mutex<()>,
}

impl Process {
    /// `None` until the process first uses RDMA.
    #[inline]
    pub fn existing() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or was leaked by `current`.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    pub fn current() -> &'static Self {
        static WATCH_FORKS: Once = Once::new();
        extern "C" fn nothing() {}
        extern "C" fn start_afresh() {
            CURRENT.store(ptr::null_mut(), Relaxed);
        }
        loop {
            if let Some(process) = Self::existing() {
                return process;
            }
            WATCH_FORKS.call_once(|| crate::hooks::at_fork(nothing, nothing, start_afresh));
            let fresh = Box::leak(Box::new(Self { id: std::process::id(), ..Self::default() }));
            _ = CURRENT.compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire);
        }
    }

    /// False in a `vfork` child, which sees its parent's memory.
    pub fn is_caller(&self) -> bool {
        self.id == std::process::id()
    }

    pub fn contexts(&self) -> RwLockReadGuard<'_, Vec<Context>> {
        self.contexts.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn any_context(&self) -> Option<Context> {
        self.contexts().first().cloned()
    }

    pub fn change_contexts(&self, change: impl FnOnce(&mut Vec<Context>)) {
        let _changing = lock(&self.changing_contexts);
        let count = self.contexts().len();
        let mut contexts = Vec::with_capacity(count);
        contexts.extend_from_slice(&self.contexts());
        change(&mut contexts);
        std::mem::swap(
            &mut *self.contexts.write().unwrap_or_else(PoisonError::into_inner),
            &mut contexts,
        );
    }
}
