//! Kernel time: against a real H100, and against what should change it.

use egpusim_sm::calibration::{Bench, H100_CLOCKS, cases};
use egpusim_sm::{Bound, Chip, Clocks, Executor, Status};

use crate::rig::{Rig, agreed, launch, module};

const FLOATS: u32 = 1 << 20;

/// Four of an H100's SMs with their share of its memory system, which small grids can fill.
fn small_gpu() -> Bench {
    let mut bench = Bench::new(FLOATS);
    bench.chip = Chip {
        sm_count: 4,
        l2_bytes: 1 << 20,
        l2_bytes_per_clock: 104,
        dram_bytes_per_clock: 39,
        ..Chip::H100
    };
    bench
}

/// How many times longer the second launch takes than the first, and what bounds it.
fn slowdown(first: &str, second: &str) -> (f64, Bound) {
    let [first, second] = [first, second].map(|launch| small_gpu().run(launch));
    (second.duration_ps as f64 / first.duration_ps as f64, second.bound)
}

#[test]
fn small_launches_take_as_long_as_on_a_real_h100() {
    let small = [
        "saxpy 256 ",
        "fma_chain_f32 1 ",
        "naive_matmul 16x16 ",
        "tiled_matmul 16x16 ",
        "one_counter ",
        "chase 1 ",
        "barriers 1 ",
        "special 1 ",
        "count ",
        "histogram 4096 ",
        "hot_bin ",
        "bitonic 1 ",
        "lone_thread ",
    ];
    let mut bench = Bench::new(FLOATS);
    let errors: Vec<f64> = cases()
        .filter(|case| small.iter().any(|start| case.launch.starts_with(start)))
        .map(|case| {
            let error = (bench.predict_us(case).0 / case.measured_us - 1.0).abs();
            assert!(error < 0.25, "{} is off by {error:.2}", case.launch);
            error
        })
        .collect();
    assert_eq!(errors.len(), 15);
    assert!(errors.iter().sum::<f64>() / 15.0 < 0.15, "{errors:?}");
}

#[test]
fn all_executors_give_the_same_time() {
    for launch in [
        "collatz 24 128 y",
        "softmax 8 256 x y 512",
        "tiled_matmul 5x5 16x16 x y z 80",
        "segments 200 128 x y 32",
    ] {
        agreed(|executor| {
            let mut bench = small_gpu();
            bench.executor = executor;
            bench.run(launch)
        });
    }
}

#[test]
fn any_number_of_host_threads_gives_the_same_time() {
    let [one, three] = [1, 3].map(|threads| {
        let mut bench = small_gpu();
        bench.host_threads = threads;
        bench.run("segments 400 256 x y 128")
    });
    assert_eq!(one, three);
}

#[test]
fn idle_blocks_do_not_speed_up_a_busy_one() {
    let time = |blocks: u32| {
        let launch = format!("uneven {blocks} 1024 y 0 9999 10000 0");
        Bench::new(FLOATS).run(&launch).duration_ps as f64
    };
    let alone = time(1);
    for blocks in [16, 128, 1024] {
        assert!((0.99..1.1).contains(&(time(blocks) / alone)), "{blocks} blocks");
    }
}

#[test]
fn blocks_that_draw_their_work_from_a_counter_share_it() {
    let (times, _) = slowdown("job_queue 8 256 x y 2000", "job_queue 1 256 x y 2000");
    assert!(times > 4.0, "{times}");
}

#[test]
fn a_long_block_costs_more_at_the_end_of_a_grid_than_at_its_start() {
    let (times, _) =
        slowdown("uneven 128 256 y 0 999 8000 200", "uneven 128 256 y 127 999 8000 200");
    assert!(times > 1.2, "{times}");
}

#[test]
fn long_blocks_that_land_on_one_sm_share_it() {
    let (times, _) = slowdown("uneven 32 256 y 0 5 2000 0", "uneven 32 256 y 0 4 2000 0");
    assert!(times > 2.5, "{times}");
}

#[test]
fn one_hot_address_among_many_sets_the_pace() {
    let [even, hot] =
        [0, 50].map(|percent| Bench::new(FLOATS).run(&format!("hot_bin 512 256 z {percent}")));
    assert!(hot.duration_ps > 8 * even.duration_ps);
    assert_eq!(hot.bound, Bound::Atomics);
}

#[test]
fn sums_of_neighbouring_rows_queue_in_the_same_part_of_l2() {
    let body = "mov.u32 %r0, %ctaid.x; ld.u32 %r1, [%a]; mul.lo.u32 %r0, %r0, %r1; and.b32 %r0, %r0, 16383;
        mad.wide.u32 %d0, %r0, 4, %a; red.add.f32 [%d0 + 4], %t;";
    let [in_order, scattered] = [1u32, 7919].map(|step| {
        let mut rig = Rig::default();
        let buffer = rig.upload(&[&step.to_le_bytes()[..], &[0; 1 << 16]].concat());
        rig.run(&module("", body), launch(Executor::Auto, 16384, 256, &[buffer, 0])).unwrap()
    });
    assert!(in_order.duration_ps > 2 * scattered.duration_ps, "{in_order:?} {scattered:?}");
}

#[test]
fn blocks_hold_a_lock_one_after_another() {
    let (times, bound) = slowdown("locked 16 32 y", "locked 64 32 y");
    assert!(times > 3.0, "{times}");
    assert_eq!(bound, Bound::Atomics);
}

#[test]
fn stores_to_local_memory_go_through_to_l2() {
    let (times, bound) = slowdown("local_load_16 32 256 y 0 256", "local_store_16 32 256 y 0 256");
    assert!(times > 3.0, "{times}");
    assert_eq!(bound, Bound::L2);
}

#[test]
fn lanes_that_part_take_their_paths_in_turn() {
    assert!(slowdown("ways 1 32 y 0 200", "ways 1 32 y 3 200").0 > 4.0);
}

#[test]
fn a_load_passes_a_store_only_if_its_pointer_is_restricted() {
    assert!(slowdown("column_scan_restrict 1 256 x y 256", "column_scan 1 256 x y 256").0 > 2.5);
}

#[test]
fn a_kernel_finds_its_modules_tables() {
    assert!(small_gpu().run("integrate 1 32 y 2").instructions > 100);
}

#[test]
fn each_clock_slows_the_kernels_that_it_bounds() {
    let slowdown_at = |clocks, launch| {
        let mut throttled = small_gpu();
        throttled.clocks = clocks;
        throttled.run(launch).duration_ps as f64 / small_gpu().run(launch).duration_ps as f64
    };
    let slow_core = Clocks { core_mhz: H100_CLOCKS.core_mhz / 2, ..H100_CLOCKS };
    let slow_memory = Clocks { memory_mhz: H100_CLOCKS.memory_mhz / 2, ..H100_CLOCKS };
    let (arithmetic, copy) = ("horner 32 256 y 512", "copy 512 256 x y");
    assert!(slowdown_at(slow_core, arithmetic) > 1.9);
    assert!(slowdown_at(slow_memory, arithmetic) < 1.05);
    assert!(slowdown_at(slow_memory, copy) > 1.8);
    assert!(slowdown_at(slow_core, copy) < 1.45);
}

#[test]
fn one_block_too_many_takes_a_second_round() {
    assert!(slowdown("horner 1 1024 y 512", "horner 4 1024 y 512").0 < 1.05);
    assert!(slowdown("horner 4 1024 y 512", "horner 5 1024 y 512").0 > 1.7);
}

#[test]
fn more_warps_hide_latency() {
    let (times, bound) = slowdown("special 1 32 x y 512", "special 1 256 x y 512");
    assert!(times < 1.2, "{times}");
    assert_eq!(bound, Bound::Latency);
}

#[test]
fn bank_conflicts_serialise_loads() {
    let (times, bound) = slowdown("banks 32 256 y 1 256", "banks 32 256 y 8 256");
    assert!((6.0..8.5).contains(&times), "{times}");
    assert_eq!(bound, Bound::BankConflicts);
    let padded = "transpose_padded 16x16 32x8 x y 512";
    assert!(slowdown(padded, "transpose_tiled 16x16 32x8 x y 512").0 > 1.4);
}

#[test]
fn strided_reads_waste_bandwidth() {
    let (times, bound) = slowdown("strided_read 512 256 x y 1", "strided_read 512 256 x y 8");
    assert!(times > 3.0, "{times}");
    assert_eq!(bound, Bound::Dram);
}

#[test]
fn atomics_queue_for_one_address() {
    let (times, bound) = slowdown("add_spread 256 256 x z 65535", "add_spread 256 256 x z 0");
    assert!(times > 8.0, "{times}");
    assert_eq!(bound, Bound::Atomics);
}

#[test]
fn data_stays_in_l2_until_other_data_pushes_it_out() {
    let (mut bench, read) = (small_gpu(), "sweep 32 256 x z 32768");
    let (cold, warm) = (bench.run(read), bench.run(read));
    assert_eq!((cold.bound, warm.bound), (Bound::Dram, Bound::L2));
    assert!(warm.duration_ps < cold.duration_ps * 2 / 3);
    bench.run("fill 1024 256 y");
    assert!(bench.run(read).duration_ps > cold.duration_ps * 99 / 100);
}

#[test]
fn double_precision_is_slow_on_a_card_with_few_such_lanes() {
    let (mut geforce, launch) = (small_gpu(), "fma_chain_f64 32 256 y 128");
    geforce.chip.fp64_lanes = 2;
    let profile = geforce.run(launch);
    assert_eq!(profile.bound, Bound::Fp64);
    assert!(profile.duration_ps > 15 * small_gpu().run(launch).duration_ps);
}

#[test]
fn a_repeat_takes_the_time_of_a_run_and_touches_nothing() {
    let body = "mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 64, %t; mad.wide.u32 %d0, %r0, 4, %a;
        ld.u32 %r1, [%d0]; add.u32 %r1, %r1, 1; st.u32 [%d0], %r1;";
    let (mut rig, text) = (Rig::default(), module("", body));
    let buffer = rig.upload(&vec![0; 1 << 20]);
    let launch = launch(Executor::Auto, 4096, 64, &[buffer, 0]);
    let mut first = rig.start(&text, launch.clone());
    first.record();
    while rig.step(&mut first).status == Status::Running {}
    let mut second = rig.start(&text, launch);
    second.repeat(first.take_recording().unwrap().into());
    assert_eq!(rig.finish(second).unwrap(), first.profile());
    assert_eq!(rig.words(buffer, 1 << 18), vec![1; 1 << 18]);
}

#[test]
fn a_kernel_that_could_hear_from_another_stream_leaves_no_recording() {
    for (body, is_recorded) in [
        ("ld.volatile.u32 %r0, [%a];", false),
        ("atom.add.u32 %r0, [%a], 0; st.u32 [%a + 4], %r0;", false),
        ("ld.global.cg.u32 %r0, [%a];", false),
        ("atom.add.u32 %r0, [%a], 0;", true),
    ] {
        let mut rig = Rig::default();
        let buffer = rig.upload(&[0; 8]);
        let mut grid = rig.start(&module("", body), launch(Executor::Auto, 1, 1, &[buffer, 0]));
        grid.record();
        while rig.step(&mut grid).status == Status::Running {}
        assert_eq!(grid.take_recording().is_some(), is_recorded, "{body}");
    }
}
