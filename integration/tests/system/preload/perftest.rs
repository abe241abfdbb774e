//! perftest's programs, with few iterations.

use softib_integration::{DEADLINE, pair};

const ALL: &[&str] = &["send", "write", "read", "atomic"];
const WITH_SIZES: &[&str] = &["send", "write", "read"];

/// Runs `ib_OPERATION_MEASURE ARGUMENTS`, and checks that its table has a row for `size`.
#[track_caller]
fn measure(options: &str, operations: &[&str], measure: &str, arguments: &str, size: Option<u32>) {
    for operation in operations {
        let run = pair(options, format!("ib_{operation}_{measure} -F -n 20 {arguments}"));
        // With `-a` both ends spin through 23 sizes, which takes minutes on a crowded machine.
        let output = run.deadline(3 * DEADLINE).succeeds();
        assert!(has_result(&output.stdout, size), "no result in\n{}", output.stdout);
    }
}

fn has_result(table: &str, size: Option<u32>) -> bool {
    table.lines().any(|line| {
        let figures: Vec<f64> =
            line.split_whitespace().map_while(|word| word.parse().ok()).collect();
        figures.len() >= 5
            && size.is_none_or(|size| figures[0] == f64::from(size))
            && figures[1] >= 20.0
    })
}

#[track_caller]
fn both(operations: &[&str], arguments: &str) {
    measure("", operations, "lat", arguments, None);
    measure("", operations, "bw", arguments, None);
}

#[test]
fn every_operation_runs_with_defaults() {
    both(ALL, "");
}

#[test]
fn latency_runs_for_all_sizes() {
    measure("", WITH_SIZES, "lat", "-a", Some(8 << 20));
}

#[test]
fn bandwidth_runs_for_all_sizes() {
    measure("", WITH_SIZES, "bw", "-a", Some(8 << 20));
}

#[test]
fn bandwidth_runs_in_both_directions() {
    measure("", ALL, "bw", "-b", None);
}

#[test]
fn bandwidth_runs_on_sixteen_queue_pairs() {
    measure("", ALL, "bw", "-q 16", None);
}

#[test]
fn unreliable_transports_run() {
    both(&["send", "write"], "-c UC");
    both(&["send"], "-c UD");
}

#[test]
fn xrc_runs() {
    both(ALL, "-c XRC");
}

#[test]
fn shared_receive_queues_run() {
    both(&["send"], "--use-srq");
}

#[test]
fn on_demand_paging_runs() {
    both(WITH_SIZES, "--odp");
}

#[test]
fn events_lists_and_comparisons_run() {
    both(&["send", "read"], "-e");
    measure("", &["write"], "bw", "-l 4 -s 8", Some(8));
    both(&["atomic"], "-A CMP_AND_SWAP");
}

#[test]
fn every_operation_runs_over_roce() {
    measure("--link roce", ALL, "bw", "", None);
}

#[test]
fn every_operation_runs_without_page_adoption() {
    for operation in ALL {
        let test = pair("", format!("ib_{operation}_bw -F -n 20")).env("SOFTIB_ADOPT_PAGES", "off");
        assert!(has_result(&test.succeeds().stdout, None));
    }
}
