//! The scenarios that the program carries, used in an empty folder.

use std::fs;
use std::path::Path;

use walkdir::WalkDir;

use crate::Desk;

#[test]
fn every_scenario_of_the_checkout_is_listed_with_its_description() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scenarios");
    let files = WalkDir::new(folder).into_iter().flatten();
    let count = files.filter(|it| it.path().extension().is_some_and(|it| it == "toml")).count();
    let all = Desk::new().egpusim(&["scenarios"]).stdout;
    assert_eq!(all.lines().count(), count);
    assert!(
        all.lines()
            .any(|it| it.starts_with("cable/pulled-during-upload ") && it.ends_with("put back"))
    );

    let cable = Desk::new().egpusim(&["scenarios", "list", "cable"]).stdout;
    assert!(!cable.is_empty() && cable.lines().all(|line| line.starts_with("cable/")));
}

#[test]
fn a_copy_takes_its_kernel_along_and_runs_as_the_bundled_one_does() {
    let desk = Desk::new();
    let bundled = desk.egpusim(&["run", "--json", "bundled:pulled-during-kernel"]).json();
    assert_eq!(bundled[0]["scenario"], "bundled:cable/pulled-during-kernel");
    assert_eq!(bundled[0]["passed"], true);

    desk.egpusim(&["scenarios", "copy", "cable/pulled-during-kernel", "mine/first.toml"]);
    let copied = desk.egpusim(&["run", "--json", "mine/first.toml"]).json();
    assert_eq!(copied[0]["digest"], bundled[0]["digest"]);
}

#[test]
fn a_folder_is_run_and_copied_whole() {
    let desk = Desk::new();
    desk.egpusim(&["scenarios", "copy", "kernels/recorded", "mine"]);
    for path in ["bundled:kernels/recorded", "mine"] {
        let runs = desk.egpusim(&["run", "--json", path]).json();
        assert!(runs.len() >= 5 && runs.iter().all(|run| run["passed"] == true));
    }
}

#[test]
fn an_edited_copy_is_never_overwritten() {
    let desk = Desk::new();
    desk.write("pulled-during-kernel.toml", "seed = 7");
    desk.egpusim(&["scenarios", "copy", "pulled-during-kernel"]).assert_refused(&["exists"]);
    assert_eq!(fs::read_to_string(desk.path("pulled-during-kernel.toml")).unwrap(), "seed = 7");
    assert!(!desk.path("slow_hash.ptx").exists());
}

#[test]
fn a_name_that_is_not_one_scenario_says_how_to_list_them() {
    let desk = Desk::new();
    desk.egpusim(&["run", "bundled:nothing"]).assert_refused(&["nothing", "egpusim scenarios"]);
    desk.egpusim(&["scenarios", "show", "cable"]).assert_refused(&["folder", "list cable"]);
    assert!(
        desk.egpusim(&["scenarios", "show", "pulled-during-upload"]).stdout.contains("link-drop")
    );
}
