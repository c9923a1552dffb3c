use std::fs;

use serde_json::json;

use crate::{Desk, shipped};

const SCENARIO: &str = "[workload]
kind = 'ptx'
file = 'add.ptx'
block = 4
arg = [
    { type = 'buffer', size = 16, fill = 'sequence-u32' },
    { type = 'buffer', input = 'b.bin' },
    { type = 'buffer', size = 16, output = 'sum.bin' },
    { type = 'u32', value = 4 },
]
";

fn bytes(words: [u32; 4]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn desk_with(scenario: &str) -> Desk {
    let desk = Desk::new();
    desk.write("k/add.ptx", shipped("harness/testbed/src/workload/vector_add.ptx"));
    desk.write("k/b.bin", bytes([10, 20, 30, 40])).write("k/s.toml", scenario);
    desk
}

#[test]
fn a_kernel_reads_and_writes_files_beside_its_scenario() {
    let desk = desk_with(SCENARIO);
    assert_eq!(desk.egpusim(&["run", "k"]).status, 0);
    assert_eq!(fs::read(desk.path("k/sum.bin")).unwrap(), bytes([10, 21, 32, 43]));
}

#[test]
fn a_result_that_is_not_the_expected_one_fails() {
    let desk = desk_with(&SCENARIO.replace("output = 'sum.bin'", "expected = 'b.bin'"));
    let ran = desk.egpusim(&["run", "k"]);
    assert_eq!(ran.status, 1);
    assert!(ran.stdout.contains("argument 3 is wrong in 3 of 16 bytes"), "{}", ran.stdout);
}

#[test]
fn with_no_expectation_a_run_without_faults_is_the_judge() {
    let unchecked = "[policy]\nenable_data_integrity = false\n";
    let fault = "[[fault]]\nkind = 'silent-corruption'\non = 'upload 2'";
    let ran = desk_with(&format!("{SCENARIO}{unchecked}{fault}")).egpusim(&["run", "k", "--json"]);
    assert_eq!((ran.status, &ran.json()[0]["violations"]), (1, &json!(["integrity"])));
}

#[test]
fn a_launch_that_cannot_work_is_bad_input() {
    let run = |from, to| desk_with(&SCENARIO.replace(from, to)).egpusim(&["run", "k"]);
    run("add.ptx", "adds.ptx").assert_refused(&["s.toml:3", "`k/add.ptx`?"]);
    run("add.ptx", "s.toml").assert_refused(&["s.toml:1"]);
    run("block = 4", "entry = 'vector_ad'").assert_refused(&["`vector_add`?"]);
    run("{ type = 'u32', value = 4 },", "").assert_refused(&["takes 4 arguments"]);
    run("'u32', value", "'u64', value").assert_refused(&["argument 4", "4 bytes, not 8"]);
    run("sum.bin", "b.bin").assert_refused(&["overwrite its own input"]);
}
