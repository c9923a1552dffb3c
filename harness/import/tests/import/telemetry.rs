use crate::*;

const DMON: &str = "\
# gpu    pwr  gtemp  mtemp     sm    mem   mclk   pclk
# Idx      W      C      C      %      %    MHz    MHz
    0    310     71      -     99     60   9751   1905
";

#[test]
fn healthy_telemetry_has_no_fault() {
    assert_eq!(faults(DMON), [""; 0]);
    assert_eq!(
        faults("name, temperature.gpu, fan.speed [%]\nRTX 3090, 41, 0 %\nRTX 3090, 83, [N/A]\n"),
        [""; 0]
    );
}

#[test]
fn dmon_shows_a_lost_gpu_as_dashes_and_heat_as_its_peak() {
    assert_eq!(faults(format!("{DMON}0 - - - - - - -\n")), ["off-bus (cleared_by never) at 2 ms"]);
    let rows = [91, 94, 93, 70].map(|celsius| format!("0 340 {celsius} - 99 60 9751 1905\n"));
    assert_eq!(
        faults(DMON.to_owned() + &rows.concat()),
        ["thermal-trip (for 3 s, celsius 94) at 2 ms"]
    );
}

#[test]
fn a_hot_gpu_whose_fan_reads_zero_has_a_dead_fan() {
    let table = "timestamp, temperature.gpu, fan.speed [%]\n2026/05/02 18:39:32.100, 80, 0 %\n2026/05/02 18:39:37.100, 91, 0 %\n";
    for table in [table.to_owned(), table.replace(", ", ";"), table.replace(", ", "\t")] {
        assert_eq!(faults(table), ["fan-failure at 2 ms"]);
    }
    let report = egpusim_testbed::run(&reread(&imported(table)));
    assert_eq!(report.error.map(|cause| cause.to_string()).as_deref(), Some("thermal-shutdown"));
}

#[test]
fn both_names_of_the_power_brake_are_read() {
    for name in ["clocks_throttle_reasons", "clocks_event_reasons"] {
        let rows =
            "300.10 W, Not Active\n180.55 W, Active\n180.00 W, Active\n299.00 W, Not Active\n";
        let table = format!("power.draw [W], {name}.hw_power_brake_slowdown\n{rows}");
        assert_eq!(faults(table), ["power-sag (for 2 s, watts 180) at 2 ms"]);
    }
}

#[test]
fn fewer_lanes_are_a_fault_and_a_slower_generation_is_not() {
    let table = "pcie.link.gen.current, pcie.link.width.current\n3, 4\n1, 4\n3, 2\n[GPU is lost], [GPU is lost]\n";
    assert_eq!(faults(table), ["lane-loss at 2 ms", "off-bus (cleared_by never) at 3.002 s"]);
}
