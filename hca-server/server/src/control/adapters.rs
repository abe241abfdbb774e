//! Adapters and ports, as their users see and change them.

use softib_hca_protocol::{
    AdapterAttributes, AdapterInfo, Features, LinkLayer, ListAdapters, ModifyAdapter, ModifyPort,
    Page, PortAttributes, PortState, QueryAdapter, QueryPort, Refusal, rules,
};
use softib_subnet::limits::{GUIDS_PER_PORT, MTU, TEXT_BYTES};
use softib_subnet::{Counter, Node, NodeId, Port};
use softib_wire::Guid;

use super::Fabric;
use super::ledger::Client;
use super::model::{ACK_DELAY, own_identity};
use super::turn::Turn;

const ADAPTERS_PER_PAGE: usize = 256;
/// The capability bits that announce software: a subnet manager, enabled or not, a connection
/// manager, an SNMP tunnel, and agents for devices, vendors and booting.
const SOFTWARE_CAPABILITIES: u32 =
    1 << 1 | 1 << 10 | 1 << 16 | 1 << 17 | 1 << 19 | 1 << 20 | 1 << 23;

impl Fabric {
    pub fn link_layer(&self) -> LinkLayer {
        match self.subnet.link_layer() {
            softib_runtime::LinkLayer::InfiniBand => LinkLayer::InfiniBand,
            softib_runtime::LinkLayer::Roce => LinkLayer::Ethernet,
        }
    }

    /// The adapter at a node, if it is plugged in and its users have been told so.
    pub fn plugged(&self, node: u32) -> Option<Node<'_>> {
        let node = self.subnet.node(NodeId(node)).filter(|node| node.is_present())?;
        (self.ledger.adapters.get(node.id().0).guid == node.guid()).then_some(node)
    }

    pub fn find_adapter(&self, client: &Client, guid: Guid) -> Result<Node<'_>, Refusal> {
        let is_it = |node: &Node<'_>| node.guid() == guid && self.plugged(node.id().0).is_some();
        let own = self.subnet.host(client.host).and_then(|host| host.adapters().find(is_it));
        own.or_else(|| self.subnet.nodes().find(is_it).filter(|_| client.is_service != 0))
            .ok_or_else(|| Refusal::NoSuchAdapter { adapter: guid.to_string() })
    }

    pub fn list_adapters(&self, client: &Client, call: &ListAdapters) -> Page<AdapterInfo> {
        let mut nodes: Vec<_> = match self.subnet.host(client.host) {
            Some(host) if client.is_service == 0 => host.adapters().collect(),
            _ => self.subnet.nodes().filter(|node| !node.is_switch()).collect(),
        };
        nodes.retain(|node| node.id().0 >= call.from && self.plugged(node.id().0).is_some());
        nodes.sort_by_key(|node| node.id());
        let next = nodes.get(ADAPTERS_PER_PAGE).map(|node| node.id().0);
        let items = nodes.into_iter().take(ADAPTERS_PER_PAGE).map(|node| self.info(node)).collect();
        Page { items, next }
    }

    pub fn query_adapter(
        &self,
        client: &Client,
        call: &QueryAdapter,
    ) -> Result<AdapterAttributes, Refusal> {
        Ok(self.attributes(self.find_adapter(client, call.adapter)?))
    }

    pub fn query_port(&self, client: &Client, call: &QueryPort) -> Result<PortAttributes, Refusal> {
        let port = port_of(self.find_adapter(client, call.adapter)?, call.port)?;
        let (settings, link_layer) = (port.settings(), self.link_layer());
        let violations = |counter| port.counter(counter).min(u16::MAX.into()) as u32;
        Ok(PortAttributes {
            state: PortState::try_from(port.state() as u8).unwrap_or(PortState::Down),
            physical_state: port.physical_state() as u8,
            link_layer,
            guid: port.guid(),
            max_mtu: MTU,
            active_mtu: port.mtu(),
            lid: settings.lid,
            lid_mask_count: settings.lmc,
            manager_lid: settings.sm_lid,
            manager_service_level: settings.sm_service_level,
            subnet_timeout: settings.subnet_timeout,
            capabilities: port.capability_mask(),
            max_message_bytes: self.model.limits.message_bytes,
            pkey_violations: violations(Counter::PKeyViolations),
            qkey_violations: violations(Counter::QKeyViolations),
            virtual_lanes: settings.operational_lanes,
            active_width: port.rate().width as u8,
            active_speed: port.rate().speed.verbs_code(),
            init_type: settings.init_type_reply,
            gids: (0..GUIDS_PER_PORT).map(|index| port.gid(index).unwrap_or_default()).collect(),
            pkeys: port.pkeys().collect(),
        })
    }

    pub fn info(&self, node: Node<'_>) -> AdapterInfo {
        AdapterInfo {
            guid: node.guid(),
            name: node.device_name(),
            host: node.host().map_or(0, |host| host.index()),
            node: node.id().0,
            index: self.ledger.adapters.get(node.id().0).index,
            ports: node.port_count(),
            link_layer: self.link_layer(),
        }
    }

    pub fn attributes(&self, node: Node<'_>) -> AdapterAttributes {
        AdapterAttributes {
            info: self.info(node),
            description: node.description(),
            system_image: node.system_guid(),
            identity: self.settings.profile.identity.clone().unwrap_or_else(|| own_identity(node)),
            features: self.model.features,
            limits: self.model.limits,
            ack_delay: ACK_DELAY,
            strict: self.settings.strict,
        }
    }

    /// Applies a rule to an adapter, or without one to what all adapters have in common.
    pub fn judge<T>(
        &self,
        node: Option<Node<'_>>,
        rule: impl FnOnce(&rules::Adapter<'_>) -> T,
    ) -> T {
        let has_gid = |port, index: u8| {
            node.is_none_or(|node| {
                node.port(port).and_then(|port| port.gid(index.into())).is_some()
            })
        };
        rule(&rules::Adapter {
            ports: node.map_or(u8::MAX, Node::port_count),
            link_layer: self.link_layer(),
            features: self.model.features,
            limits: &self.model.limits,
            gids: GUIDS_PER_PORT as u8,
            has_gid: &has_gid,
        })
    }
}

fn port_of(node: Node<'_>, port: u8) -> Result<Port<'_>, Refusal> {
    let ports = node.port_count();
    node.port(port).ok_or_else(|| Refusal::NoSuchPort { field: "port_num".into(), port, ports })
}

/// No step undoes a change of the subnet, so these check first; repeating them is harmless.
impl Turn<'_> {
    pub fn modify_adapter(&mut self, call: &ModifyAdapter) -> Result<(), Refusal> {
        let node = self.open_adapter()?.ok_or(Refusal::NotOpen)?;
        if let Some(description) = &call.description {
            Refusal::check_range(
                "node_desc length",
                description.len() as u64,
                0..=TEXT_BYTES as u64,
            )?;
        }
        if let Some(guid) = call.system_image {
            self.require(Features::SYSTEM_IMAGE_GUID)?;
            node.set_system_guid(guid);
        }
        call.description.iter().for_each(|description| node.set_description(description));
        Ok(())
    }

    pub fn modify_port(&mut self, call: &ModifyPort) -> Result<(), Refusal> {
        let port = port_of(self.open_adapter()?.ok_or(Refusal::NotOpen)?, call.port)?;
        let capabilities = call.set_capabilities | call.clear_capabilities;
        if capabilities & !SOFTWARE_CAPABILITIES != 0 {
            let requirement = format!("lie within {SOFTWARE_CAPABILITIES:#x}");
            return Err(Refusal::invalid("port_cap_mask", capabilities, &requirement));
        }
        if call.shut_down {
            self.require(Features::SHUTDOWN_PORT)?;
        }
        if let Some(init_type) = call.init_type {
            self.require(Features::INIT_TYPE)?;
            Refusal::check_range("init_type", init_type, 0..=0xf)?;
            port.change_settings(|settings| settings.init_type_reply = init_type);
        }
        port.change_software_capabilities(call.set_capabilities, call.clear_capabilities);
        if call.reset_qkey_violations {
            port.reset_counter(Counter::QKeyViolations);
        }
        if call.shut_down {
            port.set_disabled(true);
        }
        Ok(())
    }
}
