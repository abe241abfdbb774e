//! The pcap file format, with times in nanoseconds.
//!
//! InfiniBand frames go inside Endace's extensible record format (ERF), which every release of
//! Wireshark knows for them. RoCEv2 frames are IP packets.

use softib_runtime::LinkLayer;

const MAGIC: u32 = 0xa1b2_3c4d;
const VERSION: [u16; 2] = [2, 4];
const LONGEST_FRAME: u32 = 0xffff;
const LINK_TYPE_IP: u32 = 101;
const LINK_TYPE_ERF: u32 = 197;

const ERF_HEADER_BYTES: usize = 16;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 4;

const NANOSECONDS: u64 = 1_000_000_000;

pub(super) fn header(link: LinkLayer) -> Vec<u8> {
    let link_type = if link == LinkLayer::Roce { LINK_TYPE_IP } else { LINK_TYPE_ERF };
    let version = u32::from(VERSION[1]) << 16 | u32::from(VERSION[0]);
    [MAGIC, version, 0, 0, LONGEST_FRAME, link_type]
        .into_iter()
        .flat_map(u32::to_le_bytes)
        .collect()
}

/// `time` is in nanoseconds since 1970.
pub(super) fn append_record(file: &mut Vec<u8>, link: LinkLayer, time: u64, frame: &[u8]) {
    let (seconds, nanoseconds) = (time / NANOSECONDS, time % NANOSECONDS);
    let length = frame.len() + if link == LinkLayer::Roce { 0 } else { ERF_HEADER_BYTES };
    let record = [seconds as u32, nanoseconds as u32, length as u32, length as u32];
    file.extend(record.into_iter().flat_map(u32::to_le_bytes));
    if link == LinkLayer::InfiniBand {
        let fixed_point_time = seconds << 32 | ((nanoseconds << 32) / NANOSECONDS);
        file.extend(fixed_point_time.to_le_bytes());
        file.extend([ERF_INFINIBAND, ERF_VARYING_LENGTH]);
        let [record_length, losses, wire_length] = [length as u16, 0, frame.len() as u16];
        file.extend([record_length, losses, wire_length].into_iter().flat_map(u16::to_be_bytes));
    }
    file.extend_from_slice(frame);
}
