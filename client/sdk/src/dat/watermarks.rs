//! High watermarks: finding out when an endpoint holds too many receives. The server acts on it.
//!
//! With a queue of its own, an endpoint holds more only after a post. From a shared queue it takes
//! a receive when a message begins, and completes it before the next one. So it never holds more
//! than one, and each completion shows that it has.

use std::sync::atomic::Ordering::Relaxed;

use softib_dapl_protocol::{NO_WATERMARK, ReportReceives, SetWatermarks, Watermarks};

use super::queues::Queues;
use super::{Endpoint, Parts, Result};

impl Endpoint {
    /// Replaces and arms both, and they apply at once. Above the soft one it raises an
    /// [`Alarm::HighWatermark`](super::Alarm::HighWatermark). While either is set, each
    /// [`post_receive`](Self::post_receive) costs a call to the adapter.
    pub fn set_watermarks(&self, watermarks: Watermarks) -> Result<()> {
        // What has completed so far counts against the old ones.
        self.queues().iter().for_each(Queues::keep_completions);
        self.session().call(SetWatermarks { endpoint: self.id(), watermarks })?;
        self.0.watermark.store(watermarks.soft.min(watermarks.hard), Relaxed);
        let parts = self.parts();
        self.queues().iter().for_each(|queues| self.watch_shared_receives(queues, &parts));
        self.check_watermark();
        Ok(())
    }

    pub(super) fn watch_shared_receives(&self, queues: &Queues, parts: &Parts) {
        let takes_none = parts.shared_queue.is_some() && self.0.watermark.load(Relaxed) == 0;
        queues.cookies.reports_receives.store(takes_none, Relaxed);
    }

    #[inline]
    pub(super) fn check_watermark(&self) {
        let watermark = self.0.watermark.load(Relaxed);
        if watermark != NO_WATERMARK {
            // This fails only if the endpoint or a server is gone, and the connection with it.
            let _ = self.report_receives_above(watermark);
        }
    }

    #[cold]
    fn report_receives_above(&self, watermark: u32) -> Result<()> {
        let receives = self.posted()?.receives;
        if receives > watermark {
            self.session().call(ReportReceives { endpoint: self.id(), receives })?;
        }
        Ok(())
    }
}
