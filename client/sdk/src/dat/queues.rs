//! An endpoint's queue pair, and its ties to the dispatchers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use softib_dapl_protocol::{EndpointAttributes, ObjectId};
use softib_hca_protocol::{
    AttributeMask, Capacity, QueuePairAttributes, QueuePairKind, QueuePairState,
};

use super::cookies::Cookies;
use super::session::Session;
use super::{Dispatcher, Parts, Posted, Result};
use crate::raw::{CompletionQueue, QueuePair, QueuePairOptions, Receives};

/// Data of up to this size travels in its work request.
pub(super) const INLINE_BYTES: usize = 256;
/// How long a reset waits for the adapter to flush what was posted.
const FLUSH_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Queues {
    pub pair: QueuePair,
    pub cookies: Arc<Cookies>,
    pub zone: ObjectId,
    /// Everything that the queue pair was made with.
    shape: Shape,
    dispatchers: Vec<Dispatcher>,
}

type Shape = (Capacity, [Option<ObjectId>; 3]);

fn shape(session: &Session, parts: &Parts, attributes: &EndpointAttributes) -> Shape {
    let has_own_receives = u32::from(parts.shared_queue.is_none());
    let capacity = Capacity {
        sends: attributes.requests,
        receives: attributes.receives * has_own_receives,
        send_pieces: attributes.request_segments,
        receive_pieces: attributes.receive_segments * has_own_receives,
        inline_bytes: session.context.attributes().limits.inline_bytes.min(INLINE_BYTES as u32),
    };
    let id = |dispatcher: &Option<Dispatcher>| dispatcher.as_ref().map(Dispatcher::id);
    (
        capacity,
        [parts.zone.as_ref().map(|zone| zone.id()), id(&parts.receives), id(&parts.requests)],
    )
}

fn completions<'a>(
    session: &'a Session,
    dispatcher: &'a Option<Dispatcher>,
) -> &'a CompletionQueue {
    dispatcher
        .as_ref()
        .and_then(|it| it.0.inbox.completions.as_ref())
        .unwrap_or(&session.spare_queue)
}

impl Queues {
    /// There are none while there is no protection zone.
    pub fn new(
        session: &Session,
        endpoint: ObjectId,
        parts: &Parts,
        attributes: &EndpointAttributes,
    ) -> Result<Option<Self>> {
        let Some(zone) = &parts.zone else { return Ok(None) };
        let (shape, received) =
            (shape(session, parts, attributes), completions(session, &parts.receives));
        let receives = match &parts.shared_queue {
            Some(shared) => Receives::Shared(&shared.0.queue, received),
            None => Receives::Own(received),
        };
        let (kind, sent) =
            (QueuePairKind::ReliableConnected, completions(session, &parts.requests));
        let options = QueuePairOptions {
            receives,
            ..QueuePairOptions::new(kind, zone.0.domain, sent, shape.0)
        };
        let queues = Self {
            pair: session.context.create_queue_pair(options)?,
            cookies: Arc::new(Cookies::new(endpoint, attributes.requests)),
            zone: zone.id(),
            shape,
            dispatchers: parts.receives.iter().chain(&parts.requests).cloned().collect(),
        };
        queues
            .dispatchers
            .iter()
            .for_each(|it| it.add_feeder(queues.pair.number(), &queues.cookies));
        queues.initialise()?;
        Ok(Some(queues))
    }

    pub fn suit(&self, session: &Session, parts: &Parts, attributes: &EndpointAttributes) -> bool {
        self.shape == shape(session, parts, attributes)
    }

    /// From here on receives can be posted. The port and the rights are set when it connects.
    fn initialise(&self) -> Result<()> {
        let mask = AttributeMask::STATE
            | AttributeMask::PKEY_INDEX
            | AttributeMask::PORT
            | AttributeMask::ACCESS_FLAGS;
        let attributes =
            QueuePairAttributes { state: QueuePairState::Init, port: 1, ..Default::default() };
        Ok(self.pair.modify(mask, &attributes)?)
    }

    pub fn posted(&self) -> Result<Posted> {
        let status = self.pair.query()?;
        Ok(Posted { requests: status.sends, receives: status.receives })
    }

    /// Takes a flushed queue pair back to the start. The dispatchers keep its completions.
    pub fn reset(&self) -> Result<()> {
        let start = Instant::now();
        while self.posted()? != Posted::default() && start.elapsed() < FLUSH_PATIENCE {
            self.keep_completions();
            std::thread::sleep(Duration::from_micros(100));
        }
        self.keep_completions();
        self.pair.modify(AttributeMask::STATE, &QueuePairAttributes::default())?;
        self.initialise()
    }

    pub fn keep_completions(&self) {
        self.dispatchers.iter().for_each(Dispatcher::keep_completions);
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        // If this fails, the adapter is gone, and the queue pair with it.
        let _ = self.pair.destroy();
        self.dispatchers.iter().for_each(|it| it.remove_feeder(self.pair.number(), &self.cookies));
    }
}
