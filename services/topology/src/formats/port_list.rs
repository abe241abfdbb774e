//! The output of `ibnetdiscover -p`: a line for each port.
//!
//! ```text
//! CA     4  1 0x0000000000000011 4x EDR - SW     2  5 0x0000000000000020 ( 'node7 mlx5_3' - 'leaf1' )
//! SW     2  6 0x0000000000000020 4x SDR                                    'leaf1'
//! ```

use rustc_hash::FxHashMap;
use softib_subnet::limits;
use softib_wire::Guid;

use super::cursor::{Cursor, rate};
use crate::draft::{Draft, DraftEnd, DraftNode, Kind, Mention};
use crate::problems::{Assumption, Cause, Fault, Warnings, quoted};

struct ListedPort {
    kind: Kind,
    is_router: bool,
    number: u64,
    guid: Guid,
}

pub(super) fn recognizes(line: &str) -> bool {
    let mut cursor = Cursor::new(0, line);
    read_kind(&mut cursor).is_some()
        && (0..2).all(|_| !cursor.take_while(|byte| byte.is_ascii_digit()).is_empty())
}

pub(super) fn read(text: &str, warnings: &mut Warnings) -> Result<Draft, Fault> {
    let mut reader = Reader::default();
    for (line, text) in super::lines(text) {
        if recognizes(text) {
            reader.read_line(Cursor::new(line, text), warnings)?;
        } else {
            warnings.add(line, Assumption::IgnoredLine(quoted(text)));
        }
    }
    reader.finish(warnings)
}

#[derive(Default)]
struct Reader<'a> {
    draft: Draft,
    /// The ports of an adapter share its description, and their GUIDs count up with their numbers.
    adapters: FxHashMap<(&'a str, u64), usize>,
    owners: FxHashMap<Guid, usize>,
    /// For each mention, the GUID of its far port, which may be listed later.
    peers: Vec<Guid>,
}

impl<'a> Reader<'a> {
    fn read_line(&mut self, mut cursor: Cursor<'a>, warnings: &mut Warnings) -> Result<(), Fault> {
        let line = cursor.line;
        let own = read_port(&mut cursor)?;
        let (width, speed) = (cursor.word(), cursor.word());
        let far = cursor.skip("-").then(|| read_port(&mut cursor)).transpose()?;
        let node = self.add_port(line, &own, read_description(cursor, far.is_some())?)?;
        if own.is_router {
            warnings.add(line, Assumption::Router(self.draft.nodes[node].label()));
        }
        let Some(far) = far else { return Ok(()) };
        let rate = rate(width, speed);
        if rate.is_none() {
            warnings.add(line, Assumption::UnknownRate(quoted(&format!("{width} {speed}"))));
        }
        self.peers.push(far.guid);
        let ends =
            [own, far].map(|port| DraftEnd { node, port: port.number, guid: Some(port.guid) });
        self.draft.mentions.push(Mention { line, ends, rate });
        Ok(())
    }

    /// Returns the port's node, which is new if this is its first port.
    fn add_port(
        &mut self,
        line: usize,
        port: &ListedPort,
        description: &'a str,
    ) -> Result<usize, Fault> {
        let listed = DraftNode::new(line, port.kind, description, port.number)?;
        let (number, unused) = (listed.ports, self.draft.nodes.len());
        let position = *self.owners.entry(port.guid).or_insert_with(|| match port.kind {
            Kind::Switch { .. } => unused,
            Kind::Adapter => {
                let adapter = (description, port.guid.0.wrapping_sub(port.number));
                *self.adapters.entry(adapter).or_insert(unused)
            }
        });
        if position == unused {
            self.draft.nodes.push(listed);
        }
        let node = &mut self.draft.nodes[position];
        node.ports = node.ports.max(number);
        node.guid = Some(node.guid.map_or(port.guid, |guid| guid.min(port.guid)));
        if port.kind == Kind::Adapter && !node.port_guids.contains(&(number, port.guid)) {
            node.port_guids.push((number, port.guid));
        }
        Ok(position)
    }

    fn finish(mut self, warnings: &mut Warnings) -> Result<Draft, Fault> {
        for (mention, guid) in self.draft.mentions.iter_mut().zip(self.peers) {
            let missing = || Cause::MissingNode(format!("port {guid}")).at(mention.line);
            let far = &mut mention.ends[1];
            far.node = *self.owners.get(&guid).ok_or_else(missing)?;
            // A switch's size is known only from its lines, and this port's may be missing.
            let node = &mut self.draft.nodes[far.node];
            if node.kind != Kind::Adapter && far.port <= limits::PORTS_PER_NODE.into() {
                node.ports = node.ports.max(far.port as u8);
            }
        }
        if let Some(first) = self.draft.nodes.iter().find(|node| node.kind == Kind::Adapter) {
            warnings.add(first.line, Assumption::NoNodeGuids);
        }
        Ok(Draft { lists_both_ends: true, ..self.draft })
    }
}

/// The kind, and whether it is really a router.
fn read_kind(cursor: &mut Cursor<'_>) -> Option<(Kind, bool)> {
    match cursor.word().to_ascii_uppercase().as_str() {
        "SW" => Some((Kind::SWITCH, false)),
        "CA" => Some((Kind::Adapter, false)),
        "RT" => Some((Kind::Adapter, true)),
        _ => None,
    }
}

fn read_port(cursor: &mut Cursor<'_>) -> Result<ListedPort, Fault> {
    let start = *cursor;
    let (kind, is_router) =
        read_kind(cursor).ok_or_else(|| start.expected("`SW`, `CA` or `RT`"))?;
    cursor.number("a LID")?;
    Ok(ListedPort {
        kind,
        is_router,
        number: cursor.number("a port number")?,
        guid: cursor.guid()?,
    })
}

/// Reads `'own'`, or with a peer `( 'own' - 'far' )`.
fn read_description<'a>(mut cursor: Cursor<'a>, has_peer: bool) -> Result<&'a str, Fault> {
    cursor.skip("(");
    let description = cursor.rest.strip_prefix('\'').and_then(|rest| {
        if !has_peer {
            return rest.rsplit_once('\'').map(|(own, _)| own);
        }
        let precedes_peer = |end: &usize| {
            let mut after = Cursor::new(0, &rest[end + 1..]);
            after.skip("-") && after.skip("'") && after.rest.contains('\'')
        };
        rest.match_indices('\'').map(|(end, _)| end).find(precedes_peer).map(|end| &rest[..end])
    });
    description.ok_or_else(|| cursor.expected("descriptions in single quotes"))
}
