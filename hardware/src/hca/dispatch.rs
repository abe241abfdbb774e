//! From a request to the function that answers it, and from a refusal to the logbook.

use softib_hca_protocol::{Answer, Refusal, Reply, Request};
use softib_runtime::explain_refused_verb;

use super::Turn;

impl Turn<'_> {
    /// Carries out a request wholly, or refuses it and changes nothing.
    pub fn answer(&mut self, request: &Request) -> Answer {
        self.dispatch(request).inspect_err(|refusal| {
            self.enclosures.clear();
            let is_service = self.client().is_service;
            if let Some(explanation) = explain_refused_verb(request, refusal, is_service) {
                self.explain(explanation);
            }
        })
    }

    fn dispatch(&mut self, request: &Request) -> Answer {
        macro_rules! dispatch {
            ($($call:ident => $method:ident,)*) => {
                match request {
                    $(Request::$call(call) => self.$method(call).map(Reply::$call),)*
                    other => Err(only_simulated(other.name())),
                }
            };
        }
        dispatch! {
            ListAdapters => list_adapters,
            QueryAdapter => query_adapter,
            QueryPort => query_port,
            Subscribe => subscribe,
            Open => open,
            SetDoorbell => set_doorbell,
            Close => close,

            Destroy => destroy,
            ExportData => export_data,
            ImportData => import_data,

            CreateProtectionDomain => create_protection_domain,
            CreateAddress => create_address,
            QueryAddress => query_address,
            ModifyAddress => modify_address,

            AddSegment => add_segment,
            RegisterRegion => register_region,
            ReregisterRegion => reregister_region,
            QueryRegion => query_region,
            SyncRegions => sync_regions,
            CreateWindow => create_window,
            QueryWindow => query_window,

            CreateCompletionChannel => create_completion_channel,
            CreateCompletionQueue => create_completion_queue,
            QueryCompletionQueue => query_completion_queue,
            ResizeCompletionQueue => resize_completion_queue,

            CreateSharedReceiveQueue => create_shared_queue,
            QuerySharedReceiveQueue => query_shared_queue,
            ModifySharedReceiveQueue => modify_shared_queue,

            CreateQueuePair => create_queue_pair,
            ModifyQueuePair => modify_queue_pair,
            QueryQueuePair => query_queue_pair,
            ListQueuePairs => list_queue_pairs,
            AttachMulticast => attach_multicast,
            DetachMulticast => detach_multicast,

            LendQueuePair => lend_queue_pair,
            RevokeLoans => revoke_loans,
            BorrowQueuePair => borrow_queue_pair,
            HoldNotifications => hold_notifications,
        }
    }
}

pub fn only_simulated(what: &str) -> Refusal {
    Refusal::unsupported(format!("{what}: it is a real one, and only simulated adapters have that"))
}
