//! SoftIB's own format, for topologies that are written by hand.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use softib_subnet::{DEVICE_PREFIX, LinkRate, is_device_name};
use toml::Spanned;

use super::cursor::{Cursor, rate, split_rate};
use crate::assemble::is_host_name;
use crate::draft::{Draft, DraftEnd, DraftNode, Kind, Mention};
use crate::problems::{Cause, Fault, quoted};
use crate::toml_complaint;

const DEFAULT_SWITCH_PORTS: u64 = 36;

type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Spanned<i64>,
    rate: Option<Text>,
    #[serde(default)]
    switch: Vec<NodeEntry>,
    #[serde(default)]
    host: Vec<HostEntry>,
    #[serde(default)]
    link: Vec<LinkEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeEntry {
    name: Text,
    ports: Option<u64>,
    guid: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostEntry {
    name: Text,
    #[serde(default)]
    adapters: Vec<NodeEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LinkEntry {
    from: Text,
    to: Text,
    rate: Option<Text>,
}

pub(super) fn recognizes(line: &str) -> bool {
    let mut cursor = Cursor::new(0, line);
    cursor.skip("[[") || (cursor.skip("version") && cursor.skip("="))
}

pub(super) fn read(text: &str) -> Result<Draft, Fault> {
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let mut reader = Reader { line_ends, ..Reader::default() };
    let file: File = toml::from_str(text).map_err(|error| {
        Cause::Toml(toml_complaint(text, &error))
            .at(error.span().map_or(0, |span| reader.line(span)))
    })?;
    if *file.version.get_ref() != 1 {
        return Err(Cause::Version(*file.version.get_ref()).at(reader.line(file.version.span())));
    }
    file.host.iter().try_for_each(|host| reader.add_host(host))?;
    file.switch.iter().try_for_each(|switch| reader.add_switch(switch))?;
    reader.add_links(&file)?;
    Ok(reader.draft)
}

#[derive(Default)]
struct Reader {
    draft: Draft,
    line_ends: Vec<usize>,
    /// `switch`, `host` (its first adapter) and `host/adapter`, in lower case.
    positions: FxHashMap<String, usize>,
}

impl Reader {
    fn line(&self, span: Range<usize>) -> usize {
        self.line_ends.partition_point(|end| *end < span.start) + 1
    }

    fn add_host(&mut self, host: &HostEntry) -> Result<(), Fault> {
        let name = self.checked_name(&host.name, "host", is_host_name)?;
        self.add_name(name, self.line(host.name.span()))?;
        let default_name = Spanned::new(host.name.span(), format!("{DEVICE_PREFIX}0"));
        let default = [NodeEntry { name: default_name, ports: None, guid: None }];
        for adapter in if host.adapters.is_empty() { &default[..] } else { &host.adapters } {
            let device = self.checked_name(&adapter.name, "device", is_device_name)?;
            self.add_name(&format!("{name}/{device}"), self.line(adapter.name.span()))?;
            let kind = Kind::Adapter;
            let node = self.node(adapter, kind, &format!("{name} {device}"), 1)?;
            self.draft.nodes.push(DraftNode { owner: Some((name.into(), device.into())), ..node });
        }
        Ok(())
    }

    fn add_switch(&mut self, switch: &NodeEntry) -> Result<(), Fault> {
        let name = switch.name.get_ref();
        if name.trim().is_empty() {
            let nameless = Cause::Syntax { expected: "a name for the switch", found: quoted(name) };
            return Err(nameless.at(self.line(switch.name.span())));
        }
        self.add_name(name, self.line(switch.name.span()))?;
        self.draft.nodes.push(self.node(switch, Kind::SWITCH, name, DEFAULT_SWITCH_PORTS)?);
        Ok(())
    }

    fn checked_name<'a>(
        &self,
        name: &'a Text,
        what: &'static str,
        is_valid: fn(&str) -> bool,
    ) -> Result<&'a str, Fault> {
        let refusal =
            || Cause::BadName { what, name: quoted(name.get_ref()) }.at(self.line(name.span()));
        Some(name.get_ref().as_str()).filter(|name| is_valid(name)).ok_or_else(refusal)
    }

    /// Gives `name` to the node that is added next.
    fn add_name(&mut self, name: &str, line: usize) -> Result<(), Fault> {
        let first = self.positions.insert(name.to_lowercase(), self.draft.nodes.len());
        match first.map(|first| self.draft.nodes[first].line) {
            Some(first_line) => {
                Err(Cause::DescribedTwice { node: quoted(name), first_line }.at(line))
            }
            None => Ok(()),
        }
    }

    fn node(
        &self,
        entry: &NodeEntry,
        kind: Kind,
        description: &str,
        default_ports: u64,
    ) -> Result<DraftNode, Fault> {
        let line = self.line(entry.name.span());
        let node = DraftNode::new(line, kind, description, entry.ports.unwrap_or(default_ports))?;
        let Some(text) = &entry.guid else { return Ok(node) };
        let digits = text.get_ref().replace(':', "");
        let start = Cursor::new(self.line(text.span()), &digits);
        let mut cursor = start;
        match cursor.guid()? {
            guid if guid.0 != 0 && cursor.rest.is_empty() => {
                Ok(DraftNode { guid: Some(guid), ..node })
            }
            _ => Err(start.expected("a hexadecimal GUID other than 0")),
        }
    }

    /// An end without a port number takes the lowest port that no other link names.
    fn add_links(&mut self, file: &File) -> Result<(), Fault> {
        let ends = file.link.iter().flat_map(|link| [&link.from, &link.to]);
        let ends: Vec<_> = ends.map(|end| self.find_end(end)).collect::<Result<_, _>>()?;
        let mut taken: FxHashSet<_> =
            ends.iter().filter_map(|(node, port)| Some((*node, (*port)?))).collect();
        let default_rate = self.rate(&file.rate)?;
        for (link, [from, to]) in file.link.iter().zip(ends.as_chunks().0) {
            let line = self.line(link.from.span());
            let mut complete = |(node, port): (usize, Option<u64>)| {
                let owner = &self.draft.nodes[node];
                let port = port
                    .or_else(|| (1..=owner.ports.into()).find(|port| taken.insert((node, *port))));
                let full =
                    || Cause::NoFreePort { node: owner.label(), ports: owner.ports }.at(line);
                Ok::<_, Fault>(DraftEnd { node, port: port.ok_or_else(full)?, guid: None })
            };
            let ends = [complete(*from)?, complete(*to)?];
            self.draft.mentions.push(Mention {
                line,
                ends,
                rate: self.rate(&link.rate)?.or(default_rate),
            });
        }
        Ok(())
    }

    /// Reads `NAME` or `NAME:PORT`.
    fn find_end(&self, end: &Text) -> Result<(usize, Option<u64>), Fault> {
        let text = end.get_ref().trim().to_lowercase();
        let numbered = text
            .rsplit_once(':')
            .and_then(|(name, port)| Some((name, Some(port.trim().parse().ok()?))));
        let (name, port) = numbered.unwrap_or((&text, None));
        let unknown = || {
            let names = self.positions.keys().filter(|_| name.len() < 256);
            let nearest = names.min_by_key(|known| (strsim::levenshtein(known, name), *known));
            Cause::UnknownName {
                what: "host or switch",
                name: quoted(name),
                nearest: nearest.map(|name| quoted(name)),
            }
            .at(self.line(end.span()))
        };
        Ok((*self.positions.get(name.trim()).ok_or_else(unknown)?, port))
    }

    fn rate(&self, text: &Option<Text>) -> Result<Option<LinkRate>, Fault> {
        let Some(text) = text else { return Ok(None) };
        let cursor = Cursor::new(self.line(text.span()), text.get_ref());
        let known = split_rate(cursor.rest).and_then(|(width, speed)| rate(width, speed.trim()));
        known
            .map(Some)
            .ok_or_else(|| cursor.expected("a rate such as 4xEDR (1x to 12x, SDR to NDR)"))
    }
}
