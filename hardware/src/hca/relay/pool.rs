//! The adapter's completion queues, which all clients share.
//!
//! Every request completes in one of them, signalled by its client or not, and each work queue
//! reserves room for its whole depth. So they cannot overrun, and a round polls only a few.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::model::Model;
use crate::system::{CompletionChannel, CompletionQueue, Finished, Result};

const FIRST_ENTRIES: u32 = 1024;

pub struct Pool {
    channel: Arc<CompletionChannel>,
    members: Vec<Arc<Member>>,
    most_entries: u32,
    is_armed: bool,
}

struct Member {
    queue: Arc<CompletionQueue>,
    entries: u32,
    reserved: AtomicU32,
}

/// Room in one of the pool's queues, until it is dropped.
pub struct Room {
    member: Arc<Member>,
    entries: u32,
}

impl Pool {
    pub(super) fn new(model: &Model) -> Result<Self> {
        let channel = CompletionChannel::new(&model.device)?;
        let most_entries = model.limits().completions;
        Ok(Self { channel, members: Vec::new(), most_entries, is_armed: false })
    }

    pub fn reserve(&mut self, entries: u32) -> Result<Room> {
        let has_room =
            |member: &&Arc<Member>| member.entries - member.reserved.load(Relaxed) >= entries;
        let member = match self.members.iter().find(has_room) {
            Some(member) => member.clone(),
            None => self.grow(entries)?,
        };
        member.reserved.fetch_add(entries, Relaxed);
        Ok(Room { member, entries })
    }

    /// Each new queue is as large as all before it.
    fn grow(&mut self, needed: u32) -> Result<Arc<Member>> {
        let held = self.members.iter().fold(0u32, |sum, member| sum.saturating_add(member.entries));
        let entries = held.max(FIRST_ENTRIES).min(self.most_entries).max(needed);
        let queue = CompletionQueue::new(&self.channel, entries)?;
        let member = Arc::new(Member { queue, entries, reserved: AtomicU32::new(0) });
        self.members.push(member.clone());
        self.is_armed = false;
        Ok(member)
    }

    /// Frees the queues that nobody uses, but for the first.
    pub(super) fn shrink(&mut self) {
        let mut is_first = true;
        self.members
            .retain(|member| std::mem::take(&mut is_first) || Arc::strong_count(member) > 1);
    }

    /// Asks for an interrupt at the next completion. The caller then drains once more.
    pub(super) fn arm(&mut self) {
        self.is_armed =
            self.is_armed || self.members.iter().all(|member| member.queue.arm().is_ok());
    }

    pub(super) fn take_interrupts(&mut self) {
        self.channel.clear();
        self.is_armed = false;
    }

    pub(super) fn drain(&self, finished: &mut Vec<Finished>) {
        for member in &self.members {
            while member.queue.poll(finished) {}
        }
    }
}

impl AsFd for Pool {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Room {
    pub fn queue(&self) -> Arc<CompletionQueue> {
        self.member.queue.clone()
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.member.reserved.fetch_sub(self.entries, Relaxed);
    }
}
