//! The output of `ibnetdiscover`, plain or grouped, and ibsim's net files.
//!
//! ```text
//! caguid=0x10
//! Ca  1 "H-0000000000000010"  # "node7 mlx5_3"
//! [1](11)  "S-0000000000000020"[5]  # lid 4 lmc 0 "leaf1" lid 2 4xEDR
//! ```
//!
//! ibsim's dialect has any names in place of `H-GUID`, and may leave out all else but the ports.

use std::mem;

use rustc_hash::FxHashMap;
use softib_subnet::{LinkRate, LinkSpeed, LinkWidth};
use softib_wire::Guid;

use super::cursor::{Cursor, rate, split_rate};
use crate::draft::{Draft, DraftEnd, DraftNode, Kind, Mention};
use crate::problems::{Assumption, Cause, Fault, Warnings, quoted};

const NODE_KEYWORDS: [&str; 4] = ["switch", "ca", "hca", "rt"];

pub(super) fn recognizes(line: &str) -> bool {
    let mut cursor = Cursor::new(0, line);
    let keyword = cursor.take_while(|byte| byte.is_ascii_alphabetic());
    NODE_KEYWORDS.iter().any(|known| known.eq_ignore_ascii_case(keyword))
        && !cursor.take_while(|byte| byte.is_ascii_digit()).is_empty()
        && (cursor.rest.is_empty() || cursor.rest.starts_with('"'))
}

pub(super) fn read(text: &str, warnings: &mut Warnings) -> Result<Draft, Fault> {
    let mut reader = Reader::default();
    for (line, text) in super::lines(text) {
        reader.read_line(Cursor::new(line, text), warnings)?;
    }
    if text.trim_end().ends_with(crate::export::LAST_LINE) {
        reader.unfinished = None;
    }
    reader.finish()
}

/// The `key=value` lines before a node.
#[derive(Default)]
struct Preamble {
    /// Where it begins, in a file that `ibnetdiscover` wrote.
    line: Option<usize>,
    vendor_id: Option<u64>,
    device_id: Option<u64>,
    system_guid: Option<Guid>,
    guid: Option<Guid>,
    port_zero_guid: Option<Guid>,
}

/// ibsim's masks of enabled widths and speeds.
#[derive(Clone, Copy, Default)]
struct Enabled {
    widths: Option<u64>,
    speeds: Option<u64>,
}

#[derive(Default)]
struct Reader<'a> {
    draft: Draft,
    positions: FxHashMap<&'a str, usize>,
    /// For each mention, the name of its far node, which may be described later.
    peers: Vec<&'a str>,
    preamble: Preamble,
    /// The line of a node from `ibnetdiscover`, which always has a link, until one is read.
    unfinished: Option<usize>,
    enabled: Enabled,
    /// ibsim counts on from the last GUID given: first for adapters, then for switches.
    next_guids: [Option<Guid>; 2],
}

impl<'a> Reader<'a> {
    fn read_line(&mut self, start: Cursor<'a>, warnings: &mut Warnings) -> Result<(), Fault> {
        let mut cursor = start;
        if cursor.skip("[")
            && !cursor.rest.starts_with(char::is_alphabetic)
            && !self.draft.nodes.is_empty()
        {
            return self.read_link(cursor, warnings);
        }
        if recognizes(start.rest) {
            return self.read_node(start, warnings);
        }
        let mut cursor = start;
        let keyword = cursor.take_while(|byte| byte.is_ascii_alphabetic()).to_ascii_lowercase();
        let understood = match keyword.as_str() {
            "include" if cursor.skip("\"") => {
                return Err(Cause::Unsupported("`include`").at(start.line));
            }
            "" if cursor.skip("@[") => return Err(Cause::Unsupported("`@` alias").at(start.line)),
            _ if cursor.skip("=") => self.read_setting(&keyword, cursor)?,
            "chassis" | "hostname" => true,
            _ => cursor.skip("-Chassis"),
        };
        if !understood {
            warnings.add(start.line, Assumption::IgnoredLine(quoted(start.rest)));
        }
        Ok(())
    }

    /// Tells whether the key is known.
    fn read_setting(&mut self, key: &str, mut value: Cursor<'a>) -> Result<bool, Fault> {
        let preamble = &mut self.preamble;
        match key {
            "vendid" => {
                preamble.line = Some(value.line);
                preamble.vendor_id = Some(value.number("a vendor's number")?);
            }
            "devid" => preamble.device_id = Some(value.number("a device's number")?),
            "sysimgguid" => preamble.system_guid = Some(value.guid()?),
            "switchguid" | "switchguids" | "caguid" | "hcaguids" | "rtguid" => {
                let guid = Some(value.guid()?).filter(|guid| guid.0 != 0);
                self.next_guids[usize::from(key.starts_with("switch"))] = guid;
                preamble.guid = guid.filter(|_| preamble.line.is_some());
                preamble.port_zero_guid = guid_in_parentheses(&mut value)?;
            }
            "width" => self.enabled.widths = Some(value.number("a mask of widths")?),
            "speed" => self.enabled.speeds = Some(value.number("a mask of speeds")?),
            "module" => return Err(Cause::Unsupported("`module`").at(value.line)),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn read_node(&mut self, mut cursor: Cursor<'a>, warnings: &mut Warnings) -> Result<(), Fault> {
        let line = cursor.line;
        let keyword = cursor.take_while(|byte| byte.is_ascii_alphabetic());
        let ports = cursor.number("the number of ports")?;
        let name = cursor.in_quotes("the node's name in quotes")?;
        let described = cursor.rest.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'));
        let (description, remarks) = described.unwrap_or((name, cursor.rest));
        let kind = match keyword.eq_ignore_ascii_case("switch") {
            true => Kind::Switch {
                enhanced_port_zero: remarks.to_ascii_lowercase().contains("enhanced"),
            },
            false => Kind::Adapter,
        };
        let mut node = DraftNode::new(line, kind, description, ports)?;
        if keyword.eq_ignore_ascii_case("rt") {
            warnings.add(line, Assumption::Router(node.label()));
        }
        self.apply_preamble(&mut node, name);
        if let Some(first) = self.positions.insert(name, self.draft.nodes.len()) {
            let first_line = self.draft.nodes[first].line;
            return Err(Cause::DescribedTwice { node: quoted(name), first_line }.at(line));
        }
        self.draft.nodes.push(node);
        Ok(())
    }

    fn apply_preamble(&mut self, node: &mut DraftNode, name: &str) {
        let preamble = mem::take(&mut self.preamble);
        let is_switch = node.kind != Kind::Adapter;
        let next = &mut self.next_guids[usize::from(is_switch)];
        node.guid = preamble.guid.or(guid_in_name(name)).or(*next);
        let used = if is_switch { 1 } else { u64::from(node.ports) + 1 };
        *next = next.map(|guid| Guid(guid.0.wrapping_add(used)));
        node.system_guid = preamble.system_guid.filter(|guid| guid.0 != 0);
        node.vendor_id = preamble.vendor_id.map_or(node.vendor_id, |id| id as u32 & 0xff_ffff);
        node.device_id = preamble.device_id.map_or(node.device_id, |id| id as u16);
        node.port_guids.extend(preamble.port_zero_guid.filter(|_| is_switch).map(|guid| (0, guid)));
        self.unfinished = preamble.line.map(|_| node.line);
    }

    /// Reads on from the first `[`.
    fn read_link(&mut self, mut cursor: Cursor<'a>, warnings: &mut Warnings) -> Result<(), Fault> {
        let node = self.draft.nodes.len() - 1;
        let own = read_port(&mut cursor, node)?;
        self.peers.push(cursor.in_quotes("the far node's name in quotes")?);
        let far = match cursor.skip("[") {
            true => read_port(&mut cursor, node)?,
            false => DraftEnd { node, port: 1, guid: None },
        };
        let rate = self.read_rate(cursor, warnings)?;
        self.draft.mentions.push(Mention { line: cursor.line, ends: [own, far], rate });
        self.unfinished = None;
        Ok(())
    }

    /// The rate stands after the far node's description, or is given by ibsim's `w=` and `s=`.
    fn read_rate(
        &self,
        cursor: Cursor<'a>,
        warnings: &mut Warnings,
    ) -> Result<Option<LinkRate>, Fault> {
        let mut enabled = self.enabled;
        for word in cursor.rest.rsplit('"').next().unwrap_or_default().split_whitespace() {
            if let Some((width, speed)) = split_rate(word) {
                let rate = rate(width, speed);
                if rate.is_none() {
                    warnings.add(cursor.line, Assumption::UnknownRate(quoted(word)));
                }
                return Ok(rate);
            }
            let mut option = Cursor::new(cursor.line, word);
            if option.skip("w=") {
                enabled.widths = Some(option.number("a mask of widths")?);
            } else if option.skip("s=") {
                enabled.speeds = Some(option.number("a mask of speeds")?);
            }
        }
        Ok(enabled.best_rate())
    }

    fn finish(mut self) -> Result<Draft, Fault> {
        let is_alone = self.draft.nodes.len() == 1;
        if let Some(line) = self.preamble.line.or(self.unfinished.filter(|_| !is_alone)) {
            return Err(Cause::CutOff.at(line));
        }
        for (mention, peer) in self.draft.mentions.iter_mut().zip(self.peers) {
            let missing = || Cause::MissingNode(quoted(peer)).at(mention.line);
            mention.ends[1].node = *self.positions.get(peer).ok_or_else(missing)?;
        }
        Ok(Draft { lists_both_ends: true, ..self.draft })
    }
}

impl Enabled {
    fn best_rate(self) -> Option<LinkRate> {
        self.widths.or(self.speeds)?;
        let has_width = |width: &LinkWidth| self.widths.unwrap_or(0) & *width as u64 != 0;
        let has_speed =
            |speed: &LinkSpeed| self.speeds.unwrap_or(0) & u64::from(speed.base_code()) != 0;
        let speeds = [LinkSpeed::Sdr, LinkSpeed::Ddr, LinkSpeed::Qdr];
        Some(LinkRate {
            width: LinkWidth::ALL.into_iter().rfind(has_width).unwrap_or(LinkRate::default().width),
            speed: speeds.into_iter().rfind(has_speed).unwrap_or(LinkRate::default().speed),
        })
    }
}

/// Reads `7]`, then perhaps a chassis's `[ext 3]`, then perhaps `(GUID)`.
fn read_port(cursor: &mut Cursor<'_>, node: usize) -> Result<DraftEnd, Fault> {
    let port = cursor.number("a port number")?;
    cursor.require("]", "`]`")?;
    if cursor.skip("[") {
        cursor.require("ext", "`ext`")?;
        cursor.number("an external port number")?;
        cursor.require("]", "`]`")?;
    }
    Ok(DraftEnd { node, port, guid: guid_in_parentheses(cursor)? })
}

fn guid_in_parentheses(cursor: &mut Cursor<'_>) -> Result<Option<Guid>, Fault> {
    if !cursor.skip("(") {
        return Ok(None);
    }
    let guid = cursor.guid()?;
    cursor.require(")", "`)`")?;
    Ok((guid.0 != 0).then_some(guid))
}

/// `ibnetdiscover` calls a node by a letter, a dash and its GUID.
fn guid_in_name(name: &str) -> Option<Guid> {
    let (_, digits) =
        name.split_once('-').filter(|(kind, digits)| kind.len() == 1 && digits.len() == 16)?;
    u64::from_str_radix(digits, 16).ok().filter(|guid| *guid != 0).map(Guid)
}
