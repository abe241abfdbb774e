//! Gives every node and every end port a GUID of its own.

use rustc_hash::FxHashMap;
use softib_subnet::generated_guid;
use softib_wire::Guid;

use crate::draft::{Draft, DraftNode, Kind};
use crate::problems::{Cause, Fault};

/// The links' port numbers must have been checked.
pub(super) fn complete(draft: &mut Draft) -> Result<(), Fault> {
    gather_port_guids(draft)?;
    let mut owners = given_guids(&draft.nodes)?;
    let mut generated = (0..).map(generated_guid);
    for (position, node) in draft.nodes.iter_mut().enumerate() {
        let mut claim = |wish: Option<Guid>| {
            let mut candidates = wish.into_iter().chain(&mut generated);
            let free = candidates.find(|guid| guid.0 != 0 && !owners.contains_key(guid));
            free.inspect(|guid| _ = owners.insert(*guid, position)).unwrap_or_default()
        };
        let guid = *node.guid.get_or_insert_with(|| claim(None));
        for port in (1..=node.ports).filter(|_| node.kind == Kind::Adapter) {
            if node.port_guids.iter().all(|(given, _)| *given != port) {
                node.port_guids.push((port, claim(Some(Guid(guid.0.wrapping_add(port.into()))))));
            }
        }
        node.port_guids.sort_unstable();
    }
    Ok(())
}

fn gather_port_guids(draft: &mut Draft) -> Result<(), Fault> {
    for mention in &draft.mentions {
        for end in mention.ends {
            let (node, port) = (&mut draft.nodes[end.node], end.port as u8);
            let Some(here) = end.guid.filter(|_| node.kind == Kind::Adapter) else { continue };
            match node.port_guids.iter().find(|(known, _)| *known == port) {
                None => node.port_guids.push((port, here)),
                Some(&(_, there)) if there != here => {
                    let port = format!("{} port {port}", node.label());
                    return Err(Cause::TwoGuids { port, here, there }.at(mention.line));
                }
                Some(_) => {}
            }
        }
    }
    Ok(())
}

/// Node GUIDs must differ from one another, and so must port GUIDs. One of each may be equal.
fn given_guids(nodes: &[DraftNode]) -> Result<FxHashMap<Guid, usize>, Fault> {
    let (mut of_nodes, mut of_ports) = (FxHashMap::default(), FxHashMap::default());
    for (position, node) in nodes.iter().enumerate() {
        let claim = |owners: &mut FxHashMap<Guid, usize>, guid| match owners.insert(guid, position)
        {
            Some(other) => {
                let (other, other_line) = (nodes[other].label(), nodes[other].line);
                Err(Cause::SharedGuid { node: node.label(), guid, other, other_line }.at(node.line))
            }
            None => Ok(()),
        };
        node.guid.into_iter().try_for_each(|guid| claim(&mut of_nodes, guid))?;
        let port_zero =
            node.guid.filter(|_| node.kind != Kind::Adapter && node.port_guids.is_empty());
        let mut port_guids = node.port_guids.iter().map(|(_, guid)| *guid).chain(port_zero);
        port_guids.try_for_each(|guid| claim(&mut of_ports, guid))?;
    }
    of_nodes.extend(of_ports);
    Ok(of_nodes)
}
