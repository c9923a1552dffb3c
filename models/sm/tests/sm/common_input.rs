//! Blocks that overwrite what all of them read.

use egpusim_sm::Launch;

use crate::rig::{EXECUTORS, Rig, launch, module, run};

const INPUT_WORDS: usize = 64;
const BLOCKS: u32 = 3000;

/// Sums the input at `%a` into `%r0`, and points `%d1` at the block's word of `%b`.
const SUM: &str = "mov.u32 %r0, 0; mov.u32 %r1, 0;
    next: mad.wide.u32 %d0, %r1, 4, %a; ld.global.nc.u32 %r2, [%d0]; add.u32 %r0, %r0, %r2;
    add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 64; @%p0 bra next;
    mov.u32 %r3, %ctaid.x; mad.wide.u32 %d1, %r3, 4, %b;";

/// The output, which starts `input_at` words before an input of ones. Every executor and any number
/// of threads must agree on it, and on the time.
fn output(body: &str, input_at: usize) -> Vec<u32> {
    let run_on = |executor, host_threads| {
        let (mut rig, mut words) = (Rig::default(), vec![0_u32; BLOCKS as usize]);
        words[input_at..][..INPUT_WORDS].fill(1);
        let buffer = rig.upload(&Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes())));
        let launch = launch(executor, BLOCKS, 32, &[buffer + 4 * input_at as u64, buffer]);
        let profile = rig.run(&module("", body), Launch { host_threads, ..launch }).unwrap();
        (rig.words(buffer, BLOCKS as usize), profile)
    };
    let reference = run_on(EXECUTORS[0], 1);
    for &executor in &EXECUTORS[1..] {
        assert_eq!(reference, run_on(executor, 3));
    }
    reference.0
}

#[test]
fn every_block_reads_the_input_as_it_was_at_the_launch() {
    let body = format!("{SUM} add.u32 %r0, %r0, %r3; st.global.u32 [%d1], %r0;");
    let expected = Vec::from_iter((0..BLOCKS).map(|block| 64 + block));
    for input_at in [0, 2500] {
        assert_eq!(output(&body, input_at), expected, "the input is at word {input_at}");
    }
}

#[test]
fn a_block_still_sees_its_own_writes() {
    let again =
        "bar.sync 0; ld.global.u32 %r4, [%d1]; add.u32 %r4, %r4, 1; st.global.u32 [%d1], %r4;";
    let body = format!("{SUM} st.global.u32 [%d1], %r0; {again}");
    assert_eq!(output(&body, 1), [65; BLOCKS as usize]);
}

#[test]
fn of_two_blocks_that_store_one_word_one_wins_whole() {
    let body = "ld.global.u32 %r0, [%a]; mov.u32 %r1, %ctaid.x; setp.eq.u32 %p0, %r1, 5;
        setp.eq.or.u32 %p0, %r1, 1025, %p0; setp.eq.and.u32 %p0, %r0, 1, %p0; @%p0 st.global.u32 [%a], %r1;";
    assert!([5, 1025].contains(&output(body, 0)[0]));
}

#[test]
fn blocks_that_wait_for_each_other_see_each_others_stores() {
    for (load, fence) in [("ld.global.cg", ""), ("ld.global", "membar.gl;")] {
        let body = format!(
            "mov.u32 %r1, %ctaid.x; wait: {load}.u32 %r0, [%a]; {fence}
            setp.ne.u32 %p0, %r0, %r1; @%p0 bra wait; add.u32 %r1, %r1, 1; st.global.u32 [%a], %r1;"
        );
        assert_eq!(run(&[&module("", &body)], 4, 1, 1).unwrap(), [4]);
    }
}
