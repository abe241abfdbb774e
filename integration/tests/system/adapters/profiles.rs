//! `--profile`.

use softib_integration::{Fabric, Sandbox, pair, run};

use super::habits;

/// The output of `ibv_devinfo -v`, with single spaces.
fn devinfo(fabric: &Fabric) -> String {
    let output = fabric.exec("host1", "ibv_devinfo -v").succeeds().stdout;
    output
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n")
        .collect()
}

#[test]
fn a_built_in_profile_sets_the_name_the_limits_and_the_features() {
    for (profile, present, absent) in [
        (
            "connectx",
            ["hca_id: mlx5_0", "vendor_part_id: 4119", "max_sge: 30", "XRC"],
            "SRQ_RESIZE",
        ),
        ("rxe", ["hca_id: rxe0", "max_cqe: 32767", "max_srq_sge: 27", "SRQ_RESIZE"], "XRC"),
        (
            "minimal",
            ["hca_id: softib0", "max_qp: 64", "max_srq: 0", "atomic_cap: ATOMIC_NONE (0)"],
            "MEM_WINDOW",
        ),
    ] {
        let output = devinfo(&Fabric::start(["--profile", profile]));
        let has = |wanted| output.lines().any(|line| line == wanted);
        assert!(present.into_iter().all(has) && !has(absent), "{profile}: {output}");
    }
}

#[test]
fn stock_programs_run_on_every_built_in_profile() {
    for profile in ["connectx", "rxe", "minimal"] {
        pair(["--profile", profile], "ibv_rc_pingpong -c -n 20").succeeds().prints("20 iters");
        pair(["--profile", profile], "ib_write_bw -n 20 -F").succeeds().prints("65536");
    }
}

#[test]
fn what_a_profile_lacks_is_refused_and_explained() {
    let fabric = Fabric::start("--profile minimal");
    let program = habits(&fabric);
    fabric.exec("host1", [&program, "atomic"]).succeeds().prints("status 2");
    fabric.explanation("unsupported-opcode").mentions("FetchAndAdd");
    fabric.exec("host1", [&program, "overwrite-inline"]).fails();
    fabric.explanation("out-of-range").mentions("`max_inline_data` is 8; it must be from 0 to 0");
    fabric.exec("host1", "ibv_srq_pingpong").fails();
    fabric.explanation("unsupported").mentions("shared receive queues");
}

#[test]
fn saved_output_gives_the_same_adapter_again() {
    let original = devinfo(&Fabric::start("--profile connectx"));
    let sandbox = Sandbox::new();
    sandbox.write(
        "lab.txt",
        format!("\u{feff}me@lab:~$ ibv_devinfo -v\n{original}").replace('\n', "\r\n"),
    );
    let config = sandbox.write("fabric.toml", "version = 1\nprofile = \"lab.txt\"\n");
    assert_eq!(devinfo(&Fabric::start_in(sandbox, ["--config", &config])), original);
}

#[test]
fn a_bad_profile_is_refused_before_anything_starts() {
    let output = run("--profile conectx", "echo started").fails();
    assert_eq!(output.says("did you mean `connectx`?").stdout, "");

    let sandbox = Sandbox::new();
    sandbox.write("mine.txt", "hca_id: mine0\nmax_qps: 4\n");
    let output = sandbox.softib("run --profile mine.txt -- true").fails();
    output.says("mine.txt:2: unknown key \"max_qps\"; did you mean `max_qp`?");
}
