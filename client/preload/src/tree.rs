//! The virtual files under `/sys` and `/dev`.
//!
//! Nothing is stored: each look-up builds the nodes on its path from the fabric's present state,
//! so the files follow the subnet manager and hot-plug.

use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rustix::fs::{FileType, OFlags};

use crate::device::Device;
use crate::{Errno, MOUNTS, Result};

/// A virtual subtree, which hides what the machine has at `path`. Directories mounted at the same
/// path are merged.
pub struct Mount {
    pub path: &'static str,
    pub root: fn() -> Node,
}

pub type Entries = Vec<(String, Node)>;
type Lazy<T> = Box<dyn FnOnce() -> Result<T>>;
type Opener = Box<dyn FnOnce(OFlags) -> Result<Arc<dyn Device>>>;

pub enum Node {
    File(Lazy<String>),
    Directory(Lazy<Entries>),
    Device(DeviceNumber, Opener),
}

#[derive(Clone, Copy, Debug)]
pub struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

/// As in a sysfs `dev` file.
impl Display for DeviceNumber {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.major, self.minor)
    }
}

/// What `stat` tells of a node.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub file_type: FileType,
    pub permissions: u32,
    pub inode: u64,
    pub number: DeviceNumber,
}

impl Node {
    /// A file of one line.
    pub fn line(text: impl Display) -> Self {
        let text = text.to_string();
        Self::live_line(|| Ok(text))
    }

    /// A file of one line, which is made when the file is opened.
    pub fn live_line(text: impl FnOnce() -> Result<String> + 'static) -> Self {
        Self::File(Box::new(|| Ok(text()? + "\n")))
    }

    pub fn directory<Name: ToString>(entries: impl IntoIterator<Item = (Name, Node)>) -> Self {
        let entries = named(entries);
        Self::live_directory(|| Ok(entries))
    }

    /// A directory whose entries are made when it is listed or passed through.
    pub fn live_directory(entries: impl FnOnce() -> Result<Entries> + 'static) -> Self {
        Self::Directory(Box::new(entries))
    }

    /// A character device. If `open` gives `EAGAIN` and the program did not ask for `O_NONBLOCK`,
    /// it is tried again until it gives something else.
    pub fn device<T: Device>(
        number: DeviceNumber,
        open: impl FnOnce(OFlags) -> Result<T> + 'static,
    ) -> Self {
        Self::Device(number, Box::new(|flags| Ok(Arc::new(open(flags)?))))
    }

    pub fn entries(self) -> Result<Entries> {
        match self {
            Self::Directory(entries) => entries(),
            _ => Err(Errno::NOTDIR),
        }
    }

    fn child(self, name: &str) -> Result<Node> {
        let found = self.entries()?.into_iter().find(|(entry, _)| entry == name);
        found.map(|(_, node)| node).ok_or(Errno::NOENT)
    }

    /// A directory with the entries of both.
    pub fn merge(self, other: Self) -> Self {
        Self::live_directory(|| Ok(self.entries()?.into_iter().chain(other.entries()?).collect()))
    }

    pub fn status(&self, path: &str) -> Status {
        let none = DeviceNumber { major: 0, minor: 0 };
        let (file_type, permissions, number) = match self {
            Self::File(_) => (FileType::RegularFile, 0o444, none),
            Self::Directory(_) => (FileType::Directory, 0o555, none),
            Self::Device(number, _) => (FileType::CharacterDevice, 0o666, *number),
        };
        let mut hasher = DefaultHasher::new();
        path.hash(&mut hasher);
        Status { file_type, permissions, inode: hasher.finish() >> 1, number }
    }
}

pub fn named<Name: ToString>(entries: impl IntoIterator<Item = (Name, Node)>) -> Entries {
    entries.into_iter().map(|(name, node)| (name.to_string(), node)).collect()
}

fn mounts_holding(path: &[u8]) -> impl Iterator<Item = &'static Mount> {
    MOUNTS.iter().copied().flatten().filter(move |mount| {
        matches!(path.strip_prefix(mount.path.as_bytes()), Some([] | [b'/', ..]))
    })
}

/// Whether an absolute path lies under a mount. This allocates nothing.
pub fn holds(path: &[u8]) -> bool {
    mounts_holding(path).next().is_some()
}

/// Resolves `.`, `..` and repeated slashes, which is exact in a tree without links.
pub fn normalise(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}

/// Finds the node at a normalised path.
pub fn look_up(path: &str) -> Result<Node> {
    if let Some(file) = crate::listed::take(path) {
        return Ok(file);
    }
    let mut mounts = mounts_holding(path.as_bytes());
    let Some(first) = mounts.next() else { return above_mounts(path) };
    let root = mounts.fold((first.root)(), |root, mount| root.merge((mount.root)()));
    path[first.path.len()..].split('/').skip(1).try_fold(root, Node::child)
}

/// Where `..` leads from a mount. It can be examined, as `ls -la` does, but not listed that way.
fn above_mounts(path: &str) -> Result<Node> {
    let is_below =
        |mount: &Mount| mount.path.strip_prefix(path).is_some_and(|it| it.starts_with('/'));
    let exists = MOUNTS.iter().copied().flatten().any(is_below);
    exists.then(|| Node::live_directory(|| Err(Errno::ACCESS))).ok_or(Errno::NOENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_and_repeated_slashes_are_resolved() {
        assert_eq!(normalise("/sys//class/./net/../infiniband/"), "/sys/class/infiniband");
        assert_eq!(normalise("/../.."), "/");
    }

    #[test]
    fn merged_directories_offer_the_entries_of_both() {
        let merged = || {
            Node::directory([("one", Node::line(1))])
                .merge(Node::directory([("two", Node::line(2))]))
        };
        let Ok(Node::File(text)) = merged().child("two") else { panic!("`two` is not a file") };
        assert_eq!(text().unwrap(), "2\n");
        assert_eq!(merged().child("three").err(), Some(Errno::NOENT));
        assert_eq!(merged().child("one").unwrap().child("below").err(), Some(Errno::NOTDIR));
    }
}
