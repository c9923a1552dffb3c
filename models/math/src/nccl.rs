//! The arithmetic of a collective. Integers wrap, and 16-bit floats are rounded once, at the end.

use std::borrow::Cow;

use egpusim_spec::routines::nccl::{Combine, Number, Operator};
use egpusim_spec::routines::{Pointer, Type};

use crate::memory::Rows;
use crate::{Error, Memory, Real, Result, Work};

pub(crate) fn run(routine: &Combine, memory: &Memory) -> Result<Work> {
    macro_rules! integers {
        ($integer:ty) => {{
            let read = |at| memory.read::<$integer>(at, routine.len as usize);
            let mut totals = fold(routine, read, |a, b| match routine.operator {
                Operator::Sum | Operator::Average => a.wrapping_add(b),
                Operator::Product => a.wrapping_mul(b),
                Operator::Max => a.max(b),
                Operator::Min => a.min(b),
            })?;
            if routine.operator == Operator::Average {
                let ranks = routine.from.len() as i128;
                for sum in totals.iter_mut() {
                    *sum = (i128::from(*sum) / ranks) as $integer;
                }
            }
            memory.write(routine.to, totals)
        }};
    }
    match routine.number {
        Number::I8 => integers!(i8),
        Number::U8 => integers!(u8),
        Number::I32 => integers!(i32),
        Number::U32 => integers!(u32),
        Number::I64 => integers!(i64),
        Number::U64 => integers!(u64),
        Number::F16 => floats::<f32>(routine, Type::F16, memory),
        Number::Bf16 => floats::<f32>(routine, Type::Bf16, memory),
        Number::F32 => floats::<f32>(routine, Type::F32, memory),
        Number::F64 => floats::<f64>(routine, Type::F64, memory),
    }?;
    let kind = if routine.number == Number::F64 { Type::F64 } else { Type::F32 };
    Ok(Work::plain(kind, f64::from(routine.len) * routine.from.len() as f64))
}

fn floats<R: Real>(routine: &Combine, kind: Type, memory: &Memory) -> Result {
    let len = routine.len as usize;
    let read = |at| memory.reals::<R>(kind, at, len);
    let mut totals = fold(routine, read, |a, b| match routine.operator {
        Operator::Sum | Operator::Average => a + b,
        Operator::Product => a * b,
        Operator::Max => a.max(b),
        Operator::Min => a.min(b),
    })?;
    if routine.operator == Operator::Average {
        let ranks = R::of(routine.from.len() as f64);
        for sum in totals.iter_mut() {
            *sum /= ranks;
        }
    }
    memory.write_reals(kind, Rows::adjacent(routine.to, len), totals)
}

fn fold<'a, T: Copy + 'a>(
    routine: &Combine,
    read: impl Fn(Pointer) -> Result<Cow<'a, [T]>>,
    combine: impl Fn(T, T) -> T,
) -> Result<Vec<T>> {
    let (&first, rest) = routine.from.split_first().ok_or(Error::Malformed("nothing to reduce"))?;
    let mut totals = read(first)?.into_owned();
    for &at in rest {
        for (total, &next) in totals.iter_mut().zip(&*read(at)?) {
            *total = combine(*total, next);
        }
    }
    Ok(totals)
}
