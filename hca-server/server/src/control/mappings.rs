//! Whether a range of a client's addresses is mapped, at a cost that its size does not change.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::ops::Range;

use rustix::io::Errno;
use rustix::ioctl::{self, Updater, opcode};
use softib_hca_protocol::Refusal;

/// A process's `/proc/PID/maps`.
pub struct Mappings {
    file: File,
    /// Whether the kernel answers for one address (Linux 6.11), or the file has to be read.
    can_query: bool,
}

struct Mapping {
    addresses: Range<u64>,
    readable: bool,
    writable: bool,
}

/// The kernel's `struct procmap_query`.
#[derive(Default)]
#[repr(C)]
struct Query {
    size: u64,
    options: u64,
    address: u64,
    start: u64,
    end: u64,
    rights: u64,
    /// Answers of no interest, and the lengths of two buffers, which stay zero.
    rest: [u64; 7],
}

impl Mappings {
    pub fn of(process: u32) -> Result<Self, Refusal> {
        let file = File::open(format!("/proc/{process}/maps")).map_err(unreachable)?;
        Ok(Self { file, can_query: true })
    }

    /// Checks that every byte of the range can be read, and written too if `for_writing`.
    pub fn check(&mut self, address: u64, length: u64, for_writing: bool) -> Result<(), Refusal> {
        let (mut next, end) = (address, address.saturating_add(length));
        while next < end {
            match self.covering(next).map_err(unreachable)? {
                Some(mapping) if mapping.writable || mapping.readable && !for_writing => {
                    next = mapping.addresses.end;
                }
                Some(Mapping { readable: true, .. }) => {
                    return Err(Refusal::ReadOnly { address, length, read_only: next });
                }
                _ => return Err(Refusal::Unmapped { address, length, unmapped: next }),
            }
        }
        Ok(())
    }

    fn covering(&mut self, address: u64) -> io::Result<Option<Mapping>> {
        if self.can_query {
            match self.query(address) {
                Ok(mapping) => return Ok(Some(mapping)),
                Err(Errno::NOENT) => return Ok(None),
                Err(_) => self.can_query = false,
            }
        }
        self.search(address)
    }

    fn query(&self, address: u64) -> Result<Mapping, Errno> {
        const PROCMAP_QUERY: ioctl::Opcode = opcode::read_write::<Query>(b'f', 17);
        let mut query = Query { size: size_of::<Query>() as u64, address, ..Query::default() };
        // SAFETY: `Query` is this call's argument, and names no buffer for the kernel to fill.
        unsafe { ioctl::ioctl(&self.file, Updater::<PROCMAP_QUERY, _>::new(&mut query)) }?;
        let (readable, writable) = (query.rights & 1 != 0, query.rights & 2 != 0);
        Ok(Mapping { addresses: query.start..query.end, readable, writable })
    }

    fn search(&mut self, address: u64) -> io::Result<Option<Mapping>> {
        self.file.rewind()?;
        for line in BufReader::new(&self.file).split(b'\n') {
            let mapping = parse(&String::from_utf8_lossy(&line?));
            if let Some(mapping) = mapping.filter(|it| address < it.addresses.end) {
                return Ok(mapping.addresses.contains(&address).then_some(mapping));
            }
        }
        Ok(None)
    }
}

/// Reads the start of a line such as `7f00-7f10 rw-p ...`.
fn parse(line: &str) -> Option<Mapping> {
    let (addresses, rights) = line.split_once(' ')?;
    let (start, end) = addresses.split_once('-')?;
    let number = |text| u64::from_str_radix(text, 16).ok();
    Some(Mapping {
        addresses: number(start)?..number(end)?,
        readable: rights.starts_with('r'),
        writable: rights.get(1..2)? == "w",
    })
}

fn unreachable(error: io::Error) -> Refusal {
    Refusal::MemoryUnreachable { reason: error.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_of_asking_tell_writable_from_constant_and_unmapped_memory() {
        static CONSTANT: [u8; 64] = [7; 64];
        let heap = vec![0u8; 1 << 20];
        let (constant, writable) = (CONSTANT.as_ptr() as u64, heap.as_ptr() as u64);
        for can_query in [true, false] {
            let mut mappings = Mappings { can_query, ..Mappings::of(std::process::id()).unwrap() };
            assert_eq!(mappings.check(writable, 1 << 20, true), Ok(()));
            assert_eq!(mappings.check(constant, 64, false), Ok(()));
            let read_only =
                Refusal::ReadOnly { address: constant, length: 64, read_only: constant };
            assert_eq!(mappings.check(constant, 64, true), Err(read_only));
            let unmapped = Refusal::Unmapped { address: 8, length: 1, unmapped: 8 };
            assert_eq!(mappings.check(8, 1, false), Err(unmapped));
            let too_long = mappings.check(writable, 1 << 62, false);
            assert!(
                matches!(too_long, Err(Refusal::Unmapped { unmapped, .. }) if unmapped > writable)
            );
        }
    }
}
