//! Explaining refused posts, which the server never sees.

use std::sync::Mutex;

use softib_runtime::Explanation;
use softib_wire::Qpn;

use super::lock;
use crate::{Host, PostError};

/// Writes one queue's refused posts into the logbook.
#[derive(Debug)]
pub(super) struct Refusals {
    host: Host,
    pub queue_pair: Option<Qpn>,
    /// Many programs post until the queue is full, all the time: a repeat is not written again.
    last: Mutex<Option<PostError>>,
}

impl Refusals {
    pub fn new(host: &Host, queue_pair: Option<Qpn>) -> Self {
        Self { host: host.clone(), queue_pair, last: Mutex::new(None) }
    }

    #[cold]
    pub fn explain(&self, error: PostError, work_request: Option<u64>) -> PostError {
        if lock(&self.last).replace(error) != Some(error) {
            let explanation = Explanation::new(error.rule(), error).fix(error.fix());
            self.host.explain(Explanation {
                queue_pair: self.queue_pair,
                work_request,
                ..explanation
            });
        }
        error
    }
}
