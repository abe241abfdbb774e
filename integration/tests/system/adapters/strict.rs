//! `--strict`.

use softib_integration::{Fabric, Program, Sandbox, pair};

use super::habits;
use crate::preload::utilities::pingpong;

const ARRIVED: &str = "status 0, the target has 'old'";

struct Habits(Sandbox, String);

impl Habits {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let program = habits(&sandbox);
        Self(sandbox, program)
    }

    fn run(&self, options: &str, habit: &str) -> Program {
        self.0.softib("run").args(options).args(["--", &self.1, habit])
    }
}

#[test]
fn what_works_by_luck_fails_a_strict_run_only() {
    let habits = Habits::new();
    for (habit, explanation) in [
        ("overwrite", "were changed after their work request was posted"),
        ("lkey", "is the region's lkey"),
        ("forward", "before they have been fetched"),
        ("write-behind-read", "without a fence behind work request 41"),
        ("unmap", "was unmapped while it was still registered"),
        ("free", "was unmapped while it was still registered"),
        (
            "small-queue",
            "holds 4 completions, but with this queue pair its feeders have room for 8",
        ),
    ] {
        habits.run("", habit).succeeds().prints("status 0");
        habits.run("--strict", habit).fails().says(explanation);
    }
}

#[test]
fn a_changed_buffer_is_reported_with_its_work_request_unless_it_was_inline() {
    let fabric = Fabric::start("--strict");
    let program = habits(&fabric);
    fabric.exec("host1", [&program, "overwrite-inline"]).succeeds().prints(ARRIVED);
    assert!(fabric.explanations().is_empty());

    fabric.exec("host2", [&program, "overwrite"]).succeeds();
    let report = fabric.explanation("buffer-changed-in-flight");
    assert_eq!((report.severity.as_str(), report.host.as_deref()), ("violation", Some("host2")));
    assert_eq!(report.work_request, Some(42));
}

#[test]
fn leaks_are_listed_and_do_not_fail_the_run() {
    let leaks = "1 × protection domain, 1 × memory region, 1 × completion queue, 1 × queue pair";
    Habits::new().run("--strict", "leak").succeeds().prints(ARRIVED).says(leaks);
}

#[test]
fn correct_programs_get_no_report() {
    let habits = Habits::new();
    for habit in ["none", "forward-fenced"] {
        assert_eq!(habits.run("--strict", habit).succeeds().prints(ARRIVED).stderr, "");
    }
    for command in ["ibv_rc_pingpong -c", "ibv_ud_pingpong -e", "ibv_srq_pingpong"] {
        pingpong("--strict", command);
    }
    for command in ["ib_write_lat -n 50 -F", "ib_send_bw -b -n 200 -s 4096 -F"] {
        pair("--strict", command).succeeds();
    }
}
