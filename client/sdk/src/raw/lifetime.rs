//! What ties a queue's rings to its object on the server.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use softib_hca_protocol::{Destroy, Object};

use super::{Block, Context, lock};
use crate::Result;

/// An object that is destroyed once, and the blocks that must outlast it.
#[derive(Debug)]
pub(super) struct Lifetime {
    pub context: Context,
    object: Object,
    ended: AtomicBool,
    blocks: Mutex<Vec<Block>>,
}

impl Lifetime {
    pub fn new(context: &Context, object: impl Into<Object>, blocks: Vec<Block>) -> Self {
        let (context, object) = (context.clone(), object.into());
        Self { context, object, ended: AtomicBool::new(false), blocks: Mutex::new(blocks) }
    }

    pub fn destroy(&self) -> Result<()> {
        self.end_by(|| self.context.connection().ask(Destroy { object: self.object }))
    }

    /// Runs a call that destroys the object.
    pub fn end_by<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        call().inspect(|_| self.ended.store(true, Relaxed))
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.ended.load(Relaxed)
    }

    /// Frees the ring that a resize has replaced with `block`.
    pub fn moved_to(&self, block: Block) {
        *lock(&self.blocks) = vec![block];
    }
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        if !self.has_ended() && self.destroy().is_err() {
            lock(&self.blocks).iter().for_each(Block::abandon);
        }
    }
}
