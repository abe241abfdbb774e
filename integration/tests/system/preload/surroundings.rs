//! Containers, debuggers and tracers.

use softib_integration::{Fabric, Program, Sandbox};

use super::compile;

/// A program that runs its arguments where two system calls are forbidden.
fn forbidding(sandbox: &Sandbox, first: &str, second: &str) -> Program {
    let flags = format!("-DFIRST=SYS_{first} -DSECOND=SYS_{second}");
    sandbox.program([compile(sandbox, "forbid", &flags)])
}

#[test]
fn data_moves_where_process_vm_calls_are_forbidden() {
    let sandbox = Sandbox::new();
    let program = compile(&sandbox, "threads", "-libverbs");
    let container = || forbidding(&sandbox, "process_vm_readv", "process_vm_writev");
    container().args("softib run --").arg(program).env("SOFTIB_ADOPT_PAGES", "off").succeeds();
    container().args("softib doctor").succeeds().prints("process_vm_readv fails");
}

#[test]
fn servers_that_cannot_confine_themselves_say_so_and_run() {
    forbidding(&Sandbox::new(), "seccomp", "landlock_create_ruleset")
        .args(["softib", "run", "--", "sh", "-ec", "ibv_devinfo; softib why"])
        .succeeds()
        .prints("PORT_ACTIVE")
        .prints("servers run without seccomp")
        .prints("servers run without Landlock");
}

#[test]
fn a_program_stops_at_a_breakpoint_in_gdb_and_goes_on() {
    let fabric = Fabric::start("");
    let program = compile(&fabric, "threads", "-libverbs");
    let gdb = fabric.exec("host1", "gdb -batch -nx -return-child-result");
    let commands = ["set breakpoint pending on", "tbreak ibv_modify_qp", "run", "continue"];
    let gdb = commands.iter().fold(gdb, |gdb, command| gdb.args(["-ex", command]));
    gdb.arg(program).succeeds().prints("in ibv_modify_qp").prints("exited normally");
}

#[test]
fn a_program_and_its_whole_fabric_run_under_strace() {
    let strace = Sandbox::new().program("strace -f -qq -e trace=memfd_create");
    let traced = strace.args("softib pair --isolate -- ibv_rc_pingpong -c -e -n 10").succeeds();
    traced.prints("10 iters in").says("memfd_create(\"softib-channel\"");
}
