//! The fabric, driven through its control ring and its two PCIe adapters.

mod control;
mod formats;
mod lanes;
mod manager;
mod rig;
mod tunnel;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
