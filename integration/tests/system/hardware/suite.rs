//! The SDK's own tests, on the hardware back end.

use std::process::Command;

use softib_integration::DEVICE_VARIABLE;

const AREAS: [&str; 2] = ["sdk::", "cm::sdk::"];

struct Exception {
    /// `None` for every device.
    device: Option<&'static str>,
    name: &'static str,
}

impl Exception {
    fn covers(&self, test: &str) -> bool {
        test == self.name || self.name.ends_with("::") && test.starts_with(self.name)
    }
}

fn exceptions() -> Vec<Exception> {
    let (mut device, mut has_reason, mut all) = (None, false, Vec::new());
    for line in include_str!("not-applicable.txt").lines().filter(|it| !it.starts_with('#')) {
        if let Some(name) = line.strip_prefix('[') {
            device = name.strip_suffix(']');
        } else if line.is_empty() || line.starts_with(": ") {
            has_reason = !line.is_empty();
        } else {
            assert!(has_reason, "no reason is given for {line}");
            all.push(Exception { device, name: line });
        }
    }
    all
}

fn this_binary() -> Command {
    Command::new(std::env::current_exe().unwrap())
}

fn sdk_tests(areas: &[&str]) -> Vec<String> {
    let list = this_binary().args(["--list", "--format", "terse"]).output().unwrap().stdout;
    let list = String::from_utf8(list).unwrap();
    let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
    names.filter(|name| areas.iter().any(|area| name.starts_with(area))).map(Into::into).collect()
}

#[test]
fn each_exception_names_a_test_and_has_a_reason() {
    let tests = sdk_tests(&AREAS);
    for exception in exceptions() {
        assert!(tests.iter().any(|test| exception.covers(test)), "there is no {}", exception.name);
    }
}

#[test]
fn some_of_the_sdk_s_tests_pass() {
    run(&["sdk::connected::", "sdk::sharing::", "cm::sdk::"]);
}

#[test]
#[ignore = "starts some eighty fabrics in turn"]
fn all_of_the_sdk_s_tests_pass() {
    run(&AREAS);
}

/// One at a time, since the fabrics on an adapter share its ports.
fn run(areas: &[&str]) {
    let (device, mut exceptions, mut tests) = (super::device(), exceptions(), sdk_tests(areas));
    exceptions.retain(|exception| exception.device.is_none_or(|name| name == device));
    tests.retain(|test| !exceptions.iter().any(|exception| exception.covers(test)));
    let mut inner = this_binary();
    inner.args(["--exact", "--test-threads", "1"]).args(&tests).env(DEVICE_VARIABLE, device);
    let output = inner.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    println!("{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(report.contains(&format!("test result: ok. {} passed", tests.len())));
}
