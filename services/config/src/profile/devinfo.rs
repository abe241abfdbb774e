//! Reading the output of `ibv_devinfo -v`, or a shorter file in its manner.
//!
//! A limit that the file leaves out, or sets above SoftIB's own, is SoftIB's own. A feature that
//! it leaves out is absent.

use std::collections::HashMap;

use softib_hca_protocol::{Features, Identity};
use softib_runtime::{DeviceLimits, Profile, suggestion};

type Limit = fn(&mut DeviceLimits) -> &mut u32;

const LIMITS: [(&str, Limit); 18] = [
    ("max_qp", |limits| &mut limits.queue_pairs),
    ("max_qp_wr", |limits| &mut limits.work_requests),
    ("max_sge", |limits| &mut limits.scatter_gather_entries),
    ("max_inline_data", |limits| &mut limits.inline_bytes),
    ("max_qp_rd_atom", |limits| &mut limits.outstanding_reads),
    ("max_qp_init_rd_atom", |limits| &mut limits.outstanding_reads),
    ("max_msg_sz", |limits| &mut limits.message_bytes),
    ("max_cq", |limits| &mut limits.completion_queues),
    ("max_cqe", |limits| &mut limits.completion_entries),
    ("max_srq", |limits| &mut limits.shared_receive_queues),
    ("max_srq_wr", |limits| &mut limits.shared_work_requests),
    ("max_srq_sge", |limits| &mut limits.shared_scatter_entries),
    ("max_pd", |limits| &mut limits.protection_domains),
    ("max_mr", |limits| &mut limits.memory_regions),
    ("max_mw", |limits| &mut limits.memory_windows),
    ("max_ah", |limits| &mut limits.address_handles),
    ("max_mcast_grp", |limits| &mut limits.multicast_groups),
    ("max_mcast_qp_attach", |limits| &mut limits.queue_pairs_per_group),
];

/// Features that are present when a value is not zero.
const COUNTED_FEATURES: [(&str, Features); 5] = [
    ("atomic_cap", Features::ATOMICS),
    ("max_rdd", Features::RELIABLE_DATAGRAMS),
    ("max_fmr", Features::REGION_POOLS),
    ("max_cq_count", Features::MODERATION),
    ("completion timestamp_mask", Features::TIMESTAMPS),
];

/// Features that are present when a line has just this word.
const NAMED_FEATURES: [(&str, Features); 2] = [
    ("odp_support", Features::ON_DEMAND_PAGING),
    ("odp_support_implicit", Features::IMPLICIT_ON_DEMAND_PAGING),
];

const OTHER_KEYS: [&str; 9] = [
    "hca_id",
    "fw_ver",
    "vendor_id",
    "vendor_part_id",
    "hw_ver",
    "board_id",
    "max_mr_size",
    "device_cap_flags",
    "general_odp_caps",
];

/// Room is left for the adapter's number.
const LONGEST_PREFIX: usize = 56;

#[derive(Debug)]
pub struct Flaw {
    pub line: usize,
    pub problem: String,
}

/// The lines of the first adapter, by key in lower case. A key's first line counts.
struct Lines<'a> {
    values: HashMap<String, (usize, &'a str)>,
    words: Vec<String>,
}

pub fn parse(text: &str) -> Result<(Profile, DeviceLimits), Flaw> {
    let lines = Lines::of_first_adapter(text);
    let (first, name) = lines.required("hca_id", 1)?;
    lines.check_keys()?;
    lines.required("max_qp", first)?;
    lines.required("device_cap_flags", first)?;
    let prefix = name.trim_end_matches(|it: char| it.is_ascii_digit());
    if !softib_subnet::is_device_name(prefix) || prefix.len() > LONGEST_PREFIX {
        let rule = format!("use up to {LONGEST_PREFIX} letters, digits, `_`, `-` or `.`");
        return Err(Flaw { line: first, problem: format!("{name:?} is no device name: {rule}") });
    }
    let profile = Profile {
        device_prefix: Some(prefix.into()),
        identity: lines.identity()?,
        features: lines.features()?,
        region_bytes: lines.number("max_mr_size")?.unwrap_or(u64::MAX),
    };
    Ok((profile, lines.limits()?))
}

fn keys() -> impl Iterator<Item = &'static str> {
    let limits = LIMITS.iter().map(|(key, _)| *key);
    limits.chain(COUNTED_FEATURES.iter().map(|(key, _)| *key)).chain(OTHER_KEYS)
}

impl<'a> Lines<'a> {
    fn of_first_adapter(text: &'a str) -> Self {
        let separator = if text.contains('\n') { '\n' } else { '\r' };
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').split(separator));
        let lines = lines.map(|(number, line)| (number, line.trim()));
        let lines = lines.filter(|(_, line)| !line.starts_with('#'));
        let mut found = Self { values: HashMap::new(), words: Vec::new() };
        for (number, line) in lines {
            let Some((key, value)) = line.split_once(':') else {
                found.words.push(line.to_lowercase());
                continue;
            };
            let key = key.trim_end().to_lowercase();
            match (key == "hca_id", found.values.contains_key("hca_id")) {
                (true, true) => break,
                (false, false) => {} // A prompt or a banner.
                _ => drop(found.values.entry(key).or_insert((number, value.trim()))),
            }
        }
        found
    }

    fn required(&self, key: &str, line: usize) -> Result<(usize, &'a str), Flaw> {
        let problem =
            format!("there is no `{key}`; save the output of `ibv_devinfo -v`, with the -v");
        self.values.get(key).copied().ok_or(Flaw { line, problem })
    }

    /// The tool's own output has many more keys, which differ by version. There, only a key that
    /// looks like a missing one is a mistake.
    fn check_keys(&self) -> Result<(), Flaw> {
        let is_from_the_tool = self.values.contains_key("transport");
        let missing: Vec<_> = keys().filter(|key| !self.values.contains_key(*key)).collect();
        let is_slip = |key: &str| {
            let length = key.chars().count();
            missing.iter().any(|it| {
                length.abs_diff(it.len()) <= 1 && strsim::damerau_levenshtein(key, it) == 1
            })
        };
        let unknown = self.values.iter().filter(|(key, _)| keys().all(|known| known != *key));
        let mistakes = unknown.filter(|(key, _)| !is_from_the_tool || is_slip(key));
        match mistakes.min_by_key(|(_, (line, _))| line) {
            Some((key, &(line, _))) => Err(Flaw {
                line,
                problem: format!("unknown key {key:?}{}", suggestion(key, keys())),
            }),
            None => Ok(()),
        }
    }

    /// Reads `12`, `0xc` or `NAME (12)`.
    fn number(&self, key: &str) -> Result<Option<u64>, Flaw> {
        let Some(&(line, text)) = self.values.get(key) else { return Ok(None) };
        let digits = text.rsplit_once('(').map_or(text, |(_, rest)| rest.trim_end_matches(')'));
        let number = match digits.to_lowercase().strip_prefix("0x") {
            Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16).ok(),
            // The tool prints limits of 2^31 and more as negative numbers.
            None => {
                digits.parse().ok().or(digits.parse::<i32>().ok().map(|it| u64::from(it as u32)))
            }
        };
        let problem = format!("`{key}` is {text:?}, which is not a number");
        number.map(Some).ok_or(Flaw { line, problem })
    }

    fn limits(&self) -> Result<DeviceLimits, Flaw> {
        let mut limits = DeviceLimits::MOST;
        for (key, limit) in LIMITS {
            let limit = limit(&mut limits);
            *limit = self.number(key)?.map_or(*limit, |given| given.min((*limit).into()) as u32);
        }
        Ok(limits)
    }

    fn features(&self) -> Result<Features, Flaw> {
        let flags = self.number("device_cap_flags")?.unwrap_or(0) as u32;
        let mut features = Features::from_bits_truncate(flags.into());
        for (key, feature) in COUNTED_FEATURES {
            features.set(feature, self.number(key)?.is_some_and(|count| count != 0));
        }
        for (word, feature) in NAMED_FEATURES {
            features.set(feature, self.words.iter().any(|line| line == word));
        }
        Ok(features)
    }

    fn identity(&self) -> Result<Option<Identity>, Flaw> {
        let Some(vendor) = self.number("vendor_id")? else { return Ok(None) };
        let text = |key| self.values.get(key).map_or("", |(_, text)| text);
        let mut version = text("fw_ver").split('.').map(|part| part.parse().unwrap_or(0));
        Ok(Some(Identity {
            vendor: vendor as u32 & 0xff_ffff,
            part: self.number("vendor_part_id")?.unwrap_or(0) as u32,
            hardware_version: self.number("hw_ver")?.unwrap_or(0) as u32,
            firmware_version: [(); 3].map(|()| version.next().unwrap_or(0)),
            board: text("board_id").chars().filter(char::is_ascii_graphic).take(63).collect(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAVED: &str = "\u{feff}me@lab:~$ ibv_devinfo -v\r\n\r\nhca_id:\tacme_3\r\n\ttransport:\t\tInfiniBand (0)\r\n\
        \tfw_ver:\t\t2.33.5100\r\n\tvendor_id:\t0x1077\r\n\tvendor_part_id:\t77\r\n\tmax_mr_size:\t0x10000\r\n\
        \tMAX_QP:\t\t8568\r\n\tdevice_cap_flags:\t0xe5721c36\r\n\t\tXRC\r\n\t\tUnknown flags: 0xe5620000\r\n\
        \tmax_sge:\t4\r\n\tmax_cq:\t16777216\r\n\tmax_ah:\t-1\r\n\tmax_qp_rd_atom:\t32\r\n\tmax_qp_init_rd_atom:\t8\r\n\
        \tatomic_cap:\tATOMIC_NONE (0)\r\n\tgeneral_odp_caps:\r\n\t\tODP_SUPPORT\r\n\tmax_dct:\t5\r\n\tmax_sge:\t1\r\n\
        \t\tport:\t1\r\n\t\t\tmax_msg_sz:\t0x40000000\r\n\t\t\tGID[  0]:\tfe80::1, RoCE v2\r\n\r\n\
        hca_id:\tother0\r\n\tmax_pd:\t1\r\n\t\tODP_SUPPORT_IMPLICIT\r\n";

    #[test]
    fn saved_output_gives_its_first_adapter() {
        let (profile, limits) = parse(SAVED).unwrap();
        let expected = DeviceLimits {
            queue_pairs: 8568,
            scatter_gather_entries: 4,
            outstanding_reads: 8,
            message_bytes: 1 << 30,
            ..DeviceLimits::MOST
        };
        assert_eq!(limits, expected);
        assert_eq!(parse(&SAVED.replace('\n', "")).unwrap().1, expected);
        assert_eq!(
            (profile.device_prefix.as_deref(), profile.region_bytes),
            (Some("acme_"), 0x10000)
        );
        let identity = profile.identity.unwrap();
        assert_eq!(
            (identity.vendor, identity.part, identity.firmware_version),
            (0x1077, 77, [2, 33, 5100])
        );
        assert!(profile.features.contains(Features::XRC | Features::ON_DEMAND_PAGING));
        assert!(
            !profile.features.intersects(Features::ATOMICS | Features::IMPLICIT_ON_DEMAND_PAGING)
        );
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        let short = "hca_id: a0\nmax_qp: 1\ndevice_cap_flags: 0\n";
        for (text, line, problem) in [
            (String::new(), 1, "there is no `hca_id`"),
            ("\nhca_id: a0\ntransport: x\nfw_ver: 1".into(), 2, "there is no `max_qp`; save"),
            (format!("{short}max_cqes: 5"), 4, "unknown key \"max_cqes\"; did you mean `max_cqe`?"),
            (format!("{short}colour: red"), 4, "unknown key \"colour\""),
            (
                SAVED.replace("max_msg_sz", "max_mgs_sz"),
                24,
                "unknown key \"max_mgs_sz\"; did you mean `max_msg_sz`?",
            ),
            (format!("{short}max_sge: many"), 4, "`max_sge` is \"many\", which is not a number"),
            (short.replace("a0", "../a0"), 1, "\"../a0\" is no device name"),
        ] {
            let flaw = parse(&text).unwrap_err();
            assert!(flaw.line == line && flaw.problem.starts_with(problem), "{flaw:?}");
        }
    }
}
