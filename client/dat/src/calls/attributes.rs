//! What `dat_ia_query` tells of an adapter and of the provider.

use std::ffi::{CStr, CString};

use softib_sdk::dat::{Adapter, CompletionFlags, Quality, REQUEST_DATA_BYTES, Result};
use softib_sdk::protocol::Features;

use super::ExposedAddress;
use crate::handles::Open;

/// `DAT_EXTENSION_IB`, and the version of its header.
const INFINIBAND_EXTENSION: [u32; 2] = [1, 209];

type Name = [u8; 256];

/// `DAT_NAMED_ATTR`: the addresses of a name and of a value.
type NamedAttribute = [usize; 2];

/// What the attributes point to, for as long as the adapter is open.
pub struct Description {
    pub address: ExposedAddress,
    named: [NamedAttribute; 5],
    _mtu: CString,
}

impl Description {
    pub fn new(adapter: &Adapter) -> Result<Self> {
        let mtu =
            CString::new(adapter.first_port()?.active_mtu.bytes().to_string()).unwrap_or_default();
        let has_atomics = adapter.attributes().features.contains(Features::ATOMICS);
        let atomics = if has_atomics { c"TRUE" } else { c"FALSE" };
        let named: [[&CStr; 2]; _] = [
            [c"DAT_IB_RDMA_READ", c"TRUE"],
            [c"DAT_IB_IMMED_DATA", c"TRUE"],
            [c"DAT_IB_FETCH_AND_ADD", atomics],
            [c"DAT_IB_CMP_AND_SWAP", atomics],
            [c"DAT_IB_TRANSPORT_MTU", &mtu],
        ];
        let named = named.map(|pair| pair.map(|text| text.as_ptr().expose_provenance()));
        let address = ExposedAddress::default();
        address.set_host(adapter.address());
        Ok(Self { address, named, _mtu: mtu })
    }
}

/// `DAT_IA_ATTR`.
#[repr(C)]
pub struct AdapterAttributes {
    adapter_name: Name,
    vendor_name: Name,
    hardware_version: [u32; 2],
    firmware_version: [u32; 2],
    address: *const u8,
    endpoints: u32,
    transfers_per_endpoint: u32,
    reads_in_and_out_per_endpoint: [u32; 2],
    dispatchers: u32,
    dispatcher_length: u32,
    segments: u32,
    local_regions: u32,
    region_bytes: u32,
    last_local_address: u64,
    zones: u32,
    message_bytes: u32,
    rdma_bytes: u32,
    remote_regions: u32,
    last_remote_address: u64,
    shared_queues: u32,
    endpoints_per_shared_queue: u32,
    receives_per_shared_queue: u32,
    read_and_write_segments: [u32; 2],
    reads_in_and_out: [u32; 2],
    are_reads_guaranteed: [u32; 2],
    has_zero_based_addresses: u32,
    extension: [u32; 2],
    transport_attribute_count: u32,
    transport_attributes: *const NamedAttribute,
    vendor_attribute_count: u32,
    vendor_attributes: *const NamedAttribute,
}

impl AdapterAttributes {
    pub fn of(open: &Open) -> Self {
        let attributes = open.adapter.attributes();
        let (limits, [major, minor, _]) =
            (&attributes.limits, attributes.identity.firmware_version);
        let reads = [limits.responder_depth, limits.initiator_depth].map(u32::from);
        Self {
            adapter_name: name(&attributes.info.name),
            vendor_name: name("SoftIB"),
            hardware_version: [attributes.identity.hardware_version, 0],
            firmware_version: [major.into(), minor.into()],
            address: open.description.address.as_ptr(),
            endpoints: limits.queue_pairs,
            transfers_per_endpoint: limits.work_requests,
            reads_in_and_out_per_endpoint: reads,
            dispatchers: limits.completion_queues,
            dispatcher_length: limits.completions,
            segments: limits.pieces,
            local_regions: limits.regions,
            region_bytes: limits.region_bytes.try_into().unwrap_or(u32::MAX),
            last_local_address: u64::MAX,
            zones: limits.protection_domains,
            message_bytes: limits.message_bytes,
            rdma_bytes: limits.message_bytes,
            remote_regions: limits.windows,
            last_remote_address: u64::MAX,
            shared_queues: limits.shared_receive_queues,
            endpoints_per_shared_queue: limits.queue_pairs,
            receives_per_shared_queue: limits.shared_work_requests,
            read_and_write_segments: [limits.pieces; 2],
            reads_in_and_out: reads.map(|each| each * limits.queue_pairs),
            are_reads_guaranteed: [1; 2],
            has_zero_based_addresses: 0,
            extension: INFINIBAND_EXTENSION,
            transport_attribute_count: 0,
            transport_attributes: std::ptr::null(),
            vendor_attribute_count: 0,
            vendor_attributes: std::ptr::null(),
        }
    }
}

/// `DAT_PROVIDER_ATTR`.
#[repr(C)]
pub struct ProviderAttributes {
    name: Name,
    version: [u32; 2],
    dat_version: [u32; 2],
    memory_types: u32,
    segment_ownership: u32,
    qualities: Quality,
    completion_flags: CompletionFlags,
    is_thread_safe: u32,
    private_data_bytes: u32,
    has_multipath: u32,
    endpoint_creator: u32,
    zone_sharing: u32,
    best_alignment: u32,
    streams_that_merge: [[u32; 6]; 6],
    has_shared_queues: u32,
    watermarks: u32,
    has_shared_queues_across_zones: u32,
    shared_queue_counts: u32,
    receive_counts: u32,
    needs_synchronising: u32,
    is_return_asynchronous: u32,
    reads_need_remote_write: u32,
    reads_expose_keys: u32,
    remote_region_scope: u32,
    is_signal_safe: u32,
    has_high_availability: u32,
    load_balancing: u32,
    named_count: u32,
    named: *const NamedAttribute,
}

impl ProviderAttributes {
    pub fn of(open: &Open) -> Self {
        let version = [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR")];
        Self {
            name: name("softib"),
            version: version.map(|number| number.parse().unwrap_or(0)),
            dat_version: [2, 0],
            memory_types: super::memory::OF_REGION | super::memory::SHARED_VIRTUAL,
            segment_ownership: 0,
            qualities: Quality::empty(),
            completion_flags: CompletionFlags::SUPPRESS
                | CompletionFlags::FENCE
                | CompletionFlags::THRESHOLD,
            is_thread_safe: open.provider.is_thread_safe.into(),
            private_data_bytes: REQUEST_DATA_BYTES as u32,
            has_multipath: 0,
            endpoint_creator: 1, // If asked.
            zone_sharing: 0,
            best_alignment: 64,
            streams_that_merge: [[1; 6]; 6],
            has_shared_queues: 1,
            watermarks: 0x111, // The low one, and the soft and the hard high one.
            has_shared_queues_across_zones: 0,
            shared_queue_counts: 0,
            receive_counts: 0x11, // The number of buffers, and their span.
            needs_synchronising: 0,
            is_return_asynchronous: 0,
            reads_need_remote_write: 0,
            reads_expose_keys: 0,
            remote_region_scope: super::memory::ZONE_SCOPE,
            is_signal_safe: 0,
            has_high_availability: 0,
            load_balancing: 0,
            named_count: open.description.named.len() as u32,
            named: open.description.named.as_ptr(),
        }
    }
}

fn name(text: &str) -> Name {
    let mut name = [0; 256];
    name[..255].iter_mut().zip(text.bytes()).for_each(|(to, from)| *to = from);
    name
}
