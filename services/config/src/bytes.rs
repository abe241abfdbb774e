//! Sizes in a configuration file.

use serde::Deserialize;

/// A number of bytes, bare or as text with a unit.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct Bytes(pub u64);

impl Bytes {
    fn parse(text: &str) -> Option<u64> {
        let text = text.trim().to_lowercase();
        let unit = text.trim_start_matches(|it: char| it.is_ascii_digit());
        let scale: u64 = match unit.trim_start() {
            "unlimited" if unit == text => return Some(u64::MAX),
            "" | "b" => 1,
            "k" | "kib" => 1 << 10,
            "m" | "mib" => 1 << 20,
            "g" | "gib" => 1 << 30,
            "t" | "tib" => 1 << 40,
            "kb" => 1_000,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            "tb" => 1_000_000_000_000,
            _ => return None,
        };
        text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(scale)
    }
}

impl TryFrom<toml::Value> for Bytes {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let bytes = value.as_integer().and_then(|bytes| bytes.try_into().ok());
        let bytes = bytes.or_else(|| Self::parse(value.as_str()?)).map(Self);
        bytes.ok_or_else(|| {
            format!("{value} is not a size such as 65536, \"64 MiB\" or \"unlimited\"")
        })
    }
}
