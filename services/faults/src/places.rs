//! Finding hosts, switches and ports by the names that people give them.

use softib_subnet::{Host, Node, Port, Subnet};

use crate::values::{self, named};

type Found<T> = Result<T, String>;

pub fn host<'a>(subnet: &'a Subnet, name: &str) -> Found<Host<'a>> {
    subnet
        .host_named(name)
        .map_or_else(|| among("host", name, subnet.hosts().map(|it| (it.name(), it))), Ok)
}

pub fn hosts<'a>(subnet: &'a Subnet, names: &str) -> Found<Vec<Host<'a>>> {
    values::list(names).map(|name| host(subnet, name)).collect()
}

/// The host's adapter of that name, or without one its first.
pub fn adapter<'a>(host: Host<'a>, device: Option<&str>) -> Found<Node<'a>> {
    match device {
        Some(name) => among("device", name, host.adapters().map(|node| (node.device_name(), node))),
        None => host.adapters().next().ok_or_else(|| format!("{} has no adapter", host.name())),
    }
}

/// By its description or its GUID.
pub fn switch<'a>(subnet: &'a Subnet, name: &str) -> Found<Node<'a>> {
    let guid = values::number(name, 0..=u64::MAX).ok();
    let is_it = |node: &Node<'_>| {
        Some(node.guid().0) == guid || node.description().eq_ignore_ascii_case(name)
    };
    match switches(subnet).filter(is_it).collect::<Vec<_>>()[..] {
        [] => among("switch", name, switches(subnet).map(|node| (node.description(), node))),
        [switch] => Ok(switch),
        [first, ..] => {
            Err(format!("several switches have that name; give a GUID, such as {}", first.guid()))
        }
    }
}

/// `HOST`, `HOST/PORT`, `HOST/DEVICE`, `HOST/DEVICE/PORT` or `SWITCH/PORT`, with a cable in it.
pub fn port<'a>(subnet: &'a Subnet, path: &str) -> Found<Port<'a>> {
    let numbered =
        path.rsplit_once('/').and_then(|(node, number)| Some((node, number.parse::<u32>().ok()?)));
    let (node_name, number) = numbered.map_or((path, None), |(node, number)| (node, Some(number)));
    let (host_name, device) =
        node_name.split_once('/').map_or((node_name, None), |(host, it)| (host, Some(it)));
    let node = match subnet.host_named(host_name) {
        Some(host) => adapter(host, device)?,
        None => switch_or_hint(subnet, node_name, host_name)?,
    };
    let number = number.or((!node.is_switch()).then_some(1));
    let number =
        number.ok_or_else(|| format!("name one of the switch's ports, as in {node_name}/1"))?;
    let port = u8::try_from(number)
        .ok()
        .filter(|&number| number != 0)
        .and_then(|number| node.port(number));
    let port = port.ok_or_else(|| format!("{node} has ports 1 to {}", node.port_count()))?;
    port.peer().map(|_| port).ok_or_else(|| format!("{port} has no cable"))
}

/// A name that is no switch's may have been meant for a host.
fn switch_or_hint<'a>(subnet: &'a Subnet, name: &str, host_name: &str) -> Found<Node<'a>> {
    switch(subnet, name).map_err(|problem| {
        let names = subnet.hosts().map(Host::name).chain(switches(subnet).map(Node::description));
        among("host or switch", host_name, names.map(|name| (name, ()))).err().unwrap_or(problem)
    })
}

fn switches(subnet: &Subnet) -> impl Iterator<Item = Node<'_>> {
    subnet.nodes().filter(|node| node.is_switch())
}

fn among<T: Copy>(what: &str, name: &str, known: impl Iterator<Item = (String, T)>) -> Found<T> {
    let known: Vec<_> = known.collect();
    named(what, name, known.iter().map(|(name, it)| (name.as_str(), *it)))
}
