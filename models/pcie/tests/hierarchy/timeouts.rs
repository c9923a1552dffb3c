//! Device Control 2, which says how long a requester waits for a completion.

use egpusim_pcie::{Damage, DmaError, Side};
use egpusim_sim::Span;
use egpusim_spec::pcie::aer::Uncorrectable;
use egpusim_spec::pcie::express::{DEVICE_CONTROL_2, DeviceControl2};

use crate::rig::*;

/// Whole microseconds until a read whose completion is lost ends.
fn wait_of_the_cpu(rig: &mut Rig, control: u16) -> u64 {
    rig.set_16(ROOT, ROOT.express + DEVICE_CONTROL_2, control);
    rig.arm(Damage::LoseCompletion, Side::Upper, 1);
    let start = rig.now;
    assert_eq!(rig.read(BAR0, 4), [0xff; 4]);
    (rig.now - start).as_nanos() / 1000
}

#[test]
fn the_root_port_gives_up_within_the_range_that_it_has_and_software_has_chosen() {
    let mut rig = Rig::new();
    let default = 20_000..=20_000;
    let ranges = [
        (1, 50..=100),
        (6, 65_000..=210_000),
        (10, 1_000_000..=3_500_000),
        (14, default.clone()),
        (0, default),
    ];
    for (code, range) in ranges {
        let waited = wait_of_the_cpu(&mut rig, code);
        assert!(range.contains(&waited), "code {code} waits {waited} µs");
    }
}

#[test]
fn a_tag_is_free_again_after_a_short_time_out() {
    let mut rig = Rig::new();
    for _ in 0..260 {
        wait_of_the_cpu(&mut rig, 1);
    }
    assert_eq!(rig.take_violations(), "");
}

#[test]
fn with_the_time_out_off_only_the_cpus_watchdog_ends_a_read() {
    let mut rig = Rig::new();
    assert_eq!(wait_of_the_cpu(&mut rig, DeviceControl2::TIMEOUT_DISABLE.bits()), 10_000_000);
    assert_eq!(rig.uncorrectable(ROOT), Uncorrectable::empty());
}

#[test]
fn the_device_follows_its_own_register() {
    let outcome = |control: u16, after: Span| {
        let mut rig = Rig::new();
        rig.set_16(GPU, GPU.express + DEVICE_CONTROL_2, control);
        rig.arm(Damage::LoseCompletion, Side::Lower, 1);
        let copy = rig.start(true, 0, 64);
        rig.run_for(after);
        rig.pcie.function().results.get(&copy.id).copied()
    };
    assert_eq!(outcome(1, Span::micros(49)), None);
    assert_eq!(outcome(1, Span::micros(100)), Some(Err(DmaError::TimedOut)));
    assert_eq!(outcome(DeviceControl2::TIMEOUT_DISABLE.bits(), Span::secs(3600)), None);
}
