//! Every routine, against plain loops and identities.

mod blas;
mod cost;
mod dnn;
mod fft;
mod nccl;
mod random;
mod solver;
mod sparse;

use egpusim_math::{Memory, Result};
use egpusim_spec::routines::{Pointer, Routine, Type};
use num_complex::Complex64;
use proptest::test_runner::{Config, RngSeed};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const KINDS: [Type; 4] = [Type::F32, Type::F64, Type::ComplexF32, Type::ComplexF64];

fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Runs a routine on plain memory, and makes its writes.
fn run(routine: &Routine, words: &mut Vec<u64>) -> Result {
    let memory = Memory::new(words);
    egpusim_math::run(routine, &memory)?;
    for write in memory.finish().0 {
        write.apply(&mut words.as_mut_bytes()[write.address as usize..]);
    }
    Ok(())
}

/// A small memory, and data to fill it with.
struct Bench {
    words: Vec<u64>,
    random: Xoshiro256PlusPlus,
}

impl Bench {
    fn new(seed: u64) -> Self {
        Self { words: vec![0; 2], random: Xoshiro256PlusPlus::seed_from_u64(seed) }
    }

    /// Numbers that `kind` holds exactly.
    fn numbers(&mut self, kind: Type, count: usize) -> Vec<Complex64> {
        let mut part = || f64::from(self.random.random_range(-1024..=1024)) / 1024.0;
        let imaginary = f64::from(kind.is_complex());
        (0..count).map(|_| Complex64::new(part(), imaginary * part())).collect()
    }

    fn put_plain<T: IntoBytes + Immutable>(&mut self, values: &[T]) -> Pointer {
        let (start, bytes) = (self.words.len(), values.as_bytes());
        self.words.resize(start + bytes.len().div_ceil(8), 0);
        self.words[start..].as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        Pointer(8 * start as u64)
    }

    fn plain<T: FromBytes + Immutable>(&self, at: Pointer, count: usize) -> &[T] {
        let bytes = &self.words.as_bytes()[at.0 as usize..];
        <[T]>::ref_from_prefix_with_elems(bytes, count).unwrap().0
    }

    fn put(&mut self, kind: Type, values: &[Complex64]) -> Pointer {
        let width = 1 + usize::from(kind.is_complex());
        let parts = values.iter().flat_map(|value| [value.re, value.im].into_iter().take(width));
        match kind.part() {
            Type::F32 => self.put_plain(&parts.map(|part| part as f32).collect::<Vec<_>>()),
            _ => self.put_plain(&parts.collect::<Vec<_>>()),
        }
    }

    fn get(&self, kind: Type, at: Pointer, count: usize) -> Vec<Complex64> {
        let width = 1 + usize::from(kind.is_complex());
        let parts: Vec<f64> = match kind.part() {
            Type::F32 => self.plain::<f32>(at, count * width).iter().map(|&x| x.into()).collect(),
            _ => self.plain(at, count * width).to_vec(),
        };
        parts.chunks(width).map(|x| Complex64::new(x[0], *x.get(1).unwrap_or(&0.0))).collect()
    }

    fn try_run(&mut self, routine: &Routine) -> Result<()> {
        run(routine, &mut self.words)
    }

    /// Runs a routine. A small one is first run with damaged bytes, which may fail but not panic.
    fn run(&mut self, routine: Routine) {
        for _ in 0..if self.words.len() < 1000 { 20 } else { 0 } {
            let mut bytes = routine.encode();
            let at = self.random.random_range(0..bytes.len());
            let long = [0xff; 9].into_iter().take(self.random.random_range(0..3) * 9 / 2);
            let last = self.random.random::<u8>() >> self.random.random_range(0..8);
            bytes.splice(at..=at, long.chain([last]));
            if let Some(damaged) = Routine::decode(&bytes) {
                _ = run(&damaged, &mut self.words.clone());
            }
        }
        self.try_run(&routine).unwrap();
    }
}

/// The tolerance is `kind`'s, relative to the largest of the wanted values.
#[track_caller]
fn assert_close(kind: Type, found: &[Complex64], wanted: &[Complex64]) {
    let scale = wanted.iter().fold(1.0, |most: f64, value| most.max(value.norm()));
    let tolerance = scale * if kind.part() == Type::F32 { 2e-5 } else { 1e-11 };
    assert_eq!(found.len(), wanted.len());
    for (at, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        assert!((found - wanted).norm() <= tolerance, "{found} at {at}, and not {wanted}");
    }
}
