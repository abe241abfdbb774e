//! The networks that `--allow` and the key `allow` name.

use std::net::IpAddr;

use serde::Deserialize;

/// `ADDRESS/PREFIX`, or one address.
pub fn parse_network(text: &str) -> Result<(IpAddr, u8), String> {
    let (address, prefix) = text.split_once('/').map_or((text, None), |it| (it.0, Some(it.1)));
    let address: IpAddr =
        address.trim().parse().map_err(|_| format!("`{address}` is not an IP address"))?;
    let bits = if address.is_ipv4() { 32 } else { 128 };
    let prefix =
        prefix.map_or(Some(bits), |prefix| prefix.trim().parse().ok().filter(|&it| it <= bits));
    Ok((address, prefix.ok_or_else(|| format!("the prefix length must be from 0 to {bits}"))?))
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Network(pub (IpAddr, u8));

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_network(&text).map(Self)
    }
}
