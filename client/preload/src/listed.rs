//! The files of the directory that a thread has just scanned.
//!
//! libibumad scans a port's P_Key table and then opens each of its entries, several times whenever
//! a program starts. A look-up makes all the entries anew, so these files are kept from the scan
//! instead: each for one look-up, and only until the thread looks up anything else.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::tree::{Entries, Node};

const LIFE: Duration = Duration::from_millis(100);

struct Listing {
    directory: String,
    entries: Entries,
    time: Instant,
}

thread_local! {
    static LAST: Cell<Option<Listing>> = const { Cell::new(None) };
}

pub fn keep(directory: &str, entries: Entries) {
    let listing = Listing { directory: directory.to_owned(), entries, time: Instant::now() };
    let _thread_is_ending = LAST.try_with(|last| last.set(Some(listing)));
}

pub fn take(path: &str) -> Option<Node> {
    let mut listing = LAST.try_with(Cell::take).ok()??;
    let (directory, name) = path.rsplit_once('/')?;
    if directory != listing.directory || listing.time.elapsed() > LIFE {
        return None;
    }
    let is_wanted = |(entry, node): &(String, Node)| entry == name && matches!(node, Node::File(_));
    let (_, node) = listing.entries.swap_remove(listing.entries.iter().position(is_wanted)?);
    LAST.set(Some(listing));
    Some(node)
}
