//! Checks a draft, fills its gaps, and makes a description of it.

mod guids;
mod hosts;
mod links;

pub(crate) use hosts::is_host_name;
use softib_subnet::{Description, NodeDescription, Role, limits};

use crate::draft::{Draft, DraftNode, Kind};
use crate::graph::Graph;
use crate::problems::{Assumption, Cause, Fault, Warnings};

pub(crate) fn assemble(mut draft: Draft, warnings: &mut Warnings) -> Result<Description, Fault> {
    check_size(&draft.nodes)?;
    let mut links = links::join(&draft, warnings)?;
    guids::complete(&mut draft)?;
    let (hosts, mut placed) = hosts::place(&draft.nodes, warnings);
    placed.sort_by(|(_, one), (_, other)| order(one).cmp(&order(other)));

    let mut positions = vec![0; placed.len()];
    for (position, (in_draft, _)) in placed.iter().enumerate() {
        positions[*in_draft] = position;
    }
    for end in links.iter_mut().flat_map(|link| &mut link.ends) {
        end.node = positions[end.node];
    }
    let nodes =
        placed.into_iter().map(|(in_draft, role)| describe(&draft.nodes[in_draft], role, warnings));
    let description = Description { hosts, nodes: nodes.collect(), links };

    let distances = Graph::new(&description).distances_from([0]);
    for (node, position) in draft.nodes.iter().zip(positions) {
        if distances[position].is_none() {
            warnings.add(node.line, Assumption::Unreachable(node.label()));
        }
    }
    Ok(description)
}

fn check_size(nodes: &[DraftNode]) -> Result<(), Fault> {
    let lids = |node: &DraftNode| if node.kind == Kind::Adapter { node.ports.into() } else { 1 };
    let cause = match nodes.iter().map(lids).sum() {
        0 => Cause::NoNodes,
        lids if lids > limits::NODES => Cause::TooManyLids(lids),
        _ if nodes.iter().all(|node| node.kind != Kind::Adapter) => Cause::NoAdapters,
        _ => return Ok(()),
    };
    Err(cause.at(0))
}

/// Adapters come first, host by host, with `mlx5_2` before `mlx5_10`.
fn order(role: &Role) -> (usize, usize, &str) {
    match role {
        Role::Adapter { host, device } => (*host, device.len(), device),
        Role::Switch { .. } => (usize::MAX, 0, ""),
    }
}

fn describe(node: &DraftNode, role: Role, warnings: &mut Warnings) -> NodeDescription {
    let kept = node.description.floor_char_boundary(limits::TEXT_BYTES);
    if kept < node.description.len() {
        warnings.add(node.line, Assumption::LongDescription(node.label()));
    }
    let guid = node.guid.unwrap_or_default();
    NodeDescription {
        role,
        guid,
        system_guid: node.system_guid.unwrap_or(guid),
        vendor_id: node.vendor_id,
        device_id: node.device_id,
        description: node.description[..kept].into(),
        ports: node.ports,
        port_guids: node.port_guids.clone(),
    }
}
