//! From a request to the function that answers it, and from a refusal to the logbook.

use softib_cm_protocol::{Answer, IdHandle, Notice, Process, Refusal, Reply, Request};
use softib_ipc::channel::ClientId;
use softib_runtime::Explanation;

use super::{Channel, Identifier, Manager};

impl Manager<'_> {
    pub fn answer(&mut self, client: ClientId, process: Process, request: Request) -> Answer {
        let name = request.name();
        self.dispatch(client, process, request).inspect_err(|refusal| {
            self.explain(process, refusal, &format!("the connection manager refuses {name}"));
        })
    }

    pub fn explain(&self, process: Process, refusal: &Refusal, outcome: &str) {
        let explanation = Explanation::new(refusal.rule(), format!("{outcome}: {refusal}"));
        self.logbook.record(explanation.fix(refusal.fix()).host(process.host).process(process.pid));
    }

    fn dispatch(&mut self, client: ClientId, process: Process, request: Request) -> Answer {
        let channel = |this: &Self, handle| this.held::<Channel>(client, handle);
        let id = |this: &Self, handle: IdHandle| this.held::<Identifier>(client, handle.0);
        Ok(match request {
            Request::CreateChannel(call) if call.on_behalf_of.is_some() => {
                return Err(Refusal::NotAService);
            }
            Request::CreateId(call) if call.on_behalf_of.is_some() => {
                return Err(Refusal::NotAService);
            }
            Request::CreateChannel(_) => {
                Reply::CreateChannel(self.create_channel(client, process)?)
            }
            Request::DestroyChannel(call) => {
                Reply::DestroyChannel(self.destroy_channel(client, call.channel)?)
            }
            Request::TakeEvent(call) => {
                Reply::TakeEvent(self.take_event(channel(self, call.channel.0)?))
            }
            Request::CreateId(call) => {
                Reply::CreateId(self.create_id(channel(self, call.channel.0)?, &call)?)
            }
            Request::DestroyId(call) => Reply::DestroyId(self.destroy_id(id(self, call.id)?)),
            Request::Migrate(call) => {
                Reply::Migrate(self.migrate(id(self, call.id)?, channel(self, call.channel.0)?))
            }
            Request::Query(call) => {
                Reply::Query(self.identifiers[&id(self, call.id)?].system.details())
            }
            Request::SetOption(call) => {
                Reply::SetOption(self.set_option(id(self, call.id)?, call.option)?)
            }

            Request::Bind(call) => Reply::Bind(self.bind(id(self, call.id)?, call.address)?),
            Request::Listen(call) => Reply::Listen(self.listen(id(self, call.id)?, call.backlog)?),
            Request::ResolveAddress(call) => {
                Reply::ResolveAddress(self.resolve_address(id(self, call.id)?, &call)?)
            }
            Request::ResolveRoute(call) => Reply::ResolveRoute(
                self.system_of(id(self, call.id)?).resolve_route(call.timeout_milliseconds)?,
            ),
            Request::ListListeners(filter) => Reply::ListListeners(self.list_listeners(filter)),

            Request::Lend(call) => Reply::Lend(self.borrow(id(self, call.id)?, &call)?),
            Request::PlanTransition(call) => {
                Reply::PlanTransition(self.plan(id(self, call.id)?, call.state)?)
            }
            Request::Connect(call) => Reply::Connect(self.connect(id(self, call.id)?, &call)?),
            Request::Accept(call) => Reply::Accept(self.accept(id(self, call.id)?, &call)?),
            Request::Confirm(call) => {
                Reply::Confirm(self.system_of(id(self, call.id)?).establish()?)
            }
            Request::Reject(call) => Reply::Reject(self.reject(id(self, call.id)?, &call)?),
            Request::Disconnect(call) => Reply::Disconnect(self.disconnect(id(self, call.id)?)?),
            Request::Notify(call) if call.notice == Notice::DataArrived => {
                Reply::Notify(self.system_of(id(self, call.id)?).data_arrived()?)
            }
            other => return Err(unsupported(other.name())),
        })
    }
}

pub fn unsupported(what: &str) -> Refusal {
    Refusal::Unsupported { what: what.into() }
}
