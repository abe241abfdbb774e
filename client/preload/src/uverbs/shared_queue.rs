//! Shared receive queues.

use softib_sdk::raw::SharedReceiveQueueOptions;

use super::{Command, Verbs};
use crate::abi::kernel::{
    CreateSharedQueue, CreateTypedSharedQueue, ModifySharedQueue, QuerySharedQueueResponse,
    SharedQueueResponse,
};
use crate::fabric::{OrErrno, invalid, unsupported};
use crate::process::Process;
use crate::user_memory::UserAddress;
use crate::{Result, lock};

const BASIC: u32 = 0;
const XRC: u32 = 1;

impl Verbs {
    pub(super) fn create_basic_shared_queue(&self, command: &Command<'_>) -> Result<()> {
        let CreateSharedQueue { user_handle, pd_handle, max_wr, max_sge, .. } = command.body()?;
        let typed = CreateTypedSharedQueue {
            user_handle,
            pd_handle,
            max_wr,
            max_sge,
            ..Default::default()
        };
        self.create_shared_queue(command, typed)
    }

    pub(super) fn create_shared_queue(
        &self,
        command: &Command<'_>,
        request: CreateTypedSharedQueue,
    ) -> Result<()> {
        let CreateTypedSharedQueue { user_handle, max_wr, max_sge, .. } = request;
        let mut objects = lock(&self.objects);
        let xrc = match request.srq_type {
            BASIC => None,
            XRC => Some((
                objects.xrc_domains.get(request.xrcd_handle)?,
                objects.completion_queues.get(request.cq_handle)?,
            )),
            other => {
                return Err(unsupported(format_args!("shared receive queues of type {other}")));
            }
        };
        let options = SharedReceiveQueueOptions {
            domain: objects.domains.get(request.pd_handle)?,
            work_requests: max_wr,
            pieces: max_sge,
            xrc: xrc.as_ref().map(|(domain, queue)| (*domain, queue)),
            user_data: user_handle,
        };
        let queue = self.context.create_shared_receive_queue(options).or_errno()?;
        let srq_handle = Process::current().shared_queues.insert(user_handle, queue.clone())?;
        let response = SharedQueueResponse { srq_handle, max_wr, max_sge, srqn: queue.number() };
        self.subjects.add(queue.handle());
        objects.shared_queues.add_as(srq_handle, queue);
        command.respond_with_provider_data(response, self.rings.for_requests())
    }

    pub(super) fn modify_shared_queue(&self, command: &Command<'_>) -> Result<()> {
        const SIZE: u32 = 1;
        const LIMIT: u32 = 2;
        let (request, new_ring): (ModifySharedQueue, UserAddress) =
            command.body_and_provider_data()?;
        if request.attr_mask & !(SIZE | LIMIT) != 0 {
            return Err(invalid("srq_attr_mask", request.attr_mask));
        }
        let given = |bit: u32, value: u32| (request.attr_mask & bit != 0).then_some(value);
        let queue = lock(&self.objects).shared_queues.get(request.srq_handle)?;
        queue.modify(given(SIZE, request.max_wr), given(LIMIT, request.srq_limit)).or_errno()?;
        new_ring.write(&self.rings.for_requests())
    }

    pub(super) fn query_shared_queue(&self, command: &Command<'_>) -> Result<()> {
        let queue = lock(&self.objects).shared_queues.get(command.queue_handle()?)?;
        let now = queue.query().or_errno()?;
        let (max_wr, max_sge, srq_limit) = (now.work_requests, now.pieces, now.limit);
        command.respond(QuerySharedQueueResponse { max_wr, max_sge, srq_limit, reserved: 0 })
    }

    pub(super) fn destroy_shared_queue(&self, command: &Command<'_>) -> Result<()> {
        let handle = command.queue_handle()?;
        let queue = lock(&self.objects).shared_queues.destroy(handle, |queue| queue.destroy())?;
        Process::current().shared_queues.remove(handle);
        command.respond(self.subjects.remove(queue.handle()))
    }
}
