//! Calls whose lanes go separate ways.

use egpusim_sm::{FaultKind, Status};

use crate::rig::{Rig, agreed, launch, module, run};

const FIBONACCI: &str = ".func (.reg .b32 %r) fibonacci(.reg .b32 %n) { .reg .b32 %m, %a, %b; .reg .pred %p;
    mov.u32 %r, %n; setp.lt.u32 %p, %n, 2; @%p ret;
    sub.u32 %m, %n, 1; call (%a), fibonacci, (%m); sub.u32 %m, %n, 2; call (%b), fibonacci, (%m); add.u32 %r, %a, %b; }";
const STORE: &str = "mad.wide.u32 %d0, %t, 4, %a; st.u32 [%d0], %r0;";

#[test]
fn lanes_recurse_to_their_own_depths_over_many_turns() {
    let body = format!("rem.u32 %r1, %t, 19; call (%r0), fibonacci, (%r1); {STORE}");
    let numbers = Vec::from_iter(
        std::iter::successors(Some((0, 1)), |&(a, b)| Some((b, a + b))).map(|pair| pair.0).take(19),
    );
    assert_eq!(
        run(&[&module(FIBONACCI, &body)], 2, 40, 40).unwrap(),
        Vec::from_iter((0..40).map(|thread| numbers[thread % 19]))
    );
}

#[test]
fn a_recursion_ten_thousand_deep_fits_and_an_endless_one_overflows() {
    let count = ".func (.reg .b32 %r) count(.reg .b32 %n) { .reg .pred %p; mov.u32 %r, 0; setp.eq.u32 %p, %n, 0; @%p ret;
        sub.u32 %n, %n, 1; call (%r), count, (%n); add.u32 %r, %r, 1; }";
    let from = |depth: i32| {
        run(&[&module(count, &format!("call (%r0), count, ({depth}); {STORE}"))], 1, 1, 1)
    };
    assert_eq!(from(10_000).unwrap(), [10_000]);
    assert_eq!(from(-1).unwrap_err().kind, FaultKind::StackOverflow);
}

#[test]
fn an_endless_recursion_overflows_one_block_before_the_others_are_deep() {
    let text = module(".func f() { call f; ret; }", "call f;");
    let retired = |blocks| {
        agreed(|executor| {
            let mut rig = Rig::default();
            let mut grid = rig.start(&text, launch(executor, blocks, 32, &[0, 0]));
            while rig.step(&mut grid).status == Status::Running {}
            grid.profile().instructions
        })
    };
    assert!(retired(64) < 5 * retired(1));
}

#[test]
fn a_lane_that_has_won_a_lock_returns_while_the_others_spin_in_the_callee() {
    let functions = ".shared .b32 mutex;
        .func lock() { .reg .b32 %old; .reg .pred %p; again: atom.shared.cas.b32 %old, [mutex], 0, 1; setp.ne.u32 %p, %old, 0; @%p bra again; }
        .func unlock() { .reg .b32 %old; atom.shared.exch.b32 %old, [mutex], 0; }";
    let body = "call lock; ld.volatile.u32 %r0, [%a]; add.u32 %r0, %r0, 1; st.volatile.u32 [%a], %r0; call unlock;";
    assert_eq!(run(&[&module(functions, body)], 1, 64, 1).unwrap(), [64]);
}

#[test]
fn lanes_meet_at_a_shuffle_and_a_barrier_in_two_calls_of_one_function() {
    let swap = ".func (.reg .b32 %r) swap(.reg .b32 %x) { bar.sync 0; shfl.sync.bfly.b32 %r, %x, 1, 31, -1; }";
    let body = format!(
        "and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; add.u32 %r2, %t, 100;
        @%p0 call (%r0), swap, (%t); @!%p0 call (%r0), swap, (%r2); {STORE}"
    );
    assert_eq!(run(&[&module(swap, &body)], 1, 4, 4).unwrap(), [101, 0, 103, 2]);
}
