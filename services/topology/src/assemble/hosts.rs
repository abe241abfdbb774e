//! Finds each adapter's host and device name in its description.

use rustc_hash::{FxHashMap, FxHashSet};
use softib_subnet::{DEVICE_PREFIX, Role, is_device_name};

use crate::draft::{DraftNode, Kind};
use crate::problems::{Assumption, Warnings};

/// Whether name look-ups inside the fabric can take `name` for one of its hosts.
pub(crate) fn is_host_name(name: &str) -> bool {
    let first_label = name.split('.').next().unwrap_or_default();
    is_device_name(name)
        && name.contains(|c: char| c.is_ascii_alphabetic())
        && !first_label.eq_ignore_ascii_case("localhost")
}

/// The hosts' names, and each node's position in the draft with its role. Hosts that the file
/// names come first, so that the default host is one of them.
pub(super) fn place(
    nodes: &[DraftNode],
    warnings: &mut Warnings,
) -> (Vec<String>, Vec<(usize, Role)>) {
    let mut hosts = Hosts::default();
    let (mut placed, mut leftovers) = (Vec::with_capacity(nodes.len()), Vec::new());
    for (position, node) in nodes.iter().enumerate() {
        let role = match node.kind {
            Kind::Switch { enhanced_port_zero } => Some(Role::Switch { enhanced_port_zero }),
            Kind::Adapter => names(node).and_then(|(host, device)| hosts.add(host, device)),
        };
        match role {
            Some(role) => placed.push((position, role)),
            None => leftovers.push(position),
        }
    }
    placed.extend(
        leftovers.into_iter().map(|position| (position, hosts.adopt(&nodes[position], warnings))),
    );
    (hosts.names, placed)
}

/// `node7 mlx5_3`, `node7 HCA-1 (any remark)` and `node7` name a host; a product's name does not.
fn names(node: &DraftNode) -> Option<(&str, Option<&str>)> {
    if let Some((host, device)) = &node.owner {
        return Some((host, Some(device)));
    }
    let mut words = node.description.split_whitespace();
    let host = words.next().filter(|host| is_host_name(host))?;
    let Some(device) = words.next() else { return Some((host, None)) };
    let stem = device.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_numbered =
        stem.len() < device.len() && (words.next().is_none() || stem.ends_with(['_', '-']));
    (is_numbered && is_device_name(device)).then_some((host, Some(device)))
}

#[derive(Default)]
struct Hosts {
    names: Vec<String>,
    /// By name in lower case.
    positions: FxHashMap<String, usize>,
    devices: FxHashSet<(usize, String)>,
    /// How often each stem has been given a number.
    numbers: FxHashMap<String, usize>,
}

impl Hosts {
    /// `None` if the host has such a device already.
    fn add(&mut self, name: &str, device: Option<&str>) -> Option<Role> {
        let host = *self.positions.entry(name.to_ascii_lowercase()).or_insert(self.names.len());
        if host == self.names.len() {
            self.names.push(name.into());
        }
        let device = device.map_or_else(|| format!("{DEVICE_PREFIX}0"), String::from);
        self.devices.insert((host, device.clone())).then_some(Role::Adapter { host, device })
    }

    /// Places an adapter whose description names no host, or is repeated.
    fn adopt(&mut self, node: &DraftNode, warnings: &mut Warnings) -> Role {
        let description = node.label();
        let (host, device) = match names(node) {
            // Two machines that were installed from one image.
            Some((host, Some(device))) => self.unused_pair(&format!("{host} {device}"), |number| {
                (format!("{}-{}", &host[..host.len().min(56)], number + 2), device.into())
            }),
            Some((host, None)) => self.unused_device(host),
            None => {
                let system = node.system_guid.or(node.guid).unwrap_or_default();
                self.unused_device(&format!("node-{:016x}", system.0))
            }
        };
        let name = self.names[host].clone();
        warnings.add(
            node.line,
            match names(node) {
                Some(_) => Assumption::RepeatedDescription {
                    description,
                    adapter: format!("{name} {device}"),
                },
                None => Assumption::NoHostName { description, host: name },
            },
        );
        Role::Adapter { host, device }
    }

    fn unused_device(&mut self, host: &str) -> (usize, String) {
        self.unused_pair(host, |number| (host.into(), format!("{DEVICE_PREFIX}{number}")))
    }

    /// Adds the first of the numbered pairs of a host and a device that is free.
    fn unused_pair(
        &mut self,
        stem: &str,
        pair: impl Fn(usize) -> (String, String),
    ) -> (usize, String) {
        loop {
            let number = self.numbers.entry(stem.into()).or_default();
            let (host, device) = pair(*number);
            *number += 1;
            if let Some(Role::Adapter { host, device }) = self.add(&host, Some(&device)) {
                return (host, device);
            }
        }
    }
}
