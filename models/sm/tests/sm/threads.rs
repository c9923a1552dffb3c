//! Kernels with reductions and asserts use every host thread, and nothing shows how many there were.

use std::collections::BTreeSet;
use std::sync::Mutex;

use egpusim_ptx::Program;
use egpusim_sm::{
    Access, Chip, Executor, FaultKind, Grid, Launch, Location, Mmu, MmuFault, Page, Region, Status,
};
use egpusim_spec::program::{DeviceMessage, DriverConstants, MESSAGES_HEADER_BYTES};

use crate::rig::{CLOCKS, Rig, launch, module};

const BLOCKS: u32 = 3000;
const WORDS: usize = 4096;
const ASSERT: &str = ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);";
/// Leaves the block's index in `%r0`, and something random in `%r1`.
const WORK: &str = "mov.u32 %r0, %ctaid.x; mad.lo.u32 %r1, %r0, 64, %t; mov.u32 %r2, 60;
    again: mad.lo.u32 %r1, %r1, 1664525, 1013904223; sub.u32 %r2, %r2, 1; setp.ne.u32 %p0, %r2, 0; @%p0 bra again;";

/// What the interpreter on one thread and compiled code on several agree on.
fn same_on_any_threads<T: PartialEq + std::fmt::Debug>(run: impl Fn(Executor, usize) -> T) -> T {
    let reference = run(Executor::Interpreter, 1);
    for threads in [1, 2, 5] {
        assert_eq!(run(Executor::Jit, threads), reference, "{threads} threads");
    }
    reference
}

/// `%a` is in VRAM and `%b` on the host. Gives their words.
fn words_after(body: &str) -> [Vec<u32>; 2] {
    let (words, _) = same_on_any_threads(|executor, host_threads| {
        let mut rig = Rig::default();
        let buffers = [rig.upload(&[0; 4 * WORDS]), rig.pin(&[0; 4 * WORDS])];
        let launch = Launch { host_threads, ..launch(executor, BLOCKS, 64, &buffers) };
        let profile = rig.run(&module("", &format!("{WORK} {body}")), launch).unwrap();
        (buffers.map(|buffer| rig.words(buffer, WORDS)), profile)
    });
    words
}

#[test]
fn floating_point_sums_and_mixed_reductions_are_made_in_the_order_of_the_grid() {
    let [words, _] = words_after(
        "cvt.rn.f32.s32 %r3, %r1; shr.u32 %r4, %r1, 27; mad.wide.u32 %d0, %r4, 4, %a; red.global.add.f32 [%d0], %r3;
        red.global.add.u32 [%a+1024], 1; red.global.xor.b32 [%a+1028], %r1; red.global.add.u32 [%a+1028], %r1;",
    );
    assert_eq!(words[256], 64 * BLOCKS);
}

#[test]
fn a_block_reads_back_what_its_own_reductions_have_made() {
    // Only late blocks do, so that the grid is on several threads by then.
    let [words, _] = words_after(
        "mad.wide.u32 %d0, %r0, 4, %a; red.global.add.u32 [%d0], 1; bar.sync 0;
        setp.lt.u32 %p0, %r0, 2500; setp.ne.or.u32 %p0, %t, 0, %p0; @%p0 ret;
        ld.global.u32 %r3, [%d0]; add.u32 %r3, %r3, 1000; st.global.u32 [%d0], %r3;",
    );
    assert_eq!((&words[..2500], &words[2500..3000]), (&[64; 2500][..], &[1064; 500][..]));
}

#[test]
fn reductions_that_come_to_host_memory_late_lose_no_update() {
    let [_, host] = words_after(
        "setp.lt.u32 %p0, %r0, 2900; selp.b64 %d0, %a, %b, %p0; red.global.add.u32 [%d0], 1;",
    );
    assert_eq!(host[0], 6400);
}

#[test]
fn only_the_first_block_that_fails_an_assertion_says_so() {
    let body = format!(
        "{WORK} setp.lt.u32 %p0, %r0, 2000; setp.ne.or.u32 %p0, %t, 3, %p0; @%p0 ret; call __assertfail, (%a, %a, 17, %a, 1);"
    );
    let (fault, messages) = same_on_any_threads(|executor, host_threads| {
        let mut rig = Rig::default();
        let (text, buffer) = (rig.upload(b"x\0"), rig.upload(&[0; 4096]));
        let constants = DriverConstants {
            messages_address: buffer.into(),
            messages_bytes: 4096.into(),
            ..DriverConstants::default()
        };
        let launch = Launch { host_threads, constants, ..launch(executor, BLOCKS, 64, &[text, 0]) };
        let fault = rig.run(&module(ASSERT, &body), launch).unwrap_err();
        let used = rig.words(buffer, 1)[0] as usize;
        (fault, DeviceMessage::decode_all(rig.bytes(buffer + MESSAGES_HEADER_BYTES, used)))
    });
    assert_eq!((fault.kind, fault.block), (FaultKind::Assert, [2000, 0, 0]));
    assert!(
        matches!(messages[..], [DeviceMessage::Assert { block: [2000, 0, 0], .. }]),
        "{messages:?}"
    );
}

/// Each host thread has its own TLB, so each that runs a block comes here.
struct Visitors<'a>(&'a Mutex<BTreeSet<String>>);

impl Mmu for Visitors<'_> {
    fn translate(&mut self, vram: Region, _: u64, _: Access) -> Result<Page, MmuFault> {
        self.0.lock().unwrap().insert(format!("{:?}", std::thread::current().id()));
        Ok(Page { base: 0, bytes: vram.size(), location: Location::Vram { offset: 0 } })
    }
}

#[test]
fn a_kernel_with_a_reduction_and_an_assert_comes_to_use_a_second_thread() {
    let body = format!(
        "{WORK} red.global.add.f32 [%a], 1.0; setp.ne.u64 %p0, %b, 0; @%p0 call __assertfail, (%a, %a, 17, %a, 1);"
    );
    let program = Program::load(&module(ASSERT, &body)).unwrap();
    let launch = Launch { host_threads: 2, ..launch(Executor::Jit, 1 << 21, 64, &[0, 0]) };
    let (mut grid, visitors) =
        (Grid::new(&program, launch, &Chip::H100).unwrap(), Mutex::default());
    let mut vram = vec![0; 4096];
    while visitors.lock().as_deref().map(BTreeSet::len).unwrap() < 2 {
        assert_eq!(
            grid.run(&mut vram, &mut Visitors(&visitors), CLOCKS, 0).status,
            Status::Running
        );
    }
}
