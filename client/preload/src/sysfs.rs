//! `/sys/class/infiniband`: the host's adapters and their ports.

use std::fmt::Display;

use softib_sdk::protocol::{AdapterAttributes, AdapterInfo, LinkLayer, PortAttributes};
use softib_sdk::{Gid, Guid};

use crate::tree::{Entries, Mount, Node, named};
use crate::{Errno, network, recent, uverbs};

pub const MOUNTS: &[Mount] = &[Mount { path: "/sys/class/infiniband", root: adapters }];

/// libibverbs matches this against its providers' names, whatever the device is called.
const RXE_ALIAS: &str = "rdma_device:Nrxe";

fn adapters() -> Node {
    for_each_adapter(|info| (info.name.clone(), adapter(info)))
}

/// A directory with an entry for each of the host's adapters.
pub fn for_each_adapter(entry: fn(AdapterInfo) -> (String, Node)) -> Node {
    Node::live_directory(move || Ok(recent::adapters()?.into_iter().map(entry).collect()))
}

fn adapter(info: AdapterInfo) -> Node {
    let guid = info.guid;
    let line = |text: fn(AdapterAttributes) -> String| {
        Node::live_line(move || recent::adapter(guid).map(text))
    };
    let ports = (1..=info.ports).map(|number| {
        (number, Node::live_directory(move || Ok(port(&recent::port(guid, number)?))))
    });
    Node::directory([
        ("node_type", Node::line("1: CA")),
        ("node_guid", Node::line(guid_text(guid))),
        ("sys_image_guid", line(|adapter| guid_text(adapter.system_image))),
        ("node_desc", line(|adapter| adapter.description)),
        (
            "fw_ver",
            line(|adapter| {
                adapter.identity.firmware_version.map(|part| part.to_string()).join(".")
            }),
        ),
        ("hw_rev", line(|adapter| format!("{:#x}", adapter.identity.hardware_version))),
        ("hca_type", line(|adapter| adapter.identity.board)),
        ("board_id", line(|adapter| adapter.identity.board)),
        ("device", device(&info)),
        ("ports", Node::directory(ports)),
    ])
}

/// What would be the adapter's PCI device.
pub fn device(info: &AdapterInfo) -> Node {
    let guid = info.guid;
    let number = |of: fn(AdapterAttributes) -> u32| {
        Node::live_line(move || Ok(format!("{:#06x}", of(recent::adapter(guid)?))))
    };
    Node::directory([
        ("modalias", Node::line(RXE_ALIAS)),
        ("vendor", number(|adapter| adapter.identity.vendor)),
        ("device", number(|adapter| adapter.identity.part)),
        ("numa_node", Node::line(-1)),
        ("net", Node::directory([(network::INTERFACE, network::interface())])),
        (
            "infiniband_verbs",
            Node::directory([(uverbs::file_name(info), Node::directory(Entries::new()))]),
        ),
    ])
}

fn port(port: &PortAttributes) -> Entries {
    named([
        ("state", Node::line(format_args!("{}: {}", port.state as u8, port.state))),
        ("phys_state", Node::line(physical_state(port.physical_state))),
        ("link_layer", Node::line(port.link_layer)),
        ("rate", Node::line(rate(port.active_width, port.active_speed))),
        ("lid", Node::line(format_args!("{:#x}", port.lid.0))),
        ("lid_mask_count", Node::line(port.lid_mask_count)),
        ("sm_lid", Node::line(format_args!("{:#x}", port.manager_lid.0))),
        ("sm_sl", Node::line(port.manager_service_level)),
        ("cap_mask", Node::line(format_args!("{:#010x}", port.capabilities))),
        ("gids", table(&port.gids, |gid| Node::line(in_groups(&gid.0)))),
        ("pkeys", table(&port.pkeys, Node::line)),
        ("gid_attrs", gid_attributes(port)),
    ])
}

fn table<T: Copy + 'static>(values: &[T], entry: impl Fn(T) -> Node + 'static) -> Node {
    let values = values.to_vec();
    Node::live_directory(|| Ok(named(values.into_iter().map(entry).enumerate())))
}

/// As in Linux, the files of an unused entry exist but cannot be read.
fn gid_attributes(port: &PortAttributes) -> Node {
    let column = |text: Option<&'static str>| {
        table(&port.gids, move |gid| {
            Node::live_line(move || {
                text.filter(|_| gid != Gid::default()).map(Into::into).ok_or(Errno::INVAL)
            })
        })
    };
    let (kind, interface) = match port.link_layer {
        LinkLayer::InfiniBand => ("IB/RoCE v1", None),
        LinkLayer::Ethernet => ("RoCE v2", Some(network::INTERFACE)),
    };
    Node::directory([("types", column(Some(kind))), ("ndevs", column(interface))])
}

fn guid_text(guid: Guid) -> String {
    in_groups(&guid.0.to_be_bytes())
}

fn in_groups(bytes: &[u8]) -> String {
    let groups = bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]));
    groups.collect::<Vec<_>>().join(":")
}

fn physical_state(state: u8) -> impl Display {
    let names = [
        "Sleep",
        "Polling",
        "Disabled",
        "PortConfigurationTraining",
        "LinkUp",
        "LinkErrorRecovery",
    ];
    format!("{state}: {}", names.get(usize::from(state).wrapping_sub(1)).unwrap_or(&"<unknown>"))
}

/// The width and the speed are encoded as in `ibv_port_attr`.
fn rate(width: u8, speed: u8) -> String {
    let lanes = match width {
        2 => 4,
        4 => 8,
        8 => 12,
        16 => 2,
        _ => 1,
    };
    let (gigabits, name) = match speed {
        2 => (5.0, "DDR"),
        4 => (10.0, "QDR"),
        8 => (10.0, "FDR10"),
        16 => (14.0, "FDR"),
        32 => (25.0, "EDR"),
        64 => (50.0, "HDR"),
        128 => (100.0, "NDR"),
        _ => (2.5, "SDR"),
    };
    format!("{} Gb/sec ({lanes}X {name})", f64::from(lanes) * gigabits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_in_linux() {
        assert_eq!(rate(2, 32), "100 Gb/sec (4X EDR)");
        assert_eq!(rate(1, 1), "2.5 Gb/sec (1X SDR)");
        assert_eq!(guid_text(Guid(0x0002_c903_00ab_cdef)), "0002:c903:00ab:cdef");
        assert_eq!(physical_state(5).to_string(), "5: LinkUp");
        assert_eq!(physical_state(0).to_string(), "0: <unknown>");
    }
}
