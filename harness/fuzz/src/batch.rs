//! What one core does between two meetings with the others. It runs in a copy of the process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use egpusim_sim::Stream;
use rand::Rng;
use serde::{Deserialize, Serialize};

use crate::coverage::Known;
use crate::executor::{Executor, Failure};
use crate::target::{Body, Target, UNCHECKED};

/// Long beside a boot, and short beside a person's patience.
const LENGTH: Duration = Duration::from_millis(400);

/// Most parents are the quickest of so many.
const CANDIDATES: usize = 4;

/// The inputs that have reached something new, and all that they have reached.
#[derive(Default)]
pub struct Corpus {
    pub inputs: Vec<Vec<u8>>,
    /// How long each took.
    costs: Vec<Duration>,
    pub known: Known,
}

/// An input that was first to reach some features.
#[derive(Serialize, Deserialize)]
pub struct Find {
    pub input: Vec<u8>,
    features: Vec<u32>,
    cost: Duration,
}

impl Corpus {
    /// False if it has all of its features already.
    pub fn add(&mut self, find: &Find) -> bool {
        let is_new = self.known.add(&find.features);
        if is_new {
            self.inputs.push(find.input.clone());
            self.costs.push(find.cost);
        }
        is_new
    }

    /// Favours quick inputs, later ones, which reached the rarer things, and those of one start.
    fn parent(&self, start: Option<u8>, random: &mut Stream) -> Vec<u8> {
        let Some(last) = self.inputs.len().checked_sub(1) else { return Vec::new() };
        let candidates = if random.random_bool(0.1) { 1 } else { CANDIDATES };
        let mut draw = || random.random_range(0..=last).max(random.random_range(0..=last));
        let fits = |&index: &usize| start.is_none() || self.inputs[index].first() == start.as_ref();
        let own = std::iter::repeat_with(&mut draw).take(256).filter(fits).take(candidates);
        let quickest = own.min_by_key(|&index| self.costs[index]);
        self.inputs[quickest.unwrap_or_else(draw)].clone()
    }
}

/// What came of a batch.
#[derive(Default, Serialize, Deserialize)]
pub struct Harvest {
    pub executions: u64,
    pub abandoned: u64,
    pub news: Vec<Find>,
    /// One for each way of failing.
    pub failures: Vec<(Vec<u8>, Failure)>,
}

/// Holds the input that is running, for when it ends the process.
pub struct Witness(File);

impl Witness {
    pub fn new() -> io::Result<Self> {
        tempfile::tempfile().map(Self)
    }

    fn write(&self, input: &[u8]) {
        _ = self.0.write_all_at(&[&input.len().to_ne_bytes(), input].concat(), 0);
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut len = 0usize.to_ne_bytes();
        self.0.read_exact_at(&mut len, 0)?;
        let mut input = vec![0; usize::from_ne_bytes(len)];
        self.0.read_exact_at(&mut input, len.len() as u64).map(|()| input)
    }
}

pub struct Batch<'t, 'a> {
    target: &'t Target<'a>,
    executor: Executor<'t, 'a>,
    corpus: &'t mut Corpus,
    witness: &'t Witness,
    harvest: Harvest,
}

impl<'t, 'a> Batch<'t, 'a> {
    pub fn new(
        target: &'t Target<'a>,
        copy_cost: Duration,
        corpus: &'t mut Corpus,
        witness: &'t Witness,
    ) -> Self {
        Self {
            target,
            executor: Executor::new(target, copy_cost),
            corpus,
            witness,
            harvest: Harvest::default(),
        }
    }

    /// Runs inputs as they are.
    pub fn replay(mut self, inputs: &[Vec<u8>]) -> Harvest {
        for input in inputs {
            let abandoned = self.harvest.abandoned;
            self.run(input.clone());
            if self.harvest.abandoned > abandoned && self.target.has_failed_on(input) {
                let failure = Failure { place: String::new(), message: UNCHECKED.into() };
                self.harvest.failures.push((input.clone(), failure));
            }
        }
        self.harvest
    }

    /// Runs mutations of the corpus. They share a start, since each machine that a process holds
    /// makes it dearer to copy.
    pub fn mutate(mut self, mut random: Stream) -> Harvest {
        let began = Instant::now();
        let start = match self.target.body {
            Body::Booted(starts, _) => Some(random.random_range(0..starts)),
            Body::Plain(_) => None,
        };
        while began.elapsed() < LENGTH {
            let mut input = self.corpus.parent(start, &mut random);
            self.target.mutator.mutate(&mut input, &self.corpus.inputs, &mut random);
            if let Some(start) = start {
                input.resize(input.len().max(1), 0);
                input[0] = start;
            }
            self.run(input);
        }
        self.harvest
    }

    fn run(&mut self, input: Vec<u8>) {
        self.witness.write(&input);
        self.harvest.executions += 1;
        let began = Instant::now();
        match self.executor.run(&input, &self.corpus.known) {
            Ok(None) => self.harvest.abandoned += 1,
            Ok(Some(features)) => {
                let find = Find { input, features, cost: began.elapsed() };
                if self.corpus.add(&find) {
                    self.harvest.news.push(find);
                }
            }
            Err(failure) => {
                let (failures, signature) = (&mut self.harvest.failures, failure.signature());
                if failures.iter().all(|(_, old)| old.signature() != signature) {
                    failures.push((input, failure));
                }
            }
        }
    }
}
