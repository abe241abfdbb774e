//! Making, resizing and destroying completion queues.

use std::cell::Cell;

use softib_sdk::protocol::{CompletionQueueFlags, Vector};
use softib_sdk::raw::CompletionQueueOptions;

use super::events::CompletionChannel;
use super::{Command, Verbs};
use crate::abi::kernel::{
    CompletionQueueResponse, CreateCompletionQueue, DestroyCompletionQueueResponse,
    ExtendedCreateCompletionQueue, ResizeCompletionQueue, ResizeResponse,
};
use crate::fabric::OrErrno;
use crate::process::Process;
use crate::{Errno, Result, descriptors, lock, verbs};

thread_local! {
    /// Carries past the provider, which would refuse it, a wish of the queue being made.
    pub static WANTS_TIMESTAMPS: Cell<bool> = const { Cell::new(false) };
}

fn as_extended(command: &Command<'_>) -> Result<ExtendedCreateCompletionQueue> {
    if command.is_extended {
        return command.body();
    }
    let CreateCompletionQueue { user_handle, cqe, comp_vector, comp_channel, .. } =
        command.body()?;
    Ok(ExtendedCreateCompletionQueue {
        user_handle,
        cqe,
        comp_vector,
        comp_channel,
        ..Default::default()
    })
}

impl Verbs {
    pub(super) fn create_completion_queue(&self, command: &Command<'_>) -> Result<()> {
        let request = as_extended(command)?;
        self.library.take_over_from_queue(request.user_handle)?;
        let channel = match request.comp_channel {
            ..0 => None,
            descriptor => {
                Some(descriptors::device::<CompletionChannel>(descriptor).ok_or(Errno::BADF)?)
            }
        };
        let mut flags = CompletionQueueFlags::from_bits_retain(request.flags);
        flags.set(CompletionQueueFlags::TIMESTAMPS, WANTS_TIMESTAMPS.get());
        let options = CompletionQueueOptions {
            entries: request.cqe,
            channel: channel.as_ref().map(|channel| &channel.0),
            vector: Vector::Number(request.comp_vector),
            flags,
            user_data: request.user_handle,
        };
        let queue = self.context.create_completion_queue(options).or_errno()?;
        let entry = verbs::CompletionQueue::new(queue.clone());
        let cq_handle = Process::current().completion_queues.insert(request.user_handle, entry)?;
        let response = CompletionQueueResponse { cq_handle, cqe: queue.entries() };
        self.subjects.add(queue.handle());
        lock(&self.objects).completion_queues.add_as(cq_handle, queue);
        command.respond_with_provider_data(response, self.rings.for_completions())
    }

    pub(super) fn resize_completion_queue(&self, command: &Command<'_>) -> Result<()> {
        let ResizeCompletionQueue { cq_handle, cqe, .. } = command.body()?;
        let queue = lock(&self.objects).completion_queues.get(cq_handle)?;
        let response = ResizeResponse { cqe: queue.resize(cqe).or_errno()?.entries, reserved: 0 };
        command.respond_with_provider_data(response, self.rings.for_completions())
    }

    pub(super) fn destroy_completion_queue(&self, command: &Command<'_>) -> Result<()> {
        let handle = command.queue_handle()?;
        let queue =
            lock(&self.objects).completion_queues.destroy(handle, |queue| queue.destroy())?;
        Process::current().completion_queues.remove(handle);
        command.respond(DestroyCompletionQueueResponse {
            comp_events_reported: queue.events_taken(),
            async_events_reported: self.subjects.remove(queue.handle()),
        })
    }
}
