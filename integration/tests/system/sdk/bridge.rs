//! Ready-made reliable datagram queue pairs.

use softib_sdk::*;

use super::rig::*;

/// A reliable-datagram domain on each node, joined by a pair of end-to-end contexts.
pub struct Bridge {
    pub nodes: [Node; 2],
    pub domains: [DatagramDomain; 2],
    pub paths: [EndToEndContext; 2],
}

impl Bridge {
    pub fn new(rig: &Rig) -> Self {
        Self::between(rig.nodes(), &PathOptions::default())
    }

    pub fn between(nodes: [Node; 2], options: &PathOptions) -> Self {
        let domains = nodes.each_ref().map(|node| node.context.datagram_domain().unwrap());
        let paths = join(&domains, options);
        Self { nodes, domains, paths }
    }

    /// Another pair of contexts between the same domains.
    pub fn more_paths(&self, options: &PathOptions) -> [EndToEndContext; 2] {
        join(&self.domains, options)
    }

    pub fn end(&self, side: usize) -> End {
        let node = &self.nodes[side];
        let end = node.end_from(
            node.builder(QueuePairKind::ReliableDatagram).datagram_domain(&self.domains[side]),
        );
        end.activate(QKEY).unwrap();
        end
    }

    pub fn to<'a>(&self, receiver: &End, request: Request<'a>) -> Request<'a> {
        request.through(&self.paths[0], receiver.number(), QKEY)
    }
}

fn join(domains: &[DatagramDomain; 2], options: &PathOptions) -> [EndToEndContext; 2] {
    let paths = domains.each_ref().map(|domain| domain.end_to_end_context().unwrap());
    let [here, there] = paths.each_ref().map(|path| path.endpoint().unwrap());
    paths[0].connect_with(&here, &there, options).unwrap();
    paths[1].connect_with(&there, &here, options).unwrap();
    paths
}
