//! Something to fuzz, and the test that it is under `cargo test`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use egpusim_machine::MachineConfig;
use egpusim_sim::Seed;
use rand::seq::IndexedRandom;

use crate::mutate::Mutator;
use crate::{Error, asking, guard};

/// What the names of inputs that have failed start with.
pub(crate) const CRASH_PREFIX: &str = "crash-";
pub(crate) const UNCHECKED: &str = "this input once failed, and is now abandoned before its checks, \
    so it cannot show that its bug is gone; if it is, delete the file";

/// A machine that has been booted, and waits for the rest of one input.
pub type Booted<'a> = Box<dyn FnOnce(&[u8]) + 'a>;

type Plain<'a> = Box<dyn Fn(&[u8]) + 'a>;

pub(crate) enum Body<'a> {
    Plain(Plain<'a>),
    /// An input's first byte chooses among so many starts.
    Booted(u8, Box<dyn Fn(u8) -> Booted<'a> + 'a>),
}

/// It takes any bytes, and panics only if it has found a bug.
#[must_use]
pub struct Target<'a> {
    pub(crate) name: String,
    pub(crate) body: Body<'a>,
    pub(crate) mutator: Mutator,
    /// The VRAM of its largest machine.
    pub(crate) vram_bytes: u64,
    seeds: Vec<Vec<u8>>,
}

impl<'a> Target<'a> {
    pub fn new(name: &str, run: impl Fn(&[u8]) + 'a) -> Self {
        let body = Body::Plain(Box::new(run));
        Self {
            name: name.into(),
            body,
            mutator: Mutator::BYTES,
            vram_bytes: 0,
            seeds: vec![Vec::new()],
        }
    }

    /// One whose inputs each go on from one of several starts, which `boot` reaches.
    pub fn booted(name: &str, starts: u8, boot: impl Fn(u8) -> Booted<'a> + 'a) -> Self {
        let seeds = (0..starts).map(|start| vec![start]).collect();
        let (body, mutator) = (Body::Booted(starts, Box::new(boot)), Mutator::BYTES);
        Self { name: name.into(), body, mutator, vram_bytes: 0, seeds }
    }

    /// After its first byte, an input is a list of moves of this length.
    pub fn of_moves(self, bytes: usize) -> Self {
        Self { mutator: Mutator::moves(bytes), ..self }
    }

    /// Makes room for this machine's VRAM in the limit on memory.
    pub fn on_machine(self, machine: &MachineConfig) -> Self {
        Self { vram_bytes: machine.vram_bytes().max(self.vram_bytes), ..self }
    }

    /// Adds inputs to start from.
    pub fn seeded(mut self, seeds: impl IntoIterator<Item = Vec<u8>>) -> Self {
        self.seeds.extend(seeds);
        self
    }

    /// Where inputs are kept as tests. Cargo runs a test in its package's folder.
    pub(crate) fn folder(&self) -> PathBuf {
        Path::new("tests/seeds").join(&self.name)
    }

    /// Its own seeds, and the inputs that have been kept.
    pub(crate) fn seeds(&self) -> Result<Vec<Vec<u8>>, Error> {
        let kept = inputs_in(&self.folder())?.into_iter().map(|(_, input)| input);
        Ok(self.seeds.iter().cloned().chain(kept).collect())
    }

    /// Whether it has been kept because it failed.
    pub(crate) fn has_failed_on(&self, input: &[u8]) -> bool {
        let is_crash = |path: &Path| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(CRASH_PREFIX))
        };
        inputs_in(&self.folder())
            .iter()
            .flatten()
            .any(|(path, kept)| kept == input && is_crash(path))
    }

    /// Runs one input from power-on. False if it was abandoned.
    ///
    /// # Panics
    /// If it finds a bug.
    pub fn run(&self, input: &[u8]) -> bool {
        match &self.body {
            Body::Plain(run) => guard::unless_abandoned(|| run(input)),
            Body::Booted(starts, boot) => {
                let (start, rest) = input.split_first().unwrap_or((&0, &[]));
                let booted = boot(start % starts);
                guard::unless_abandoned(|| booted(rest))
            }
        }
    }

    /// Runs every input that has been kept, and so many more that a fixed seed makes. Under
    /// `egpusim fuzz` it searches instead.
    ///
    /// # Panics
    /// If one of them finds a bug or cannot be read, or if one that once failed is abandoned.
    pub fn test(&self, cases: u32) {
        if asking::answer(self) {
            return;
        }
        let mut seeds = self.seeds.clone();
        for (path, input) in inputs_in(&self.folder()).unwrap_or_else(|error| panic!("{error}")) {
            println!("running {}", path.display());
            assert!(
                self.run(&input) || !self.has_failed_on(&input),
                "{}: {UNCHECKED}",
                path.display()
            );
            seeds.push(input);
        }
        let mut random = Seed(1).stream(&self.name);
        for _ in 0..cases {
            let mut input = seeds.choose(&mut random).cloned().unwrap_or_default();
            self.mutator.mutate(&mut input, &seeds, &mut random);
            self.run(&input);
        }
    }
}

/// A folder's files, by name. It need not exist.
pub(crate) fn inputs_in(folder: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>, Error> {
    let unreadable = |error| Error::Read(folder.into(), error);
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(unreadable)?,
    };
    let mut inputs = Vec::new();
    for entry in entries {
        let path = entry.map_err(unreadable)?.path();
        if !path.is_dir() {
            let input = fs::read(&path).map_err(|error| Error::Read(path.clone(), error))?;
            inputs.push((path, input));
        }
    }
    inputs.sort();
    Ok(inputs)
}
