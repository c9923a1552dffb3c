//! Matrix products and their epilogues.

use std::borrow::Cow;

use egpusim_sim::threads;
use egpusim_spec::routines::Type;
use egpusim_spec::routines::blas::{Activation, Gemm, Matrix};
use ndarray::{ArrayView2, ArrayViewMut2, Axis, ShapeBuilder};
use num_complex::Complex64;
use num_traits::{Float, Zero};

use super::operand::{Dense, Element, Lines, Shape, check_batch};
use crate::exp::exp_of;
use crate::real::rectified;
use crate::{Memory, Product, Real, Result, Unit, Work};

/// A result is made in panels of at most this many columns, the same on any number of threads.
const PANEL_COLUMNS: usize = 512;
/// Each panel repacks `a`, which is not worth it for fewer.
const LEAST_SPLIT_COLUMNS: usize = 128;
/// The operands and results of a group of small products.
const GROUP_ELEMENTS: usize = 1 << 21;
/// Fewer multiply-adds than this are over before a thread has woken.
const LEAST_FOR_THREADS: usize = 1 << 22;
/// So many elements, widened from 16 bits, stay in a core's cache.
const SLAB_ELEMENTS: usize = 1 << 16;

pub fn multiply<E: Element>(gemm: &Gemm, memory: &Memory) -> Result<Work> {
    let [m, n, k] = gemm.mnk.map(|size| size as usize);
    check_batch(gemm.batches, gemm.d, [m, n])?;
    let factors = [memory.scalar(gemm.alpha)?, memory.scalar(gemm.beta)?];
    if m > 0 && n > 0 {
        multiply_all::<E>(gemm, factors, memory)?;
    }
    let sizes = [m, n, k, gemm.batches as usize, if gemm.d.kind.is_complex() { 8 } else { 2 }];
    let work = Work::plain(gemm.d.kind, sizes.iter().map(|&size| size as f64).product());
    let (batches, element_bytes) = (gemm.batches.into(), gemm.a.kind.bytes() as f64);
    let product = Product { mnk: gemm.mnk.map(|size| size as f64), batches, element_bytes };
    let is_fused = gemm.bias.is_some() || gemm.activation.is_some();
    let shape = if is_fused { crate::Shape::FusedProduct } else { crate::Shape::Product }(product);
    let work = Work { shape, ..work };
    Ok(match gemm.a.kind {
        Type::F16 | Type::Bf16 => Work { unit: Unit::TensorHalf, ..work },
        Type::F32 if gemm.tf32 => Work { unit: Unit::TensorTf32, ..work },
        _ => work,
    })
}

/// Small products are shared out whole, so they are read in groups.
fn multiply_all<E: Element>(gemm: &Gemm, factors: [Complex64; 2], memory: &Memory) -> Result {
    let [m, n, k] = gemm.mnk.map(|size| size as usize);
    let each = (m * n).saturating_mul(k);
    let elements = (m + n).saturating_mul(k).saturating_add(m * n);
    let in_group = if each >= LEAST_FOR_THREADS { 1 } else { (GROUP_ELEMENTS / elements).max(1) };
    for first in (0..gemm.batches).step_by(in_group) {
        let batches = (first..gemm.batches).take(in_group);
        let read = batches.map(|batch| Job::<E>::read(gemm, batch, factors, memory));
        let mut jobs = read.collect::<Result<Vec<_>>>()?;
        if memory.is_rehearsal() {
            continue;
        }
        let count = threads_for(each.saturating_mul(jobs.len())).min(jobs.len());
        threads::for_each(jobs.iter_mut(), count, |job| job.compute(gemm));
        jobs.into_iter().try_for_each(|job| job.store(gemm, memory))?;
    }
    Ok(())
}

fn threads_for(multiply_adds: usize) -> usize {
    if multiply_adds >= LEAST_FOR_THREADS { threads::count() } else { 1 }
}

/// One product of a batch. It can be computed on any thread.
struct Job<'a, E: Element> {
    batch: u32,
    alpha: E,
    /// `a` and `b`, unless their product is already in `result`.
    operands: Option<[Dense<'a, E>; 2]>,
    bias: Option<Cow<'a, [E]>>,
    before_activation: Option<Vec<E>>,
    result: Vec<E>,
}

impl<'a, E: Element> Job<'a, E> {
    fn read(
        gemm: &Gemm,
        batch: u32,
        [alpha, beta]: [Complex64; 2],
        memory: &Memory<'a>,
    ) -> Result<Self> {
        let [m, n, k] = gemm.mnk.map(|size| size as usize);
        let lines = |matrix: Matrix, shape: Shape| Lines::columns(matrix, batch, shape, memory);
        lines(gemm.d, [m, n])?.check_room(memory)?;
        let input = |matrix: Matrix, shape| {
            lines(matrix, shape)?.as_stored().dense::<E>(!is_rounded(gemm, matrix), memory)
        };
        // As in the reference BLAS, an operand whose factor is zero may hold anything.
        let has_product = !alpha.is_zero() && k > 0;
        let is_by_slabs =
            gemm.a.kind.bytes() == 2 && n <= PANEL_COLUMNS && m.saturating_mul(k) > SLAB_ELEMENTS;
        let a = (has_product && !is_by_slabs).then(|| input(gemm.a, [m, k])).transpose()?;
        let mut b = has_product.then(|| input(gemm.b, [k, n])).transpose()?;
        let bias = gemm.bias.map(|bias| lines(bias, [m, 1])?.packed::<E>(memory)).transpose()?;
        let mut result = if beta.is_zero() {
            vec![E::from_complex(beta); m * n]
        } else {
            let (c, beta) = (lines(gemm.c, [m, n])?.packed::<E>(memory)?, E::from_complex(beta));
            c.iter().map(|&value| value * beta).collect()
        };
        let alpha = E::from_complex(alpha);
        if let Some(b) = b.as_mut().filter(|_| is_by_slabs) {
            if is_rounded(gemm, gemm.b) {
                round(b, 1);
            }
            let sums = ArrayViewMut2::from_shape((m, n).f(), &mut result).expect("whole columns");
            accumulate_slabs(sums, alpha, lines(gemm.a, [m, k])?.as_stored(), b.view(), memory)?;
        }
        let operands = a.zip(b).map(Into::into);
        Ok(Self { batch, alpha, operands, bias, before_activation: None, result })
    }

    fn compute(&mut self, gemm: &Gemm) {
        let [m, n, k] = gemm.mnk.map(|size| size as usize);
        let threads = threads_for((m * n).saturating_mul(k));
        for (dense, matrix) in self.operands.iter_mut().flatten().zip([gemm.a, gemm.b]) {
            if is_rounded(gemm, matrix) {
                round(dense, threads);
            }
        }
        // An even number of equal panels keeps two threads busy to the end.
        let is_large = (m * n).saturating_mul(k) >= LEAST_FOR_THREADS && n >= LEAST_SPLIT_COLUMNS;
        let panels = n.div_ceil(PANEL_COLUMNS).next_multiple_of(if is_large { 2 } else { 1 });
        let columns = n.div_ceil(panels).next_multiple_of(16);
        let for_each_panel = |result: &mut [E], work: &(dyn Fn(usize, &mut [E]) + Sync)| {
            let all = result.chunks_mut(m * columns).enumerate();
            threads::for_each(all, threads.min(panels), |(index, it)| work(index * columns, it));
        };
        let views = self.operands.as_ref().map(|[a, b]| (a.view(), b.view()));
        for_each_panel(&mut self.result, &|first_column, panel| {
            if let Some((a, b)) = views {
                accumulate(panel, first_column, self.alpha, a, b);
            }
            for (bias, column) in self.bias.iter().cycle().zip(panel.chunks_mut(m)) {
                for (value, &bias) in column.iter_mut().zip(bias.iter()) {
                    *value += bias;
                }
            }
        });
        self.before_activation = gemm.before_activation.map(|_| self.result.clone());
        if let Some(activation) = gemm.activation {
            for_each_panel(&mut self.result, &|_, panel| activate(panel, activation));
        }
    }

    fn store(self, gemm: &Gemm, memory: &Memory) -> Result {
        let shape = [gemm.mnk[0] as usize, gemm.mnk[1] as usize];
        let lines = |matrix| Lines::columns(matrix, self.batch, shape, memory);
        if let Some((kept, values)) = gemm.before_activation.zip(self.before_activation) {
            lines(kept)?.store(values, memory)?;
        }
        lines(gemm.d)?.store(self.result, memory)
    }
}

fn is_rounded(gemm: &Gemm, matrix: Matrix) -> bool {
    gemm.tf32 && matrix.kind == Type::F32
}

/// To TF32.
fn round<E: Element>(dense: &mut Dense<E>, threads: usize) {
    let mut rounded = vec![E::zero(); dense.values.len()];
    let runs = rounded.chunks_mut(SLAB_ELEMENTS).zip(dense.values.chunks(SLAB_ELEMENTS));
    threads::for_each(runs, threads, |(to, from)| {
        to.copy_from_slice(from);
        change_each(to, to_tf32);
    });
    dense.values = rounded.into();
}

/// Adds the product's columns from `first` on.
fn accumulate<E: Element>(
    panel: &mut [E],
    first: usize,
    alpha: E,
    a: ArrayView2<E>,
    b: ArrayView2<E>,
) {
    let columns = panel.len() / a.nrows();
    let panel = ArrayViewMut2::from_shape((a.nrows(), columns).f(), panel).expect("whole columns");
    E::add_product(panel, alpha, a, b.slice_axis(Axis(1), (first..first + columns).into()));
}

/// Adds a product whose 16-bit `a` is widened a slab at a time. A network's weights meet only a few
/// columns, and a wide copy of them all would cost more than the arithmetic.
fn accumulate_slabs<E: Element>(
    mut sums: ArrayViewMut2<E>,
    alpha: E,
    a: Lines,
    b: ArrayView2<E>,
    memory: &Memory,
) -> Result {
    // Each slab repacks `b` or passes over the sums, which it must have enough lines to outweigh.
    for (lines, slab) in a.slabs(SLAB_ELEMENTS, (8 * b.ncols()).min(256)) {
        let slab = slab.dense::<E>(true, memory)?;
        if memory.is_rehearsal() {
            continue;
        }
        if a.are_rows() {
            E::add_product(sums.slice_axis_mut(Axis(0), lines.into()), alpha, slab.view(), b);
        } else {
            E::add_product(
                sums.view_mut(),
                alpha,
                slab.view(),
                b.slice_axis(Axis(0), lines.into()),
            );
        }
    }
    Ok(())
}

fn activate<E: Element>(values: &mut [E], activation: Activation) {
    match activation {
        Activation::Relu => change_each(values, rectified),
        Activation::Gelu => change_each(values, gelu),
    }
}

/// With the CPU's widest vectors. Calling the C library's `expf` here instead took four times as
/// long as a transformer's products.
fn change_each<E: Element>(values: &mut [E], change: impl Fn(E::Part) -> E::Part) {
    let values = values.iter_mut();
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            for value in values {
                *value = value.map_real(&change);
            }
        },
    );
}

/// `(1 + tanh u) / 2` is the logistic function of `2u`.
#[inline(always)]
fn gelu<R: Real>(x: R) -> R {
    let (one, root_8_over_pi) = (R::of(1.0), R::of(1.595_769_121_605_730_8));
    let tail = exp_of(-Float::abs(root_8_over_pi * (x + R::of(0.044_715) * x * x * x)));
    x * if x < R::of(0.0) { tail } else { one } / (one + tail)
}

/// Keeps ten bits of the significand, rounding to even as an H200 does.
#[inline(always)]
fn to_tf32<R: Real>(value: R) -> R {
    let single = value.wide() as f32;
    let bits = single.to_bits();
    let rounded = f32::from_bits(bits.wrapping_add(0xfff + (bits >> 13 & 1)) & !0x1fff);
    R::of(if single.is_nan() { single } else { rounded }.into())
}
