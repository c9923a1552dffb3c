use egpusim_math::Error;
use egpusim_spec::routines::sparse::{Axis, Dense, Entries, Product, Sparse, Values};
use egpusim_spec::routines::{Pointer, Routine, Scalar, Type};
use num_complex::Complex64;
use proptest::prelude::*;
use rand::Rng;

use crate::{Bench, KINDS, assert_close, cases};

impl Bench {
    fn put_indices(&mut self, indices: &[usize], is_wide: bool, base: usize) -> Pointer {
        let indices = indices.iter().map(|index| index + base);
        if is_wide {
            self.put_plain(&indices.map(|index| index as i64).collect::<Vec<_>>())
        } else {
            self.put_plain(&indices.map(|index| index as i32).collect::<Vec<_>>())
        }
    }

    /// A matrix with gaps, all that it spans, and where each element is in that.
    fn dense(
        &mut self,
        kind: Type,
        [rows, columns]: [usize; 2],
        is_by_row: bool,
    ) -> (Dense, Vec<Complex64>, impl Fn(usize, usize) -> usize + use<>) {
        let pitch = rows.max(columns) + 1;
        let all = self.numbers(kind, pitch * pitch);
        let values = Values { at: self.put(kind, &all), kind, conjugate: false, batch_stride: 0 };
        let place =
            move |row, column| if is_by_row { row * pitch + column } else { column * pitch + row };
        (Dense { values, is_by_row, pitch: pitch as u64 }, all, place)
    }
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn a_product_is_the_sum_over_the_entries(
        seed: u64,
        [rows, inner, columns] in [0..7usize, 0..7, 0..4],
        kind in prop::sample::select(&KINDS[..]),
        compressed in prop::option::of(0..2usize),
        [is_wide, is_one_based, conjugate, b_by_row, c_by_row] in any::<[bool; 5]>(),
    ) {
        let mut bench = Bench::new(seed);
        let mut places: Vec<_> = (0..rows * inner).map(|at| [at / inner, at % inner]).collect();
        places.retain(|_| bench.random.random());
        places.sort_by_key(|place| place[compressed.unwrap_or(1)]);
        let axes = [0, 1].map(|axis| {
            let is_compressed = compressed == Some(axis);
            let before = |index| places.iter().filter(|place| place[axis] < index).count();
            let indices: Vec<_> = if is_compressed { (0..=[rows, inner][axis]).map(before).collect() } else { places.iter().map(|place| place[axis]).collect() };
            Axis {
                at: bench.put_indices(&indices, is_wide, is_one_based.into()),
                is_compressed,
                batch_stride: 0,
            }
        });
        let (entries, factors) = (bench.numbers(kind, places.len()), bench.numbers(kind, 2));
        let values = Values { at: bench.put(kind, &entries), kind, conjugate, batch_stride: 0 };
        let a = Entries { count: places.len() as u64, axes, is_wide, is_one_based, values };
        let (b, b_all, in_b) = bench.dense(kind, [inner, columns], b_by_row);
        let (c, mut wanted, in_c) = bench.dense(kind, [rows, columns], c_by_row);
        let alpha = Scalar::Value([factors[0].re, factors[0].im]);
        let beta = Scalar::At(bench.put(kind, &factors[1..]), kind);
        let sizes = [rows, inner, columns].map(|size| size as u64);
        bench.run(Routine::Sparse(Sparse::Spmm(Box::new(Product {
            sizes,
            batch: 1,
            alpha,
            beta,
            a,
            b,
            c,
        }))));
        for column in 0..columns {
            for row in 0..rows { wanted[in_c(row, column)] *= factors[1]; }
            for (&[row, middle], &entry) in places.iter().zip(&entries) {
                let entry = if conjugate { entry.conj() } else { entry };
                wanted[in_c(row, column)] += factors[0] * entry * b_all[in_b(middle, column)];
            }
        }
        assert_close(kind, &bench.get(kind, c.values.at, wanted.len()), &wanted);
    }

    #[test]
    fn rows_survive_being_compressed_and_listed_again(
        seed: u64,
        mut rows in prop::collection::vec(0..9usize, 0..20),
        is_one_based: bool,
    ) {
        rows.sort();
        let mut bench = Bench::new(seed);
        let listed = bench.put_indices(&rows, false, is_one_based.into());
        let [offsets, again] = [(); 2].map(|()| bench.put_plain(&[-1; 20]));
        for (at, is_compressed, to) in [(listed, false, offsets), (offsets, true, again)] {
            let from = Axis { at, is_compressed, batch_stride: 0 };
            bench.run(Routine::Sparse(Sparse::Convert {
                from,
                to,
                entries: rows.len() as u32,
                size: 9,
                is_one_based,
            }));
        }
        assert_eq!(bench.plain::<i32>(again, rows.len()), bench.plain::<i32>(listed, rows.len()));
    }
}

#[test]
fn offsets_that_fall_or_overshoot_are_a_fault() {
    for offsets in [[0, 2, 1], [0, 1, 3], [-1, 1, 2]] {
        let mut bench = Bench::new(0);
        let from = Axis { at: bench.put_plain(&offsets), is_compressed: true, batch_stride: 0 };
        let convert =
            Sparse::Convert { from, to: from.at, entries: 2, size: 2, is_one_based: false };
        assert!(matches!(bench.try_run(&Routine::Sparse(convert)), Err(Error::Malformed(_))));
    }
}
