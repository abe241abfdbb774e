//! Deciding what happens to a packet, a request or a call.

use std::sync::atomic::Ordering::Relaxed;

use softib_wire::Qpn;

use crate::{Effect, HOSTS, HostAim, Operations, Rule, Slot, Tap};

/// What rules can tell packets apart by.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sighting<'a> {
    /// The source and the destination. A switch and a machine outside the fabric are no host.
    pub hosts: [Option<u32>; 2],
    pub queue_pairs: [Option<Qpn>; 2],
    /// The subnet's numbers of the ports at both ends of each link that it crosses.
    pub ports: &'a [u32],
    pub operation: Operations,
    pub mad_class: Option<u8>,
    pub bytes: u32,
    /// With the hosts and the operation, these decide a matter of chance, and nothing else does:
    /// the packet's place in its flow, and how often it has been tried before.
    pub index: u64,
    pub attempt: u32,
}

/// What the rules do to a packet. Where a rule is named, it is by its ID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub dropped_by: Option<u32>,
    pub corrupted_by: Option<u32>,
    /// The port whose link the rule that dropped or corrupted it is aimed at.
    pub at: Option<u32>,
    pub is_duplicated: bool,
    pub is_overtaken: bool,
    /// In nanoseconds.
    pub delay: u64,
}

impl Tap {
    /// Call it once for each packet, since it counts.
    pub fn judge(&self, packet: &Sighting<'_>, now: u64) -> Verdict {
        let mut verdict = Verdict::default();
        let is_for_packets =
            |rule: &Rule| !matches!(rule.effect(), Some(Effect::FailRequest | Effect::RefuseVerb));
        for (id, rule, slot) in self.acting(packet, now, is_for_packets) {
            match rule.effect() {
                Some(Effect::Drop) => {
                    return Verdict {
                        dropped_by: Some(id),
                        at: rule.link.checked_sub(1),
                        ..Verdict::default()
                    };
                }
                Some(Effect::Corrupt) => {
                    (verdict.corrupted_by, verdict.at) = (Some(id), rule.link.checked_sub(1))
                }
                Some(Effect::Duplicate) => verdict.is_duplicated = true,
                Some(Effect::Reorder) => verdict.is_overtaken = true,
                Some(Effect::Delay) => verdict.delay = verdict.delay.saturating_add(rule.amount),
                _ => {
                    let passage = u64::from(packet.bytes) * 1_000_000_000 / rule.amount.max(1);
                    let start = slot.free_at.fetch_max(now, Relaxed).max(now);
                    slot.free_at.fetch_add(passage, Relaxed);
                    verdict.delay = verdict.delay.saturating_add(start + passage - now);
                }
            }
        }
        verdict
    }

    /// The status with which a send work request is to fail. Call it once for each.
    pub fn judge_request(&self, request: &Sighting<'_>, now: u64) -> Option<u8> {
        self.acting(request, now, |rule| rule.effect() == Some(Effect::FailRequest))
            .next()
            .map(|(_, rule, _)| rule.amount as u8)
    }

    /// The errno with which a call is to be refused. Call it once for each.
    pub fn judge_verb(&self, verb: &str, host: u32, now: u64) -> Option<i32> {
        let call = Sighting { hosts: [Some(host); 2], ..Sighting::default() };
        let names =
            |rule: &Rule| rule.verb.split(|&byte| byte == 0).next() == Some(verb.as_bytes());
        let mut acting = self
            .acting(&call, now, |rule| rule.effect() == Some(Effect::RefuseVerb) && names(rule));
        acting.next().map(|(_, rule, _)| rule.amount as i32)
    }

    fn acting(
        &self,
        seen: &Sighting<'_>,
        now: u64,
        applies: impl Fn(&Rule) -> bool,
    ) -> impl Iterator<Item = (u32, Rule, &Slot)> {
        self.rules().filter(move |(id, rule, slot)| {
            if !applies(rule) || !is_aimed_at(rule, slot, seen, now) {
                return false;
            }
            let ordinal = slot.matches.fetch_add(1, Relaxed) + 1;
            let index =
                if rule.effect() == Some(Effect::RefuseVerb) { ordinal } else { seen.index };
            let acts = ordinal >= rule.first
                && (rule.times == 0 || slot.hits.load(Relaxed) < rule.times)
                && (rule.chance == 0 || self.draw(*id, seen, index) < rule.chance);
            slot.hits.fetch_add(acts.into(), Relaxed);
            acts
        })
    }

    /// A number below 2^32.
    fn draw(&self, id: u32, seen: &Sighting<'_>, index: u64) -> u64 {
        let [source, destination] = seen.hosts.map(|host| host.map_or(u64::MAX, u64::from));
        let parts = [
            id.into(),
            source,
            destination,
            seen.operation.bits().into(),
            index,
            seen.attempt.into(),
        ];
        parts.into_iter().fold(self.shared.seed.load(Relaxed), |state, part| mix(mix(state) ^ part))
            >> 32
    }
}

/// The finishing step of SplitMix64.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

fn is_aimed_at(rule: &Rule, slot: &Slot, seen: &Sighting<'_>, now: u64) -> bool {
    let is_listed =
        |host: u32| slot.hosts[host as usize % HOSTS / 64].load(Relaxed) >> (host % 64) & 1 == 1;
    let [source, destination] = seen.hosts.map(|host| host.map(is_listed));
    let hosts_match = match rule.host_aim() {
        HostAim::Any => true,
        HostAim::Either => source == Some(true) || destination == Some(true),
        HostAim::Source => source == Some(true),
        HostAim::Destination => destination == Some(true),
        HostAim::Crossing => {
            source.zip(destination).is_some_and(|(source, destination)| source != destination)
        }
    };
    hosts_match
        && now >= rule.from
        && (rule.until == 0 || now < rule.until)
        && rule.link.checked_sub(1).is_none_or(|port| seen.ports.contains(&port))
        && rule
            .queue_pair
            .checked_sub(1)
            .is_none_or(|number| seen.queue_pairs.contains(&Some(Qpn(number))))
        && rule
            .mad_class
            .checked_sub(1)
            .is_none_or(|class| seen.mad_class.map(u16::from) == Some(class))
        && (rule.operations.is_empty() || rule.operations.intersects(seen.operation))
}
