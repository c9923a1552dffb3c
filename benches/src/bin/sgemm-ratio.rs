//! `cublasSgemm` and the wait for it, against faer's `matmul` called directly. Both are timed in the
//! process's CPU time, so threads favour neither. Exits with 1 if the target is missed.
#![allow(unsafe_code, reason = "it calls the C interfaces, as a program would")]

use std::process::ExitCode;
use std::ptr::null_mut;

use cpu_time::ProcessTime;
use egpusim_cuda_library as _;
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

const ORDER: usize = 2048;
const BYTES: usize = ORDER * ORDER * size_of::<f32>();
const ROUNDS: usize = 7;
const LEAST_RATIO: f64 = 0.8;
/// `cudaMemcpyDefault`.
const EITHER_WAY: i32 = 4;

type Pointer = *mut f32;

unsafe extern "C" {
    safe fn cudaMalloc(pointer: &mut Pointer, bytes: usize) -> i32;
    safe fn cudaDeviceSynchronize() -> i32;
    safe fn cublasCreate_v2(handle: &mut usize) -> i32;
    #[rustfmt::skip]
    safe fn cublasSgemm_v2(
        handle: usize,
        transa: i32,
        transb: i32,
        m: i32,
        n: i32,
        k: i32,
        alpha: &f32,
        a: Pointer,
        lda: i32,
        b: Pointer,
        ldb: i32,
        beta: &f32,
        c: Pointer,
        ldc: i32,
    ) -> i32;
    fn cudaMemcpy(to: Pointer, from: *const f32, bytes: usize, kind: i32) -> i32;
}

fn gflops(work: impl FnOnce()) -> f64 {
    let start = ProcessTime::now();
    work();
    2.0 * (ORDER as f64).powi(3) / start.elapsed().as_secs_f64() / 1e9
}

fn main() -> ExitCode {
    // Small whole numbers, so that the two products are equal to the bit.
    let input: Vec<f32> = (0..ORDER * ORDER).map(|index| (index % 7) as f32 - 3.0).collect();
    let (mut direct, mut simulated) = (vec![0.0; input.len()], vec![0.0; input.len()]);
    let (mut handle, mut a, mut c, n) = (0, null_mut(), null_mut(), ORDER as i32);
    assert_eq!(
        [cublasCreate_v2(&mut handle), cudaMalloc(&mut a, BYTES), cudaMalloc(&mut c, BYTES)],
        [0; 3]
    );
    // SAFETY: `input` has that many bytes.
    assert_eq!(unsafe { cudaMemcpy(a, input.as_ptr(), BYTES, EITHER_WAY) }, 0);

    let (mut ours, mut theirs) = (0f64, 0f64);
    for _ in 0..ROUNDS {
        ours = ours.max(gflops(|| {
            let status = cublasSgemm_v2(handle, 0, 0, n, n, n, &1.0, a, n, a, n, &0.0, c, n);
            assert_eq!([status, cudaDeviceSynchronize()], [0; 2]);
        }));
        let a = MatRef::from_column_major_slice(&input, ORDER, ORDER);
        let c = MatMut::from_column_major_slice_mut(&mut direct, ORDER, ORDER);
        theirs = theirs.max(gflops(|| matmul(c, Accum::Replace, a, a, 1.0, Par::Seq)));
    }
    // SAFETY: `simulated` has that many bytes.
    assert_eq!(unsafe { cudaMemcpy(simulated.as_mut_ptr(), c, BYTES, EITHER_WAY) }, 0);
    assert!(simulated == direct, "the products differ");

    let ratio = ours / theirs;
    println!(
        "sgemm of order {ORDER}: {ours:.1} GFLOP a CPU second, faer {theirs:.1}, ratio {ratio:.2}"
    );
    ExitCode::from(u8::from(ratio < LEAST_RATIO))
}
