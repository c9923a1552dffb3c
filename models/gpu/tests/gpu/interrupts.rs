//! The interrupt tree, and what raises its vectors.

use egpusim_sim::Span;
use egpusim_spec::nvidia::engine::{COPY0, GSP_VECTOR, HostEngine};
use egpusim_spec::nvidia::falcon::{GSP, INTR_RETRIGGER, IRQSCLR, IRQSTAT, SWGEN0};
use egpusim_spec::nvidia::method::host::NON_STALL_INTERRUPT;
use egpusim_spec::nvidia::regs::*;

use crate::rig::*;

fn set(rig: &mut Rig, leaves: u64, vector: u32) {
    rig.set_register(leaves + 4 * u64::from(vector / 32), 1 << (vector % 32));
}

fn is_pending(rig: &mut Rig, vector: u32) -> bool {
    rig.register(INTERRUPT_STATUS + 4 * u64::from(vector / 32)) >> (vector % 32) & 1 != 0
}

#[test]
fn an_msi_is_sent_when_a_subtree_becomes_pending_enabled_and_armed() {
    let mut rig = Rig::booted();
    rig.set_register(INTERRUPT_TRIGGER, 129);
    assert_eq!((is_pending(&mut rig, 129), rig.register(INTERRUPT_TOP)), (true, 0));
    set(&mut rig, INTERRUPT_ENABLE, 129);
    assert_eq!((rig.register(INTERRUPT_TOP), rig.interrupts), (1 << 2, 0));
    rig.set_register(INTERRUPT_ARM, 0xf);
    rig.set_register(INTERRUPT_TRIGGER, 129);
    assert_eq!(rig.interrupts, 1);

    // A handler that leaves the vector pending is called again when it rearms.
    rig.set_register(INTERRUPT_DISARM, 0xf);
    rig.set_register(INTERRUPT_ARM, 0xf);
    assert_eq!(rig.interrupts, 2);
    set(&mut rig, INTERRUPT_STATUS, 129);
    rig.set_register(INTERRUPT_TRIGGER, 129);
    assert_eq!(rig.interrupts, 3);
}

#[test]
fn a_channel_raises_the_vector_of_its_own_engine() {
    let mut rig = Rig::booted();
    let space = rig.space();
    let mut channel = rig.channel_with(space, |it| it.engine_type.set(COPY0 + 3));
    rig.submit(&mut channel, &[methods(0, NON_STALL_INTERRUPT, &[0])]);
    rig.run_for(Span::micros(20));
    let vector = |index| HostEngine::of_type(COPY0 + index).unwrap().non_stall_vector();
    assert_eq!([2, 3].map(|index| is_pending(&mut rig, vector(index))), [false, true]);
}

#[test]
fn events_of_the_gsp_interrupt_through_its_falcon_and_replies_do_not() {
    let mut rig = Rig::booted();
    rig.set_register(GSP + IRQSCLR, SWGEN0);
    set(&mut rig, INTERRUPT_STATUS, GSP_VECTOR);
    set(&mut rig, INTERRUPT_ENABLE, GSP_VECTOR);
    rig.set_register(INTERRUPT_ARM, 0xf);
    let mut channel = rig.channel();
    assert_eq!(rig.interrupts, 0);

    rig.submit(&mut channel, &[release(0xdead_0000)]);
    rig.fault();
    assert_eq!((rig.interrupts, rig.register(GSP + IRQSTAT)), (1, SWGEN0));
    set(&mut rig, INTERRUPT_STATUS, GSP_VECTOR);
    rig.set_register(GSP + INTR_RETRIGGER, 1);
    assert_eq!(rig.interrupts, 2);
}
