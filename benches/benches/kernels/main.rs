//! Eighteen kernels on the PTX engine, with its timing model on, beside PoCL and plain C loops.
//!
//! It needs `nvcc` on the path, a C compiler and PoCL. One-thread figures are CPU time, and
//! all-thread figures wall time. The closing table compares each contender's best sample.

mod contenders;

use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use contenders::{Contender, Peer, Simulator, Tools};

/// The size of the input, and of the output.
const BYTES: usize = 16 << 20;

struct Case {
    name: &'static str,
    n: u32,
    grid: [u32; 2],
    block: [u32; 2],
}

const CASES: [Case; 18] = [
    Case { name: "saxpy", n: 1 << 21, grid: [1 << 13, 1], block: [256, 1] },
    Case { name: "naive_matmul", n: 512, grid: [32, 32], block: [16, 16] },
    Case { name: "tiled_matmul", n: 512, grid: [32, 32], block: [16, 16] },
    Case { name: "reduction", n: 1 << 22, grid: [1 << 14, 1], block: [256, 1] },
    Case { name: "stencil", n: 2048, grid: [64, 256], block: [32, 8] },
    Case { name: "softmax", n: 1024, grid: [4096, 1], block: [64, 1] },
    Case { name: "mandelbrot", n: 1024, grid: [64, 64], block: [16, 16] },
    Case { name: "histogram", n: 1 << 22, grid: [1 << 14, 1], block: [256, 1] },
    Case { name: "blur", n: 2048, grid: [64, 256], block: [32, 8] },
    Case { name: "recursion", n: 10, grid: [128, 1], block: [128, 1] },
    Case { name: "virtual_calls", n: 12, grid: [1024, 1], block: [256, 1] },
    Case { name: "local_sort", n: 24, grid: [512, 1], block: [128, 1] },
    Case { name: "packed", n: 1 << 14, grid: [1024, 1], block: [256, 1] },
    Case { name: "gather", n: 1 << 16, grid: [512, 1], block: [256, 1] },
    Case { name: "tensor_cores", n: 512, grid: [16, 16], block: [32, 1] },
    Case { name: "layer_norm", n: 1024, grid: [4096, 1], block: [32, 1] },
    Case { name: "strided_gelu", n: 960, grid: [1800, 1], block: [128, 1] },
    Case { name: "quantised_matvec", n: 48, grid: [8192, 1], block: [32, 1] },
];

/// OpenCL forbids it, and PoCL crashes on it.
const BEYOND_OPENCL: &str = "recursion";

/// Compilers fuse and order floating-point operations differently, and a few points of the
/// Mandelbrot set amplify that, so results must agree closely nearly everywhere.
fn assert_agrees(name: &str, got: &[u8], want: &[u8]) {
    let floats = |bytes| <[u8]>::as_chunks(bytes).0.iter().map(|&word| f32::from_le_bytes(word));
    let written = floats(want).filter(|&value| value != 0.0).count();
    let close = |(got, want): &(f32, f32)| (got - want).abs() <= 1e-4 * want.abs();
    let wrong = floats(got).zip(floats(want)).filter(|pair| !close(pair)).count();
    assert!(wrong < written.div_ceil(200), "{name}: {wrong} of {written} results differ from C's");
}

/// The best time of one run in seconds, unless criterion's filter left it out.
fn measure(
    criterion: &mut Criterion,
    name: &str,
    threads: usize,
    contender: &mut dyn Contender,
) -> Option<f64> {
    let mut best: Option<f64> = None;
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).bench_function(threads.to_string(), |bencher| {
        bencher.iter_custom(|runs| {
            let [wall, cpu] = contender.time(runs);
            let time = if threads == 1 { cpu } else { wall };
            best = Some(best.unwrap_or(f64::MAX).min(time.as_secs_f64() / runs as f64));
            time
        });
    });
    best
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(400))
        .configure_from_args();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (tools, mut rng) = (Tools::build(), Xoshiro256PlusPlus::seed_from_u64(1));
    let input: Vec<u8> = (0..BYTES / 4).flat_map(|_| rng.random::<f32>().to_le_bytes()).collect();
    let mut rows = Vec::new();
    for case in &CASES {
        let (mut c, expected) = Peer::start(&tools, case, &input, None);
        let mut time = |who: &str, threads, contender: &mut dyn Contender, output: &[u8]| {
            let name = format!("{}/{who}", case.name);
            assert_agrees(&name, output, &expected);
            measure(&mut criterion, &name, threads, contender)
        };
        let c = time("c", 1, &mut c, &expected);
        let [(ours, pocl), (ours_on_all, pocl_on_all)] = [1, cores.max(2)].map(|threads| {
            let (mut simulator, output) = Simulator::start(&tools, case, &input, threads);
            let ours = time("egpusim", threads, &mut simulator, &output);
            if case.name == BEYOND_OPENCL {
                return (ours, None);
            }
            let (mut pocl, output) = Peer::start(&tools, case, &input, Some(threads));
            (ours, time("pocl", threads, &mut pocl, &output))
        });
        let ratio = |theirs: Option<f64>, ours: Option<f64>| Some(theirs? / ours?);
        let ratios = [
            ratio(c, ours),
            ratio(pocl, ours),
            ratio(pocl_on_all, ours_on_all),
            ratio(ours, ours_on_all),
        ];
        rows.push((case.name, ratios));
    }
    report(&rows, cores.max(2));
}

fn report(rows: &[(&str, [Option<f64>; 4])], threads: usize) {
    let mean = |column: usize| {
        let logs =
            Vec::from_iter(rows.iter().filter_map(|(_, ratios)| ratios[column].map(f64::ln)));
        (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
    };
    let all = format!("PoCL, {threads}");
    println!("{:<18}{:>10}{:>10}{all:>10}{:>14}", "our speed over", "C", "PoCL, 1", "our own, 1");
    for (name, ratios) in rows.iter().chain(&[("geometric mean", [0, 1, 2, 3].map(mean))]) {
        let [c, one, all, own] =
            ratios.map(|ratio| ratio.map_or("-".into(), |ratio| format!("{ratio:.2}")));
        println!("{name:<18}{c:>10}{one:>10}{all:>10}{own:>14}");
    }
}
