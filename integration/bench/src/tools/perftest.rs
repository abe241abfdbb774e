//! Debian's perftest, unchanged, on SoftIB.

use anyhow::{Result, ensure};

use super::{bandwidth_iterations, numeric_lines};
use crate::bench::Bench;
use crate::row::{Experiment, Figure, Unit, size_name};

const FIRST_PORT: usize = 18515;
const LATENCY_ITERATIONS: usize = 20_000;

/// Starts a stream that lasts until the fabric ends, and waits until it is under way.
const BULK_STREAM: &str = "
    bulk='ib_write_bw -F -s 1048576 -t 8 -D 600 -p 18514'
    $bulk >/dev/null 2>&1 & softib wait 18514
    softib exec host2 -- $bulk host1 >/dev/null 2>&1 &
    sleep 1";

const CLEARED_FAULT: &str = "softib fault drop chance=1% >/dev/null; softib fault clear";

// Columns of perftest's tables.
pub const TYPICAL_MICROSECONDS: usize = 4;
const P99_MICROSECONDS: usize = 7;
pub const AVERAGE_MEBIBYTES_PER_SECOND: usize = 3;
const MILLION_MESSAGES_PER_SECOND: usize = 4;

/// One way to run one of perftest's programs, from `host2` to `host1`.
#[derive(Clone)]
pub struct Perftest {
    program: &'static str,
    size: usize,
    options: &'static str,
    pairs: usize,
    one_cpu: bool,
    strict: bool,
    beside_bulk: bool,
    two_copies: bool,
    switches: usize,
    after_a_fault: bool,
    /// A device of the kernel's, which is measured in place of SoftIB.
    kernel_device: Option<String>,
}

impl Perftest {
    pub fn new(program: &'static str, size: usize) -> Self {
        Self {
            program,
            size,
            options: "",
            pairs: 1,
            one_cpu: false,
            strict: false,
            beside_bulk: false,
            two_copies: false,
            switches: 1,
            after_a_fault: false,
            kernel_device: None,
        }
    }

    pub fn options(self, options: &'static str) -> Self {
        Self { options, ..self }
    }

    /// Runs several servers and clients at once.
    pub fn pairs(self, pairs: usize) -> Self {
        Self { pairs, ..self }
    }

    /// Pins both ends to the same CPU.
    pub fn on_one_cpu(self) -> Self {
        Self { one_cpu: true, ..self }
    }

    /// Has another pair of programs write 1 MiB messages all the while.
    pub fn beside_bulk(self) -> Self {
        Self { beside_bulk: true, ..self }
    }

    pub fn strict(self) -> Self {
        Self { strict: true, ..self }
    }

    /// Turns page adoption off, so that the server copies twice, by system calls.
    pub fn with_two_copies(self) -> Self {
        Self { two_copies: true, ..self }
    }

    /// Puts a chain of switches between the hosts.
    pub fn across(self, switches: usize) -> Self {
        Self { switches, ..self }
    }

    /// Has a fault rule added and cleared first.
    pub fn after_a_fault(self) -> Self {
        Self { after_a_fault: true, ..self }
    }

    /// The same test on the kernel's Soft-RoCE, if this machine has such a device.
    pub fn on_soft_roce(&self) -> Option<Self> {
        let mut devices = std::fs::read_dir("/sys/class/infiniband").ok()?.flatten();
        // Only this driver tells which interface it was added to.
        let device = devices.find(|device| device.path().join("parent").exists())?;
        Some(Self { kernel_device: Some(device.file_name().into_string().ok()?), ..self.clone() })
    }

    pub fn median(&self) -> Figure {
        self.latency().figure("median", Unit::Seconds)
    }

    pub fn p99(&self) -> Figure {
        self.latency().figure("p99", Unit::Seconds)
    }

    /// Of all pairs together.
    pub fn bandwidth(&self) -> Figure {
        self.throughput().figure("bandwidth", Unit::BytesPerSecond)
    }

    /// Of all pairs together.
    pub fn message_rate(&self) -> Figure {
        self.throughput().figure("rate", Unit::PerSecond)
    }

    /// The slowest pair's rate, as a part of the mean.
    pub fn fairness(&self) -> Figure {
        self.throughput().figure("slowest share", Unit::Fraction)
    }

    /// With several pairs, the worst pair's figures.
    fn latency(&self) -> Experiment {
        let test = self.clone();
        Experiment::new(self.name(), move |bench| {
            // Ends that spin on one CPU wait for each other's time slices.
            let crowded = test.one_cpu || test.pairs * 2 > bench.cpu_count();
            let iterations =
                if crowded { 100 } else { LATENCY_ITERATIONS.min((1 << 30) / test.size) };
            let lines = test.run(bench, &format!("-n {}", bench.count(iterations)), 9)?;
            let worst =
                |column| lines.iter().map(|line: &Vec<f64>| line[column]).fold(0.0, f64::max);
            Ok(vec![
                ("median", worst(TYPICAL_MICROSECONDS) * 1e-6),
                ("p99", worst(P99_MICROSECONDS) * 1e-6),
            ])
        })
    }

    fn throughput(&self) -> Experiment {
        let test = self.clone();
        Experiment::new(self.name(), move |bench| {
            // Rates add up only if they are taken over the same span of time.
            let length = if test.pairs > 1 || test.options.contains("-q") {
                "-D 4 -f 1".to_owned()
            } else {
                let iterations = bench.count(bandwidth_iterations(test.size));
                format!("-N -n {}", iterations.next_multiple_of(128))
            };
            let lines = test.run(bench, &length, 5)?;
            let column = |column: usize| lines.iter().map(move |line| line[column]);
            let mebibytes: f64 = column(AVERAGE_MEBIBYTES_PER_SECOND).sum();
            let millions: f64 = column(MILLION_MESSAGES_PER_SECOND).sum();
            let slowest = column(MILLION_MESSAGES_PER_SECOND).fold(f64::MAX, f64::min);
            Ok(vec![
                ("bandwidth", mebibytes * f64::from(1 << 20)),
                ("rate", millions * 1e6),
                ("slowest share", slowest * lines.len() as f64 / millions),
            ])
        })
    }

    fn name(&self) -> String {
        let command = format!("{} {}", self.program, self.options);
        let mut parts = vec![command.trim().to_owned(), size_name(self.size)];
        parts.extend((self.pairs > 1).then(|| format!("{} pairs", self.pairs)));
        parts.extend(self.one_cpu.then(|| "one CPU".to_owned()));
        parts.extend(self.beside_bulk.then(|| "beside a bulk stream".to_owned()));
        parts.extend(self.strict.then(|| "strict".to_owned()));
        parts.extend(self.two_copies.then(|| "no page adoption".to_owned()));
        parts.extend((self.switches > 1).then(|| format!("{} switches", self.switches)));
        parts.extend(self.after_a_fault.then(|| "after a cleared fault".to_owned()));
        parts.extend(self.kernel_device.clone());
        parts.join(", ")
    }

    /// Returns each client's line of results.
    fn run(&self, bench: &Bench, length: &str, columns: usize) -> Result<Vec<Vec<f64>>> {
        let Self { program, size, options, .. } = self;
        let pinned =
            if self.one_cpu { format!("taskset -c {}", bench.cpu(0)) } else { String::new() };
        let sized = if program.contains("atomic") { String::new() } else { format!("-s {size}") };
        let setting = if self.two_copies { "env SOFTIB_ADOPT_PAGES=off" } else { "" };
        let command = format!("{setting} {pinned} {program} -F {sized} {length} {options}");
        let (command, server) = match &self.kernel_device {
            Some(device) => (format!("env -u LD_PRELOAD {command} -d {device}"), "127.0.0.1"),
            None => (command, "host1"),
        };
        let fault = if self.after_a_fault { CLEARED_FAULT } else { "" };
        let (first, last) = (FIRST_PORT, FIRST_PORT + self.pairs - 1);
        let bulk = if self.beside_bulk { BULK_STREAM } else { "" };
        let topology = tempfile::NamedTempFile::new()?;
        std::fs::write(&topology, chain(self.switches))?;
        // `tac` holds a client's output until it is whole, so that no two mix their lines.
        let script = format!(
            "{bulk}
             {fault}
             ports=$(seq {first} {last})
             for port in $ports; do {command} -p $port >/dev/null & softib wait $port; done
             for port in $ports; do softib exec host2 -- {command} -p $port {server} | tac | tac &
                 clients=\"$clients $!\"
             done
             wait $clients"
        );
        let topology = topology.path().to_string_lossy();
        let mut fabric_options = vec!["--topology", &topology];
        fabric_options.extend(self.strict.then_some("--strict"));
        let output = bench.run_script(&fabric_options, &script)?;
        let lines: Vec<_> = numeric_lines(&output, columns).collect();
        ensure!(lines.len() == self.pairs, "{program} printed {} results:\n{output}", lines.len());
        Ok(lines)
    }
}

/// A topology file: `host1`, then `switches` switches in a line, then `host2`.
fn chain(switches: usize) -> String {
    let mut text = format!(
        "Hca 1 \"host1\"\n[1] \"switch1\"[1]\n\nHca 1 \"host2\"\n[1] \"switch{switches}\"[2]\n"
    );
    for at in 1..=switches {
        let before =
            if at == 1 { "\"host1\"[1]".into() } else { format!("\"switch{}\"[2]", at - 1) };
        let after =
            if at == switches { "\"host2\"[1]".into() } else { format!("\"switch{}\"[1]", at + 1) };
        text += &format!("\nSwitch 2 \"switch{at}\"\n[1] {before}\n[2] {after}\n");
    }
    text
}
