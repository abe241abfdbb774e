//! From a request to the function that answers it, and from a refusal to the logbook.

use std::os::fd::OwnedFd;

use softib_hca_protocol::{Answer, Refusal, Reply, Request};
use softib_ipc::channel::ClientId;
use softib_runtime::{Explanation, explain_refused_verb};
use softib_wire::Qpn;

use super::Fabric;
use super::turn::Turn;

impl Fabric {
    /// Answers the calls that need not stop the engines.
    pub fn answer_query(&self, caller: ClientId, request: &Request) -> Option<Answer> {
        let client = &self.ledger.clients.get(caller.index());
        let answer = match request {
            Request::ListAdapters(call) => {
                Ok(Reply::ListAdapters(self.list_adapters(client, call)))
            }
            Request::QueryAdapter(call) => {
                self.query_adapter(client, call).map(Reply::QueryAdapter)
            }
            Request::QueryPort(call) => self.query_port(client, call).map(Reply::QueryPort),
            _ => return None,
        };
        Some(answer.inspect_err(|refusal| self.explain_refusal(caller, request, refusal, None)))
    }

    pub fn explain(&self, about: ClientId, explanation: Explanation) {
        let client = self.ledger.clients.get(about.index());
        self.logbook.record(explanation.host(client.host).process(client.process));
    }

    fn explain_refusal(
        &self,
        caller: ClientId,
        request: &Request,
        refusal: &Refusal,
        queue_pair: Option<Qpn>,
    ) {
        let is_service = self.ledger.clients.get(caller.index()).is_service != 0;
        if let Some(explanation) = explain_refused_verb(request, refusal, is_service) {
            self.explain(caller, Explanation { queue_pair, ..explanation });
        }
    }
}

impl Turn<'_> {
    /// Carries out a request wholly, or refuses it and changes nothing.
    pub fn answer(&mut self, request: &Request, descriptors: Vec<OwnedFd>) -> Answer {
        self.enclosed = descriptors.into_iter().next();
        let step = self.step;
        step.attempt(|| self.dispatch(request)).inspect_err(|refusal| {
            self.changes.clear();
            self.enclosures.clear();
            self.fabric.explain_refusal(self.caller, request, refusal, self.subject);
        })
    }

    fn dispatch(&mut self, request: &Request) -> Answer {
        self.check_verb_faults(request)?;
        macro_rules! dispatch {
            ($($call:ident => $method:ident,)*) => {
                match request {
                    $(Request::$call(call) => self.$method(call).map(Reply::$call),)*
                    Request::ListAdapters(_) | Request::QueryAdapter(_) | Request::QueryPort(_) => {
                        Err(Refusal::Malformed)
                    }
                }
            };
        }
        dispatch! {
            Subscribe => subscribe,
            AddAdapter => add_adapter,
            RemoveAdapter => remove_adapter,
            FailAdapter => fail_adapter,
            FailQueuePairs => fail_queue_pairs,
            ModifyAdapter => modify_adapter,
            ModifyPort => modify_port,
            Open => open,
            OpenFabric => open_fabric,
            SetDoorbell => set_doorbell,
            Close => close,

            Destroy => destroy,
            ExportData => export_data,
            ImportData => import_data,

            CreateProtectionDomain => create_protection_domain,
            CreateDatagramDomain => create_datagram_domain,
            OpenXrcDomain => open_xrc_domain,
            CreateAddress => create_address,
            QueryAddress => query_address,
            ModifyAddress => modify_address,

            AddSegment => add_segment,
            RegisterRegion => register_region,
            ReregisterRegion => reregister_region,
            ReserveKey => reserve_key,
            QueryRegion => query_region,
            SyncRegions => sync_regions,
            PrefetchRegions => prefetch_regions,
            CreateWindow => create_window,
            QueryWindow => query_window,
            CreateRegionPool => create_region_pool,
            MapPooledRegion => map_pooled_region,
            FlushRegionPool => flush_region_pool,

            CreateCompletionChannel => create_completion_channel,
            CreateCompletionQueue => create_completion_queue,
            QueryCompletionQueue => query_completion_queue,
            ResizeCompletionQueue => resize_completion_queue,
            ModifyCompletionQueue => modify_completion_queue,
            CreateSchedulingGroup => create_scheduling_group,
            QueryVector => query_vector,

            CreateSharedReceiveQueue => create_shared_queue,
            QuerySharedReceiveQueue => query_shared_queue,
            ModifySharedReceiveQueue => modify_shared_queue,

            CreateQueuePair => create_queue_pair,
            CreateQueuePairRange => create_queue_pair_range,
            OpenQueuePair => open_queue_pair,
            RetireQueuePair => retire_queue_pair,
            ModifyQueuePair => modify_queue_pair,
            QueryQueuePair => query_queue_pair,
            ListQueuePairs => list_queue_pairs,
            AttachMulticast => attach_multicast,
            DetachMulticast => detach_multicast,

            LendQueuePair => lend_queue_pair,
            RevokeLoans => revoke_loans,
            BorrowQueuePair => borrow_queue_pair,
            HoldNotifications => hold_notifications,

            CreateEndToEndContext => create_end_to_end_context,
            ModifyEndToEndContext => modify_end_to_end_context,
            QueryEndToEndContext => query_end_to_end_context,
        }
    }
}
