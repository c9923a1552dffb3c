//! No output destroys an input, and no failed run leaves an older one's output in place.

use std::fs;

use crate::{Desk, QUICK, assert_in_order, shipped};

const KERNEL: &str = "[workload]
kind = 'ptx'
file = 'add.ptx'
block = 4
arg = [
    { type = 'buffer', input = 'in.bin' },
    { type = 'buffer', size = 16 },
    { type = 'buffer', size = 16, output = 'out.bin' },
    { type = 'u32', value = 4 },
]
";
const INPUT: &str = "sixteen bytes...";

fn desk_with_kernel(scenario: &str) -> Desk {
    let desk = Desk::new();
    desk.write("add.ptx", shipped("harness/testbed/src/workload/vector_add.ptx"));
    desk.write("in.bin", INPUT).write("s.toml", scenario);
    desk
}

#[test]
fn no_option_overwrites_a_scenarios_input_under_any_name() {
    let desk = desk_with_kernel(KERNEL);
    fs::hard_link(desk.path("in.bin"), desk.path("hard")).unwrap();
    std::os::unix::fs::symlink("in.bin", desk.path("soft")).unwrap();
    desk.write("broken.toml", KERNEL.replace("block", "blok"));
    for option in ["--trace", "--report", "--junit", "--kernel-log"] {
        for (scenario, name) in [
            ("s.toml", "./in.bin"),
            ("s.toml", "hard"),
            ("s.toml", "soft"),
            ("broken.toml", "in.bin"),
        ] {
            desk.egpusim(&["run", scenario, option, name])
                .assert_refused(&[option, "its own input"]);
        }
    }
    desk.egpusim(&["run", "s.toml", "--junit", "out.bin"])
        .assert_refused(&["the same file as --junit"]);
    desk.egpusim(&["run", "s.toml", "--junit", "x", "--trace", "./x"])
        .assert_refused(&["same file"]);
    assert_eq!(fs::read_to_string(desk.path("in.bin")).unwrap(), INPUT);
}

#[test]
fn no_scenarios_output_overwrites_an_input_of_the_batch() {
    let desk = desk_with_kernel(&KERNEL.replace("out.bin", "s.toml"));
    desk.egpusim(&["run", "s.toml"]).assert_refused(&["would overwrite a scenario"]);

    desk.write("s.toml", KERNEL).write("other.bin", INPUT);
    desk.write("t.toml", KERNEL.replace("in.bin", "other.bin").replace("out.bin", "in.bin"));
    let ran = desk.egpusim(&["run", "."]);
    assert_in_order(&ran.stdout, &["PASS ./s.toml", "1 passed, 0 failed, 1 could not be run"]);
    assert_eq!(fs::read_to_string(desk.path("in.bin")).unwrap(), INPUT);
}

#[test]
#[cfg(target_os = "linux")]
fn exec_overwrites_neither_a_program_nor_a_file_that_it_is_given() {
    let desk = Desk::new();
    desk.write("app", "#!/bin/sh\n").write("data", INPUT).write("train.py", "pass");
    desk.egpusim(&["exec", "--trace", "./app", "15"]).assert_refused(&["a program"]);
    desk.egpusim(&["exec", "--report", "train.py", "python3"]).assert_refused(&["a source file"]);
    for command in [&["cat", "data"][..], &["true", "-idata"], &["sh", "-c", "cat <data"]] {
        let ran = desk.egpusim(&[&["exec", "--trace", "data", "--"], command].concat());
        ran.assert_refused(&["its own input"]);
    }
    assert_eq!(fs::read_to_string(desk.path("app")).unwrap(), "#!/bin/sh\n");
    assert_eq!(fs::read_to_string(desk.path("data")).unwrap(), INPUT);
}

#[test]
fn a_failed_run_leaves_no_older_output() {
    let desk = desk_with_kernel(KERNEL);
    let run = || desk.egpusim(&["run", "s.toml", "--trace", "t", "--report", "r.html"]).status;
    let exist = || ["out.bin", "t", "r.html"].map(|name| desk.path(name).exists());
    assert_eq!((run(), exist()), (0, [true; 3]));
    desk.write("s.toml", format!("{KERNEL}[[fault]]\nkind = 'vram-pressure'\non = 'power-on'"));
    assert_eq!((run(), exist()), (1, [false, true, true]));
    desk.write("s.toml", "mistake");
    assert_eq!((run(), exist()), (2, [false; 3]));
}

#[test]
fn a_file_that_is_not_ours_is_never_removed_as_stale() {
    let desk = Desk::new();
    desk.write("notes", "mine").write("log", "egpusim ran before\n").write("s.toml", QUICK);
    assert_eq!(desk.egpusim(&["run", "typo.toml", "--trace", "notes"]).status, 2);
    assert_eq!(fs::read_to_string(desk.path("notes")).unwrap(), "mine");

    let log = fs::File::options().append(true).open(desk.path("log")).unwrap();
    desk.run(desk.command(&["run", "s.toml", "--junit", "/dev/stdout"]).stdout(log));
    assert_in_order(&fs::read_to_string(desk.path("log")).unwrap(), &["<testsuites"]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_files_of_an_earlier_runs_other_processes_go_and_the_users_stay() {
    let (desk, steps) = (Desk::new(), &*crate::programs::STEPS);
    let exec = |script: &str| {
        desk.egpusim(&["exec", "--trace", "a.t", "--report", "a.html", "sh", "-c", script])
    };
    exec(&format!("{steps} look; {steps} look"));
    assert!(desk.path("a.2.t").exists() && desk.path("a.2.html").exists());
    desk.write("a.3.t", "the user's own");
    exec(&format!("{steps} look"));
    assert_eq!(
        ["a.2.t", "a.2.html", "a.3.t"].map(|name| desk.path(name).exists()),
        [false, false, true]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_limit_on_memory_stops_only_the_scenario_that_it_is_too_low_for() {
    let desk = Desk::new();
    desk.write("a.toml", "workload = { kind = 'copy', size = '8 GiB', memory = 'pageable' }")
        .write("b.toml", crate::QUICK);
    let script =
        format!("ulimit -v 4000000; exec '{}' run . --junit j.xml", env!("CARGO_BIN_EXE_egpusim"));
    let ran = desk.run(std::process::Command::new("sh").args(["-c", &script]));
    assert_eq!(ran.status, 2, "{}", ran.stderr);
    assert_in_order(&ran.stderr, &["a.toml: the host has no memory"]);
    assert_in_order(&ran.stdout, &["PASS ./b.toml"]);
    assert_in_order(
        &fs::read_to_string(desk.path("j.xml")).unwrap(),
        &[r#"tests="2""#, r#"errors="1""#],
    );
}
