use std::f64::consts::TAU;

use egpusim_spec::routines::fft::{Fft, Grid, Transform};
use egpusim_spec::routines::{Routine, Type};
use num_complex::Complex64;
use proptest::prelude::*;

use crate::{Bench, assert_close, cases};

type Point = [usize; 4];

const TRANSFORMS: [Transform; 3] = [Transform::Forward, Transform::Inverse, Transform::FromReal];

fn points([batch, depth, height, width]: Point) -> impl Iterator<Item = Point> {
    (0..batch * depth * height * width).map(move |at| {
        [at / width / height / depth, at / width / height % depth, at / width % height, at % width]
    })
}

/// Strides that leave a gap after each dimension, and the elements that they span.
fn layout(sizes: Point, gaps: Point, is_interleaved: bool) -> (Point, usize) {
    let (mut strides, mut span) = ([0; 4], 1);
    for axis in if is_interleaved { [0, 3, 2, 1] } else { [3, 2, 1, 0] } {
        strides[axis] = span + gaps[axis];
        span = strides[axis] * sizes[axis];
    }
    (strides, span)
}

fn offset(point: Point, strides: Point) -> usize {
    point.iter().zip(strides).map(|(index, stride)| index * stride).sum()
}

/// One output of the transform, by its definition.
fn summed(sizes: Point, bin: Point, sign: f64, input: impl Fn(Point) -> Complex64) -> Complex64 {
    let turns = |at: Point| {
        (1..4).map(|axis| (at[axis] * bin[axis]) as f64 / sizes[axis] as f64).sum::<f64>()
    };
    let member = points([1, sizes[1], sizes[2], sizes[3]]).map(|[_, z, y, x]| [bin[0], z, y, x]);
    member.map(|at| input(at) * Complex64::cis(sign * TAU * turns(at))).sum()
}

fn sizes() -> impl Strategy<Value = Point> {
    prop_oneof![
        [1..3usize, 1..4, 1..5, 1..7],
        [1..3usize, 1..2, 1..2, 1..140],
        [1..2usize, 1..2, 2..4, 17..40]
    ]
}

proptest! {
    #![proptest_config(cases(150))]

    #[test]
    fn a_transform_is_its_defining_sum_and_leaves_the_gaps_alone(
        seed: u64,
        sizes in sizes(),
        gaps in [[0..2usize, 0..2, 0..2, 0..2], [0..2usize, 0..2, 0..2, 0..2]],
        (is_double, is_interleaved) in any::<(bool, bool)>(),
        transform in prop::sample::select(&TRANSFORMS[..]),
    ) {
        let complex = if is_double { Type::ComplexF64 } else { Type::ComplexF32 };
        let (kind, bins) = match transform {
            Transform::FromReal => {
                (complex.part(), [sizes[0], sizes[1], sizes[2], sizes[3] / 2 + 1])
            }
            _ => (complex, sizes),
        };
        let (from, from_span) = layout(sizes, gaps[0], is_interleaved);
        let (to, to_span) = layout(bins, gaps[1], !is_interleaved);
        let mut bench = Bench::new(seed);
        let (data, mut wanted) = (bench.numbers(kind, from_span), bench.numbers(complex, to_span));
        let input = Grid { at: bench.put(kind, &data), strides: from.map(|stride| stride as u64) };
        let output =
            Grid { at: bench.put(complex, &wanted), strides: to.map(|stride| stride as u64) };
        let fft = Fft {
            part: kind.part(),
            transform,
            sizes: sizes.map(|size| size as u64),
            input,
            output,
        };
        bench.run(Routine::Fft(fft.clone()));
        let sign = if transform == Transform::Inverse { 1.0 } else { -1.0 };
        for bin in points(bins) {
            wanted[offset(bin, to)] = summed(sizes, bin, sign, |at| data[offset(at, from)]);
        }
        assert_close(kind, &bench.get(complex, output.at, to_span), &wanted);

        if transform == Transform::FromReal {
            bench.run(Routine::Fft(Fft {
                transform: Transform::ToReal,
                input: output,
                output: input,
                ..fft
            }));
            let mut scaled = data;
            for at in points(sizes) { scaled[offset(at, from)] *= (sizes[1] * sizes[2] * sizes[3]) as f64; }
            assert_close(kind, &bench.get(kind, input.at, from_span), &scaled);
        }
    }
}
