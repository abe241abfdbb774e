//! `fat-tree:HOSTS`: the smallest tree of full bandwidth that holds that many hosts.

use softib_subnet::Description;

use crate::problems::{Cause, quoted};

/// With its switches, a larger tree would soon run out of LIDs.
const MOST_HOSTS: usize = 45_000;
/// Two levels of switches with 36 ports hold 648 hosts; more hosts get three levels.
const MOST_HOSTS_ON_TWO_LEVELS: usize = 648;
/// For adapters that are plugged in later.
const SPARE_LEAF_PORTS: usize = 2;

pub(crate) fn describe(hosts: &str) -> Result<Description, Cause> {
    let count = hosts.trim().replace(['_', ','], "").parse().ok();
    let count = count.filter(|count| (1..=MOST_HOSTS).contains(count));
    count.map(build).ok_or_else(|| Cause::FatTreeSize { given: quoted(hosts), most: MOST_HOSTS })
}

/// Half of a switch's ports lead down and half up, except at the top, where all lead down.
fn build(host_count: usize) -> Description {
    let levels = if host_count <= MOST_HOSTS_ON_TWO_LEVELS { 2 } else { 3 };
    let half = (2..).find(|half: &usize| 2 * half.pow(levels) >= host_count).unwrap_or_default();
    let leaves_in_pod = if levels == 2 { 2 * half } else { half };

    let mut tree = Description::default();
    let hosts: Vec<_> =
        (1..=host_count).map(|number| tree.add_host(&format!("host{number}"))).collect();
    let leaves =
        add_level(&mut tree, "leaf", host_count.div_ceil(half), 2 * half + SPARE_LEAF_PORTS);
    let spines =
        add_level(&mut tree, "spine", leaves.len().div_ceil(leaves_in_pod) * half, 2 * half);
    let cores = add_level(&mut tree, "core", if levels == 3 { half * half } else { 0 }, 2 * half);

    let port = |index: usize| index as u8 + 1;
    for (index, host) in hosts.into_iter().enumerate() {
        tree.connect((host, 1), (leaves[index / half], port(index % half)));
    }
    for up in 0..half {
        for (index, leaf) in leaves.iter().enumerate() {
            let spine = spines[index / leaves_in_pod * half + up];
            tree.connect((*leaf, port(half + up)), (spine, port(index % leaves_in_pod)));
        }
        for (index, spine) in spines.iter().enumerate().filter(|_| levels == 3) {
            tree.connect(
                (*spine, port(half + up)),
                (cores[index % half * half + up], port(index / half)),
            );
        }
    }
    tree
}

fn add_level(tree: &mut Description, name: &str, switches: usize, ports: usize) -> Vec<usize> {
    (1..=switches).map(|number| tree.add_switch(&format!("{name}{number}"), ports as u8)).collect()
}
