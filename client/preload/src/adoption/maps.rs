//! The process's memory map, as `/proc/self/maps` tells it.

use std::ops::Range;

use rustix::mm::MprotectFlags;

/// A thread's stack lies above a guard of at most this size.
const LARGEST_GUARD: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Mapping {
    addresses: Range<usize>,
    protection: MprotectFlags,
    is_shared: bool,
    offset: usize,
    /// The device's two numbers, and the inode.
    file: (usize, usize, u64),
    is_anonymous: bool,
    /// Of a tool that keeps its own account of the program's memory.
    is_checker: bool,
}

/// A second mapping of some shared pages.
#[derive(Clone, Copy, Debug)]
pub struct Alias {
    pub start: usize,
    pub length: usize,
    pub protection: MprotectFlags,
    /// Where the same pages are in the first mapping.
    pub source: usize,
    pub file_offset: usize,
}

pub struct Maps(Vec<Mapping>);

impl Maps {
    pub fn read() -> Option<Self> {
        Some(Self::parse(&String::from_utf8_lossy(&std::fs::read("/proc/thread-self/maps").ok()?)))
    }

    fn parse(text: &str) -> Self {
        Self(text.lines().filter_map(parse_line).collect())
    }

    /// Whether all of `range` is writable private memory, of no file and of no stack.
    pub fn is_ordinary(&self, range: &Range<usize>, own_stack: usize) -> bool {
        let mut covered = range.start;
        for (index, mapping) in self.0.iter().enumerate() {
            if covered < range.end && mapping.addresses.contains(&covered) {
                let is_guarded =
                    index.checked_sub(1).is_some_and(|below| self.0[below].guards(mapping));
                let is_data = mapping.protection == MprotectFlags::READ | MprotectFlags::WRITE;
                let is_stack = is_guarded || mapping.addresses.contains(&own_stack);
                if !is_data || is_stack || mapping.is_shared || !mapping.is_anonymous {
                    return false;
                }
                covered = mapping.addresses.end;
            }
        }
        covered >= range.end
    }

    pub fn has_memory_checker(&self) -> bool {
        self.0.iter().any(|mapping| mapping.is_checker)
    }

    /// Every other place where pages of the shared memory at `original` are mapped.
    pub fn aliases(&self, original: &Range<usize>) -> Option<Vec<Alias>> {
        let home = self.0.iter().find(|mapping| mapping.addresses.contains(&original.start))?;
        let first = home.offset + (original.start - home.addresses.start);
        let is_other =
            |other: &&Mapping| other.is_shared && other.file == home.file && *other != home;
        let clip = |other: &Mapping| {
            let file_offset = first.max(other.offset);
            let end = (first + original.len()).min(other.offset + other.addresses.len());
            (file_offset < end).then(|| Alias {
                start: other.addresses.start + (file_offset - other.offset),
                length: end - file_offset,
                protection: other.protection,
                source: original.start + (file_offset - first),
                file_offset,
            })
        };
        Some(self.0.iter().filter(is_other).filter_map(clip).collect())
    }
}

impl Mapping {
    fn guards(&self, above: &Self) -> bool {
        let touches = self.addresses.end == above.addresses.start;
        touches && self.protection.is_empty() && self.addresses.len() <= LARGEST_GUARD
    }
}

fn parse_line(line: &str) -> Option<Mapping> {
    let mut words = line.split_whitespace();
    let hexadecimal = |text| usize::from_str_radix(text, 16).ok();
    let ((start, end), rights) = (words.next()?.split_once('-')?, words.next()?);
    let (offset, (major, minor)) = (hexadecimal(words.next()?)?, words.next()?.split_once(':')?);
    let file = (hexadecimal(major)?, hexadecimal(minor)?, words.next()?.parse().ok()?);
    let name = words.next().unwrap_or_default();
    let letters =
        [('r', MprotectFlags::READ), ('w', MprotectFlags::WRITE), ('x', MprotectFlags::EXEC)];
    Some(Mapping {
        addresses: hexadecimal(start)?..hexadecimal(end)?,
        protection: letters
            .iter()
            .filter(|(letter, _)| rights.contains(*letter))
            .map(|(_, flag)| *flag)
            .collect(),
        is_shared: rights.ends_with('s'),
        offset,
        file,
        is_anonymous: matches!(name, "" | "[heap]") || name.starts_with("[anon:"),
        is_checker: ["/libasan.", "/libtsan.", "/libclang_rt.", "/vgpreload_"]
            .iter()
            .any(|tool| name.contains(tool)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPS: &str = "\
        1000-3000 rw-p 00000000 00:00 0 [heap]
        3000-4000 rw-p 00000000 00:00 0
        5000-6000 rw-p 00001000 08:01 77 /usr/bin/a program
        6000-7000 ---p 00000000 00:00 0
        7000-9000 rw-p 00000000 00:00 0
        a000-d000 rw-s 00001000 00:01 9 /memfd:segment (deleted)
        10000-20000 rw-s 00000000 00:01 9 /memfd:segment (deleted)
        30000-40000 rw-p 00000000 00:00 0 [stack]";

    #[test]
    fn only_private_anonymous_data_is_ordinary() {
        let maps = Maps::parse(MAPS);
        assert!(maps.is_ordinary(&(0x2000..0x4000), 0));
        assert!(!maps.is_ordinary(&(0x2000..0x4000), 0x3800));
        for start in [0x4000, 0x5000, 0x6000, 0x7000, 0xa000, 0x30000] {
            assert!(!maps.is_ordinary(&(start..start + 0x1000), 0), "{start:#x}");
        }
    }

    #[test]
    fn an_alias_is_cut_to_the_pages_in_question() {
        let aliases = Maps::parse(MAPS).aliases(&(0x12000..0x18000)).unwrap();
        let [alias] = &aliases[..] else { panic!("{aliases:?}") };
        assert_eq!((alias.start, alias.length, alias.source), (0xb000, 0x2000, 0x12000));
    }
}
