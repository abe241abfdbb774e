//! Page adoption under each of its hazards. `fork` and `munmap` are among the [`super::processes`].

use softib_integration::{Fabric, Program};

use super::compile;

fn check(fabric: &Fabric, name: &str) -> Program {
    fabric.exec("host1", [&compile(fabric, "adoption", "-libverbs -pthread"), name])
}

macro_rules! checks {
    ($($test:ident: $check:literal,)*) => {$(
        #[test]
        fn $test() {
            check(&Fabric::start(""), $check).succeeds();
        }
    )*};
}

checks! {
    pages_stay_adopted_until_the_last_region_over_them_is_gone: "overlap",
    transfers_cross_the_edges_of_an_unaligned_region: "unaligned",
    replaced_and_protected_pages_are_not_restored_over: "replacement",
    mremap_and_realloc_keep_the_contents: "remapping",
    discarded_pages_read_as_zeroes_to_program_and_peer: "discarding",
    a_heap_in_adopted_pages_survives_fork_and_deregistration: "reused_heap",
    no_write_of_another_thread_is_lost: "other_thread",
    reregistration_and_refusal_give_pages_back: "reregistration",
    stacks_files_shared_and_locked_memory_are_left_alone: "exceptions",
}

#[test]
fn the_setting_turns_adoption_off_or_extends_it_to_threads() {
    let fabric = Fabric::start("");
    check(&fabric, "other_thread").env("SOFTIB_ADOPT_PAGES", "always").succeeds();
    check(&fabric, "nothing").env("SOFTIB_ADOPT_PAGES", "off").succeeds();
    check(&fabric, "nothing").env("SOFTIB_ADOPT_PAGES", "sometimes").succeeds();
    fabric.explanation("unknown-value").mentions("sometimes");
}

#[test]
fn closing_the_adapter_gives_pages_back_and_frees_the_rest_without_complaint() {
    let fabric = Fabric::start("");
    check(&fabric, "closing").succeeds();
    let explanations = fabric.explanations();
    assert!(explanations.iter().all(|it| it.severity != "error"), "{explanations:#?}");
}
