//! `cudabridge-cli` with no machine up.

use super::User;
use crate::assert_in_order;

#[test]
fn help_and_version_succeed_however_they_are_asked_for() {
    let user = User::new();
    for words in ["", "help", "h", "--help", "-h"] {
        assert_in_order(&user.cli(words).assert_status(0).stdout, &["Usage:", "info", "version"]);
    }
    assert_in_order(&user.cli("help dc").assert_status(0).stdout, &["cudabridge-cli disconnect"]);
    assert_in_order(&user.cli("cf").assert_status(0).stdout, &["pstate", "thermal_limit"]);
    for words in ["version", "v", "--version"] {
        let text = user.cli(words).assert_status(0).stdout;
        assert_in_order(&text, &["cudabridge-cli version 1.0.0\n", "1.0.0\n", "12.0\n"]);
        assert_eq!(text.lines().count(), 4);
    }
    assert_eq!(user.json("--version")["version"], "1.0.0");
    assert!(user.json("info --help")["help"].is_string());
    assert_in_order(&user.cli("completions bash").assert_status(0).stdout, &["benchmark"]);
}

#[test]
fn only_an_unknown_command_is_reported_on_standard_error() {
    let user = User::new();
    let unknown = user.cli("-j statis").assert_status(1);
    assert_in_order(&unknown.stderr, &["unknown command 'statis'", "status"]);
    assert_eq!(unknown.stdout, "");
    for words in [
        "--frob info",
        "info --frob",
        "config frob",
        "config set",
        "config clock 1",
        "-d x i",
        "l --level loud",
    ] {
        let ran = user.cli(words).assert_status(1);
        assert!(ran.stdout.starts_with("Error:") && ran.stderr.is_empty(), "{words}");
    }
}

#[test]
fn json_is_all_that_is_printed_wherever_the_option_stands() {
    let user = User::new();
    for words in ["--json info", "i -j"] {
        let expected =
            r#"{"driver_version": "1.0.0", "cuda_version": "12.0 (Bridge)", "gpu": null}"#;
        assert_eq!(user.cli(words).assert_status(0).stdout.trim_end(), expected);
    }
    assert_eq!(
        user.cli("s --json").assert_status(0).stdout,
        "{\"state\": \"Disconnected\", \"error\": \"No error\", \"health\": {\"temperature\": 0, \
         \"power_draw\": 0, \"link_error_rate\": 0.000000, \"bandwidth_utilization\": 0.0000, \
         \"packets_sent\": 0, \"packets_received\": 0, \"errors_corrected\": 0, \
         \"errors_uncorrected\": 0}}\n"
    );
    for words in
        ["v", "h", "l", "d", "dc", "r", "m", "b", "cf", "cf show", "cf fan 9", "cf fan x", "i -x"]
    {
        assert_eq!(user.cli(&format!("{words} -j")).json().len(), 1, "{words}");
    }
}

#[test]
fn colour_goes_even_into_a_pipe_unless_it_is_declined() {
    let user = User::new();
    assert!(user.cli("status").stdout.contains("\x1b["));
    assert_eq!(user.cli("status --no-color").stdout, "eGPU Status\n  State: Disconnected\n");
}

#[test]
fn commands_that_need_a_gpu_fail_without_one() {
    let user = User::new();
    for words in ["monitor", "benchmark", "reset", "reset --hard", "diag", "info -d 1"] {
        user.cli(words).assert_status(3);
    }
    user.cli("connect --device 1").assert_status(4);
    user.cli("disconnect").assert_status(0);
}

#[test]
fn settings_are_checked_and_outlive_the_command() {
    let user = User::new();
    let defaults = user.json("config show");
    assert_eq!((&defaults["thermal_limit"], &defaults["memory_clock"]), (&90.into(), &1313.into()));
    for words in [
        "set thermal_limit 80",
        "set auto_recovery 0",
        "clock 1500 1000",
        "power 200",
        "fan 40",
        "pstate p2",
    ] {
        user.cli(&format!("config {words}")).assert_status(0);
    }
    let bad =
        ["set thermal_limit hot", "set max_retries -1", "set auto_recovery 2", "set colour 1"];
    for words in bad.into_iter().chain([
        "clock 9 1000",
        "clock 1500 2000",
        "power 9000",
        "fan 101",
        "pstate P13",
    ]) {
        user.cli(&format!("config {words}")).assert_status(6);
    }
    let shown = user.cli("config show").stdout;
    assert_in_order(&shown, &["80 °C", "0 (off)", "1500 MHz", "1000 MHz", "200 W", "40%", "P2"]);

    user.0.write("home/settings.toml", "version = 7");
    assert_in_order(&user.cli("config fan auto").assert_status(6).stdout, &["version is 7"]);
    user.cli("connect").assert_status(6);
    assert_eq!(user.json("config reset"), defaults);
    assert_eq!(user.json("config show"), defaults);
}

#[test]
fn log_shows_the_last_entries_at_or_above_a_level() {
    let user = User::new();
    user.cli("diag");
    (1..=3).for_each(|retries| _ = user.cli(&format!("config set max_retries {retries}")));
    let last = user.cli("log -n 2").assert_status(0).stdout;
    assert_in_order(&last, &["INFO  [CLI    ] config: max_retries = 2", "max_retries = 3"]);
    assert_eq!(last.lines().count(), 2);
    let warnings = user.json("log --level WARN -n -1");
    assert_eq!(warnings["entries"].as_array().unwrap().len(), 5);
    assert_eq!(warnings["entries"][0]["level"], "WARN");
}
