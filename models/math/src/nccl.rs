//! The arithmetic of a collective. Integers wrap, and 16-bit floats are rounded once, at the end.

use std::borrow::Cow;

use egpusim_spec::routines::nccl::{Combine, Number, Operator};
use egpusim_spec::routines::{Pointer, Type};

use crate::memory::Rows;
use crate::{Error, Memory, Real, Result, Work};

pub(crate) fn run(routine: &Combine, memory: &Memory<'_>) -> Result<Work> {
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

fn floats<R: Real>(routine: &Combine, kind: Type, memory: &Memory<'_>) -> Result<()> {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(9),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn integers_are_reduced_as_unbounded_ones_would_be_and_then_cut_short(
            words in prop::collection::vec(any::<u64>(), 1..5),
            number in 0..6_usize,
            operator in 0..5_usize,
        ) {
            let (is_signed, number) = (number % 2 == 0, Number::from_repr(number).unwrap());
            let spare = 128 - 8 * number.bytes();
            let cut = |wide: i128| if is_signed { wide << spare >> spare } else { ((wide as u128) << spare >> spare) as i128 };
            let values = words.iter().map(|&word| cut(word.into()));
            let sum = cut(values.clone().sum());
            let right = [
                sum,
                cut(values.clone().fold(1, i128::wrapping_mul)),
                values.clone().max().unwrap(),
                values.min().unwrap(),
                sum / words.len() as i128,
            ][operator];

            let from = (0..words.len() as u64).map(|rank| Pointer(8 * rank)).collect();
            let operator = Operator::from_repr(operator).unwrap();
            let memory = Memory::new(&words);
            run(&Combine { number, operator, len: 1, from, to: Pointer(0) }, &memory).unwrap();
            let mut got = [0; 16];
            memory.finish().0[0].apply(&mut got);
            prop_assert_eq!(cut(i128::from_le_bytes(got)), right);
        }
    }
}
