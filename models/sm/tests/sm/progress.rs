//! Threads, blocks and kernels that wait for each other and for the host.

use egpusim_sm::{Executor, HostRequest, Launch, Status};
use egpusim_spec::program::DriverConstants;

use crate::rig::{EXECUTORS, Rig, launch, module, run};

const OWN_WORD: &str = "mad.wide.u32 %d0, %t, 4, %a;";
const SPIN: &str = "spin: ld.volatile.u32 %r0, [%a]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;";

#[test]
fn two_seconds_of_spinning_take_few_slices() {
    for body in ["spin: bra spin;", "spin: red.add.u32 [%a+4], 1; bar.sync 0; bra spin;", SPIN] {
        for executor in EXECUTORS {
            let mut rig = Rig::default();
            let flag = rig.upload(&[0; 8]);
            let mut grid = rig.start(&module("", body), launch(executor, 4, 64, &[flag, 0]));
            for _ in 0..300 {
                assert_eq!(rig.step(&mut grid).status, Status::Running);
            }
            assert!(rig.now_ps > 2_000_000_000_000, "{body}: {} ps", rig.now_ps);
        }
    }
}

#[test]
fn a_kernel_waits_for_a_flag_that_the_host_or_another_kernel_sets() {
    for on_host in [false, true] {
        let mut rig = Rig::default();
        let flag = if on_host { rig.pin(&[0; 8]) } else { rig.upload(&[0; 8]) };
        let launch = launch(Executor::Jit, 1, 32, &[flag, 0]);
        let waiter = module("", &format!("{SPIN} st.u32 [%a+4], %r0;"));
        let mut waiter = rig.start(&waiter, launch.clone());
        for _ in 0..20 {
            assert_ne!(rig.step(&mut waiter).status, Status::Finished);
        }
        rig.run(&module("", "st.volatile.u32 [%a], 7;"), launch).unwrap();
        rig.finish(waiter).unwrap();
        assert_eq!(rig.words(flag, 2), [7, 7]);
    }
}

#[test]
fn a_wait_on_the_clock_lasts_about_as_long_as_it_asks() {
    let body = "mov.u64 %d0, %globaltimer; spin: mov.u64 %d1, %globaltimer; sub.u64 %d2, %d1, %d0;
        setp.lt.u64 %p0, %d2, 5000000; @%p0 bra spin;";
    let mut rig = Rig::default();
    let profile = rig.run(&module("", body), launch(Executor::Auto, 1, 1, &[0, 0])).unwrap();
    let microseconds = profile.duration_ps / 1_000_000;
    assert!((5000..6000).contains(&microseconds), "{microseconds}");
}

#[test]
fn a_warp_that_reads_host_memory_parks_behind_one_coalesced_request() {
    let mut rig = Rig::default();
    let buffer = rig.pin(&[1; 128]);
    let body = format!("{OWN_WORD} ld.u32 %r0, [%d0]; add.u32 %r0, %r0, %r0; st.u32 [%d0], %r0;");
    let text = module("", &body);
    let mut grid = rig.start(&text, launch(Executor::Jit, 1, 32, &[buffer, 0]));
    let first = rig.step(&mut grid);
    assert_eq!(first.status, Status::WaitingForHost);
    assert!(matches!(
        first.host_requests[..],
        [HostRequest::Read { bus_address: 0, bytes: 128, .. }]
    ));
    let second = rig.step(&mut grid);
    assert_eq!(second.host_requests, [HostRequest::Write { bus_address: 0, data: vec![2; 128] }]);
    assert_eq!(second.status, Status::Finished);
}

#[test]
fn atomics_on_host_memory_lose_no_update() {
    let mut rig = Rig::default();
    let counter = rig.pin(&[0; 4]);
    let text = module("", "atom.add.u32 %r0, [%a], 1; red.add.u32 [%a], 2;");
    rig.run(&text, launch(Executor::Jit, 9, 70, &[counter, 0])).unwrap();
    assert_eq!(rig.words(counter, 1), [3 * 9 * 70]);
}

#[test]
fn a_cooperative_grid_meets_at_the_barrier_that_its_launch_supplies() {
    let body = "red.add.u32 [%a], 1; bar.sync 0; setp.ne.u32 %p0, %t, 0; @%p0 bra wait;
        mov.u32 %r1, %envreg1; mov.u32 %r2, %envreg2; mov.b64 %d1, {%r2, %r1}; red.release.gpu.add.u32 [%d1+4], 1;
        spin: ld.acquire.gpu.u32 %r3, [%d1+4]; setp.lt.u32 %p1, %r3, %nctaid.x; @%p1 bra spin;
        wait: bar.sync 0; ld.u32 %r4, [%a]; red.add.u32 [%a+4], %r4;";
    for executor in EXECUTORS {
        let mut rig = Rig::default();
        let (buffer, workspace) = (rig.upload(&[0; 8]), rig.upload(&[0; 8]));
        let constants =
            DriverConstants { grid_sync_address: workspace.into(), ..DriverConstants::default() };
        let launch = Launch { constants, ..launch(executor, 200, 64, &[buffer, 0]) };
        rig.run(&module("", body), launch).unwrap();
        assert_eq!(rig.words(buffer, 2), [12800, 12800 * 12800]);
    }
}

#[test]
fn a_later_warp_feeds_an_earlier_one_through_a_named_barrier() {
    let body = format!(
        "{OWN_WORD} setp.lt.u32 %p0, %t, 32; @%p0 bra consume; setp.ge.u32 %p1, %t, 64; @%p1 bra idle;
        st.shared.u32 [cell], 5; bar.arrive 3, 64; idle: bar.sync 0; ret;
        consume: bar.sync 3, 64; ld.shared.u32 %r0, [cell]; st.u32 [%d0], %r0; bar.sync 0;"
    );
    assert_eq!(run(&[&module(".shared .b32 cell;", &body)], 1, 96, 32).unwrap(), [5; 32]);
}

#[test]
fn threads_wait_at_an_mbarrier_until_all_have_arrived() {
    let body = format!(
        "{OWN_WORD} setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [gate], 80; bar.sync 0;
        red.shared.add.u32 [count], 1; mbarrier.arrive.shared.b64 %d1, [gate];
        wait: mbarrier.test_wait.shared.b64 %p1, [gate], %d1; @!%p1 bra wait;
        ld.shared.u32 %r0, [count]; st.u32 [%d0], %r0;"
    );
    let text = module(".shared .b64 gate; .shared .b32 count;", &body);
    assert_eq!(run(&[&text], 1, 80, 80).unwrap(), [80; 80]);
}

#[test]
fn lanes_meet_at_different_copies_of_a_shuffle() {
    let body = format!(
        "{OWN_WORD} and.b32 %r0, %t, 1; sides: .branchtargets even, odd; brx.idx %r0, sides;
        even: add.u32 %r1, %t, 100; shfl.sync.bfly.b32 %r3, %r1, 1, 31, -1; bra done;
        odd: add.u32 %r2, %t, 200; shfl.sync.bfly.b32 %r3, %r2, 1, 31, -1;
        done: st.u32 [%d0], %r3;"
    );
    assert_eq!(run(&[&module("", &body)], 1, 4, 4).unwrap(), [201, 100, 203, 102]);
}

#[test]
fn results_slices_and_time_do_not_depend_on_the_executor_or_on_host_threads() {
    let body = "mad.lo.u32 %r0, %ctaid.x, 64, %t; mad.wide.u32 %d0, %r0, 4, %a; rem.u32 %r1, %r0, 997; mov.u32 %r2, 1;
        again: mad.lo.u32 %r2, %r2, 3, %r0; sub.s32 %r1, %r1, 3; setp.gt.s32 %p0, %r1, 0; @%p0 bra again;
        st.u32 [%d0], %r2;";
    let outcome = |executor, host_threads| {
        let mut rig = Rig::default();
        let buffer = rig.upload(&[0; 4 * 64 * 600]);
        let launch = Launch { host_threads, ..launch(executor, 600, 64, &[buffer, 0]) };
        let mut grid = rig.start(&module("", body), launch);
        let mut slices = vec![rig.step(&mut grid)];
        while slices[slices.len() - 1].status == Status::Running {
            slices.push(rig.step(&mut grid));
        }
        (slices, rig.words(buffer, 64 * 600))
    };
    let reference = outcome(Executor::Interpreter, 1);
    assert!(
        reference.0.iter().any(|slice| slice.instructions > 300_000),
        "no slice was worth sharing out"
    );
    assert!(outcome(Executor::Auto, 3) == reference && outcome(Executor::Jit, 2) == reference);
}

#[test]
fn a_diverged_loop_that_outlasts_many_turns_still_counts_right() {
    let body = format!(
        "{OWN_WORD} mul.lo.u32 %r1, %t, 1000; mov.u32 %r2, 0; mov.u32 %r3, 0;
        again: add.u32 %r2, %r2, 1; add.u32 %r3, %r3, 2; setp.le.u32 %p0, %r2, %r1; @%p0 bra again;
        st.u32 [%d0], %r3;"
    );
    let expected: Vec<u32> = (0..32).map(|lane| 2 * (1000 * lane + 1)).collect();
    assert_eq!(run(&[&module("", &body)], 3, 32, 32).unwrap(), expected);
}

#[test]
fn a_warp_that_waits_for_global_memory_does_not_overtake_the_others() {
    // One barrier a round is too few: warp 0 writes the next round's value while others may read.
    let body = "mad.wide.u32 %d0, %t, 4, %a; setp.eq.u32 %p0, %t, 0; mov.u32 %r0, 1;
        again: ld.global.u32 %r1, [%d0]; @%p0 st.shared.u32 [cell], %r0; bar.sync 0;
        ld.shared.u32 %r2, [cell]; mad.lo.u32 %r1, %r1, 10, %r2; st.global.u32 [%d0], %r1;
        add.u32 %r0, %r0, 1; setp.le.u32 %p1, %r0, 4; @%p1 bra again;";
    let words = run(&[&module(".shared .b32 cell;", body)], 1, 96, 96).unwrap();
    assert_eq!(words, [1234; 96]);
}
