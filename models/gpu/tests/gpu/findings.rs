//! Who is blamed: the driver, the model, or a packet that was damaged on its way.

use egpusim_gpu::{Config, Fault, Model};
use egpusim_pcie::{Function as _, Harm, Reset};
use egpusim_sim::Span;
use egpusim_spec::host::BusAddr;
use egpusim_spec::nvidia::falcon;
use egpusim_spec::nvidia::fifo::USERD_GP_PUT;
use egpusim_spec::nvidia::mmu::{Entry, Location};
use egpusim_spec::nvidia::regs::*;
use egpusim_spec::nvidia::rpc::{Class, Function};
use zerocopy::IntoBytes;

use crate::rig::*;

const NONE: [&str; 0] = [];

type Story = fn(&mut Rig, &mut Channel);

fn findings_of(story: Story) -> Vec<&'static str> {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    story(&mut rig, &mut channel);
    rig.run_for(Span::millis(1));
    rig.take_findings()
}

#[test]
fn each_broken_rule_and_each_gap_in_the_model_has_its_name() {
    let stories: [(&str, Story); 12] = [
        ("unsupported", |rig, _| rig.set_register(0x4444, 1)),
        ("unsupported", |rig, _| drop(rig.call(0x42, vec![]))),
        ("unsupported", |rig, channel| rig.submit(channel, &[methods(0, 0x84, &[0])])),
        ("bad-access", |rig, _| rig.set_register(BOOT_0, 1)),
        ("bad-access", |rig, _| rig.write(REGISTER_BAR, DOORBELL, &[1])),
        ("bad-access", |rig, _| drop(rig.read(VRAM_BAR, 30 << 30, 4))),
        ("bad-boot", |rig, _| rig.run_falcon(falcon::SEC2)),
        ("bad-rpc", |rig, _| _ = rig.alloc_as(CLIENT, DEVICE, Class::Device as u32, &[])),
        ("bad-rpc", |rig, _| rig.send_raw(&[0x55; 200])),
        ("bad-doorbell", |rig, _| rig.set_register(DOORBELL, 77)),
        ("bad-command", |rig, channel| rig.submit(channel, &[vec![6 << 29]])),
        ("bad-command", |rig, channel| rig.submit(channel, &[copy(VRAM, 0xdead_0000, 8)])),
    ];
    for (index, (name, story)) in stories.into_iter().enumerate() {
        assert_eq!(findings_of(story), [name], "story {index}");
    }
}

#[test]
fn only_the_vga_registers_take_single_bytes() {
    assert_eq!(findings_of(|rig, _| rig.write(REGISTER_BAR, VGA_CRTC.start + 1, &[0x57])), NONE);
    assert_eq!(
        findings_of(|rig, _| rig.write(REGISTER_BAR, VGA_CRTC.end, &[0x57])),
        ["bad-access"]
    );
}

#[test]
fn a_falcon_that_is_started_during_its_reset_is_a_finding() {
    let mut rig = Rig::cold(&Config::preset(Model::Rtx3090));
    rig.set_register(falcon::GSP + falcon::ENGINE, 1);
    rig.set_register(falcon::GSP + falcon::CPUCTL, falcon::START);
    assert_eq!(rig.take_findings(), ["bad-boot"]);
}

#[test]
fn what_a_fault_causes_is_no_finding() {
    let stories: [Story; 6] = [
        |rig, _| rig.write_corrupt(REGISTER_BAR, DOORBELL, 77u32.as_bytes()),
        |rig, channel| {
            rig.write_corrupt(VRAM_BAR, channel.memory + USERD_GP_PUT, 1024u32.as_bytes());
            rig.set_register(DOORBELL, channel.token);
            rig.fault();
        },
        |rig, channel| {
            rig.set_fault(Fault::MmuFault, true);
            rig.submit(channel, &[release(HOST + DATA)]);
            rig.fault();
            rig.set_register(DOORBELL, channel.token);
        },
        |rig, channel| {
            rig.reset(Reset::Hot);
            rig.set_register(DOORBELL, channel.token);
        },
        |rig, _| {
            rig.gpu.harmed(Harm::FailedRead);
            rig.set_register(DOORBELL, u32::MAX);
        },
        |rig, _| {
            rig.gpu.harmed(Harm::CorruptRead { bar: VRAM_BAR, offset: DATA });
            rig.call(Function::Free as u32, vec![0; 16]).unwrap();
        },
    ];
    for (index, story) in stories.into_iter().enumerate() {
        assert_eq!(findings_of(story), NONE, "story {index}");
    }
}

#[test]
fn damage_excuses_nothing_that_it_did_not_touch() {
    let findings = findings_of(|rig, channel| {
        rig.gpu.harmed(Harm::FailedRead);
        rig.gpu.harmed(Harm::LostWrite { bar: VRAM_BAR, offset: DATA, len: 8 });
        rig.write_corrupt(VRAM_BAR, channel.memory + USERD_GP_PUT, 1024u32.as_bytes());
        // This writes GP_PUT again.
        rig.submit(channel, &[copy(VRAM, 0xdead_0000, 8)]);
        rig.fault();
        rig.reset(Reset::FunctionLevel);
        rig.set_register(DOORBELL, channel.token);
    });
    assert_eq!(findings, ["bad-command", "bad-doorbell"]);
}

#[test]
fn only_a_channel_that_uses_a_damaged_translation_is_misled() {
    let mut rig = Rig::booted();
    let (mut sound, mut unlucky) = (rig.channel(), rig.channel());
    let entry = Entry::Page { location: Location::Host(BusAddr(1 << 36)), read_only: false };
    rig.write_corrupt(VRAM_BAR, Rig::entry_of(HOST + (6 << 20)), entry.encode().as_bytes());
    rig.submit(&mut unlucky, &[copy(VRAM + DATA, HOST + (6 << 20), 64)]);
    rig.fault();
    assert_eq!(rig.misled, 1);
    rig.submit(&mut sound, &[copy(VRAM + DATA, HOST + DATA, 64), release(HOST + DATA)]);
    rig.wait(DATA).unwrap();
    assert_eq!(rig.misled, 1);
}

#[test]
fn a_lost_invalidation_excuses_the_stale_pages_only() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    let (kept, moved) = (HOST + DATA, HOST + (6 << 20));
    rig.submit(&mut channel, &[release(moved), release(kept)]);
    rig.wait(DATA).unwrap();
    rig.map(moved, Location::Host(BusAddr(4 << 20)));
    rig.gpu.harmed(Harm::LostWrite { bar: REGISTER_BAR, offset: MMU_INVALIDATE, len: 4 });
    for (address, misled) in [(kept, 0), (moved, 1)] {
        rig.submit(&mut channel, &[release(address)]);
        rig.run_for(Span::micros(20));
        assert_eq!(rig.misled, misled);
    }
}
