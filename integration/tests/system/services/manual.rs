//! The README and the manual stay true.

use std::fs;
use std::path::Path;

use softib_integration::{Running, Sandbox, wait_until};

use super::lifetime::Lasting;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(name)).unwrap()
}

/// A page's `softib` commands. Those that start a fabric give it a network of its own.
fn commands(page: &str) -> Vec<String> {
    let isolate = |command: &str| {
        let (verb, rest) = command.split_once(' ').unwrap_or((command, ""));
        let isolation = if ["run", "pair", "up"].contains(&verb) { "--isolate" } else { "" };
        format!("{verb} {isolation} {rest}")
    };
    let found: Vec<_> =
        page.lines().filter_map(|line| line.strip_prefix("    softib ")).map(isolate).collect();
    assert!(!found.is_empty());
    found
}

#[test]
fn the_readme_s_commands_work() {
    for command in commands(&page("README.md")) {
        assert_ne!(Sandbox::new().softib(&command).succeeds().stdout, "", "{command}");
    }
}

#[test]
fn the_tutorial_goes_as_it_says() {
    let Lasting(sandbox) = &Lasting(Sandbox::new());
    let mut background: Vec<Running> = Vec::new();
    let shows = |command: &str, what: &str| {
        wait_until(what, || sandbox.softib(command).succeeds().stdout.contains(what));
    };
    // A crowded machine may need longer than a reader does.
    for command in commands(&page("docs/tutorial.md").replace("-D 60", "-D 3600")) {
        match (command.trim_end(), command.strip_suffix('&')) {
            (_, Some(command)) => background.push(sandbox.softib(command).spawn()),
            ("ls", _) => ["RTR", "RTS"].into_iter().for_each(|state| shows("ls", state)),
            ("why", _) => {
                background.last_mut().unwrap().wait_for_output("status 12");
                shows("why", "host1 softib0 port 1");
            }
            (command, _) => drop(sandbox.softib(command).succeeds()),
        }
    }
}

#[test]
fn the_rehearsal_goes_as_it_says() {
    let Lasting(sandbox) = &Lasting(Sandbox::new());
    let page = page("docs/rehearsing.md");
    let on_the_cluster = page.lines().filter(|line| line.starts_with("    ib"));
    let script = on_the_cluster.collect::<Vec<_>>().join("\n");
    sandbox.softib("run --isolate --topology fat-tree:48 -- sh -ec").arg(script).succeeds();
    sandbox.write("plan.toml", page.split("```").nth(1).unwrap().trim_start_matches("toml"));
    sandbox.write_program("job.sh", "#!/bin/sh\nibv_devinfo\n");
    for command in commands(&page) {
        let mut running = sandbox.softib(&command).spawn();
        if command.ends_with("--follow") {
            running.wait_for_output("spine1");
        } else {
            running.succeeds();
        }
    }
}

#[test]
fn links_lead_to_files() {
    let pages = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|it| it.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|it| it == "md"));
    for path in pages.chain([Path::new(ROOT).join("README.md")]) {
        let text = fs::read_to_string(&path).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for link in links.filter(|link| !link.contains("://")) {
            assert!(path.parent().unwrap().join(link).exists(), "{}: {link}", path.display());
        }
    }
}
