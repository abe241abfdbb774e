//! The values of terms: numbers, amounts with units, and names.

use std::ops::RangeInclusive;

use rustix::io::Errno;
use softib_hca_protocol::queues::Status;
use softib_runtime::suggestion;
use softib_tap::Operations;
use softib_wire::Qpn;
use softib_wire::mad::Class;

type Read<T> = Result<T, String>;

const YEAR: f64 = 365.0 * 86_400e9;

/// Each verb that can be refused, and the call of the HCA server that it is.
const VERBS: [(&str, &str); 18] = [
    ("ibv_open_device", "Open"),
    ("ibv_alloc_pd", "CreateProtectionDomain"),
    ("ibv_open_xrcd", "OpenXrcDomain"),
    ("ibv_create_ah", "CreateAddress"),
    ("ibv_reg_mr", "RegisterRegion"),
    ("ibv_rereg_mr", "ReregisterRegion"),
    ("ibv_alloc_mw", "CreateWindow"),
    ("ibv_create_comp_channel", "CreateCompletionChannel"),
    ("ibv_create_cq", "CreateCompletionQueue"),
    ("ibv_resize_cq", "ResizeCompletionQueue"),
    ("ibv_modify_cq", "ModifyCompletionQueue"),
    ("ibv_create_srq", "CreateSharedReceiveQueue"),
    ("ibv_modify_srq", "ModifySharedReceiveQueue"),
    ("ibv_create_qp", "CreateQueuePair"),
    ("ibv_open_qp", "OpenQueuePair"),
    ("ibv_modify_qp", "ModifyQueuePair"),
    ("ibv_attach_mcast", "AttachMulticast"),
    ("ibv_detach_mcast", "DetachMulticast"),
];

const ERRNOS: [(&str, Errno); 12] = [
    ("EACCES", Errno::ACCESS),
    ("EAGAIN", Errno::AGAIN),
    ("EBUSY", Errno::BUSY),
    ("EFAULT", Errno::FAULT),
    ("EINVAL", Errno::INVAL),
    ("EIO", Errno::IO),
    ("ENODEV", Errno::NODEV),
    ("ENOMEM", Errno::NOMEM),
    ("ENOSPC", Errno::NOSPC),
    ("EOPNOTSUPP", Errno::OPNOTSUPP),
    ("EPERM", Errno::PERM),
    ("ETIMEDOUT", Errno::TIMEDOUT),
];

const MAD_CLASSES: [(&str, Class); 5] = [
    ("smp", Class::SUBNET_LID_ROUTED),
    ("directed", Class::SUBNET_DIRECTED_ROUTE),
    ("sa", Class::SUBNET_ADMINISTRATION),
    ("perf", Class::PERFORMANCE),
    ("cm", Class::COMMUNICATION),
];

/// `ibv_wc_status` without its prefix and its suffix, from status 1 on.
#[rustfmt::skip]
const STATUSES: [&str; Status::General as usize] = [
    "loc_len", "loc_qp_op", "loc_eec_op", "loc_prot", "wr_flush", "mw_bind", "bad_resp",
    "loc_access", "rem_inv_req", "rem_access", "rem_op", "retry_exc", "rnr_retry_exc",
    "loc_rdd_viol", "rem_inv_rd_req", "rem_abort", "inv_eecn", "inv_eec_state", "fatal",
    "resp_timeout", "general",
];

/// Decimal, or hexadecimal after `0x`.
pub fn number(text: &str, range: RangeInclusive<u64>) -> Read<u64> {
    let number = match text.to_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    number.ok().filter(|number| range.contains(number)).ok_or_else(|| match range.into_inner() {
        (least, u64::MAX) => format!("it must be a whole number from {least}"),
        (least, most) => format!("it must be a whole number from {least} to {most}"),
    })
}

pub fn queue_pair(text: &str) -> Read<Qpn> {
    number(text, 0..=Qpn::MULTICAST.0.into()).map(|number| Qpn(number as u32))
}

pub fn mad_class(text: &str) -> Read<u8> {
    if text.starts_with(|it: char| it.is_ascii_digit()) {
        return number(text, 0..=u8::MAX.into()).map(|class| class as u8);
    }
    named("class", text, MAD_CLASSES.into_iter()).map(|class| class.0)
}

/// A number and one of `units`, each with its worth.
fn amount(text: &str, units: &[(&str, f64)], range: RangeInclusive<f64>) -> Option<f64> {
    let unit = text.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
    let (_, worth) = units.iter().find(|(name, _)| *name == unit.trim_start())?;
    Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * worth).filter(|it| range.contains(it))
}

/// In nanoseconds.
pub fn time(text: &str) -> Read<u64> {
    const UNITS: [(&str, f64); 7] = [
        ("ns", 1.0),
        ("us", 1e3),
        ("µs", 1e3),
        ("ms", 1e6),
        ("s", 1e9),
        ("min", 6e10),
        ("h", 3.6e12),
    ];
    let time = amount(&text.to_lowercase(), &UNITS, 0.0..=YEAR);
    time.map(|time| time.round() as u64)
        .ok_or("it must be a time such as 50us, 2.5ms or 10s, up to a year".into())
}

/// In bytes a second. The case matters here: `b` is a bit, and `B` a byte.
pub fn rate(text: &str) -> Read<u64> {
    #[rustfmt::skip]
    const UNITS: [(&str, f64); 10] = [
        ("B/s", 1.0), ("kB/s", 1e3), ("MB/s", 1e6), ("GB/s", 1e9),
        ("KiB/s", 1024.0), ("MiB/s", 1_048_576.0), ("GiB/s", 1_073_741_824.0),
        ("kb/s", 125.0), ("Mb/s", 125e3), ("Gb/s", 125e6),
    ];
    let rate = amount(text, &UNITS, 1.0..=1e15);
    rate.map(|rate| rate as u64)
        .ok_or("it must be a rate such as 500kB/s, 100MB/s or 10Gb/s".into())
}

/// In parts of 2^32, and never zero.
pub fn chance(text: &str) -> Read<u64> {
    let chance = amount(text, &[("", 1.0), ("%", 0.01)], f64::MIN_POSITIVE..=1.0);
    let parts = chance.map(|chance| (chance * (1u64 << 32) as f64).ceil() as u64);
    parts.ok_or("it must be above 0 and at most 1, such as 0.05 or 5%".into())
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim)
}

/// What `name` stands for in a table of names of `what`.
pub fn named<'a, T>(
    what: &str,
    name: &str,
    table: impl Iterator<Item = (&'a str, T)> + Clone,
) -> Read<T> {
    let found = table.clone().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value).ok_or_else(|| {
        format!(
            "there is no {what} `{}`{}",
            name.escape_debug(),
            suggestion(name, table.map(|(known, _)| known))
        )
    })
}

pub fn operations(text: &str) -> Read<Operations> {
    let known: Vec<_> =
        Operations::all().iter_names().map(|(name, it)| (name.to_lowercase(), it)).collect();
    list(text)
        .map(|name| named("operation", name, known.iter().map(|(name, it)| (name.as_str(), *it))))
        .collect()
}

/// The name of the HCA server's call.
pub fn verb(text: &str) -> Read<&'static str> {
    let name = format!("ibv_{}", text.to_lowercase().trim_start_matches("ibv_"));
    named("verb", &name, VERBS.into_iter()).map_err(|_| {
        let known = VERBS.map(|(known, _)| known).join(", ");
        format!("only these verbs can be refused: {known}; `fail-request` fails a posted request")
    })
}

pub fn errno(text: &str) -> Read<u64> {
    let by_name =
        |_| named("errno", text, ERRNOS.into_iter()).map(|errno| errno.raw_os_error() as u64);
    number(text, 1..=133).or_else(by_name)
}

/// A number, or a name such as `IBV_WC_RETRY_EXC_ERR` or `retry_exc`.
pub fn status(text: &str) -> Read<u64> {
    if text.starts_with(|it: char| it.is_ascii_digit()) {
        return number(text, 1..=STATUSES.len() as u64);
    }
    let name = text.to_lowercase();
    named(
        "status",
        name.trim_start_matches("ibv_wc_").trim_end_matches("_err"),
        STATUSES.into_iter().zip(1..),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_read_with_their_units() {
        assert_eq!(["1.5ms", "2 S", "7µs"].map(time), [Ok(1_500_000), Ok(2_000_000_000), Ok(7000)]);
        assert_eq!(["8Mb/s", "8 MB/s"].map(rate), [Ok(1_000_000), Ok(8_000_000)]);
        assert_eq!(["50%", "0.25", "1"].map(chance), [Ok(1 << 31), Ok(1 << 30), Ok(1 << 32)]);
        assert!(["5", "-1s", "1..s", "99999h", "nans"].map(time).iter().all(Result::is_err));
        assert!(["0", "5", "101%", "1,5%"].map(chance).iter().all(Result::is_err));
        assert!(["0B/s", "8mb/s"].map(rate).iter().all(Result::is_err));
    }

    #[test]
    fn names_are_read_in_the_forms_that_people_know() {
        assert_eq!(
            ["12", "IBV_WC_RETRY_EXC_ERR", "retry_exc"].map(status),
            [Ok(12), Ok(12), Ok(12)]
        );
        assert_eq!(["enomem", "12"].map(errno), [Ok(12), Ok(12)]);
        assert_eq!(
            ["ibv_reg_mr", "REG_MR"].map(verb),
            [Ok("RegisterRegion"), Ok("RegisterRegion")]
        );
        assert_eq!(operations("send, Read"), Ok(Operations::SEND | Operations::READ));
        assert!(verb("post_send").unwrap_err().contains("ibv_reg_mr, ibv_rereg_mr"));
        assert_eq!(["CM", "7", "0x81"].map(mad_class), [Ok(7), Ok(7), Ok(0x81)]);
    }
}
