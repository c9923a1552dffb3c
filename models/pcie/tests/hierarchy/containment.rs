//! Downstream port containment on the root port.

use egpusim_pcie::{Damage, DmaError, Side};
use egpusim_sim::Span;
use egpusim_spec::pcie::aer::{self, Uncorrectable};
use egpusim_spec::pcie::dpc::{self, Control, Reason, Status};
use egpusim_spec::port::HostEvent;

use crate::rig::*;

const DPC: u16 = 0xa00;

fn armed(control: Control) -> Rig {
    let mut rig = Rig::new();
    rig.set_16(ROOT, DPC + dpc::CONTROL, (control | Control::INTERRUPT).bits());
    rig
}

/// The status and the source, once all has settled.
fn status(rig: &mut Rig) -> (u16, u16) {
    rig.run_for(Span::millis(50));
    let word = rig.get(ROOT, DPC + dpc::STATUS);
    (word as u16, (word >> 16) as u16)
}

fn triggered(reason: Reason) -> u16 {
    Status::all().bits() | reason as u16
}

#[test]
fn a_fatal_message_holds_the_link_down_until_software_releases_it() {
    let mut rig = armed(Control::ON_FATAL);
    rig.arm(Damage::Malform, Side::Lower, 1);
    rig.write(BAR0, &[0; 4]);
    assert_eq!(status(&mut rig), (triggered(Reason::FatalMessage), GPU.bdf.0));
    assert_eq!(rig.events, [HostEvent::Interrupt(0)]);
    assert_eq!(rig.get(ROOT, ROOT.aer + aer::ROOT_STATUS), 0, "AER does not hear of it");

    rig.set_16(ROOT, DPC + dpc::STATUS, Status::INTERRUPT.bits());
    rig.run_for(Span::secs(1));
    assert_eq!((rig.pcie.links_are_up(), rig.read(BAR0, 4)), (false, vec![0xff; 4]));
    assert_eq!(rig.uncorrectable(ROOT), Uncorrectable::empty(), "it is no surprise");

    rig.set_16(ROOT, DPC + dpc::STATUS, Status::TRIGGERED.bits());
    rig.run_for(Span::millis(50));
    assert!(rig.pcie.links_are_up());
    assert_eq!(rig.get(UPSTREAM, 0x18), 0, "all below has been reset");
}

#[test]
fn a_non_fatal_message_triggers_it_only_if_software_has_asked_for_that() {
    let cases =
        [(Control::ON_FATAL, 0), (Control::ON_NON_FATAL, triggered(Reason::NonFatalMessage))];
    for (control, expected) in cases {
        let mut rig = armed(control);
        rig.arm(Damage::Poison, Side::Lower, 1);
        rig.write(BAR0, &[0; 4]);
        assert_eq!((status(&mut rig).0, rig.pcie.links_are_up()), (expected, expected == 0));
    }
}

#[test]
fn the_ports_own_error_triggers_it_unless_it_is_masked() {
    let timeout = Uncorrectable::COMPLETION_TIMEOUT;
    for (mask, expected) in [(0, triggered(Reason::Uncorrectable)), (timeout.bits(), 0)] {
        let mut rig = armed(Control::ON_FATAL);
        rig.set(ROOT, ROOT.aer + aer::UNCORRECTABLE_MASK, mask);
        rig.arm(Damage::LoseCompletion, Side::Upper, 1);
        assert_eq!(rig.read(BAR0, 4), [0xff; 4]);
        assert_eq!((status(&mut rig).0, rig.uncorrectable(ROOT)), (expected, timeout));
    }
}

#[test]
fn software_can_trigger_it_while_it_is_enabled_and_that_stops_a_copy() {
    for bursts in [false, true] {
        let mut rig = Rig::with(egpusim_pcie::Settings { bursts, ..settings() });
        rig.set_16(ROOT, DPC + dpc::CONTROL, Control::SOFTWARE_TRIGGER.bits());
        assert_eq!(status(&mut rig), (0, 0));

        let copy = rig.start(false, 0, 4096 * KIB);
        rig.run_for(Span::micros(500));
        rig.set_16(
            ROOT,
            DPC + dpc::CONTROL,
            (Control::ON_FATAL | Control::SOFTWARE_TRIGGER).bits(),
        );
        let arrived = rig.pcie.totals().bytes_written;
        assert_eq!(status(&mut rig).0, Status::TRIGGERED.bits() | Reason::Software as u16);
        assert!(arrived > 0 && arrived == rig.pcie.totals().bytes_written && rig.events.is_empty());
        assert!(matches!(
            rig.pcie.function().results.get(&copy.id),
            None | Some(Err(DmaError::Disabled))
        ));
    }
}
