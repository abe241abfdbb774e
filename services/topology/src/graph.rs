//! A description's nodes with their neighbours.

use std::collections::VecDeque;

use softib_subnet::Description;

pub(crate) struct Graph<'a> {
    description: &'a Description,
    /// For each node, the node at the far end of each of its links.
    pub neighbors: Vec<Vec<usize>>,
}

impl<'a> Graph<'a> {
    pub fn new(description: &'a Description) -> Self {
        let mut neighbors = vec![Vec::new(); description.nodes.len()];
        for [one, other] in description.links.iter().map(|link| link.ends) {
            neighbors[one.node].push(other.node);
            neighbors[other.node].push(one.node);
        }
        Self { description, neighbors }
    }

    /// The number of links from the nearest origin to each node. Adapters forward nothing.
    pub fn distances_from(&self, origins: impl IntoIterator<Item = usize>) -> Vec<Option<usize>> {
        let mut distances = vec![None; self.neighbors.len()];
        let mut queue: VecDeque<_> = origins.into_iter().map(|node| (node, 0)).collect();
        while let Some((node, distance)) = queue.pop_front() {
            if distances[node].is_none() {
                distances[node] = Some(distance);
                if distance == 0 || self.description.nodes[node].is_switch() {
                    queue.extend(self.neighbors[node].iter().map(|next| (*next, distance + 1)));
                }
            }
        }
        distances
    }

    /// Adapters are on level 0, their switches on level 1, and so on. So is a lone switch.
    pub fn levels(&self) -> Vec<usize> {
        let adapters =
            (0..self.neighbors.len()).filter(|node| !self.description.nodes[*node].is_switch());
        self.distances_from(adapters).into_iter().map(|level| level.unwrap_or(1)).collect()
    }
}
