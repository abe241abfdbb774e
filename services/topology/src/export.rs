//! Writes a topology as `ibnetdiscover` would, for ibsim and other tools that read that format.

use std::fmt;

use softib_subnet::{Description, LinkEnd, LinkRate, NodeDescription, Role};

/// Shows that the file is whole, even if its last node has no link.
pub(crate) const LAST_LINE: &str = "# End of the topology";

/// Its `Display` is the file. LIDs are 0, since they are the manager's to give.
pub struct Export<'a>(pub &'a Description);

impl fmt::Display for Export<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut links = vec![Vec::new(); self.0.nodes.len()];
        for link in &self.0.links {
            let [one, other] = link.ends;
            links[one.node].push((one.port, other, link.rate));
            links[other.node].push((other.port, one, link.rate));
        }
        writeln!(f, "#\n# Topology file: written by softib topology\n#")?;
        for (node, mut links) in self.0.nodes.iter().zip(links) {
            write_node(f, node)?;
            links.sort_unstable_by_key(|(port, ..)| *port);
            links.into_iter().try_for_each(|link| self.write_link(f, node, link))?;
        }
        writeln!(f, "\n{LAST_LINE}")
    }
}

impl Export<'_> {
    fn write_link(
        &self,
        f: &mut fmt::Formatter<'_>,
        node: &NodeDescription,
        (port, far, rate): (u8, LinkEnd, LinkRate),
    ) -> fmt::Result {
        let peer = &self.0.nodes[far.node];
        let (own_port, far_port) = (port_name(node, port), port_name(peer, far.port));
        let own_lid = if node.is_switch() { "" } else { "lid 0 lmc 0 " };
        let (name, description) = (node_name(peer), &peer.description);
        writeln!(f, "{own_port}\t{name}{far_port}\t\t# {own_lid}\"{description}\" lid 0 {rate}")
    }
}

fn write_node(f: &mut fmt::Formatter<'_>, node: &NodeDescription) -> fmt::Result {
    let NodeDescription { guid, system_guid, vendor_id, device_id, description, ports, .. } = node;
    writeln!(f, "\nvendid={vendor_id:#x}\ndevid={device_id:#x}\nsysimgguid={:#x}", system_guid.0)?;
    let title = format!("{ports} {}\t\t# \"{description}\"", node_name(node));
    match node.role {
        Role::Adapter { .. } => writeln!(f, "caguid={:#x}\nCa\t{title}", guid.0),
        Role::Switch { enhanced_port_zero } => {
            let kind = if enhanced_port_zero { "enhanced" } else { "base" };
            writeln!(f, "switchguid={:#x}({:x})", guid.0, node.port_guid(0).0)?;
            writeln!(f, "Switch\t{title} {kind} port 0 lid 0 lmc 0")
        }
    }
}

fn node_name(node: &NodeDescription) -> String {
    format!("\"{}-{:016x}\"", if node.is_switch() { 'S' } else { 'H' }, node.guid.0)
}

fn port_name(node: &NodeDescription, port: u8) -> String {
    if node.is_switch() {
        format!("[{port}]")
    } else {
        format!("[{port}]({:x}) ", node.port_guid(port).0)
    }
}
