//! `cudabridge-cli` on a machine that stays up.

use std::io::{BufRead, BufReader};
use std::process::Command;

use serde_json::{Value, json};

use super::{CASES, CLI, Running, User};
use crate::assert_in_order;

impl Running {
    /// Reads its output until each of `words` has come, in order, and gives what was read.
    fn expect(&mut self, words: &[&str]) -> String {
        // With no buffer, nothing is lost between two calls.
        let mut lines = BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).lines();
        let mut seen = String::new();
        for word in words {
            let mut read =
                lines.by_ref().map(Result::unwrap).inspect(|it| seen += &format!("{it}\n"));
            let is_found = read.any(|line| line.contains(word));
            assert!(is_found, "`{word}` never came in:\n{seen}");
        }
        seen
    }

    fn interrupt(&mut self) -> Option<i32> {
        Command::new("sh").arg("-c").arg(format!("kill -INT {}", self.0.id())).status().unwrap();
        self.0.wait().unwrap().code()
    }
}

#[test]
fn a_connection_outlives_the_command_until_it_is_ended() {
    let user = User::connected();
    let gpu = json!({
        "name": "NVIDIA GeForce RTX 4090 (Simulated)", "vendor_id": "0x10DE", "device_id": "0x2684",
        "serial": "SIM-0000-0000-0001", "connection": "Thunderbolt 4", "max_bandwidth_mbps": 32000,
        "power_budget_watts": 450, "compatible": true,
    });
    assert_eq!(user.json("info")["gpu"].to_string(), gpu.to_string());
    let facts =
        ["Ada Lovelace", "8.9", "128", "16384", "24 GB GDDR6X", "384-bit", "2520 MHz", "1313 MHz"];
    assert_in_order(&user.cli("info").stdout, &facts);
    let health = &user.json("status")["health"];
    assert!(
        health["temperature"].as_i64() > Some(20) && health["packets_received"].as_u64() > Some(0)
    );

    assert_eq!(user.json("reset --hard")["state"], "Connected");
    user.cli("dc").assert_status(0);
    assert_eq!(user.json("status")["state"], "Disconnected");
    assert_eq!(user.json("info")["gpu"], Value::Null);
    user.cli("reset").assert_status(3);
    user.egpusim("inject auth-refused");
    assert_in_order(&user.cli("connect").assert_status(4).stdout, &["authentication failed"]);
}

#[test]
fn the_device_option_picks_one_gpu_of_several() {
    let user = User::new();
    user.egpusim("up --gpus 2");
    user.cli("disconnect --force -d 1").assert_status(0);
    assert_eq!(user.json("status -d 1")["state"], "Disconnected");
    assert_eq!(user.json("status -d -1")["state"], "Connected");
    assert_eq!(user.json("connect -d 1")["gpu"]["serial"], "SIM-0000-0000-0002");
    user.cli("status -d 2").assert_status(3);
}

#[test]
fn diag_passes_until_there_is_a_fault() {
    let user = User::connected();
    let assert_fails = |check: usize| {
        let report = user.cli("diag -j").assert_status(3).json().remove(0);
        assert_eq!(report["checks"][check - 1]["passed"], false, "{report}");
    };
    // A heartbeat's own test copy would use up the one damaged packet.
    user.json("config set heartbeat_interval 3600000");
    assert_in_order(&user.cli("diag").assert_status(0).stdout, &["[1/6]", "[6/6]", "6 of 6"]);
    user.egpusim("inject silent-corruption");
    assert_fails(5);
    user.json("config set heartbeat_interval 50");
    user.egpusim("inject fan-failure");
    assert_fails(6);
    user.egpusim("inject lane-loss");
    user.await_state("Degraded");
    assert_fails(4);
}

#[test]
fn benchmark_measures_the_link_and_feels_a_lower_clock() {
    let user = User::connected();
    let number = |value: &Value| value.as_f64().unwrap();
    let fast = user.json("benchmark");
    let rates = [0, 3].map(|size| number(&fast["host_to_device"][size]["gigabytes_per_second"]));
    assert!(rates[0] < 1.0 && (2.0..4.0).contains(&rates[1]), "{fast}");
    user.json("config clock 630 1313");
    let slow = user.json("benchmark");
    assert!(
        number(&slow["matrix_product_ms"]) > 2.0 * number(&fast["matrix_product_ms"]),
        "{slow}"
    );
}

#[test]
fn the_fan_setting_reaches_the_card_and_outlasts_a_reset() {
    let user = User::connected();
    user.json("config fan 37");
    user.json("reset");
    let mut monitor = user.start(CLI, "monitor --json");
    let reading: Value = serde_json::from_str(&monitor.expect(&["state"])).unwrap();
    assert_eq!(reading["fan_percent"], 37);
}

#[test]
fn a_lower_thermal_limit_acts_at_once_and_on_the_next_machine() {
    let user = User::connected();
    user.json("config set thermal_limit 10");
    user.await_state("Disconnected");
    assert_eq!(user.json("status")["error"], "Thermal limit exceeded");
    user.egpusim("down");
    user.cli("connect");
    user.await_state("Disconnected");
    assert_eq!(user.json("status")["error"], "Thermal limit exceeded");
}

#[test]
fn across_terminals_a_program_outlives_a_pulled_cable_and_the_log_tells_the_story() {
    let user = User::connected();
    let mut program = user.start(&*CASES, "count_through_a_fault");
    program.expect(&["counting"]);
    let mut monitor = user.start(CLI, "monitor -i 20");
    let mut log = user.start(CLI, "log --follow");
    let rows = monitor.expect(&["Temp", "Connected"]);
    assert_in_order(
        &rows,
        &["Temp", "Power", "ErrRate", "TX Pkts", "RX Pkts", "BW Usage", "State", "°C"],
    );
    assert!(!rows.contains('\x1b'));

    user.egpusim("inject link-drop --for 800ms");
    monitor.expect(&["Recovering", "Connected"]);
    program.expect(&["cbErrorDeviceNotConnected", "counting"]);
    assert!(program.0.wait().unwrap().success());
    assert_eq!(user.json("status")["state"], "Connected");

    let story =
        ["link-drop", "state error: unexpected-disconnect", "state recovering", "state connected"];
    log.expect(&story);
    let told = user.cli("log -n 100").stdout;
    assert_in_order(&told, &story);
    assert_in_order(&told, &["[USB4   ] the USB4 link is down", "[USB4   ] the PCIe tunnel is up"]);
    assert!(
        told.lines().all(|line| line.ends_with(" s]")),
        "a line has no simulated time:\n{told}"
    );
    assert_eq!((monitor.interrupt(), log.interrupt()), (Some(0), Some(0)));
}

#[test]
fn monitor_fails_when_the_machine_stops() {
    let user = User::connected();
    let mut monitor = user.start(CLI, "monitor -i 20 --json");
    monitor.expect(&["\"state\": \"Connected\""]);
    user.egpusim("down");
    monitor.expect(&["the machine has stopped"]);
    assert_eq!(monitor.0.wait().unwrap().code(), Some(3));
}
