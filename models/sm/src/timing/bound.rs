//! The resources that a kernel uses, and how their times combine.

use std::ops::{Index, IndexMut};

use strum::{Display, EnumCount, IntoStaticStr, VariantArray};

/// What can bound a kernel's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Bound {
    /// The schedulers' rate of issuing instructions.
    Issue,
    /// The register file's rate of supplying operands.
    Registers,
    /// Single- and half-precision arithmetic.
    Fp32,
    /// Double-precision arithmetic.
    Fp64,
    /// Integer arithmetic, logic and comparisons.
    Integer,
    /// Special functions and conversions.
    SpecialFunctions,
    /// The tensor cores.
    Tensor,
    /// The SM's path to shared memory and L1, which shuffles and barriers use too.
    LoadStore,
    /// The same path, spent mostly on repeating accesses that conflict or do not coalesce.
    BankConflicts,
    /// The L2 cache's bandwidth.
    L2,
    /// The bandwidth of video memory.
    Dram,
    /// Atomics or stores that queue for the same addresses.
    Atomics,
    /// The rate at which SMs start blocks.
    BlockLaunch,
    /// Chains of dependent instructions, with too few warps to hide them.
    Latency,
    /// Sleeping, or waiting for another kernel or the host.
    Waiting,
}

/// How many core cycles each resource is busy for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand([f64; Bound::COUNT]);

impl Demand {
    pub fn greatest(&self) -> Bound {
        let bounds = Bound::VARIANTS.iter().copied();
        bounds.fold(Bound::Issue, |most, bound| if self[bound] > self[most] { bound } else { most })
    }

    /// The cycles of the busiest resource that draws power.
    pub fn working_cycles(&self) -> f64 {
        self.0[..=Bound::Dram as usize].iter().copied().fold(0.0, f64::max)
    }

    pub fn add(&mut self, other: &Self, times: f64) {
        for (total, cycles) in self.0.iter_mut().zip(other.0) {
            *total += cycles * times;
        }
    }
}

impl Index<Bound> for Demand {
    type Output = f64;

    fn index(&self, bound: Bound) -> &f64 {
        &self.0[bound as usize]
    }
}

impl IndexMut<Bound> for Demand {
    fn index_mut(&mut self, bound: Bound) -> &mut f64 {
        &mut self.0[bound as usize]
    }
}

/// Resources overlap, but less well the closer their loads are, so this lies between the greatest
/// and the sum: the 4-norm. Square roots are exact on every host, unlike `powf`.
pub fn overlapped(times: &[f64]) -> f64 {
    times.iter().map(|time| (time * time) * (time * time)).sum::<f64>().sqrt().sqrt()
}
