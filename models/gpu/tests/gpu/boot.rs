//! Start-up, RPCs and resets.

use egpusim_gpu::{Config, Model};
use egpusim_pcie::Reset;
use egpusim_sim::{Level, Span};
use egpusim_spec::nvidia::control::{Command, Properties};
use egpusim_spec::nvidia::regs::*;
use egpusim_spec::nvidia::rpc::{Class, Function, Status};
use egpusim_spec::nvidia::text_of;
use strum::VariantArray;
use zerocopy::FromBytes;

use crate::rig::*;

#[test]
fn every_preset_boots_names_itself_and_then_schedules_nothing() {
    for &model in Model::VARIANTS {
        let config = Config::preset(model);
        let mut rig = Rig::booted_with(&config);
        let reply = rig.control(DEVICE, Command::GetProperties, &[0; size_of::<Properties>()]);
        let name = text_of(&Properties::read_from_bytes(&reply.unwrap()).unwrap().name);
        assert!(name.replace(' ', "").to_lowercase().contains(&model.to_string()), "{name}");
        assert_eq!(u64::from(rig.register(VRAM_MIB)) << 20, config.vram_bytes());
        assert_eq!(rig.register(BOOT_42) >> 12 & 0xff, rig.register(BOOT_0) & 0xff);
        assert!(config.parameters().iter().all(|figure| figure.range.contains(&figure.value)));
        rig.run_for(Span::micros(5));
        assert!(rig.is_quiet() && rig.said(Level::Unmodelled).is_empty());
    }
}

#[test]
fn the_booter_fails_unless_fwsec_has_run() {
    let mut rig = Rig::cold(&Config::preset(Model::Rtx3090));
    assert_ne!(rig.start_gsp(), 0);
    assert_eq!(rig.await_message(Function::InitDone), None);
}

#[test]
fn a_reset_loses_the_boot_the_channels_and_vram() {
    let mut rig = Rig::booted();
    rig.channel();
    rig.write(VRAM_BAR, DATA, &[7; 8]);
    assert_ne!(rig.register(WPR2_HIGH), 0);
    rig.reset(Reset::FunctionLevel);
    assert_eq!((rig.register(WPR2_HIGH), rig.register(BOOT_PROGRESS)), (0, 0));
    assert_eq!((rig.vram_word(DATA), rig.gpu.probe(rig.now).live_channels), (0, 0));
    rig.run_for(Span::millis(5));
    assert_eq!(rig.register(BOOT_PROGRESS), BOOT_COMPLETE);
}

#[test]
fn messages_of_several_elements_wrap_round_both_rings() {
    let mut rig = Rig::booted();
    let parameters: Vec<u8> = (0..9000).map(|index| index as u8).collect();
    for _ in 0..50 {
        assert_eq!(rig.control(DEVICE, Command::FlushBus, &parameters).unwrap(), parameters);
    }
}

#[test]
fn wrong_allocations_are_refused_with_their_cause() {
    let mut rig = Rig::booted();
    assert_eq!(rig.alloc_as(CLIENT, DEVICE, Class::Device as u32, &[]), Status::DuplicateHandle);
    assert_eq!(rig.alloc_as(77, 78, Class::VaSpace as u32, &[]), Status::InvalidHandle);
    assert_eq!(rig.alloc_as(DEVICE, 78, Class::Copy as u32, &[]), Status::InvalidParent);
    assert_eq!(rig.alloc_as(DEVICE, 78, Class::Channel as u32, &[]), Status::InvalidParameters);
}

#[test]
fn unknown_registers_rpcs_and_classes_are_named_in_findings() {
    let mut rig = Rig::booted();
    assert_eq!(rig.register(0x4444) >> 16, 0xbadf);
    assert_eq!(rig.call(0x999, vec![]).unwrap().result, Status::NotSupported as u32);
    assert_eq!(rig.alloc_as(DEVICE, 78, 0xc9b0, &[]), Status::InvalidClass);
    let findings = rig.said(Level::Unmodelled).join("\n");
    assert!(["0x4444", "0x999", "0xc9b0"].iter().all(|name| findings.contains(name)), "{findings}");
}

#[test]
fn a_damaged_command_stops_the_gsp() {
    let mut rig = Rig::booted();
    rig.send_raw(&[0x55; 200]);
    assert_eq!(rig.call(Function::Free as u32, vec![]), None);
    assert!(rig.said(Level::Notable)[0].starts_with("the GSP stops"));
}

#[test]
fn the_pramin_window_reaches_the_top_of_vram() {
    let mut rig = Rig::booted();
    rig.set_register(BAR0_WINDOW, (20u64 << 30 >> 16) as u32);
    rig.set_register(PRAMIN.start + 8, 42);
    assert_eq!(rig.vram_word((20 << 30) + 8), 42);
}
