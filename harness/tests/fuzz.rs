//! Each fuzz target on a fixed set of inputs: its seeds in fuzz/seeds, which include every input that
//! has found a bug, then random bytes and random edits of those seeds.

use std::fs;
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

fn seeds(target: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds").join(target);
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

/// A seed with a few short stretches replaced by random bytes, by digits, or by other parts of itself.
fn edited(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let patch = prop_oneof![vec(any::<u8>(), 0..4), vec(b'0'..=b'9', 1..21), Just(Vec::new())];
    let edits = vec((any::<[Index; 2]>(), 0..4usize, patch, 0..12usize), 1..4);
    (select(seeds), edits).prop_map(|(mut bytes, edits)| {
        for (places, cut, patch, copied) in edits {
            let [at, from] = places.map(|place| place.index(bytes.len() + 1));
            let copy = Vec::from_iter(bytes[from..].iter().copied().take(copied));
            bytes
                .splice(at..bytes.len().min(at + cut), if patch.is_empty() { copy } else { patch });
        }
        bytes
    })
}

fn twin(name: &str, target: fn(&[u8]), cases: u32) {
    let seeds = seeds(name);
    seeds.iter().for_each(|seed| target(seed));
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let inputs = prop_oneof![vec(any::<u8>(), 0..200), edited(seeds)];
    let result = TestRunner::new(config).run(&inputs, |bytes| {
        target(&bytes);
        Ok(())
    });
    result.unwrap();
}

macro_rules! twins {
    ($($target:ident: $cases:literal,)*) => {$(
        #[test]
        fn $target() {
            twin(stringify!($target), egpusim::fuzz::$target, $cases);
        }
    )*};
}

twins! {
    usb4_packets: 4000,
    pcie_packets: 4000,
    link: 24,
    gpu: 24,
    driver: 24,
    scenario: 400,
    trace: 64,
    log: 300,
    ptx: 400,
}
