use std::fs;

use crate::{Desk, QUICK};

#[test]
fn a_misspelt_key_exits_2_with_file_line_and_suggestion() {
    let desk = Desk::new();
    desk.write("s.toml", format!("{QUICK}\n[policy]\nthermal_limt = 80"));
    desk.egpusim(&["run", "s.toml", "--json"]).assert_refused(&["s.toml:6", "`thermal_limit`?"]);
}

#[test]
fn so_does_a_wrong_unit() {
    let desk = Desk::new();
    desk.write("s.toml", format!("{QUICK}[[fault]]\nkind = 'sleep'\nat = '2 mss'"));
    desk.egpusim(&["run", "s.toml"]).assert_refused(&["s.toml:6", "`ms`?"]);
}

#[test]
fn a_missing_file_or_folder_gets_the_nearest_name() {
    let desk = Desk::new();
    desk.write("cable/pulled.toml", QUICK);
    desk.egpusim(&["run", "cable/puled.toml"]).assert_refused(&["puled", "`cable/pulled.toml`?"]);
    desk.egpusim(&["run", "cabel"]).assert_refused(&["cabel", "`cable`?"]);
}

#[test]
fn nothing_to_run_is_not_a_pass() {
    let desk = Desk::new();
    desk.write("empty.toml", "").write("folder/notes.txt", "");
    desk.egpusim(&["run", "empty.toml"]).assert_refused(&["empty.toml", "[workload]"]);
    desk.egpusim(&["run", "folder"]).assert_refused(&["no *.toml"]);
}

#[test]
fn a_file_that_is_no_scenario_is_refused() {
    let desk = Desk::new();
    desk.write("binary.toml", Vec::from_iter(0..=255)).write("huge.toml", vec![b'#'; 5 << 20]);
    desk.write("deep.toml", format!("seed = {}", "[".repeat(100_000)));
    desk.egpusim(&["run", "binary.toml"]).assert_refused(&["binary.toml:1"]);
    desk.egpusim(&["run", "huge.toml"]).assert_refused(&["limit of 4 MiB"]);
    desk.egpusim(&["run", "deep.toml"]).assert_refused(&["deep.toml:1"]);
}

#[test]
fn junit_never_overwrites_a_scenario() {
    let desk = Desk::new();
    desk.write("a.toml", QUICK).write("b.toml", QUICK);
    desk.egpusim(&["run", "--junit", "a.toml", "b.toml"]).assert_refused(&["overwrite"]);
    assert_eq!(fs::read_to_string(desk.path("a.toml")).unwrap(), QUICK);
}

#[test]
fn a_figure_is_checked_against_its_machine() {
    let run = |machine: &str| {
        Desk::new()
            .write("s.toml", format!("[machine]\n{machine}\n{QUICK}"))
            .egpusim(&["run", "s.toml"])
    };
    run("vran = '2 GiB'").assert_refused(&["s.toml:2", "`vram`?"]);
    run("vram = '2 ms'").assert_refused(&["s.toml:2", "expected a size"]);
    run("max_payload = 192").assert_refused(&["s.toml:2", "power of two"]);
    run("link = 'oculink'\ntunnel_share = 0.5").assert_refused(&["s.toml:3", "plain PCIe"]);
}
