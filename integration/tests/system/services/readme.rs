//! The README stays true.

use std::path::Path;

use softib_integration::Sandbox;

const README: &str = include_str!("../../../../README.md");

#[test]
fn its_commands_work() {
    let commands: Vec<_> =
        README.lines().filter_map(|line| line.strip_prefix("    softib ")).collect();
    assert!(!commands.is_empty());
    for command in commands {
        let isolated = command.replacen(" -- ", " --isolate -- ", 1);
        assert_ne!(Sandbox::new().softib(isolated).succeeds().stdout, "", "{command}");
    }
}

#[test]
fn its_links_lead_to_files() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let links = README.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
    for link in links.filter(|link| !link.contains("://")) {
        assert!(root.join(link).exists(), "{link}");
    }
}
