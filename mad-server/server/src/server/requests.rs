//! What clients ask, and what is left to do when they go.

use std::os::fd::{AsFd, OwnedFd};

use softib_ipc::channel::{self, Badge, ClientId, Endpoint};
use softib_ipc::field;
use softib_mad_protocol::{MadService, PortId, Refusal, Reply, Request};
use softib_runtime::Explanation;
use softib_subnet::Port;
use softib_wire::mad::smp::capability::IS_SUBNET_MANAGER;
use zerocopy::FromZeros;

use super::Server;
use crate::state::{ClientRow, PortRow};

impl<'a> Server<'a> {
    pub fn serve(
        &mut self,
        endpoint: &mut Endpoint<MadService>,
        request: channel::Request<MadService>,
    ) {
        let Some(badge) = endpoint.badge(request.client) else { return };
        let mut descriptors = Vec::new();
        let reply = self.answer(request.client, badge, request.message.decode(), &mut descriptors);
        // Whoever waits to become the port's manager asks again and again.
        if let Some(refusal) =
            reply.as_ref().err().filter(|refusal| **refusal != Refusal::ManagerPresent)
        {
            self.explain_refusal(badge, refusal);
        }
        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        endpoint.reply_with(self.step, request.reply_to, &reply, &descriptors);
    }

    fn answer(
        &mut self,
        client: ClientId,
        badge: &Badge,
        request: Request,
        descriptors: &mut Vec<OwnedFd>,
    ) -> Result<Reply, Refusal> {
        if self.queues.contains_key(&client) == matches!(request, Request::Open) {
            return Err(Refusal::NotOpen);
        }
        match request {
            Request::Open => descriptors.extend(self.open_queue(client)?),
            Request::FindPort { adapter, number } => {
                return self.find_port(badge, adapter, number).map(Reply::Port);
            }
            Request::Register(registration) => {
                return self.register(client, badge, &registration).map(Reply::Registered);
            }
            Request::Unregister(handle) => {
                let capability = self.state.capabilities.revoke(self.step, client, handle)?;
                self.remove_agent(capability.key());
            }
            Request::Send(mads) => {
                mads.iter().for_each(|outgoing| self.send(client, badge, outgoing))
            }
            Request::AbandonMessage => self.release(client, self.take_staged(client)),
            Request::Resume => {
                self.resume_queue(client);
                self.serve_lines(client);
            }
            Request::ClaimManagerPort(port) => {
                self.claim_manager_port(client, self.port_for(badge, port)?)?
            }
            Request::PortStatistics(id) => {
                let port = self.subnet.port(id).ok_or(Refusal::ForeignPort(id))?;
                return Ok(Reply::Statistics(self.state.port_statistics.get(port.id().0)));
            }
            Request::ClientStatistics => {
                return Ok(Reply::Statistics(self.state.client_statistics.get(client.index())));
            }
        }
        Ok(Reply::Done)
    }

    pub fn release_client(&mut self, client: ClientId) {
        while let Some(capability) = self.state.capabilities.release_newest(self.step, client) {
            self.remove_agent(capability.key());
        }
        self.dissolve_lines(client);
        let row = self.state.clients.get(client.index());
        let mut claim = row.manager_port;
        while let Some(id) = claim.checked_sub(1) {
            self.state.ports.set_field(self.step, id, field!(PortRow, manager), &ClientId::NONE);
            if let Some(port) = self.subnet.port(PortId(id)) {
                port.change_software_capabilities(0, IS_SUBNET_MANAGER);
            }
            claim = self.state.ports.get_field(id, field!(PortRow, earlier_claim)) as u32;
        }
        self.state.packets.free(self.step, row.staged);
        self.state.packets.free(self.step, row.backlog);
        if let Some(queue) = self.queues.remove(&client) {
            queue.close(self.step);
        }
        // The queue's end is published from its tail, which thus stays.
        self.state.clients.set(
            self.step,
            client.index(),
            &ClientRow { event_tail: row.event_tail, ..FromZeros::new_zeroed() },
        );
        self.state.client_statistics.set(self.step, client.index(), &FromZeros::new_zeroed());
    }

    fn find_port(
        &self,
        badge: &Badge,
        adapter: Option<String>,
        number: u8,
    ) -> Result<PortId, Refusal> {
        let node = self.subnet.host(badge.host).and_then(|host| match &adapter {
            Some(name) => host.adapter_named(name),
            None => host.adapters().next(),
        });
        let unknown = || Refusal::UnknownPort {
            adapter: adapter.unwrap_or_default().chars().take(64).collect(),
            number,
        };
        node.and_then(|node| node.port(number)).map(Port::id).ok_or_else(unknown)
    }

    /// An end port that the client may use: one of its host, or any if it is a service.
    pub(super) fn port_for(&self, badge: &Badge, id: PortId) -> Result<Port<'a>, Refusal> {
        let is_own =
            |port: &Port<'_>| port.node().host().is_some_and(|host| host.index() == badge.host);
        let is_allowed =
            |port: &Port<'_>| port.is_end_port() && (badge.service.is_some() || is_own(port));
        self.subnet.port(id).filter(is_allowed).ok_or(Refusal::ForeignPort(id))
    }

    pub(super) fn explain_refusal(&self, badge: &Badge, refusal: &Refusal) {
        let explanation = Explanation::new(
            "mad-refused",
            format_args!("the MAD server refused a request: {refusal}"),
        );
        self.logbook.record(explanation.host(badge.host).process(badge.pid));
    }

    fn claim_manager_port(&self, client: ClientId, port: Port<'_>) -> Result<(), Refusal> {
        let manager = self.state.ports.value(port.id().0, field!(PortRow, manager));
        let claimed = self.state.clients.value(client.index(), field!(ClientRow, manager_port));
        if !manager.get().is_none() {
            return Err(Refusal::ManagerPresent);
        }
        let earlier = u64::from(claimed.get());
        self.state.ports.set_field(
            self.step,
            port.id().0,
            field!(PortRow, earlier_claim),
            &earlier,
        );
        manager.set(self.step, &client);
        claimed.set(self.step, &(port.id().0 + 1));
        port.change_software_capabilities(IS_SUBNET_MANAGER, 0);
        Ok(())
    }
}
