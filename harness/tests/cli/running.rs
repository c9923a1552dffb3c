use std::fs;

use serde_json::json;

use crate::{Desk, QUICK, assert_in_order, shipped};

const PULLED: &str = "scenarios/cable/pulled-during-download.toml";

#[test]
fn one_scenario_tells_its_story() {
    let ran = Desk::new().write("s.toml", shipped(PULLED)).egpusim(&["run", "s.toml"]);
    assert_eq!(ran.status, 0, "{}", ran.stdout);
    let story = ["The cable is pulled", "link-drop", "unexpected-disconnect", "reconnect"];
    assert_in_order(&ran.stdout, &story);
    assert_in_order(&ran.stdout, &["starts again", "Outcome: recovered", "PASS s.toml"]);
    assert!(ran.stdout.lines().count() < 50, "{}", ran.stdout);
}

#[test]
fn two_processes_agree_on_a_seed_and_differ_on_another() {
    let desk = Desk::new();
    let noise = "[[fault]]\nkind = 'bit-errors'\nat = 0\nrate = 1e-5\nfor = '1 s'";
    desk.write("s.toml", format!("{QUICK}{noise}"));
    let run = |seed| desk.egpusim(&["run", "s.toml", "--json", "--seed", seed]).json().remove(0);
    assert_eq!(run("7"), run("7"));
    assert_eq!(run("7")["seed"], 7);
    assert_ne!(run("7")["digest"], run("8")["digest"]);
}

#[test]
fn a_folder_is_reported_in_order_at_any_number_of_jobs() {
    let desk = Desk::new();
    desk.write("all/a.toml", shipped(PULLED))
        .write("all/b/c.toml", QUICK)
        .write("all/d.toml", QUICK);
    desk.write("all/notes.txt", "not a scenario").write("all/.backup/e.toml", "nor this");
    let run = |jobs| desk.egpusim(&["run", "all", "--json", "--jobs", jobs]).json();
    let lines = run("3");
    assert_eq!(lines, run("1"));
    let names = Vec::from_iter(lines.iter().map(|line| line["scenario"].as_str().unwrap()));
    assert_eq!(names, ["all/a.toml", "all/b/c.toml", "all/d.toml"]);

    let pulled = &lines[0];
    assert_eq!((&pulled["passed"], &pulled["outcome"]), (&json!(true), &json!("recovered")));
    assert_eq!(
        (&pulled["error"], &lines[1]["error"]),
        (&json!("unexpected-disconnect"), &json!(null))
    );
    assert_eq!((&pulled["violations"], &pulled["counters"]["attempts"]), (&json!([]), &json!(2)));
    assert!(pulled["simulated_seconds"].as_f64().unwrap() > 0.8);
}

#[test]
fn with_the_transfer_check_off_corruption_breaks_the_integrity_invariant() {
    let scenario = shipped("scenarios/packets/corrupted-upload.toml");
    let desk = Desk::new();
    desk.write("s.toml", scenario + "[policy]\nenable_data_integrity = false");
    let ran = desk.egpusim(&["run", "s.toml", "--json"]);
    assert_eq!((ran.status, &ran.json()[0]["violations"]), (1, &json!(["integrity"])));
}

#[test]
fn with_recovery_off_a_pulled_cable_ends_disconnected() {
    let desk = Desk::new();
    desk.write("my run.toml", shipped(PULLED) + "[policy]\nenable_auto_recovery = 0");
    let ran = desk.egpusim(&["run", "my run.toml"]);
    assert_eq!(ran.status, 1);
    let problem = "expected the outcome recovered, but it is disconnected";
    assert_in_order(&ran.stdout, &[problem, "FAIL", "egpusim run 'my run.toml' --seed 1"]);
}

#[test]
fn each_kind_of_expectation_can_fail() {
    let hang = format!("{QUICK}[[fault]]\nkind = 'gpu-hang'\non = 'download'\n");
    for (wrong, problem) in [
        ("[expect]\nerror = 'thermal-shutdown'", "but it is timeout"),
        ("[expect]\nwithin = '1 ms'", "within 1 ms"),
        ("[expect]\nrung = 'reconnect'", "but it is soft-reset"),
        ("[expect]\nstates = ['recovering', 'error']", "in that order"),
        ("[expect]\ncounters.attempts = '> 2'", "attempts to be >= 3"),
        ("[expect]\nviolations = ['leaks']", "but it held"),
        ("[[fault]]\nkind = 'sleep'\non = 'launch 9'", "never fired"),
    ] {
        let ran = Desk::new().write("s.toml", hang.clone() + wrong).egpusim(&["run", "s.toml"]);
        assert_eq!(ran.status, 1, "{wrong}");
        assert_in_order(&ran.stdout, &["Problem: ", problem]);
    }
}

#[test]
fn junit_counts_each_result_and_keeps_text_as_text() {
    let desk = Desk::new();
    desk.write("all/a&b.toml", format!("description = \"<b> \\u0007\"\n{QUICK}"));
    desk.write("all/fails.toml", format!("{QUICK}[expect]\noutcome = 'refused'"));
    desk.write("all/typo.toml", "sede = 1");
    let ran = desk.egpusim(&["run", "all", "--junit", "out/results.xml"]);
    assert_eq!(ran.status, 2);
    assert!(ran.stdout.ends_with("1 passed, 1 failed, 1 could not be run\n"), "{}", ran.stdout);

    let xml = fs::read_to_string(desk.path("out/results.xml")).unwrap();
    let totals = r#"tests="3" failures="1" errors="1""#;
    assert_in_order(&xml, &[totals, "a&amp;b.toml", "&lt;b&gt;", "<failure", "<error"]);
    assert!(!xml.contains('\u{7}'));
}

#[test]
fn a_closed_pipe_changes_nothing_but_the_output() {
    let desk = Desk::new();
    desk.write("s.toml", format!("{QUICK}[expect]\noutcome = 'refused'"));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = desk.command(&["run", "s.toml"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(1), vec![]));
}
