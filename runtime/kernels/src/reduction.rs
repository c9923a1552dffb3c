//! Sums, means and extremes along one axis, as a tree: each pass leaves a shorter axis.
//!
//! There are no atomics, so the order of additions, and so the result, is the same in every run.

use strum::EnumString;

use crate::value::Value;
use crate::walk::{Cursor, walk};
use crate::writer::{Writer, compute, emit};
use crate::{Array, Dtype, Launch, Operation};

/// The most elements that one thread combines in a pass.
const FAN_IN: u64 = 64;

/// What a reduction finds, under numpy's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Reducer {
    Sum,
    Mean,
    /// It needs an element to start from, as `Min` does. A NaN wins in both.
    Max,
    Min,
}

/// Removes the middle axis of an array that has three.
#[derive(Clone, Debug)]
pub struct Reduction {
    /// What it finds.
    pub reducer: Reducer,
    /// The array.
    pub input: Array,
    /// The type of the result, in which the work is also done.
    pub dtype: Dtype,
}

impl Reduction {
    /// How much memory the passes need for what they hand on.
    pub fn scratch_bytes(&self) -> u64 {
        self.partial_results(0).iter().map(bytes).sum()
    }

    /// The passes, in order, given the addresses of the scratch memory and of the result.
    pub fn launches(&self, scratch: u64, result: u64) -> Vec<Launch> {
        let mut stages = vec![self.input.clone()];
        stages.extend(self.partial_results(scratch));
        stages.push(self.stage(result, self.dtype, 1));
        stages.windows(2).filter_map(|pair| self.pass(&pair[0], &pair[1])).collect()
    }

    fn stage(&self, address: u64, dtype: Dtype, length: u64) -> Array {
        Array { address, dtype, shape: vec![self.input.shape[0], length, self.input.shape[2]] }
    }

    fn partial_results(&self, mut address: u64) -> Vec<Array> {
        let (mut stages, mut length) = (Vec::new(), self.input.shape[1]);
        while length > FAN_IN {
            length = length.div_ceil(FAN_IN);
            let stage = self.stage(address, self.dtype.accumulator(), length);
            address += bytes(&stage);
            stages.push(stage);
        }
        stages
    }

    /// Element `n` of the shorter axis takes elements `n`, `n + parts`, `n + 2 * parts` and so on.
    fn pass(&self, from: &Array, to: &Array) -> Option<Launch> {
        let (length, parts, inner) = (from.shape[1], to.shape[1], from.shape[2]);
        let elements = from.cursor(vec![length * inner, inner, 1]);
        let indexes = Cursor { start: 0, strides: vec![0, 1, 0], unit: 1 };
        walk(self.reducer.into(), to, vec![elements, indexes], |writer, places, result| {
            let (place, index, dtype) = (places[0], places[1], self.dtype.accumulator());
            let read = |writer: &mut Writer| {
                let value = writer.load("global", place, from.dtype);
                writer.convert(value, dtype)
            };
            let mut total = match self.reducer {
                Reducer::Sum | Reducer::Mean => writer.zero(dtype),
                Reducer::Max | Reducer::Min => read(writer),
            };
            let [end, step, step_bytes] =
                [length, parts, parts * inner * from.dtype.bytes()].map(|it| writer.argument(it));
            writer.repeat([index, end, step], |writer| {
                let value = read(writer);
                self.reducer.take(writer, total, value);
                emit!(writer, "add.u64 {place}, {place}, {step_bytes};");
            });
            if self.reducer == Reducer::Mean && parts == 1 {
                let count = writer.parameter((self.input.shape[1] as f64).to_bits());
                let count = writer.load("param", count, Dtype::Float64);
                let sum = writer.convert(total, Dtype::Float64);
                total = writer.apply(Operation::Divide, &[sum, count]);
            }
            writer.store(result, total, to.dtype);
        })
    }
}

fn bytes(array: &Array) -> u64 {
    array.shape.iter().product::<u64>() * array.dtype.bytes()
}

impl Reducer {
    fn take(self, writer: &mut Writer, total: Value, value: Value) {
        let test = match self {
            Self::Sum | Self::Mean => {
                let sum = writer.apply(Operation::Add, &[total, value]);
                return writer.assign(total, sum);
            }
            Self::Max => "gt",
            Self::Min => "lt",
        };
        let ty = total.ty();
        let wins = compute!(writer, "pred", "setp.{test}.{ty}", "{value}, {total}");
        if total.dtype.is_float() {
            let is_nan = compute!(writer, "pred", "setp.nan.{ty}", "{value}, {value}");
            emit!(writer, "or.pred {wins}, {wins}, {is_nan};");
        }
        emit!(writer, "selp.{ty} {total}, {value}, {total}, {wins};");
    }
}
