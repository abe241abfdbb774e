use serde_json::Value;
use softib_integration::{Program, Sandbox};

fn verdict<'a>(checks: &'a [Value], name: &str) -> &'a Value {
    &checks.iter().find(|check| check["check"] == name).unwrap()["verdict"]
}

fn with_own_mounts(script: &str) -> Program {
    Sandbox::new().program(["unshare", "-Urm", "sh", "-ec", script])
}

#[test]
fn a_machine_that_runs_the_tests_has_no_problem() {
    let checks: Vec<Value> = Sandbox::new().softib("doctor --json ibv_devinfo").succeeds().json();
    for name in ["directory", "fabric", "rdma-core", "isolation", "program"] {
        assert_eq!(verdict(&checks, name), "ok", "{name}");
    }
}

#[test]
fn a_low_descriptor_limit_is_a_warning() {
    let doctor = Sandbox::new().program(["sh", "-c", "ulimit -n 512; softib doctor"]).succeeds();
    doctor.prints("the hard limit is 512").prints("ulimit -Hn");
}

#[test]
#[ignore = "needs the right to mount, which some containers withhold"]
fn a_directory_that_forbids_execution_is_passed_over_or_pointed_out() {
    let script = "mkdir inert; mount -t tmpfs -o noexec none inert
        XDG_RUNTIME_DIR=$PWD/inert softib run -- ibv_devices
        export SOFTIB_FABRIC=$PWD/inert/fabric
        if softib doctor; then exit 1; fi
        trap 'softib down' EXIT
        softib up; softib exec host1 -- true";
    let output = with_own_mounts(script).succeeds();
    output.prints("softib0").prints("inert is mounted noexec").says("inert is mounted noexec");
}

#[test]
fn a_static_program_is_pointed_out_and_still_runs() {
    let sandbox = Sandbox::new();
    sandbox.compile("alone", "int main(void) { return 0; }", "-static");
    sandbox.softib("doctor ./alone").fails().prints("./alone is linked statically");
    sandbox
        .softib("run -- ./alone")
        .succeeds()
        .says("linked statically")
        .says("link it dynamically");
}

#[test]
fn a_program_that_gains_privileges_or_has_32_bits_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.softib("doctor su").fails().prints("su is setuid").prints("run a plain copy");

    // A bare ELF header: 32 bits, little-endian, version 1.
    let mut header = b"\x7fELF\x01\x01\x01".to_vec();
    header.resize(52, 0);
    sandbox.write_program("narrow", header);
    sandbox.softib("doctor ./narrow").fails().prints("./narrow is a 32-bit program");
}

/// Runs `script` while an empty file system hides `directory`.
fn with_hidden(directory: &str, script: &str) -> Program {
    with_own_mounts(&format!("mount -t tmpfs none {directory}\n{script}"))
}

#[test]
#[ignore = "needs the right to mount, which some containers withhold"]
fn a_missing_provider_is_a_problem() {
    let providers = "/usr/lib/*-linux-gnu/libibverbs";
    let output = with_hidden(providers, "softib doctor").fails();
    output.prints("lacks its rxe provider").prints("install ibverbs-providers");
    with_hidden(providers, "softib run -- ibv_devices").finish().says("lacks its rxe provider");
}

#[test]
#[ignore = "needs the right to mount, which some containers withhold"]
fn a_strict_yama_is_a_warning() {
    let script = "cd /proc/sys/kernel; mkdir yama; echo 2 >yama/ptrace_scope; softib doctor";
    with_hidden("/proc/sys/kernel", script).succeeds().prints("ptrace_scope is 2");
}

#[test]
fn the_manual_and_the_completions_cover_the_public_commands() {
    let sandbox = Sandbox::new();
    let manual = sandbox.softib("manual").succeeds();
    manual.prints(".SH \"SOFTIB PAIR\"").prints(r"\-\-isolate");
    assert!(!manual.stdout.contains("SUPERVISE"));
    let script = "source <(softib completions bash); COMP_WORDS=(softib h); COMP_CWORD=1; \
                  _softib softib h softib; echo ${COMPREPLY[*]}";
    assert_eq!(sandbox.program(["bash", "-c", script]).succeeds().stdout, "hosts\n");
}
