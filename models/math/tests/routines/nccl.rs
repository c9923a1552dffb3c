use egpusim_spec::routines::nccl::{Combine, Number, Operator};
use egpusim_spec::routines::{Pointer, Routine};
use proptest::prelude::*;

use crate::{cases, run};

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn integers_are_reduced_as_unbounded_ones_would_be_and_then_cut_short(
        mut words in prop::collection::vec(any::<u64>(), 1..5),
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
        run(&Routine::Combine(Combine { number, operator, len: 1, from, to: Pointer(0) }), &mut words).unwrap();
        prop_assert_eq!(cut(words[0].into()), right);
    }
}
