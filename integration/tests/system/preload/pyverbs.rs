//! rdma-core's own test suite.

use softib_integration::Fabric;

/// All of the suite but the connection manager's module.
const VERBS_MODULES: &str = "test_[!r]* test_r[!d]*";

/// When the list says that the test skips: `always`, `ib` or `machine`.
fn listed(test: &str) -> Option<&'static str> {
    include_str!("pyverbs-skips.txt").lines().filter(|line| !line.starts_with('#')).find_map(
        |line| {
            let [when, start, _reason, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                panic!("no reason in `{line}`");
            };
            test.starts_with(start).then_some(when)
        },
    )
}

/// Checks that each test of the modules passes, or skips as listed. Returns those that passed.
#[track_caller]
pub fn run_suite(link: &str, modules: &str) -> Vec<String> {
    let fabric = Fabric::start(["--link", link]);
    let runner = fabric.write("run_pyverbs.py", include_str!("programs/run_pyverbs.py"));
    let output = fabric.exec("host1", ["/usr/bin/python3", &runner]).args(modules).succeeds();
    let mut passed = Vec::new();
    for line in output.stdout.lines() {
        let [result, test, ..] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
        let is_expected = match listed(test) {
            Some("machine") => result != "fail",
            Some(when) if when == "always" || when == link => result == "skip",
            _ => result == "pass",
        };
        assert!(is_expected, "{line}\n{}", output.stderr);
        passed.extend((result == "pass").then(|| test.to_owned()));
    }
    passed
}

#[track_caller]
fn verbs_pass(link: &str) {
    let passed = run_suite(link, VERBS_MODULES);
    assert!(passed.len() >= 111, "only {} tests ran and passed", passed.len());
}

#[test]
fn the_suite_passes_on_infiniband() {
    verbs_pass("ib");
}

#[test]
fn the_suite_passes_on_roce() {
    verbs_pass("roce");
}
