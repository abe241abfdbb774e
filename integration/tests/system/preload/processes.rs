//! What programs do around their verbs. Each C program checks itself.

use softib_integration::Fabric;

use super::compile;

#[track_caller]
fn passes(name: &str, flags: &str) {
    let fabric = Fabric::start("");
    let program = compile(&fabric, name, flags);
    for adoption in ["safe", "off"] {
        // LeakSanitizer needs `ptrace`, which containers often forbid.
        let run = fabric.exec("host1", &program).env("LSAN_OPTIONS", "detect_leaks=0");
        run.env("SOFTIB_ADOPT_PAGES", adoption).succeeds();
    }
}

#[test]
fn threads_share_a_context_and_a_queue_pair() {
    passes("threads", "-libverbs -pthread");
}

#[test]
fn a_program_built_with_address_sanitizer_runs() {
    passes("threads", "-fsanitize=address -libverbs -pthread");
}

#[test]
fn after_fork_the_parent_keeps_its_transfers_and_the_child_its_memory() {
    passes("fork", "-libverbs");
}

#[test]
fn exec_ends_the_old_programs_objects_but_a_failed_one_does_not() {
    passes("exec", "-libverbs");
}

#[test]
fn a_program_that_uses_dlopen_and_dlvsym_finds_the_adapter() {
    passes("dlopen", "");
}

#[test]
fn event_files_work_with_epoll_signals_cancellation_and_dup() {
    passes("events", "-O2 -D_FORTIFY_SOURCE=2 -libverbs -pthread");
}

#[test]
fn an_unmapped_buffer_fails_its_request_and_nothing_else() {
    passes("unmapped", "-libverbs");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_freed_buffer_fails_a_short_message_and_other_faults_stay_fatal() {
    passes("freed", "-libverbs");
}

#[test]
fn extended_verbs_and_partial_posts_work() {
    passes("extended", "-libverbs");
}
