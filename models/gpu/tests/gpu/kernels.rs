//! PTX kernels, from their QMD on.

use egpusim_gpu::Ailment;
use egpusim_sim::Span;
use egpusim_spec::nvidia::control::{Command, MmuFaults};
use egpusim_spec::nvidia::fault::FaultKind;
use egpusim_spec::nvidia::method::compute;
use egpusim_spec::nvidia::qmd::{Qmd, Release, ReleaseSize};
use egpusim_spec::nvidia::regs::VRAM_BAR;
use egpusim_spec::nvidia::sensors::Engine;
use egpusim_spec::program::ARGUMENTS_OFFSET;
use zerocopy::{FromBytes, IntoBytes};

use crate::rig::*;

const FLAG: u64 = DATA;
const WORDS: u64 = DATA + 0x1000;

/// Each thread adds its index to its word.
const ADD_INDEX: &str = "
    ld.param.u64 %a, [words];
    mov.u32 %i, %tid.x;
    mad.wide.u32 %a, %i, 4, %a;
    ld.global.u32 %v, [%a];
    add.u32 %v, %v, %i;
    st.global.u32 [%a], %v;";
/// Waits for the first word to be set.
const SPIN: &str = "
    ld.param.u64 %a, [words];
again:
    ld.volatile.global.u32 %v, [%a];
    setp.eq.u32 %p, %v, 0;
    @%p bra again;";

/// Runs 64 threads of `body` on the words at `address`, then sets the flag.
fn launch(rig: &mut Rig, channel: &mut Channel, body: &str, address: u64) {
    let [qmd_at, constants, program] =
        [0xc000, 0xd000, 0xe000].map(|offset| channel.memory + offset);
    let text = format!(
        ".version 7.5\n.target sm_86\n.address_size 64\n.visible .entry work(.param .u64 words) {{
        .reg .u64 %a; .reg .u32 %i, %v; .reg .pred %p; {body} ret; }}\0"
    );
    let qmd = Qmd {
        grid: [1; 3],
        block: [64, 1, 1],
        program_address: VRAM + program,
        constants_address: VRAM + constants,
        releases: [
            Some(Release { address: HOST + FLAG, payload: 1, size: ReleaseSize::OneWord }),
            None,
        ],
        ..Qmd::default()
    };
    rig.write(VRAM_BAR, program, text.as_bytes());
    rig.write(VRAM_BAR, constants + ARGUMENTS_OFFSET as u64, address.as_bytes());
    rig.write(VRAM_BAR, qmd_at, &qmd.encode());
    let pointer = methods(1, compute::SEND_PCAS_A, &[((VRAM + qmd_at) >> 8) as u32]);
    rig.submit(
        channel,
        &[pointer, methods(1, compute::SEND_SIGNALING_PCAS2_B, &[compute::SCHEDULE])],
    );
}

#[test]
fn a_kernel_works_on_vram() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.write(VRAM_BAR, WORDS, [100u32; 64].as_bytes());
    launch(&mut rig, &mut channel, ADD_INDEX, VRAM + WORDS);
    rig.wait(FLAG).unwrap();
    assert_eq!(rig.read(VRAM_BAR, WORDS, 256), Vec::from_iter(100u32..164).as_bytes());
}

#[test]
fn a_kernels_writes_to_host_memory_arrive_before_its_release() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.put_host(WORDS, [100u32; 64].as_bytes());
    launch(&mut rig, &mut channel, ADD_INDEX, HOST + WORDS);
    rig.wait(FLAG).unwrap();
    assert!(rig.host[WORDS as usize..].starts_with(Vec::from_iter(100u32..164).as_bytes()));
}

#[test]
fn a_spinning_kernel_makes_progress_and_lets_another_channel_free_it() {
    let mut rig = Rig::booted();
    let (mut spinner, mut helper) = (rig.channel(), rig.channel());
    launch(&mut rig, &mut spinner, SPIN, VRAM + WORDS);
    assert!(
        rig.run_until(Span::secs(1), |bench| bench.gpu.probe(bench.now).progress > 1000).is_some()
    );
    assert!(rig.sensors().is_busy(Engine::Compute) && rig.host_word(FLAG) == 0);
    rig.submit(&mut helper, &[burn(Span::micros(1)), release(VRAM + WORDS)]);
    assert!(rig.wait(FLAG).is_some());
}

#[test]
fn a_wild_access_names_the_kernel_and_reaches_the_debugger() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    launch(&mut rig, &mut channel, ADD_INDEX, 0xdead_0000);
    let (kind, fault, text) = rig.fault();
    assert_eq!((kind, fault.address()), (FaultKind::Unmapped, 0xdead_0000));
    assert!(text.contains("in work"), "{text}");
    let reply = rig.control(DEVICE, Command::ReadMmuFaults, &[0; size_of::<MmuFaults>()]).unwrap();
    assert_eq!(MmuFaults::read_from_bytes(&reply).unwrap().faults[0].address.get(), 0xdead_0000);
}

#[test]
fn an_mmu_that_breaks_stops_a_running_kernel() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    launch(&mut rig, &mut channel, SPIN, VRAM + WORDS);
    rig.run_for(Span::micros(20));
    rig.afflict(Ailment::MmuFault, true);
    assert_eq!(rig.fault().1.address(), VRAM + WORDS);
}

#[test]
fn a_program_that_is_not_ptx_is_a_fault() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    launch(&mut rig, &mut channel, "\u{7f}ELF", 0);
    assert_eq!(rig.fault().0, FaultKind::BadProgram);
}
