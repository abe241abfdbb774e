//! The four ways to have a reliable connection.

use anyhow::Result;
use softib_sdk::{
    EndToEndContext, QKey, QueuePair, QueuePairKind, Receive, Request, SharedReceiveQueue,
};

use crate::workloads::side::{Side, connect, near_wrap, path};

const QKEY: QKey = QKey(0x5eed);

pub struct Link {
    requester: QueuePair,
    responder: QueuePair,
    shared: Option<SharedReceiveQueue>,
    contexts: Option<[EndToEndContext; 2]>,
}

impl Link {
    pub fn connected([near, far]: &[Side; 2]) -> Result<Self> {
        let kind = QueuePairKind::ReliableConnected;
        Self::connect(near.builder(kind).build()?, far.builder(kind).build()?, None)
    }

    pub fn shared([near, far]: &[Side; 2]) -> Result<Self> {
        let (kind, queue) =
            (QueuePairKind::ReliableConnected, far.domain.shared_receive_queue(16, 1)?);
        Self::connect(
            near.builder(kind).build()?,
            far.builder(kind).shared_receives(&queue).build()?,
            Some(queue),
        )
    }

    pub fn extended([near, far]: &[Side; 2]) -> Result<Self> {
        let domain = far.context.xrc_domain()?;
        let queue = far.domain.xrc_receive_queue(&domain, &far.completions, 16, 1)?;
        Self::connect(
            near.builder(QueuePairKind::XrcSend).build()?,
            domain.receive_queue_pair()?,
            Some(queue),
        )
    }

    pub fn datagrams([near, far]: &[Side; 2]) -> Result<Self> {
        let end = |side: &Side| -> Result<_> {
            let domain = side.context.datagram_domain()?;
            let queue_pair =
                side.builder(QueuePairKind::ReliableDatagram).datagram_domain(&domain).build()?;
            queue_pair.activate(QKEY)?;
            Ok((queue_pair, domain.end_to_end_context()?))
        };
        let ((requester, one), (responder, other)) = (end(near)?, end(far)?);
        let (here, there) = (near_wrap(one.endpoint()?), near_wrap(other.endpoint()?));
        one.connect_with(&here, &there, &path())?;
        other.connect_with(&there, &here, &path())?;
        Ok(Self { requester, responder, shared: None, contexts: Some([one, other]) })
    }

    fn connect(
        requester: QueuePair,
        responder: QueuePair,
        shared: Option<SharedReceiveQueue>,
    ) -> Result<Self> {
        connect(&requester, &responder)?;
        Ok(Self { requester, responder, shared, contexts: None })
    }

    pub fn post(&self, requests: Vec<Request<'static>>) -> Result<()> {
        let address = |request: Request<'static>| match (&self.contexts, &self.shared) {
            (Some([context, _]), _) => request.through(context, self.responder.number(), QKEY),
            (_, Some(queue)) if self.requester.kind() == QueuePairKind::XrcSend => {
                request.to_shared_queue(queue.number())
            }
            _ => request,
        };
        self.requester.post_all(requests.into_iter().map(address))?;
        Ok(())
    }

    pub fn post_receive(&self, receive: Receive) -> Result<()> {
        Ok(match &self.shared {
            Some(queue) => queue.post_receive(receive),
            None => self.responder.post_receive(receive),
        }?)
    }
}
