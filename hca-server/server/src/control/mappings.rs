//! Whether a range of a client's addresses is mapped, without touching its pages.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Split};
use std::ops::Range;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::ioctl::{self, Updater, opcode};
use softib_hca_protocol::Refusal;

/// A process's `/proc/PID/maps`.
pub struct Mappings {
    file: Arc<File>,
    /// Whether the kernel answers for one address (Linux 6.11), or the file has to be read.
    can_query: bool,
}

/// As much of the file as has been read for one request, which may ask about many mappings.
#[derive(Default)]
pub struct Listing {
    read: Vec<Mapping>,
    unread: Option<Split<BufReader<Arc<File>>>>,
}

#[derive(Clone)]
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
        Ok(Self { file: Arc::new(file), can_query: true })
    }

    /// Checks that every byte of the range can be read, and written too if `for_writing`.
    pub fn check(
        &mut self,
        listing: &mut Listing,
        address: u64,
        length: u64,
        for_writing: bool,
    ) -> Result<(), Refusal> {
        let (mut next, end) = (address, address.saturating_add(length));
        while next < end {
            match self.covering(listing, next).map_err(unreachable)? {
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

    fn covering(&mut self, listing: &mut Listing, address: u64) -> io::Result<Option<Mapping>> {
        if self.can_query {
            match self.query(address) {
                Ok(mapping) => return Ok(Some(mapping)),
                Err(Errno::NOENT) => return Ok(None),
                Err(_) => self.can_query = false,
            }
        }
        self.search(listing, address)
    }

    fn query(&self, address: u64) -> Result<Mapping, Errno> {
        const PROCMAP_QUERY: ioctl::Opcode = opcode::read_write::<Query>(b'f', 17);
        let mut query = Query { size: size_of::<Query>() as u64, address, ..Query::default() };
        // SAFETY: `Query` is this call's argument, and names no buffer for the kernel to fill.
        unsafe { ioctl::ioctl(&self.file, Updater::<PROCMAP_QUERY, _>::new(&mut query)) }?;
        let (readable, writable) = (query.rights & 1 != 0, query.rights & 2 != 0);
        Ok(Mapping { addresses: query.start..query.end, readable, writable })
    }

    fn search(&mut self, listing: &mut Listing, address: u64) -> io::Result<Option<Mapping>> {
        let Listing { read, unread } = listing;
        let lines = match unread {
            Some(lines) => lines,
            None => {
                self.file.rewind()?;
                unread.insert(BufReader::new(Arc::clone(&self.file)).split(b'\n'))
            }
        };
        let is_below = |mapping: &Mapping| mapping.addresses.end <= address;
        while read.last().is_none_or(is_below)
            && let Some(line) = lines.next()
        {
            read.extend(parse(&String::from_utf8_lossy(&line?)));
        }
        let first_not_below = read.get(read.partition_point(is_below));
        Ok(first_not_below.filter(|mapping| mapping.addresses.contains(&address)).cloned())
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
    use std::io::Write;

    use super::*;

    #[test]
    fn both_ways_of_asking_tell_writable_from_constant_and_unmapped_memory() {
        static CONSTANT: [u8; 64] = [7; 64];
        let heap = vec![0u8; 1 << 20];
        let (constant, writable) = (CONSTANT.as_ptr() as u64, heap.as_ptr() as u64);
        for can_query in [true, false] {
            let mut mappings = Mappings { can_query, ..Mappings::of(std::process::id()).unwrap() };
            let listing = &mut Listing::default();
            assert_eq!(mappings.check(listing, writable, 1 << 20, true), Ok(()));
            assert_eq!(mappings.check(listing, constant, 64, false), Ok(()));
            let read_only =
                Refusal::ReadOnly { address: constant, length: 64, read_only: constant };
            assert_eq!(mappings.check(listing, constant, 64, true), Err(read_only));
            let unmapped = Refusal::Unmapped { address: 8, length: 1, unmapped: 8 };
            assert_eq!(mappings.check(listing, 8, 1, false), Err(unmapped));
            let too_long = mappings.check(listing, writable, 1 << 62, false);
            assert!(
                matches!(too_long, Err(Refusal::Unmapped { unmapped, .. }) if unmapped > writable)
            );
        }
    }

    #[test]
    fn one_request_reads_the_file_once_and_the_next_reads_it_again() {
        let file = rustix::fs::memfd_create("maps", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        let mut file = Arc::new(File::from(file));
        for page in 1..=100 {
            writeln!(file, "{page:x}000-{:x}000 r--p", page + 1).unwrap();
        }
        let mut mappings = Mappings { file: Arc::clone(&file), can_query: false };
        let listing = &mut Listing::default();
        assert_eq!(mappings.check(listing, 100 << 12, 1, false), Ok(()));
        file.set_len(0).unwrap();
        assert_eq!(mappings.check(listing, 1 << 12, 100 << 12, false), Ok(()));
        assert!(mappings.check(listing, 1 << 12, 101 << 12, false).is_err());
        assert!(mappings.check(&mut Listing::default(), 1 << 12, 1, false).is_err());
    }
}
