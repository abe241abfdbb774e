//! UCX's shared-memory transport, by `ucx_perftest`: no server, and no isolation.

use anyhow::Context;

use super::{bandwidth_iterations, numeric_lines};
use crate::row::{Figure, Unit, size_name};

const PORT: u16 = 13337;
const OVERALL_MEBIBYTES_PER_SECOND: usize = 5;

/// Tagged messages between ordinary buffers.
pub fn bandwidth(size: usize) -> Figure {
    let name = format!("UCX shared memory, {}", size_name(size));
    Figure::new(name, Unit::BytesPerSecond, move |bench| {
        let (server_cpu, client_cpu) = (bench.cpu(0), bench.cpu(1));
        let iterations = bench.count(bandwidth_iterations(size));
        let command = format!("env -u LD_PRELOAD UCX_TLS=sm,self ucx_perftest -p {PORT}");
        let script = format!(
            "{command} -c {server_cpu} >/dev/null &
             softib wait {PORT}
             {command} -c {client_cpu} 127.0.0.1 -t tag_bw -s {size} -n {iterations} -w 10 -f
             wait"
        );
        let output = bench.run_script(&[], &script)?.replace("Final:", "");
        let line = numeric_lines(&output, 8).last();
        let line = line.with_context(|| format!("ucx_perftest printed no result:\n{output}"))?;
        Ok(line[OVERALL_MEBIBYTES_PER_SECOND] * f64::from(1 << 20))
    })
}
