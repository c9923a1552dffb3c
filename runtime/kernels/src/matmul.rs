//! Matrix products of any types, with a thread for each element of the result.

use crate::walk::{strides, walk};
use crate::writer::{compute, emit};
use crate::{Array, Launch, Operation};

/// Fills `result` with `a` times `b`. Each has two axes or more, and those before the last two
/// are broadcast.
pub fn matmul(a: &Array, b: &Array, result: &Array) -> Option<Launch> {
    let rank = result.shape.len();
    let (mut a_strides, mut b_strides) = (strides(&a.shape, rank), strides(&b.shape, rank));
    let a_step = std::mem::take(&mut a_strides[rank - 1]) * a.dtype.bytes();
    let b_step = std::mem::take(&mut b_strides[rank - 2]) * b.dtype.bytes();
    let cursors = vec![a.cursor(a_strides), b.cursor(b_strides)];
    walk("matmul", result, cursors, |writer, places, to| {
        let sum = writer.zero(result.dtype.accumulator());
        let index = compute!(writer, "u64", "mov.u64", "0");
        let [end, one] = [a.shape[a.shape.len() - 1], 1].map(|value| writer.argument(value));
        writer.repeat([index, end, one], |writer| {
            let factors = [(a, places[0], a_step), (b, places[1], b_step)];
            let factors = factors.map(|(array, place, step)| {
                let value = writer.load("global", place, array.dtype);
                let step = writer.argument(step);
                emit!(writer, "add.u64 {place}, {place}, {step};");
                writer.convert(value, sum.dtype)
            });
            let product = writer.apply(Operation::Multiply, &factors);
            let next = writer.apply(Operation::Add, &[sum, product]);
            writer.assign(sum, next);
        });
        writer.store(to, sum, result.dtype);
    })
}
