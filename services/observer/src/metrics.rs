//! The fabric in Prometheus's text format.

use std::collections::BTreeMap;

use softib_runtime::control::{ServiceState, ServiceStatus};
use softib_subnet::{Counter, Port, PortState};

use crate::links::node_name;
use crate::{Error, Observer};

const PORT_COUNTERS: [(&str, &str, Counter); 7] = [
    ("transmitted_bytes", "Bytes sent", Counter::TransmittedBytes),
    ("transmitted_packets", "Packets sent", Counter::TransmittedPackets),
    ("received_bytes", "Bytes received", Counter::ReceivedBytes),
    ("received_packets", "Packets received", Counter::ReceivedPackets),
    ("transmit_discards", "Packets dropped before they were sent", Counter::TransmitDiscards),
    ("receive_errors", "Packets received in error", Counter::ReceiveErrors),
    ("link_downed", "Times that the link has gone down", Counter::LinkDowned),
];

impl Observer {
    pub fn metrics(&self) -> Result<String, Error> {
        let mut page = Page::default();
        self.service_metrics(&mut page)?;
        self.port_metrics(&mut page);
        let unlabelled = |value| [(String::new(), value)];
        page.family(
            "explanations_total",
            "Distinct explanations recorded",
            unlabelled(self.logbook.written()),
        );
        page.family(
            "violations_total",
            "Violations that strict mode saw",
            unlabelled(self.logbook.violations()),
        );
        // The other metrics matter most when the HCA server has failed.
        let mut queue_pairs = BTreeMap::new();
        for it in self.queue_pairs(usize::MAX).unwrap_or_default() {
            *queue_pairs
                .entry(labels([("host", &it.host), ("kind", &it.kind), ("state", &it.state)]))
                .or_default() += 1;
        }
        page.family("queue_pairs", "Queue pairs that programs hold", queue_pairs);
        Ok(page.0)
    }

    fn service_metrics(&self, page: &mut Page) -> Result<(), Error> {
        let services = self.location.status()?.services;
        let samples = |value: fn(&ServiceStatus) -> u64| {
            services
                .iter()
                .map(move |service| (labels([("service", &service.name)]), value(service)))
        };
        page.family(
            "service_ready",
            "Whether the service is ready",
            samples(|it| (it.state == ServiceState::Ready).into()),
        );
        page.family(
            "service_restarts_total",
            "Processes replaced",
            samples(|it| it.restarts.into()),
        );
        Ok(())
    }

    fn port_metrics(&self, page: &mut Page) {
        let labelled = |(port, _): (Port<'_>, _)| {
            let (node, number) = (port.node(), port.number().to_string());
            labels([
                ("node", &node_name(node)),
                ("guid", &node.guid().to_string()),
                ("port", &number),
            ])
        };
        let ports: Vec<_> = self.cabled_ports().map(|cable| (labelled(cable), cable.0)).collect();
        let active =
            ports.iter().map(|(labels, port)| (labels, (port.state() == PortState::Active).into()));
        page.family("port_active", "Whether the port is active", active);
        for (name, help, counter) in PORT_COUNTERS {
            let samples = ports.iter().map(|(labels, port)| (labels, port.counter(counter)));
            page.family(&format!("port_{name}_total"), help, samples);
        }
    }
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (impl AsRef<str>, u64)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP softib_{name} {help}.\n# TYPE softib_{name} {kind}\n");
        for (labels, value) in samples {
            self.0 += &format!("softib_{name}{} {value}\n", labels.as_ref());
        }
    }
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{{{}}}", pairs.map(|(name, value)| format!("{name}=\"{}\"", escape(value))).join(","))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_description_cannot_leave_its_label() {
        assert_eq!(super::labels([("node", "a\"} 1\n\\")]), r#"{node="a\"} 1\n\\"}"#);
    }
}
