//! High watermarks. Receives do not pass through the server, so the client counts and reports them.

use softib_dapl_protocol::{
    EndpointAttributes, EndpointParts, EndpointState, NO_WATERMARK, News, ReportReceives,
    SetWatermarks,
};
use softib_ipc::channel::ClientId;

use super::Manager;
use super::endpoints::Endpoint;
use crate::Result;
use crate::attributes::check_watermark;
use crate::tables::id_of;

/// What an endpoint's attributes ask for. Programs that want none commonly leave the field zero.
pub fn soft_watermark(parts: &EndpointParts, attributes: &EndpointAttributes) -> u32 {
    let asked = parts.shared_queue.map(|_| attributes.soft_high_watermark);
    asked.filter(|&watermark| watermark != 0).unwrap_or(NO_WATERMARK)
}

impl Manager<'_> {
    pub(super) fn set_watermarks(&self, client: ClientId, call: SetWatermarks) -> Result<()> {
        let mut endpoint = self.held_endpoint(client, call.endpoint)?;
        check_watermark(2, "soft_high_watermark", call.watermarks.soft)?;
        check_watermark(3, "hard_high_watermark", call.watermarks.hard)?;
        endpoint.row.watermarks = call.watermarks;
        endpoint.row.attributes.soft_high_watermark = call.watermarks.soft;
        self.save_endpoint(&endpoint);
        Ok(())
    }

    pub(super) fn report_receives(&mut self, client: ClientId, call: ReportReceives) -> Result<()> {
        // The report is not always waited for, so the endpoint may be gone.
        let Ok(mut endpoint) = self.held_endpoint(client, call.endpoint) else { return Ok(()) };
        if call.receives > endpoint.row.watermarks.soft {
            endpoint.row.watermarks.soft = NO_WATERMARK;
            self.save_endpoint(&endpoint);
            let dispatcher = self.tables.adapter(client).asynchronous;
            self.notify(client, dispatcher, News::HighWatermark(id_of(endpoint.key)));
        }
        self.enforce_hard_watermark(endpoint, call.receives);
        Ok(())
    }

    /// Receives can be posted before there is a connection to break.
    pub(super) fn check_new_connection(&mut self, endpoint: Endpoint) {
        if endpoint.row.watermarks.hard != NO_WATERMARK
            && let Some(status) = self.queue_pair(&endpoint)
        {
            self.enforce_hard_watermark(endpoint, status.receives);
        }
    }

    fn enforce_hard_watermark(&mut self, endpoint: Endpoint, receives: u32) {
        let hard = endpoint.row.watermarks.hard;
        if receives > hard && endpoint.row.state == EndpointState::CONNECTED {
            let cause = format!("it holds {receives} receives; its hard high watermark is {hard}");
            self.break_off(endpoint, cause);
        }
    }
}
