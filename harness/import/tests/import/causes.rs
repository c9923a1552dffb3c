use egpusim_import::{Options, import};
use egpusim_scenario::Outcome;

use crate::*;

const BAD_DLLP: &str = "nvidia 0000:06:00.0:    [ 7] BadDLLP";

#[test]
fn a_pulled_cable_and_all_that_follows_is_one_fault() {
    let log = dmesg(&[
        (9.9, BAD_DLLP),
        (10.0, ROUTER_GONE),
        (10.0, LINK_DOWN),
        (10.1, XID_79),
        (10.1, XID_154),
        (500.0, XID_31),
    ]);
    assert_eq!(faults(&log), ["link-drop at 2 ms"]);
    let report = egpusim_testbed::run(&reread(&imported(log)));
    assert_eq!((report.passed(), report.outcome), (true, Outcome::Disconnected));
}

#[test]
fn the_deepest_symptom_is_the_cause_whichever_line_comes_first() {
    let aer = "pcieport 0000:00:07.0: AER: Multiple Uncorrectable (Non-Fatal) error message received from 0000:06:00.0";
    let off_bus = ["off-bus (cleared_by never) at 2 ms"];
    assert_eq!(faults(dmesg(&[(10.0, XID_79), (10.0, XID_79), (10.25, aer)])), off_bus);
    assert_eq!(faults(dmesg(&[(10.0, aer), (10.25, XID_79)])), off_bus);
}

#[test]
fn a_gpu_that_came_back_with_a_replug_was_cleared_by_a_reconnection() {
    let log = dmesg(&[(10.0, XID_79), (300.0, LINK_DOWN), (305.0, CARD_PRESENT)]);
    assert_eq!(faults(log), ["off-bus at 2 ms"]);
}

#[test]
fn an_aer_report_is_read_from_its_status_or_from_its_names_but_counted_once() {
    let head =
        (1.0, "nvidia 0000:06:00.0: PCIe Bus Error: severity=Corrected, type=Data Link Layer");
    let status =
        (1.0, "nvidia 0000:06:00.0:   device [10de:2204] error status/mask=00002080/00002000");
    for lines in [&[head, status, (1.0, BAD_DLLP)][..], &[head, status], &[(1.0, BAD_DLLP)]] {
        assert!(faults(dmesg(lines)).len() == 1 && !faults(dmesg(lines))[0].contains("count"));
    }
    let timeout = "pcieport 0000:00:07.0:    [14] CmpltTO                (First)";
    let malformed = "pcieport 0000:00:07.0:    [18] MalfTLP";
    assert_eq!(
        faults(dmesg(&[(1.0, timeout), (1.0, malformed), (1.5, XID_31)])),
        ["completion-timeout at 2 ms"]
    );
}

#[test]
fn steady_errors_that_end_in_a_loss_are_two_faults_with_the_idle_hour_cut_out() {
    let mut lines = vec![(1.0, BAD_DLLP), (2.0, BAD_DLLP), (3.0, BAD_DLLP), (5.0, BAD_DLLP)];
    lines.push((3605.0, XID_79));
    let import = imported(dmesg(&lines));
    let scenario = reread(&import);
    assert_eq!(scenario.description, "Imported from a log: bit-errors, then off-bus");
    assert_eq!(scenario.faults[1].trigger.delay.to_string(), "14.002 s");
    assert!(import.to_toml(false).contains("are shortened to 10 s"));
    assert!(egpusim_testbed::run(&scenario).passed());
}

#[test]
fn blocked_dma_explains_a_gpu_that_does_not_start() {
    let failed = "NVRM: GPU 0000:06:00.0: RmInitAdapter failed! (0x62:0x40:2192)";
    let dmar = "DMAR: [DMA Write NO_PASID] Request device [06:00.0] fault addr 0xf7fd0000 [fault reason 0x71]";
    let log = dmesg(&[(5.0, failed), (9.0, dmar), (60.0, failed)]);
    assert_eq!(faults(&log), ["iommu-fault on gpu-start"]);
    assert_eq!(egpusim_testbed::run(&reread(&imported(log))).outcome, Outcome::Refused);
}

#[test]
fn a_refused_bar_matters_only_by_what_it_gets_in_the_end() {
    let refused = (
        1.0,
        "nvidia 0000:06:00.0: BAR 1 [mem size 0x800000000 64bit pref]: can't assign; no space",
    );
    let small =
        (1.1, "nvidia 0000:06:00.0: BAR 1 [mem 0x6000000000-0x600fffffff 64bit pref]: assigned");
    let large =
        (1.1, "nvidia 0000:06:00.0: BAR 1: assigned [mem 0x6000000000-0x67ffffffff 64bit pref]");
    let ports = (1.0, "nvidia 0000:06:00.0: BAR 5 [io  size 0x0080]: can't assign; no space");
    let window =
        (1.0, "pcieport 0000:02:01.0: BAR 15: no space for [mem size 0x18000000 64bit pref]");
    let unassigned = (2.0, "NVRM: BAR1 is 0M @ 0x0 (PCI:0000:06:00.0)");
    assert_eq!(faults(dmesg(&[refused, small])), ["bar-space (window 288 MiB) on power-on"]);
    assert_eq!(faults(dmesg(&[refused, large, ports])), [""; 0]);
    assert_eq!(faults(dmesg(&[window, unassigned])), ["bar-space (window 16 MiB) on power-on"]);
    assert_eq!(faults(dmesg(&[window])), ["bar-space (window 16 MiB) on power-on"]);
}

#[test]
fn sleep_is_a_fault_only_when_the_gpu_suffers() {
    let sleep = [(10.0, "PM: suspend entry (s2idle)"), (14.0, "PM: suspend exit")];
    assert_eq!(faults(dmesg(&sleep) + &dmesg(&[(900.0, XID_31)])), ["mmu-fault at 2 ms"]);
    assert_eq!(faults(dmesg(&sleep) + &dmesg(&[(15.0, XID_79)])), ["sleep (for 4 s) at 2 ms"]);
}

#[test]
fn regular_drops_are_a_flap_and_irregular_ones_are_kept_apart() {
    let drops = |times: [(f64, f64); 3]| {
        dmesg(times.map(|(out, back)| [(out, LINK_DOWN), (back, CARD_PRESENT)]).as_flattened())
    };
    assert_eq!(
        faults(drops([(1.0, 2.0), (3.0, 4.0), (5.0, 6.0)])),
        ["link-flap (period 2 s) at 2 ms"]
    );
    assert_eq!(
        faults(drops([(1.0, 1.5), (8.0, 12.0), (900.0, 901.0)])),
        [
            "link-drop (for 500 ms) at 2 ms",
            "link-drop (for 4 s) at 7.002 s",
            "link-drop (for 1 s) at 21.002 s"
        ]
    );
}

#[test]
fn one_incident_can_be_taken_alone() {
    let log = dmesg(&[(1.0, XID_31), (100.0, XID_79)]);
    let only = |incident| {
        import(log.as_bytes(), Options { incident: Some(incident), ..Options::default() })
    };
    assert_eq!(only(2).unwrap().scenario().description, "Imported from a log: off-bus");
    assert_eq!(only(3).unwrap_err().to_string(), "there is no incident 3; the boot has 2");
}

#[test]
fn an_explanation_gives_the_first_event_the_candidates_and_the_doubt() {
    let text = imported(dmesg(&[(1.0, XID_31), (1.5, XID_79)])).to_toml(true);
    for part in
        ["First event, line 1: NVRM", "From line 2: NVRM", "(power-sag)", "The log cannot tell"]
    {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn the_audio_functions_bar_is_not_the_gpus() {
    let refused = (1.0, "nvidia 0000:06:00.0: BAR 0 [mem size 0x01000000]: can't assign; no space");
    let audio = (1.1, "pci 0000:06:00.1: BAR 0 [mem 0xa4000000-0xa4003fff]: assigned");
    assert_eq!(faults(dmesg(&[refused, audio])), ["bar-space (window 16 MiB) on power-on"]);
}
