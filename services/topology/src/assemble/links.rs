//! Joins the mentions of each link into one.

use rustc_hash::FxHashMap;
use softib_subnet::{LinkDescription, LinkEnd, LinkRate};

use crate::draft::{Draft, DraftEnd, Mention};
use crate::problems::{Assumption, Cause, Fault, Warnings};

struct Link {
    line: usize,
    /// The end that mentioned it first comes first.
    ends: [LinkEnd; 2],
    rate: Option<LinkRate>,
    confirmed: bool,
}

struct Joiner<'a> {
    draft: &'a Draft,
    links: Vec<Link>,
    link_at: FxHashMap<LinkEnd, usize>,
}

pub(super) fn join(draft: &Draft, warnings: &mut Warnings) -> Result<Vec<LinkDescription>, Fault> {
    let mut joiner = Joiner { draft, links: Vec::new(), link_at: FxHashMap::default() };
    joiner.link_at.reserve(draft.mentions.len());
    draft.mentions.iter().try_for_each(|mention| joiner.add(mention, warnings))?;
    for Link { line, ends: [own, far], confirmed, .. } in &joiner.links {
        if draft.lists_both_ends && !confirmed {
            warnings.add(
                *line,
                Assumption::OneSidedLink { port: joiner.label(*own), peer: joiner.label(*far) },
            );
        }
        if own.node == far.node {
            warnings.add(*line, Assumption::SelfCabled(draft.nodes[own.node].label()));
        }
    }
    let describe =
        |link: &Link| LinkDescription { ends: link.ends, rate: link.rate.unwrap_or_default() };
    Ok(joiner.links.iter().map(describe).collect())
}

impl Joiner<'_> {
    fn add(&mut self, mention: &Mention, warnings: &mut Warnings) -> Result<(), Fault> {
        let line = mention.line;
        let (own, far) =
            (self.checked(mention.ends[0], line)?, self.checked(mention.ends[1], line)?);
        if own == far {
            return Err(Cause::PortLinkedToItself(self.label(own)).at(line));
        }
        let Some(known) = self.known_link(own, far, line)?.or(self.known_link(far, own, line)?)
        else {
            self.link_at.extend([own, far].map(|end| (end, self.links.len())));
            self.links.push(Link { line, ends: [own, far], rate: mention.rate, confirmed: false });
            return Ok(());
        };
        if let (Some(here), Some(there)) = (mention.rate, self.links[known].rate)
            && here != there
        {
            warnings.add(line, Assumption::TwoRates { port: self.label(own), here, there });
        }
        let link = &mut self.links[known];
        link.confirmed |= link.ends[1] == own;
        link.rate = link.rate.into_iter().chain(mention.rate).min_by_key(|rate| rate.megabits());
        Ok(())
    }

    /// The link that `port` already has, which must lead to `peer`.
    fn known_link(
        &self,
        port: LinkEnd,
        peer: LinkEnd,
        line: usize,
    ) -> Result<Option<usize>, Fault> {
        let Some(&position) = self.link_at.get(&port) else { return Ok(None) };
        let link = &self.links[position];
        let known_peer = link.ends[usize::from(link.ends[0] == port)];
        if known_peer == peer {
            return Ok(Some(position));
        }
        let [port, here, there] = [port, peer, known_peer].map(|end| self.label(end));
        Err(Cause::TwoLinks { port, here, there, other_line: link.line }.at(line))
    }

    fn checked(&self, end: DraftEnd, line: usize) -> Result<LinkEnd, Fault> {
        let node = &self.draft.nodes[end.node];
        match u8::try_from(end.port) {
            Ok(port) if (1..=node.ports).contains(&port) => Ok(LinkEnd { node: end.node, port }),
            _ => Err(Cause::NoSuchPort { node: node.label(), port: end.port, ports: node.ports }
                .at(line)),
        }
    }

    fn label(&self, end: LinkEnd) -> String {
        format!("{} port {}", self.draft.nodes[end.node].label(), end.port)
    }
}
