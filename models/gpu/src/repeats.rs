//! Spares the host from computing what a benchmark, an autotuner or a stress test asks for again.
//!
//! Work is a function of its command and of the VRAM that it touches. So once a run has left all that
//! VRAM just as it found it, the same command on the same contents will too, and need only take its
//! time. Results and simulated time are those of running it. Contents are compared by hashes of whole
//! pieces, and a trial is made only when it costs a small part of what the work has cost so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use egpusim_ptx::store::Key;
use egpusim_sm::Recording;
use egpusim_spec::nvidia::mmu::Location;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::mmu::{AddressSpace, Page};
use crate::vram::{PIECE_BYTES, Vram, Written};

/// Measured: hashing a piece takes the host about as long as so many compiled warp instructions.
const HASH_COST: u64 = 16 << 10;
/// A trial hashes twice. The first waits until the work has cost this many times one of those.
const FIRST_PATIENCE: u64 = 16;
const MOST_COMMANDS: usize = 1024;
const MOST_PROOFS: usize = 32;

/// An address space, and all that a command gave.
pub type Command = (u32, Key);

#[derive(Clone, Debug, Default)]
pub struct Repeats {
    histories: BTreeMap<Command, History>,
    /// The oldest first.
    proofs: Vec<Proof>,
    /// By piece: its version when it was last hashed, and the hash.
    hashes: BTreeMap<usize, (u64, u128)>,
}

/// What a repeat is timed by.
#[derive(Clone, Debug)]
pub enum Effort {
    Kernel(Arc<Recording>),
    #[cfg(feature = "math")]
    Routine(Arc<RoutineEffort>),
}

#[cfg(feature = "math")]
#[derive(Debug)]
pub struct RoutineEffort {
    pub work: egpusim_math::Work,
    pub traffic_bytes: u64,
    pub used: Vec<egpusim_sm::Used>,
}

#[derive(Clone, Debug)]
struct History {
    footprint: Footprint,
    /// What its runs have cost since the last trial.
    spent: u64,
    patience: u64,
}

/// That a command changes nothing when its footprint has this fingerprint.
#[derive(Clone, Debug)]
struct Proof {
    command: Command,
    fingerprint: u128,
    effort: Effort,
}

/// The pages that one run touched.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    /// By virtual address and whether it was for writing: where in VRAM, and how long.
    pages: BTreeMap<(u64, bool), (u64, u64)>,
    pub reaches_host: bool,
}

/// What to do with a command.
pub enum Advice {
    Run,
    /// Run it, to see whether it changes anything.
    Try(Trial),
    Repeat(Effort),
}

pub struct Trial {
    fingerprint: u128,
    pieces: BTreeSet<usize>,
    /// The sum of their versions when the work last stopped.
    versions: u64,
    is_disturbed: bool,
}

impl Footprint {
    pub fn add(&mut self, page: &Page, write: bool) {
        match page.location {
            Location::Vram(at) => drop(self.pages.insert((page.base, write), (at, page.bytes))),
            Location::Host(_) => self.reaches_host = true,
        }
    }

    /// A kernel keeps its translations, so it may write these pages again in any slice.
    pub fn mark(&self, written: &mut Written) {
        for (_, &(at, bytes)) in self.pages.iter().filter(|((_, write), _)| *write) {
            written.add(at as usize..(at + bytes) as usize);
        }
    }

    fn pieces(&self) -> BTreeSet<usize> {
        let pieces = |&(at, bytes): &(u64, u64)| {
            at as usize / PIECE_BYTES..((at + bytes) as usize).div_ceil(PIECE_BYTES)
        };
        self.pages.values().flat_map(pieces).collect()
    }

    fn is_mapped(&self, space: &mut AddressSpace, vram: &Vram) -> bool {
        self.pages.iter().all(|(&(address, write), &(at, bytes))| {
            let page = space.translate(|at| vram.word(at), address, write);
            page.is_ok_and(|page| (page.location, page.bytes) == (Location::Vram(at), bytes))
        })
    }
}

impl Trial {
    /// The work is about to go on. What others wrote meanwhile could have changed its course.
    pub fn resume(&mut self, vram: &Vram) {
        self.is_disturbed |= self.versions != self.sum_versions(vram);
    }

    pub fn pause(&mut self, vram: &Vram) {
        self.versions = self.sum_versions(vram);
    }

    fn sum_versions(&self, vram: &Vram) -> u64 {
        self.pieces.iter().map(|&piece| vram.version(piece)).sum()
    }
}

impl Repeats {
    pub fn advise(&mut self, command: Command, space: &mut AddressSpace, vram: &Vram) -> Advice {
        let Some(history) = self.histories.get(&command) else { return Advice::Run };
        let proof = self.proofs.iter().position(|proof| proof.command == command);
        let pieces = history.footprint.pieces();
        let price = (pieces.len() as u64 * HASH_COST).saturating_mul(history.patience);
        if proof.is_none() && history.spent < price || !history.footprint.is_mapped(space, vram) {
            return Advice::Run;
        }
        let fingerprint = self.fingerprint(&pieces, vram);
        if let Some(proof) = proof.map(|index| self.proofs.remove(index))
            && proof.fingerprint == fingerprint
        {
            let effort = proof.effort.clone();
            self.proofs.push(proof);
            return Advice::Repeat(effort);
        }
        let mut trial = Trial { fingerprint, pieces, versions: 0, is_disturbed: false };
        trial.pause(vram);
        Advice::Try(trial)
    }

    /// Learns from a run that cost the host as much as `cost` warp instructions. A trial comes with
    /// its effort, unless the run depended on more than VRAM.
    pub fn learn(
        &mut self,
        command: Command,
        (footprint, cost): (Footprint, u64),
        trial: Option<(Trial, Option<Effort>)>,
        vram: &Vram,
    ) {
        let old = self.histories.remove(&command).filter(|old| old.footprint == footprint);
        self.proofs.retain(|proof| proof.command != command);
        if footprint.reaches_host || cost < HASH_COST * footprint.pieces().len().max(1) as u64 {
            return;
        }
        let is_known = old.is_some();
        let mut history = old.unwrap_or(History { footprint, spent: 0, patience: FIRST_PATIENCE });
        history.spent = history.spent.saturating_add(cost);
        if let Some((mut trial, effort)) = trial {
            trial.resume(vram);
            match effort.filter(|_| is_known && !trial.is_disturbed) {
                Some(effort) if self.fingerprint(&trial.pieces, vram) == trial.fingerprint => {
                    self.proofs.drain(..self.proofs.len().saturating_sub(MOST_PROOFS - 1));
                    self.proofs.push(Proof { command, fingerprint: trial.fingerprint, effort });
                }
                _ => (history.spent, history.patience) = (0, history.patience.saturating_mul(2)),
            }
        }
        if self.histories.len() == MOST_COMMANDS {
            self.histories.retain(|command, _| self.proofs.iter().any(|it| it.command == *command));
        }
        self.histories.insert(command, history);
    }

    fn fingerprint(&mut self, pieces: &BTreeSet<usize>, vram: &Vram) -> u128 {
        let mut hasher = Xxh3::new();
        for &piece in pieces {
            let version = vram.version(piece);
            let hash = match self.hashes.get(&piece) {
                Some(&(hashed, hash)) if hashed == version => hash,
                _ => xxh3_128(vram.piece(piece)),
            };
            self.hashes.insert(piece, (version, hash));
            hasher.update(&hash.to_le_bytes());
        }
        hasher.digest128()
    }
}
