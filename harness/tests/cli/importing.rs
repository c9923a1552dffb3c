use super::Desk;

const PULLED: &str = "
[workload]
kind = 'idle'
duration = '1 s'

[[fault]]
kind = 'link-drop'
at = '2 ms'
for = '800 ms'
";

#[test]
fn a_runs_kernel_log_imports_as_a_scenario_with_the_same_outcome() {
    let desk = Desk::new();
    let first =
        desk.write("a.toml", PULLED).egpusim(&["run", "a.toml", "--json", "--kernel-log", "a.log"]);
    let imported = desk.egpusim(&["import", "a.log", "--explain"]);
    assert!(
        imported.stdout.contains("thunderbolt 0-1: device disconnected"),
        "{}",
        imported.stderr
    );
    let second = desk.write("b.toml", imported.stdout).egpusim(&["run", "b.toml", "--json"]);
    assert_eq!([&first.json()[0]["outcome"], &second.json()[0]["outcome"]], ["recovered"; 2]);
}

#[test]
fn a_log_with_no_fault_and_a_missing_log_are_bad_input() {
    let desk = Desk::new();
    desk.write("quiet.log", "[    1.000000] usb 1-1: new high-speed USB device\n");
    desk.egpusim(&["import", "quiet.log"]).assert_refused(&["no eGPU fault", "previous boot"]);
    desk.egpusim(&["import", "quit.log"]).assert_refused(&["did you mean", "quiet.log"]);
}

#[test]
fn the_kernel_log_never_replaces_the_scenario() {
    let desk = Desk::new();
    let ran = desk.write("a.toml", PULLED).egpusim(&["run", "a.toml", "--kernel-log", "a.toml"]);
    ran.assert_refused(&["--kernel-log"]);
    assert_eq!(std::fs::read_to_string(desk.path("a.toml")).unwrap(), PULLED);
}
