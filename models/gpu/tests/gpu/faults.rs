//! What a driver sees when work or the hardware goes wrong.

use egpusim_gpu::Fault;
use egpusim_sim::{Level, Span};
use egpusim_spec::host::BusAddr;
use egpusim_spec::nvidia::fault::FaultKind;
use egpusim_spec::nvidia::mmu::Location;
use egpusim_spec::nvidia::regs::VRAM_CLAIMED_PAGES;
use egpusim_spec::nvidia::rpc::Function;
use egpusim_spec::nvidia::sensors::Engine;

use crate::rig::*;

#[test]
fn a_fault_kills_the_channels_of_its_own_address_space_only() {
    let mut rig = Rig::booted();
    let space = rig.space();
    let (mut culprit, mut sibling) = (rig.channel_in(space), rig.channel_in(space));
    let mut stranger = rig.channel();
    rig.submit(&mut sibling, &[burn(Span::millis(1)), release(HOST + DATA)]);
    rig.submit(&mut stranger, &[burn(Span::millis(1)), release(HOST + DATA + 4)]);
    rig.submit(&mut culprit, &[copy(VRAM + (8 << 20) - 4, VRAM, 8)]);
    let (kind, fault, _) = rig.fault();
    assert_eq!((kind, fault.xid.get()), (FaultKind::Unmapped, 31));
    assert_eq!((fault.channel.get(), fault.address()), (culprit.token, VRAM + (8 << 20)));
    assert!(rig.wait(DATA + 4).is_some());
    assert_eq!(rig.wait(DATA), None);
}

#[test]
fn an_unknown_method_is_a_finding_and_a_fault() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.submit(&mut channel, &[methods(4, 0x900, &[0])]);
    assert_eq!(rig.fault().0, FaultKind::BadCommand);
    assert_eq!(rig.said(Level::Unmodelled), ["copy method 0x900"]);
}

#[test]
fn a_read_that_the_host_refuses_is_a_bus_fault() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.map(HOST + (6 << 20), Location::Host(BusAddr(1 << 40)));
    rig.submit(&mut channel, &[copy(VRAM + DATA, HOST + (6 << 20), 64)]);
    let (kind, fault, _) = rig.fault();
    assert_eq!((kind, fault.engine.get()), (FaultKind::Bus, 1), "GRAPHICS");
}

#[test]
fn a_hung_engine_is_busy_and_its_progress_stands_still() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.submit(&mut channel, &[burn(Span::secs(10))]);
    let moves = |rig: &mut Rig| {
        let before = rig.sensors().progress;
        rig.run_for(Span::millis(100));
        assert!(rig.sensors().is_busy(Engine::Compute));
        rig.sensors().progress != before
    };
    assert!(moves(&mut rig));
    rig.set_fault(Fault::Hang, true);
    assert!(!moves(&mut rig) && rig.gpu.has_fired(Fault::Hang));
}

#[test]
fn a_hang_fires_an_idle_card_only_when_it_gets_work() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.set_fault(Fault::Hang, true);
    rig.run_for(Span::secs(1));
    assert!(!rig.gpu.has_fired(Fault::Hang));
    rig.submit(&mut channel, &[release(HOST + DATA)]);
    assert_eq!(rig.wait(DATA), None);
    assert!(rig.gpu.has_fired(Fault::Hang) && rig.sensors().is_busy(Engine::Front));
}

#[test]
fn a_silent_gsp_answers_nothing_while_channels_go_on() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.set_fault(Fault::GspTimeout, true);
    assert_eq!(rig.call(Function::Free as u32, vec![]), None);
    rig.submit(&mut channel, &[release(HOST + DATA)]);
    assert!(rig.wait(DATA).is_some() && rig.gpu.has_fired(Fault::GspTimeout));
}

#[test]
fn a_broken_mmu_and_bad_vram_fail_sound_work() {
    for (fault, xid) in [(Fault::MmuFault, 31), (Fault::EccError, 48)] {
        let mut rig = Rig::booted();
        let mut channel = rig.channel();
        rig.set_fault(fault, true);
        rig.submit(&mut channel, &[release(HOST + DATA)]);
        assert_eq!(rig.fault().1.xid.get(), xid);
        assert!(rig.gpu.has_fired(fault) && rig.host_word(DATA) == 0);
    }
}

#[test]
fn a_tenant_takes_only_what_the_driver_has_not_claimed() {
    let mut rig = Rig::booted();
    rig.set_register(VRAM_CLAIMED_PAGES, 1 << 18);
    rig.set_fault(Fault::Tenant { leave_bytes: 4 << 20 }, true);
    assert_eq!(rig.sensors().tenant_bytes.get(), (24564 - 1024 - 4) << 20);
}
