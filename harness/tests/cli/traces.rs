//! `run --trace`, `run --report`, `replay` and `trace`.

use std::fs;

use crate::{Desk, QUICK, assert_in_order};

const PULL: &str = "[[fault]]\nkind = 'link-drop'\non = 'upload'\nfor = '50 ms'\n";

/// A desk with a.toml, in which the cable is pulled, and its trace.
fn recorded() -> Desk {
    let desk = Desk::new();
    desk.write("a.toml", format!("{QUICK}{PULL}"));
    assert_eq!(desk.egpusim(&["run", "a.toml", "--seed", "9", "--trace", "a.trace"]).status, 0);
    desk
}

#[test]
fn a_trace_replays_in_each_way_with_its_scenario_gone() {
    let desk = recorded();
    fs::remove_file(desk.path("a.toml")).unwrap();
    for part in ["both", "models", "driver"] {
        let ran = desk.egpusim(&["replay", "a.trace", "--into", part]);
        assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
        assert_in_order(&ran.stdout, &["No divergence"]);
    }
    let scenario = desk.egpusim(&["trace", "show", "a.trace", "--scenario"]).stdout;
    assert_in_order(&scenario, &["seed = 9", "link-drop"]);
}

#[test]
fn replay_and_diff_name_the_first_divergence() {
    let desk = recorded();
    desk.write("b.toml", format!("{QUICK}{}", PULL.replace("50 ms", "60 ms")));
    desk.egpusim(&[
        "run",
        "b.toml",
        "--seed",
        "9",
        "--trace",
        "b.trace",
        "--trace-detail",
        "events",
    ]);

    let replayed = desk.egpusim(&["replay", "a.trace", "--scenario", "b.toml", "--json"]);
    assert_eq!(replayed.status, 1);
    assert_eq!(replayed.json()[0]["divergence"]["recorded"]["name"], "lifted");
    let compared = desk.egpusim(&["trace", "diff", "a.trace", "b.trace"]);
    assert_eq!(compared.status, 1);
    assert_in_order(&compared.stdout, &["50 ms", "60 ms", "First divergence", "fault/lifted"]);
    assert_eq!(desk.egpusim(&["trace", "diff", "a.trace", "a.trace"]).status, 0);
}

#[test]
fn show_tells_the_story_and_its_filters_narrow_it() {
    let desk = recorded();
    let show = |filters: &[&str]| desk.egpusim(&[&["trace", "show", "a.trace"], filters].concat());
    assert_in_order(&show(&[]).stdout, &["connected", "link-drop for 50 ms", "recovered"]);

    let fault = show(&["--kind", "fault/applied", "--json"]).json().remove(0);
    let from = format!("{} ps", fault["picoseconds"]);
    let reads = show(&["--kind", "tlp", "--grep", "CfgRd", "--from", &from, "--limit=3", "--json"]);
    assert_eq!(reads.json().len(), 3);
    for read in reads.json() {
        assert!(read["picoseconds"].as_u64() >= fault["picoseconds"].as_u64());
        assert_in_order(read["text"].as_str().unwrap(), &["CfgRd"]);
    }
    assert_in_order(&show(&["--kind", "dorbell"]).stderr, &["did you mean `--kind doorbell`"]);
    assert_eq!(show(&["--gpu", "1"]).stdout, "");
}

#[test]
fn a_cut_trace_is_shown_with_a_note_and_a_damaged_one_is_refused() {
    let desk = recorded();
    let mut bytes = fs::read(desk.path("a.trace")).unwrap();
    let middle = bytes.len() / 2;
    desk.write("cut.trace", &bytes[..middle]);
    bytes[middle] ^= 1;
    desk.write("damaged.trace", bytes);

    let cut = desk.egpusim(&["trace", "show", "cut.trace"]);
    assert_eq!(cut.status, 0);
    assert_in_order(&(cut.stdout + &cut.stderr), &["detecting", "cut off"]);
    desk.egpusim(&["replay", "damaged.trace"])
        .assert_refused(&["damaged.trace", "damaged at byte"]);
    desk.egpusim(&["replay", "a.toml"]).assert_refused(&["a.toml", "not a trace"]);
    desk.egpusim(&["replay", "a.trac"]).assert_refused(&["did you mean `a.trace`"]);
}

#[test]
fn export_takes_its_format_from_the_extension_or_the_flag() {
    let desk = recorded();
    let export = |rest: &[&str]| desk.egpusim(&[&["trace", "export", "a.trace"], rest].concat());
    export(&["-o", "a.PCAPNG"]);
    export(&["-o", "packets", "--format", "pcapng"]);
    export(&["-o", "later.html"]);
    desk.egpusim(&["run", "a.toml", "--seed", "9", "--report", "live.html"]);

    let read = |name| fs::read(desk.path(name)).unwrap();
    assert!(read("a.PCAPNG").starts_with(b"\n\r\r\n") && read("a.PCAPNG") == read("packets"));
    assert!(read("later.html") == read("live.html"));
    export(&["-o", "a.txt"]).assert_refused(&[".pftrace", "--format"]);
}

#[test]
fn no_output_overwrites_an_input() {
    let desk = recorded();
    desk.egpusim(&["run", "--trace", "a.toml", "b.toml"]).assert_refused(&["would overwrite"]);
    let export = desk.egpusim(&["trace", "export", "a.trace", "-f", "html", "-o", "./a.trace"]);
    export.assert_refused(&["would overwrite"]);
    assert_eq!(desk.egpusim(&["replay", "a.trace", "--scenario", "a.toml"]).status, 0);
}

#[test]
fn several_scenarios_each_get_their_own_files_and_an_index() {
    let desk = Desk::new();
    desk.write("all/x/copy.toml", QUICK).write("all/y/copy.toml", format!("{QUICK}{PULL}"));
    let ran = desk.egpusim(&["run", "all", "--trace", "out/run.trace", "--report", "out/run.html"]);

    assert_eq!(ran.status, 0, "{}", ran.stderr);
    let index = fs::read_to_string(desk.path("out/run.html")).unwrap();
    assert_in_order(&index, &["run-copy.html", "run-copy-2.html"]);
    assert!(desk.path("out/run-copy-2.html").exists());
    let second = desk.egpusim(&["trace", "show", "out/run-copy-2.trace"]);
    assert_in_order(&second.stdout, &["link-drop"]);
}
