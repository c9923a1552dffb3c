//! Instruction forms and whole kernels, against the bytes that a real H100 gave.

use std::fs::File;
use std::io::{BufRead, BufReader};

use base64::prelude::{BASE64_STANDARD, Engine};
use egpusim_sm::{Executor, KernelProfile, Launch};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::rig::{EXECUTORS, Rig, launch};

#[derive(Deserialize)]
struct Case {
    ptx: String,
    entry: String,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    input: String,
    out_bytes: usize,
    fill: Option<u8>,
    expected: String,
    r#type: String,
    rel: Option<f64>,
    abs: Option<f64>,
}

impl Case {
    fn run(&self, executor: Executor) -> Result<(Vec<u8>, KernelProfile), String> {
        let mut rig = Rig::default();
        let source = rig.upload(&BASE64_STANDARD.decode(&self.input).unwrap());
        let target = rig.upload(&vec![self.fill.unwrap_or(0xcd); self.out_bytes]);
        let launch = launch(executor, 1, 1, &[source, target]);
        let launch =
            Launch { grid: self.grid, block: self.block, shared_bytes: self.shared, ..launch };
        let grid = rig.grid(&[&self.ptx], &self.entry, launch)?;
        let profile = rig.finish(grid).map_err(|fault| fault.to_string())?;
        Ok((rig.bytes(target, self.out_bytes).to_vec(), profile))
    }

    fn elements(&self, bytes: &[u8]) -> Vec<u64> {
        let bits: usize = self.r#type.trim_start_matches(char::is_alphabetic).parse().unwrap();
        let number =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
        bytes.chunks(bits / 8).map(number).collect()
    }

    fn float(&self, bits: u64) -> Option<f64> {
        match &self.r#type[..] {
            "f16" => Some(half::f16::from_bits(bits as u16).into()),
            "bf16" => Some(half::bf16::from_bits(bits as u16).into()),
            "f32" => Some(f32::from_bits(bits as u32).into()),
            "f64" => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// Any NaN equals any NaN. Without a tolerance, even the sign of zero must match.
    fn agrees(&self, got: u64, want: u64) -> bool {
        match (self.float(got).zip(self.float(want)), self.rel.zip(self.abs)) {
            _ if got == want => true,
            (Some((got, want)), _) if want.is_nan() => got.is_nan(),
            (Some((got, want)), Some((rel, abs))) if got.is_finite() && want.is_finite() => {
                (got - want).abs() <= abs.max(rel * got.abs().max(want.abs()))
            }
            _ => false,
        }
    }

    fn check(&self) -> Result<(), String> {
        let [reference, compiled @ ..] = EXECUTORS.map(|executor| self.run(executor));
        let got = self.elements(&reference.clone()?.0);
        let want = self.elements(&BASE64_STANDARD.decode(&self.expected).unwrap());
        let wrong: Vec<usize> =
            (0..want.len()).filter(|&i| !self.agrees(got[i], want[i])).collect();
        if let [first, ..] = wrong[..] {
            let (count, got, want) = (wrong.len(), got[first], want[first]);
            return Err(format!(
                "{count} wrong; element {first} is {got:#x}, the GPU gave {want:#x}"
            ));
        }
        match compiled.iter().position(|compiled| *compiled != reference) {
            Some(index) => Err(format!("{:?} differs in bytes or time", EXECUTORS[1 + index])),
            None => Ok(()),
        }
    }
}

/// Checks each of the `count` cases in a file of recorded answers.
pub fn check_file<T: DeserializeOwned>(
    name: &str,
    count: usize,
    check: fn(&T) -> Result<(), String>,
) {
    let file = File::open(format!("{}/tests/oracle/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let lines = BufReader::new(flate2::read::GzDecoder::new(file)).lines();
    let cases: Vec<Value> = lines.map(|it| serde_json::from_str(&it.unwrap()).unwrap()).collect();
    assert_eq!(cases.len(), count);
    let failure = |case: &Value| {
        let why = check(&T::deserialize(case).unwrap()).err()?;
        Some(format!("{}: {why}", case["name"]))
    };
    let failures = Vec::from_iter(cases.iter().filter_map(failure));
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn instruction_forms_match_the_gpu_on_every_executor() {
    check_file("ptx-ops.jsonl.gz", 601, Case::check);
}

#[test]
fn kernels_compiled_by_nvcc_match_the_gpu_on_every_executor() {
    check_file("ptx-kernels.jsonl.gz", 21, Case::check);
}

/// Recorded on an H200 by `more_forms.py`.
#[test]
fn further_forms_match_the_gpu_down_to_the_bits_of_their_nans() {
    check_file("more-ops.jsonl.gz", 592, Case::check);
}
