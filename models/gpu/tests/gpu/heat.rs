//! Power, clocks, the fan and the card's own protections.

use egpusim_gpu::Fault;
use egpusim_pcie::{Function, Reset};
use egpusim_sim::Span;
use egpusim_spec::nvidia::control::Command;
use egpusim_spec::nvidia::regs::{INTERRUPT_ENABLE, Interrupts};
use egpusim_spec::nvidia::sensors::{Alarms, Throttle};
use zerocopy::IntoBytes;

use crate::bench::Bench;
use crate::rig::*;

fn burning() -> Rig {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.set_register(INTERRUPT_ENABLE, Interrupts::ALARM.bits());
    rig.submit(&mut channel, &[burn(Span::secs(3600))]);
    rig
}

fn celsius(bench: &Bench) -> f64 {
    bench.gpu.probe(bench.now).celsius
}

#[test]
fn the_fan_holds_a_loaded_card_at_83() {
    let mut rig = burning();
    rig.run_for(Span::secs(120));
    let sensors = rig.sensors();
    assert_eq!((sensors.millicelsius.get(), sensors.milliwatts.get()), (83_000, 450_000));
    assert_eq!((sensors.clock_mhz.get(), sensors.utilization_percent.get()), (2520, 100));
    assert!((50..90).contains(&sensors.fan_percent.get()));
}

#[test]
fn with_a_dead_fan_a_loaded_card_slows_at_95_and_is_off_from_98_until_cool_and_reset() {
    let mut rig = burning();
    rig.set_fault(Fault::FanFailure, true);
    let to_90 = rig.run_until(Span::secs(60), |bench| celsius(bench) > 90.0).unwrap();
    assert!(to_90 > Span::secs(30), "{to_90}");

    let to_95 = rig.run_until(Span::secs(60), |bench| bench.interrupts == 1).unwrap();
    assert!(to_95 > Span::secs(3) && (celsius(&rig) - 95.0).abs() < 0.01);
    assert_eq!(rig.sensors().throttle.get(), Throttle::THERMAL_SLOWDOWN.bits());

    rig.run_until(Span::secs(60), |bench| !bench.gpu.is_on_bus()).unwrap();
    assert!((celsius(&rig) - 98.0).abs() < 0.01);
    rig.reset(Reset::Fundamental);
    assert!(!rig.gpu.is_on_bus());
    rig.run_until(Span::secs(600), |bench| bench.gpu.is_on_bus()).unwrap();
    assert!(celsius(&rig) < 90.0);
}

#[test]
fn an_idle_card_with_a_dead_fan_stays_cool_and_schedules_nothing() {
    let mut rig = Rig::booted();
    rig.set_fault(Fault::FanFailure, true);
    rig.run_for(Span::micros(5));
    assert!(rig.is_quiet());
    rig.run_for(Span::secs(86_400));
    assert!((60.0..70.0).contains(&celsius(&rig)));
    assert_eq!(rig.sensors().clock_mhz.get(), 210);
}

#[test]
fn a_die_that_was_held_hot_cools_when_let_go() {
    let mut rig = Rig::booted();
    rig.set_fault(Fault::HeldAt(92.0), true);
    rig.run_for(Span::secs(10));
    assert_eq!(rig.sensors().celsius(), 92.0);
    rig.set_fault(Fault::HeldAt(92.0), false);
    rig.run_for(Span::secs(10));
    assert!((70.0..83.0).contains(&celsius(&rig)));
}

#[test]
fn a_lower_clock_slows_work_and_a_power_limit_caps_power() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.control(DEVICE, Command::SetLimits, [1260u32, 0, 0, 0].as_bytes()).unwrap();
    rig.submit(&mut channel, &[burn(Span::secs(1)), release(HOST + DATA), burn(Span::secs(1))]);
    assert_eq!(rig.wait(DATA).unwrap().as_nanos() / 1_000_000, 2000);

    rig.control(DEVICE, Command::SetLimits, [0u32, 0, 300_000, 0].as_bytes()).unwrap();
    let sensors = rig.sensors();
    assert_eq!(
        (sensors.milliwatts.get(), sensors.throttle.get()),
        (300_000, Throttle::POWER_CAP.bits())
    );
    assert_eq!(rig.control(DEVICE, Command::SetLimits, [0u32, 0, 601_000, 0].as_bytes()), None);
}

#[test]
fn a_weak_supply_brakes_the_card_and_a_very_weak_one_takes_it_off_the_bus() {
    let mut rig = burning();
    rig.set_fault(Fault::Supply(200.0), true);
    rig.run_for(Span::secs(1));
    let sensors = rig.sensors();
    assert_eq!((sensors.milliwatts.get(), sensors.alarms.get()), (200_000, Alarms::SUPPLY.bits()));
    assert_eq!(rig.interrupts, 1);

    rig.set_fault(Fault::Supply(60.0), true);
    assert_eq!(rig.run_until(Span::secs(1), |bench| !bench.gpu.is_on_bus()), Some(Span::millis(5)));
}
