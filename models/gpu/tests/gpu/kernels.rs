//! PTX kernels, from their QMD on.

use egpusim_gpu::Fault;
use egpusim_gpu::records::KERNEL_CRASH;
use egpusim_sim::Span;
use egpusim_spec::nvidia::control::{Command, MmuFaults};
use egpusim_spec::nvidia::fault::FaultKind;
use egpusim_spec::nvidia::method::compute;
use egpusim_spec::nvidia::qmd::{Qmd, Release, ReleaseSize};
use egpusim_spec::nvidia::regs::{VRAM_BAR, VRAM_UTILIZATION};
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
        .reg .u64 %a; .reg .u32 %i, %v, %n; .reg .pred %p; {body} ret; }}\0"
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
fn a_kernel_that_mostly_waits_for_host_memory_is_bound_by_the_link() {
    let chase = "ld.param.u64 %a, [words]; mov.u32 %n, 0;
        again: ld.u32 %v, [%a]; add.u64 %a, %a, 128; add.u32 %n, %n, 1;
        setp.lt.u32 %p, %n, 100; @%p bra again;";
    for (memory, bound) in [(VRAM, "work latency"), (HOST, "work link")] {
        let mut rig = Rig::booted();
        let mut channel = rig.channel();
        launch(&mut rig, &mut channel, chase, memory + WORDS);
        rig.wait(FLAG).unwrap();
        assert_eq!(rig.sentences(egpusim_gpu::records::KERNEL), [bound]);
    }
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
    assert_eq!(rig.sentences(KERNEL_CRASH), [text]);
    assert!(rig.take_findings().is_empty());
    let reply = rig.control(DEVICE, Command::ReadMmuFaults, &[0; size_of::<MmuFaults>()]).unwrap();
    assert_eq!(MmuFaults::read_from_bytes(&reply).unwrap().faults[0].address.get(), 0xdead_0000);
}

#[test]
fn an_mmu_that_breaks_stops_a_running_kernel() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    launch(&mut rig, &mut channel, SPIN, VRAM + WORDS);
    rig.run_for(Span::micros(20));
    rig.set_fault(Fault::MmuFault, true);
    assert_eq!(rig.fault().1.address(), VRAM + WORDS);
    assert!(rig.sentences(KERNEL_CRASH).is_empty());
}

#[test]
fn a_program_that_is_not_ptx_is_a_fault() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    launch(&mut rig, &mut channel, "\u{7f}ELF", 0);
    assert_eq!(rig.fault().0, FaultKind::BadProgram);
    assert_eq!(rig.sentences(KERNEL_CRASH).len(), 1);
}

#[test]
fn a_crash_on_damaged_data_is_not_the_programs_unless_that_was_repaired() {
    let follow = "ld.param.u64 %a, [words]; ld.global.u64 %a, [%a]; st.global.u32 [%a], 1;";
    for is_repaired in [false, true] {
        let mut rig = Rig::booted();
        let mut channel = rig.channel();
        rig.write_corrupt(VRAM_BAR, WORDS, 0u64.as_bytes());
        if is_repaired {
            rig.submit(&mut channel, &[copy(VRAM + WORDS, HOST + WORDS, 8)]);
        }
        launch(&mut rig, &mut channel, follow, VRAM + WORDS);
        assert_eq!(rig.fault().0, FaultKind::Unmapped);
        assert_eq!(rig.sentences(KERNEL_CRASH).len(), usize::from(is_repaired));
    }
}

/// Runs each step 20 times in a kernel of its own, all at once, and gives the first host word.
fn race(steps: &[&str]) -> u32 {
    let mut rig = Rig::booted();
    let channels: Vec<_> = steps.iter().map(|_| rig.channel()).collect();
    for (mut channel, step) in channels.into_iter().zip(steps) {
        let body = format!(
            "ld.param.u64 %a, [words]; mov.u32 %n, 0;
            round: {step} add.u32 %n, %n, 1; setp.lt.u32 %p, %n, 20; @%p bra round;"
        );
        launch(&mut rig, &mut channel, &body, HOST + WORDS);
        rig.run_for(Span::nanos(300));
    }
    rig.run_until(Span::secs(60), |bench| bench.is_quiet()).unwrap();
    rig.host_word(WORDS)
}

#[test]
fn atomics_on_host_memory_are_exact_across_kernels() {
    let add = "atom.global.add.u32 %v, [%a], 1;";
    let reduce = "red.global.add.u32 [%a], 1;";
    let increment = "atom.global.inc.u32 %v, [%a], 100000;";
    assert_eq!(race(&[add, reduce, increment]), 3 * 64 * 20);
}

#[test]
fn an_atomic_on_host_memory_loses_no_store_to_its_word() {
    // Each thread stores the round's number, which no `add` may take back.
    let store = "st.volatile.global.u8 [%a+3], %n; ld.volatile.global.u32 %v, [%a];";
    assert_eq!(race(&["red.global.add.u32 [%a], 1;", store]), 19 << 24 | (64 * 20));
}

#[test]
fn a_lock_in_either_memory_guards_host_memory_across_kernels() {
    for lock in [HOST + WORDS + 256, VRAM + WORDS] {
        let guarded = format!(
            "mov.u32 %i, %tid.x; and.b32 %i, %i, 31; setp.ne.u32 %p, %i, 0; @%p ret;
            wait: atom.global.cas.b32 %v, [{lock}], 0, 1; setp.ne.u32 %p, %v, 0; @%p bra wait;
            ld.volatile.global.u32 %v, [%a]; add.u32 %v, %v, 1;
            st.volatile.global.u32 [%a+512], %v; st.volatile.global.u32 [%a], %v;
            membar.gl; st.volatile.global.u32 [{lock}], 0;"
        );
        assert_eq!(race(&[&guarded, &guarded]), 2 * 2 * 20, "{lock:#x}");
    }
}

#[test]
fn vram_utilization_follows_its_traffic() {
    let percent = |commands: &[Vec<u32>]| {
        let mut rig = Rig::booted();
        let mut channel = rig.channel();
        rig.submit(&mut channel, commands);
        rig.run_for(Span::millis(200));
        rig.register(VRAM_UTILIZATION)
    };
    assert_eq!(percent(&[burn(Span::secs(1))]), 0);
    // These move 0.4 GB, which at 1 TB/s is a quarter of a per cent of the period.
    assert_eq!(percent(&vec![copy(VRAM + DATA, VRAM + 4 * DATA, 2 << 20); 100]), 1);

    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    launch(&mut rig, &mut channel, ADD_INDEX, VRAM + WORDS);
    rig.run_for(Span::millis(200));
    assert_eq!(rig.register(VRAM_UTILIZATION), 1, "a kernel's traffic counts too");
}

#[test]
fn a_paced_kernel_lasts_as_long_as_the_host_is_said_to_have_taken() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.gpu.set_paced(true);
    launch(&mut rig, &mut channel, ADD_INDEX, VRAM + WORDS);
    rig.run_until(Span::secs(1), |bench| bench.trace.take_pause()).unwrap();
    rig.gpu.charge_host_time(Span::millis(30));
    assert!((Span::millis(30)..Span::millis(31)).contains(&rig.wait(FLAG).unwrap()));
}

#[test]
fn an_idle_gpu_can_be_forked_and_both_run_on_alike_and_apart() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    launch(&mut rig, &mut channel, ADD_INDEX, VRAM + 4 * DATA);
    rig.run_for(Span::micros(1));
    assert!(rig.fork().is_none());
    rig.wait(FLAG).unwrap();
    rig.run_for(Span::micros(5));
    let mut fork = rig.fork().unwrap();
    let mut digests = Vec::new();
    for rig in [&mut rig, &mut fork] {
        digests.push(rig.trace.digest());
        rig.channel();
        launch(rig, &mut channel.clone(), ADD_INDEX, VRAM + 4 * DATA);
        rig.run_for(Span::micros(100));
        assert_eq!(rig.read(VRAM_BAR, 4 * DATA, 12), [0u32, 2, 4].as_bytes());
        digests.push(rig.trace.digest());
    }
    assert_ne!(digests[0], digests[1]);
    assert_eq!(digests[..2], digests[2..]);
}
