//! Making QP1, or taking it up again after a restart.

use std::error::Error;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use softib_hca_protocol::queues::{
    Access, CompletionRing, Doorbell, Geometry, Piece, Placement, ReceiveHeader, Ring,
};
use softib_hca_protocol::*;
use softib_ipc::broker::{DepositKey, Vault};
use softib_ipc::channel::{CALL_TIMEOUT, StoredConnection};
use softib_ipc::memory::{self, SharedMemory};
use softib_ipc::store::Step;
use softib_wire::QKey;
use softib_wire::mad::MAD_SIZE;

use super::{BUFFER_BYTES, Gateway, GatewayState, Grant, RECEIVES, SENDS, WorkQueues};
use crate::Deposit;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CAPACITY: Capacity = Capacity {
    sends: SENDS,
    receives: RECEIVES,
    send_pieces: 1,
    receive_pieces: 1,
    inline_bytes: MAD_SIZE as u32,
};
const COMPLETIONS: u32 = SENDS + RECEIVES;
const ALL_BUFFERS: usize = RECEIVES as usize * BUFFER_BYTES;
const PAGE: usize = 4096;

/// Where the parts of the one segment start. A buffer's address is its offset.
struct Plan {
    doorbell: usize,
    sends: usize,
    receives: usize,
    completions: usize,
    buffers: usize,
    end: usize,
}

impl Plan {
    fn new() -> Self {
        let mut end = 0;
        let mut add = |bytes: usize| {
            let start = end;
            end += bytes.next_multiple_of(PAGE);
            start
        };
        Self {
            doorbell: add(Doorbell::BYTES),
            sends: add(CAPACITY.send_geometry().bytes()),
            receives: add(CAPACITY.receive_geometry().bytes()),
            completions: add(Geometry::completion(COMPLETIONS).bytes()),
            buffers: add(ALL_BUFFERS),
            end,
        }
    }
}

fn key(deposit: Deposit) -> DepositKey {
    DepositKey::new(deposit as u32, 0)
}

impl Gateway {
    /// The caller commits the step, and then [`take`](Self::take)s once without waiting.
    pub fn open(step: &Step<'_>, vault: &Vault, state: &GatewayState) -> Result<Self> {
        let connection =
            StoredConnection::open(vault, key(Deposit::HcaServer), 0, state.connection.clone())?;
        let plan = Plan::new();
        let segment = segment(vault, &plan)?;
        let [board, channel] = if state.grant.get().is_complete != 0 {
            vault
                .claim_array(key(Deposit::GatewayGrants))
                .ok_or("the gateway's descriptors are missing")?
        } else {
            let (grant, descriptors) = Requester { step, connection: &connection }
                .make_queue_pair(&plan, segment.as_fd())?;
            vault.deposit(key(Deposit::GatewayGrants), &descriptors.each_ref().map(AsFd::as_fd))?;
            state.grant.set(step, &grant);
            descriptors
        };
        rustix::fs::fcntl_setfl(&channel, rustix::fs::OFlags::NONBLOCK)?;
        let (memory, grant, counts) =
            (SharedMemory::map(segment)?, state.grant.get(), state.counts.get());
        let doorbell = Arc::new(Doorbell::new(
            &memory.range(plan.doorbell, Doorbell::BYTES)?,
            &SharedMemory::map(board)?,
            grant.context,
        )?);
        let queues = WorkQueues {
            sends: Ring::new(&memory, plan.sends, CAPACITY.send_geometry())?,
            receives: Ring::new(&memory, plan.receives, CAPACITY.receive_geometry())?,
            doorbell: doorbell.clone(),
            slot: grant.slot,
        };
        name_buffers(&queues.receives, &plan, grant.key);
        let completions = Ring::new(&memory, plan.completions, Geometry::completion(COMPLETIONS))?;
        Ok(Self {
            connection,
            queue_pair: grant.queue_pair,
            counts: state.counts.clone(),
            queues: Arc::new(queues),
            completions: CompletionRing::resume(
                completions,
                doorbell,
                counts.received.wrapping_add(counts.sends_completed),
            ),
            buffers: memory.range(plan.buffers, ALL_BUFFERS)?,
            channel,
        })
    }
}

/// Deposited before the HCA server hears of it, so that a repeated setup uses the same file.
fn segment(vault: &Vault, plan: &Plan) -> Result<OwnedFd> {
    if let Some([file]) = vault.claim_array(key(Deposit::GatewaySegment)) {
        return Ok(file);
    }
    let file = memory::create_file("softib-qp1", plan.end)?;
    vault.deposit(key(Deposit::GatewaySegment), &[file.as_fd()])?;
    Ok(file)
}

fn name_buffers(receives: &Ring, plan: &Plan, key: u32) {
    for index in 0..RECEIVES {
        let address = (plan.buffers + index as usize * BUFFER_BYTES) as u64;
        receives.write(index, 0, &ReceiveHeader { id: index.into(), pieces: 1 });
        receives.write(
            index,
            ReceiveHeader::BYTES,
            &Piece { address, length: BUFFER_BYTES as u32, key },
        );
    }
}

pub(super) fn move_to(
    step: &Step<'_>,
    connection: &StoredConnection<Hca>,
    queue_pair: QueuePairHandle,
    from: QueuePairState,
    to: QueuePairState,
) -> Result<()> {
    let mask = AttributeMask::STATE | required_attributes(QueuePairKind::GeneralServices, from, to);
    let attributes = QueuePairAttributes {
        state: to,
        qkey: QKey::GENERAL_SERVICES,
        ..QueuePairAttributes::default()
    };
    Requester { step, connection }.call(ModifyQueuePair { queue_pair, mask, attributes })
}

struct Requester<'a> {
    step: &'a Step<'a>,
    connection: &'a StoredConnection<Hca>,
}

impl Requester<'_> {
    /// Also gives the doorbells' board and the completion channel.
    fn make_queue_pair(
        &self,
        plan: &Plan,
        segment: BorrowedFd<'_>,
    ) -> Result<(Grant, [OwnedFd; 2])> {
        let context = self.call(OpenFabric)?.context;
        let number = self.exchange(AddSegment { bytes: plan.end as u64 }, &[segment])?.0.number;
        let at = |offset: usize| Placement::new(number, offset as u64);
        let ((), board) = self.fetch(SetDoorbell { page: at(plan.doorbell) })?;
        let (channel, pipe) = self.fetch(CreateCompletionChannel)?;
        let completions = CreateCompletionQueue {
            entries: COMPLETIONS,
            ring: at(plan.completions),
            channel: Some(channel),
            token: 0,
            vector: Vector::Number(0),
            flags: CompletionQueueFlags::empty(),
            user_data: 0,
        };
        let completion_queue = self.call(completions)?.handle;
        let domain = self.call(CreateProtectionDomain)?;
        let memory = Memory::Segment {
            address: plan.buffers as u64,
            length: ALL_BUFFERS as u64,
            placement: at(plan.buffers),
        };
        let key = self
            .call(RegisterRegion { domain, memory, iova: None, access: Access::LOCAL_WRITE })?
            .local_key;
        let created = self.call(CreateQueuePair {
            kind: QueuePairKind::GeneralServices,
            domain: Some(domain),
            sends: Some(WorkQueue { ring: at(plan.sends), completion_queue }),
            receives: Receives::Own(WorkQueue { ring: at(plan.receives), completion_queue }),
            datagram_domain: None,
            capacity: CAPACITY,
            flags: QueuePairFlags::empty(),
            user_data: 0,
        })?;
        use QueuePairState::*;
        for (from, to) in [(Reset, Init), (Init, ReadyToReceive), (ReadyToReceive, ReadyToSend)] {
            move_to(self.step, self.connection, created.handle, from, to)?;
        }
        Ok((
            Grant { queue_pair: created.handle, context, slot: created.slot, key, is_complete: 1 },
            [board, pipe],
        ))
    }

    fn call<C: Call>(&self, call: C) -> Result<C::Output> {
        Ok(self.exchange(call, &[])?.0)
    }

    fn fetch<C: Call>(&self, call: C) -> Result<(C::Output, OwnedFd)> {
        let (output, mut descriptors) = self.exchange(call, &[])?;
        Ok((output, descriptors.pop().ok_or("the HCA server's reply has no descriptor")?))
    }

    fn exchange<C: Call>(
        &self,
        call: C,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(C::Output, Vec<OwnedFd>)> {
        let answer =
            self.connection.call_with(self.step, &call.into(), descriptors, Some(CALL_TIMEOUT))?;
        let output =
            C::output(answer.reply.decode()?).ok_or("the HCA server's reply is to another call")?;
        Ok((output, answer.descriptors))
    }
}
