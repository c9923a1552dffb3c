//! Resets, retraining and hot-plug.

use egpusim_pcie::{DmaError, Reset};
use egpusim_sim::Span;
use egpusim_spec::pcie::aer::Uncorrectable;
use egpusim_spec::pcie::express::{self, DeviceControl, LinkControl, LinkStatus, SlotControl};
use egpusim_spec::pcie::{bridge, header};
use egpusim_spec::port::HostEvent;

use crate::rig::*;

#[test]
fn a_function_reset_stops_dma_and_loses_the_configuration() {
    let mut rig = Rig::new();
    let copy = rig.start(true, 0, 1024 * KIB);
    rig.set_16(
        GPU,
        GPU.express + express::DEVICE_CONTROL,
        DeviceControl::FUNCTION_LEVEL_RESET.bits(),
    );
    assert_eq!(rig.get(GPU, header::VENDOR_ID) as u16, header::VENDOR_NOT_READY);
    rig.run_for(Span::millis(10));
    assert_eq!((rig.get(GPU, header::VENDOR_ID) as u16, rig.get(GPU, header::bar(0))), (0x10de, 0));
    assert_eq!(rig.pcie.function().resets, [Reset::FunctionLevel]);
    assert!(rig.arrived(&copy).len() < 100 * KIB && rig.pcie.function().results.is_empty());
    assert_eq!(rig.uncorrectable(GPU), Uncorrectable::empty());
}

#[test]
fn error_logs_outlive_a_hot_reset_but_not_a_fundamental_one() {
    let mut rig = Rig::new();
    rig.read(BAR0 + (16 << 20), 4);
    for (register, bit, kept) in [
        (
            bridge::CONTROL,
            bridge::Control::SECONDARY_BUS_RESET.bits(),
            Uncorrectable::UNSUPPORTED_REQUEST,
        ),
        (SLOT.express + express::LINK_CONTROL, LinkControl::DISABLE.bits(), Uncorrectable::empty()),
    ] {
        rig.set_16(SLOT, register, bit);
        assert_eq!(rig.get(GPU, header::VENDOR_ID), u32::MAX);
        rig.set_16(SLOT, register, 0);
        rig.run_for(Span::millis(20));
        assert_eq!(rig.uncorrectable(GPU), kept);
    }
    assert_eq!(rig.pcie.function().resets, [Reset::Hot, Reset::Fundamental]);
    assert_eq!(rig.uncorrectable(SLOT), Uncorrectable::empty(), "software asked for it");
}

#[test]
fn retraining_to_a_slower_speed_loses_no_packet() {
    let mut rig = Rig::new();
    let copy = rig.start(false, 0, 256 * KIB);
    rig.set_16(SLOT, SLOT.express + express::LINK_CONTROL_2, 1);
    rig.set_16(SLOT, SLOT.express + express::LINK_CONTROL, LinkControl::RETRAIN.bits());
    assert_eq!(rig.finish(&copy), Ok(pattern(256 * KIB)));
    let status =
        LinkStatus::from_bits_retain(rig.get(GPU, GPU.express + express::LINK_STATUS) as u16);
    assert_eq!((status.generation(), status.width()), (1, 4));
    assert!(rig.rate(false, 256 * KIB) < 1.0);
}

#[test]
fn pulling_the_card_interrupts_and_reads_then_fail_at_once() {
    let mut rig = Rig::new();
    rig.set_16(ROOT, ROOT.express + express::SLOT_STATUS, u16::MAX);
    rig.set_16(ROOT, ROOT.express + express::SLOT_CONTROL, SlotControl::all().bits());
    rig.start(true, 0, 1024 * KIB);
    rig.run_for(Span::micros(50));
    rig.pcie.set_attached(rig.now, false);
    let start = rig.now;
    assert_eq!(rig.read(BAR0, 4), [0xff; 4]);
    assert!(rig.now - start < Span::micros(1));
    rig.run_for(Span::micros(10));
    assert_eq!(rig.events, [HostEvent::Interrupt(0)]);
    assert_eq!(rig.pcie.function().resets, [Reset::Fundamental]);
}

#[test]
fn a_device_that_leaves_the_bus_is_a_surprise_and_is_reset_when_it_returns() {
    let mut rig = Rig::new();
    let copy = rig.start(true, 0, 1024 * KIB);
    rig.run_for(Span::micros(50));
    rig.pcie.change_function(rig.now, |engine| engine.is_off_bus = true);
    assert_eq!(rig.finish(&copy), Err(DmaError::Disabled));
    assert_eq!(rig.uncorrectable(SLOT), Uncorrectable::SURPRISE_DOWN);
    assert_eq!(rig.pcie.function().resets, []);
    rig.pcie.change_function(rig.now, |engine| engine.is_off_bus = false);
    rig.run_for(Span::millis(20));
    assert_eq!(rig.get(GPU, header::VENDOR_ID) as u16, 0x10de);
    assert_eq!(rig.pcie.function().resets, [Reset::Hot]);
}
