//! Large subnets, beside ibsim.

use crate::row::{Row, Unit};
use crate::tools::simulators::{Kind, managed_by_builtin, managed_by_opensm};

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for hosts in [648, 2000, 11_664] {
        let [softib, ibsim] =
            [Kind::SoftIb, Kind::Ibsim].map(|kind| managed_by_opensm(kind, hosts));
        let name = |what| format!("subnet/{hosts}/{what}");
        let both = |key, unit| {
            Row::new(name(key), softib.figure(key, unit)).beside(ibsim.figure(key, unit))
        };
        let builtin =
            Row::new(name("builtin"), managed_by_builtin(hosts).figure("manager", Unit::Seconds));
        rows.extend([
            both("load", Unit::Seconds).at_most(0.2),
            both("ibnetdiscover", Unit::Seconds).at_most(0.5),
            both("opensm", Unit::Seconds).at_most(0.8),
            both("memory", Unit::Bytes).at_most(1.0),
            builtin.beside(ibsim.figure("opensm", Unit::Seconds)).at_most(0.1),
        ]);
    }
    rows.push(Row::new(
        "subnet/40000/start",
        managed_by_builtin(40_000).figure("start", Unit::Seconds),
    ));
    rows
}
