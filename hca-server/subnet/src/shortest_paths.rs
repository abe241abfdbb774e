//! Forwarding tables with shortest paths, balanced over the links: a pure computation.
//!
//! Destinations are numbered switch by switch. Among the ports that lead closer to a destination,
//! a switch picks by one digit of that number: leaves by the lowest digit, the level above by the
//! next, and so on. On a fat tree this spreads the destinations evenly over the links of every
//! level. The result depends only on the graph, so a manager that starts again finds it again.

use softib_wire::Lid;

use crate::Node;

const UNREACHABLE: u8 = u8::MAX;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Switch {
    /// For each link to a switch: the port, and that switch's position.
    pub neighbors: Vec<(u8, usize)>,
    /// The LIDs that end at this switch, each with its port; port 0 for the switch's own.
    pub destinations: Vec<(u8, Lid)>,
}

pub struct ShortestPaths {
    switches: Vec<Switch>,
    /// The number of links between each pair of switches, row by row.
    distances: Vec<u8>,
    /// For each switch, the place value of its digit.
    divisors: Vec<u32>,
    top: Lid,
}

impl ShortestPaths {
    pub fn new(switches: Vec<Switch>) -> Self {
        let lids = switches.iter().flat_map(|switch| &switch.destinations);
        let top = lids.map(|(_, lid)| *lid).max().unwrap_or_default();
        Self { distances: distances(&switches), divisors: divisors(&switches), top, switches }
    }

    /// The highest LID.
    pub fn top(&self) -> Lid {
        self.top
    }

    /// The linear forwarding table of the switch at `position`, in whole blocks.
    pub fn table(&self, position: usize) -> Vec<[u8; 64]> {
        let mut blocks = vec![[Node::NO_PORT; 64]; usize::from(self.top.0) / 64 + 1];
        let table = blocks.as_flattened_mut();
        let own_distances = self.distances_from(position);
        let neighbors = self.switches[position].neighbors.iter();
        let neighbors: Vec<_> =
            neighbors.map(|(port, next)| (*port, self.distances_from(*next))).collect();
        let mut closer = Vec::with_capacity(neighbors.len());
        let mut number = 0;
        for (target, switch) in self.switches.iter().enumerate() {
            closer.clear();
            let leads_closer =
                |(_, distances): &&(u8, &[u8])| distances[target] < own_distances[target];
            closer.extend(neighbors.iter().filter(leads_closer).map(|(port, _)| *port));
            for (last_port, lid) in &switch.destinations {
                let choice = (number / self.divisors[position]).checked_rem(closer.len() as u32);
                table[usize::from(lid.0)] = match choice {
                    Some(choice) => closer[choice as usize],
                    None if target == position => *last_port,
                    None => Node::NO_PORT,
                };
                number += u32::from(*last_port != 0);
            }
        }
        blocks
    }

    fn distances_from(&self, position: usize) -> &[u8] {
        &self.distances[position * self.switches.len()..][..self.switches.len()]
    }
}

/// Searches breadth first from 64 switches at a time, one bit for each.
fn distances(switches: &[Switch]) -> Vec<u8> {
    let count = switches.len();
    let mut distances = vec![UNREACHABLE; count * count];
    for first in (0..count).step_by(64) {
        let mut frontier = vec![0u64; count];
        (0..64).zip(&mut frontier[first..]).for_each(|(bit, word)| *word = 1 << bit);
        let mut reached = frontier.clone();
        for distance in 0..UNREACHABLE {
            for (position, mut origins) in frontier.iter().copied().enumerate() {
                while origins != 0 {
                    distances[position * count + first + origins.trailing_zeros() as usize] =
                        distance;
                    origins &= origins - 1;
                }
            }
            frontier = advance(switches, &frontier, &mut reached);
            if frontier.iter().all(|origins| *origins == 0) {
                break;
            }
        }
    }
    distances
}

fn advance(switches: &[Switch], frontier: &[u64], reached: &mut [u64]) -> Vec<u64> {
    let step = |(switch, reached): (&Switch, &mut u64)| {
        let arriving =
            switch.neighbors.iter().fold(0, |origins, (_, next)| origins | frontier[*next]);
        let new = arriving & !*reached;
        *reached |= new;
        new
    };
    switches.iter().zip(reached).map(step).collect()
}

/// A leaf, which has adapters, divides by 1. A switch of the next level divides by the number of
/// choices that the levels below it have had.
fn divisors(switches: &[Switch]) -> Vec<u32> {
    let is_leaf = |switch: &Switch| switch.destinations.iter().any(|(port, _)| *port != 0);
    let mut divisors: Vec<u32> = switches.iter().map(|switch| is_leaf(switch).into()).collect();
    let mut level: Vec<usize> = (0..switches.len()).filter(|at| divisors[*at] != 0).collect();
    while !level.is_empty() {
        let mut above = Vec::new();
        for position in level {
            let neighbors = switches[position].neighbors.iter().map(|(_, next)| *next);
            let upwards: Vec<_> = neighbors.filter(|next| divisors[*next] == 0).collect();
            let divisor = divisors[position].saturating_mul(upwards.len() as u32);
            above.extend(upwards.into_iter().map(|next| (next, divisor)));
        }
        above.sort_unstable();
        above.iter().for_each(|(position, divisor)| divisors[*position] = *divisor);
        above.dedup_by_key(|(position, _)| *position);
        level = above.into_iter().map(|(position, _)| position).collect();
    }
    divisors.into_iter().map(|divisor| divisor.max(1)).collect()
}
