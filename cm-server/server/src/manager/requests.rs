//! From a client's request to the rule that serves it.

use softib_cm_protocol::{
    Answer, CreateId, IdHandle, MembershipHandle, Process, Refusal, Reply, Request,
};
use softib_ipc::channel::{Badge, ClientId, DeferredReply};
use softib_ipc::field;
use softib_runtime::Explanation;

use super::{Manager, Resource, Result};
use crate::tables::{Channel, Id, IdKey, MembershipKey, Phase};

/// `None` if the answer follows in a later turn.
pub type Served = Option<Answer>;

impl Manager<'_> {
    pub fn serve(&mut self, badge: &Badge, caller: DeferredReply, request: Request) -> Served {
        let (step, name) = (self.around.step, request.name());
        let mut process = Process { host: badge.host, pid: badge.pid };
        let answer = step.attempt(|| self.dispatch(badge, caller, request, &mut process));
        if let Err(refusal) = &answer
            && *refusal != Refusal::AlreadyEstablished
        {
            let text = format!("the connection manager refuses {name}: {refusal}");
            self.explain(process, Explanation::new(refusal.rule(), text).fix(refusal.fix()));
        }
        answer.transpose()
    }

    /// `process` becomes the one that the request is made for, as soon as that is known.
    fn dispatch(
        &mut self,
        badge: &Badge,
        caller: DeferredReply,
        request: Request,
        process: &mut Process,
    ) -> Result<Option<Reply>> {
        let client = caller.client();
        if let Some(handle) = subject(&request) {
            let (key, id) = self.held_id(client, handle)?;
            *process = id.process;
            return self.dispatch_to_id(client, key, id, request).map(Some);
        }
        Ok(Some(match request {
            Request::CreateChannel(request) => {
                *process = self.acting_for(badge, request.on_behalf_of)?.unwrap_or(*process);
                Reply::CreateChannel(self.create_channel(client, *process)?)
            }
            Request::DestroyChannel(request) => {
                self.begin_closing(client, self.held_channel(client, request.channel)?, caller);
                return Ok(None);
            }
            Request::TakeEvent(request) => {
                Reply::TakeEvent(self.take_event(self.held_channel(client, request.channel)?))
            }
            Request::CreateId(request @ CreateId { channel, on_behalf_of, .. }) => {
                let channel = self.held_channel(client, channel)?;
                let owner = self.tables.channels.get_field(channel, field!(Channel, process));
                *process = self.acting_for(badge, on_behalf_of)?.or(owner).unwrap_or(*process);
                Reply::CreateId(self.create_id(channel, *process, request)?)
            }
            Request::LeaveMulticast(request) => {
                let membership = self.held_membership(client, request.membership)?;
                Reply::LeaveMulticast(self.leave_multicast(membership))
            }
            Request::ListListeners(filter) => Reply::ListListeners(self.list_listeners(filter)),
            Request::IsQuiet(_) => {
                Reply::IsQuiet(self.outbox.is_empty() && !self.directory.any_concerns_its_peer())
            }
            _ => return Err(Refusal::Malformed),
        }))
    }

    fn dispatch_to_id(
        &mut self,
        client: ClientId,
        key: IdKey,
        id: Id,
        request: Request,
    ) -> Result<Reply> {
        Ok(match request {
            Request::DestroyId(_) => Reply::DestroyId(self.destroy_id(key)),
            Request::Migrate(request) => {
                Reply::Migrate(self.migrate(key, id, self.held_channel(client, request.channel)?))
            }
            _ if id.phase == Phase::ADAPTER_REMOVED => return Err(id.cannot("use it")),
            Request::Query(_) => Reply::Query(self.details(&id)),
            Request::SetOption(request) => {
                Reply::SetOption(self.set_option(key, id, request.option)?)
            }
            Request::Bind(request) => Reply::Bind(self.bind(key, id, request.address)?),
            Request::Listen(request) => Reply::Listen(self.listen(key, id, request.backlog)?),
            Request::ResolveAddress(request) => Reply::ResolveAddress(self.resolve_address(
                key,
                id,
                request.source,
                request.destination,
            )?),
            Request::ResolveRoute(request) => {
                Reply::ResolveRoute(self.resolve_route(key, id, request.timeout_milliseconds)?)
            }
            Request::Lend(request) => Reply::Lend(self.borrow(key, id, request)?),
            Request::Connect(request) => Reply::Connect(self.connect(key, id, &request)?),
            Request::Accept(request) => Reply::Accept(self.accept(key, id, &request)?),
            Request::Confirm(_) => Reply::Confirm(self.confirm(&id)?),
            Request::Reject(request) => Reply::Reject(self.reject(key, id, &request)?),
            Request::Disconnect(_) => Reply::Disconnect(self.disconnect(key, id)?),
            Request::PlanTransition(request) => {
                let connection = self.connection(&id);
                Reply::PlanTransition(self.plan(&id, connection.as_ref(), request.state)?)
            }
            Request::Notify(request) => Reply::Notify(self.notify(key, id, request.notice)?),
            Request::JoinMulticast(request) => {
                Reply::JoinMulticast(self.join_multicast(key, &id, &request)?)
            }
            _ => return Err(Refusal::Malformed),
        })
    }

    fn acting_for(&self, badge: &Badge, process: Option<Process>) -> Result<Option<Process>> {
        match process {
            Some(_) if badge.service.is_none() => Err(Refusal::NotAService),
            Some(Process { host, .. }) if self.subnet.host(host).is_none() => {
                Err(Refusal::invalid(format!("there is no host {host}")))
            }
            _ => Ok(process),
        }
    }

    fn held_membership(&self, client: ClientId, handle: MembershipHandle) -> Result<MembershipKey> {
        let key = MembershipKey::from_bits(handle.0);
        let id = self.tables.memberships.get(key).and_then(|it| self.tables.id(it.id));
        let held = id.is_some_and(|id| self.owns(client, id.channel));
        if held { Ok(key) } else { Err(Resource::Membership.not_held(handle.0)) }
    }
}

/// The identifier that a request is about.
fn subject(request: &Request) -> Option<IdHandle> {
    macro_rules! id_of {
        ($($call:ident),*) => {
            match request {
                $(Request::$call(call) => Some(call.id),)*
                _ => None,
            }
        };
    }
    id_of! {
        DestroyId, Migrate, Query, SetOption, Bind, Listen, ResolveAddress, ResolveRoute, Lend,
        Connect, Accept, Confirm, Reject, Disconnect, PlanTransition, Notify, JoinMulticast
    }
}
