//! A search on all cores: the seeds, then batches of mutations, until time is up or an input fails.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fs, mem};

use egpusim_sim::Seed;
use egpusim_testbed::copies::Copy;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Corpus, Harvest, Witness};
use crate::executor::{Failure, copy_cost};
use crate::minimise::minimise;
use crate::target::{CRASH_PREFIX, Target, inputs_in};
use crate::{Crash, Meter, Summary, asking};

/// Seeds run this many to a batch.
const SEEDS_A_BATCH: usize = 64;

const UNREPEATABLE: &str = "\n  This input does not fail so by itself. Earlier ones may have left \
    something in a global variable, or the host may have been short of memory or time.";

/// How to search.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub target: String,
    pub time_limit: Option<Duration>,
    pub jobs: NonZeroUsize,
    pub seed: u64,
    /// Whether to go on after a failure.
    pub keeps_going: bool,
    /// Whether inputs start from snapshots, where that is quicker than a boot.
    pub forks: bool,
    /// Where the inputs that reach something new are kept.
    pub corpus: PathBuf,
}

/// Why a search could not go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Save(PathBuf, io::Error),
    #[error("cannot start a process to fuzz in: {0}")]
    Start(#[from] io::Error),
}

struct Search<'t, 'a> {
    target: &'t Target<'a>,
    options: &'t Options,
    copy_cost: Duration,
    corpus: Corpus,
    /// Seeds that have yet to run.
    untried: Vec<Vec<u8>>,
    running: VecDeque<(Copy<Harvest>, Witness, Vec<Vec<u8>>)>,
    batches: u64,
    signatures: BTreeSet<String>,
    can_save_corpus: bool,
    summary: Summary,
    began: Instant,
    cpu_before: f64,
}

impl Target<'_> {
    /// Searches for inputs that fail, and minimises and keeps each. This copies the process, so no
    /// other thread may be inside the simulator meanwhile.
    pub fn search(&self, options: &Options) -> Result<Summary, Error> {
        let interrupted = asking::interruption()?;
        let mut untried = self.seeds()?;
        untried.extend(inputs_in(&options.corpus)?.into_iter().map(|(_, input)| input));
        // Those of one start then share a boot.
        untried.sort_by(|a, b| (b.first(), b.len()).cmp(&(a.first(), a.len())));
        let mut search = Search {
            target: self,
            options,
            copy_cost: if options.forks { copy_cost(self) } else { Duration::MAX },
            corpus: Corpus::default(),
            untried,
            running: VecDeque::new(),
            batches: 0,
            signatures: BTreeSet::new(),
            can_save_corpus: true,
            summary: Summary { target: self.name.clone(), ..Summary::default() },
            began: Instant::now(),
            cpu_before: cpu_seconds(),
        };
        let mut meter = Meter::default();
        loop {
            while search.running.len() < options.jobs.get()
                && search.goes_on()
                && !interrupted.load(Ordering::Relaxed)
            {
                search.start_batch()?;
            }
            let failures = search.summary.failures.len();
            if !search.end_batch()? {
                return Ok(search.summary);
            }
            meter.show(&search.summary.progress(), search.summary.failures.len() > failures);
        }
    }
}

impl Search<'_, '_> {
    /// Every seed runs, however short the time.
    fn goes_on(&self) -> bool {
        let has_time = self.options.time_limit.is_none_or(|limit| self.began.elapsed() < limit);
        (has_time || !self.untried.is_empty())
            && (self.options.keeps_going || self.summary.failures.is_empty())
    }

    fn start_batch(&mut self) -> io::Result<()> {
        let seeds = self.untried.split_off(self.untried.len().saturating_sub(SEEDS_A_BATCH));
        let random = Seed(self.options.seed).nth(self.batches).stream("fuzz");
        let (witness, corpus) = (Witness::new()?, &mut self.corpus);
        self.batches += 1;
        let copy = Copy::start(|| {
            let batch = Batch::new(self.target, self.copy_cost, corpus, &witness);
            if seeds.is_empty() { batch.mutate(random) } else { batch.replay(&seeds) }
        })?;
        self.running.push_back((copy, witness, seeds));
        Ok(())
    }

    /// Takes in the oldest batch. False if none is running.
    fn end_batch(&mut self) -> Result<bool, Error> {
        let Some((copy, witness, mut seeds)) = self.running.pop_front() else { return Ok(false) };
        let harvest = match copy.wait() {
            Ok(harvest) => harvest,
            Err(death) => {
                let input = witness.read()?;
                seeds.retain(|seed| *seed != input);
                self.untried.append(&mut seeds);
                Harvest {
                    executions: 1,
                    abandoned: 0,
                    failures: vec![(input, Failure::of(&death))],
                    news: Vec::new(),
                }
            }
        };
        self.summary.executions += harvest.executions;
        self.summary.abandoned += harvest.abandoned;
        self.summary.cpu_seconds = cpu_seconds() - self.cpu_before;
        for (input, failure) in harvest.failures {
            let is_wanted = self.options.keeps_going || self.summary.failures.is_empty();
            if is_wanted && self.signatures.insert(failure.signature()) {
                self.keep(input, failure)?;
            }
        }
        for find in harvest.news.iter().filter(|find| self.corpus.add(find)) {
            // To stop for this would hide the failures found so far.
            if self.can_save_corpus
                && let Err(error) = save(&self.options.corpus, "", &find.input)
            {
                self.can_save_corpus = false;
                _ = writeln!(io::stderr(), "warning: {error}; new inputs will not be kept");
            }
        }
        (self.summary.edges, self.summary.corpus) =
            (self.corpus.known.edges(), self.corpus.inputs.len());
        Ok(true)
    }

    fn keep(&mut self, mut input: Vec<u8>, mut failure: Failure) -> Result<(), Error> {
        let kept = inputs_in(&self.target.folder()).unwrap_or_default();
        let file = if let Some((file, _)) = kept.into_iter().find(|(_, kept)| *kept == input) {
            file
        } else {
            if !minimise(self.target, &mut input, &mut failure) {
                failure.message += UNREPEATABLE;
            }
            // A finding must outlive a folder that cannot be written.
            let elsewhere = |_| save(&std::env::temp_dir(), "egpusim-crash-", &input);
            save(&self.target.folder(), CRASH_PREFIX, &input).or_else(elsewhere)?
        };
        self.summary.failures.push(Crash {
            file: std::path::absolute(&file).unwrap_or(file),
            bytes: input.len(),
            place: mem::take(&mut failure.place),
            message: failure.message,
            cpu_seconds: self.summary.cpu_seconds,
        });
        Ok(())
    }
}

/// Names an input by its contents.
fn save(folder: &Path, prefix: &str, input: &[u8]) -> Result<PathBuf, Error> {
    let file = folder.join(format!("{prefix}{:016x}", xxhash_rust::xxh3::xxh3_64(input)));
    if fs::read(&file).is_ok_and(|old| old == input) {
        return Ok(file);
    }
    match fs::create_dir_all(folder).and_then(|()| fs::write(&file, input)) {
        Ok(()) => Ok(file),
        Err(error) => Err(Error::Save(file, error)),
    }
}

/// Those of this process, and of all its copies that have ended.
fn cpu_seconds() -> f64 {
    let usages = [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN].into_iter().flat_map(getrusage);
    usages.map(|it| (it.user_time() + it.system_time()).num_microseconds() as f64 / 1e6).sum()
}

#[cfg(test)]
pub(crate) mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// Runs just the saved inputs. As a target's name, an absolute path is also its folder.
    pub fn replay(name: &Path, corpus: PathBuf) -> Options {
        Options {
            target: name.to_str().unwrap().into(),
            time_limit: Some(Duration::ZERO),
            jobs: NonZeroUsize::MIN,
            seed: 1,
            keeps_going: false,
            forks: false,
            corpus,
        }
    }

    #[test]
    fn a_corpus_that_cannot_be_written_hides_no_failure() {
        let folder = tempfile::tempdir().unwrap();
        let options = replay(&folder.path().join("seeds"), folder.path().join("corpus"));
        // Permissions would not stop root.
        symlink("no/such/folder", &options.corpus).unwrap();
        let run = |input: &[u8]| {
            crate::coverage::note_feature(1);
            assert!(input.is_empty());
        };
        let summary = Target::new(&options.target, run).seeded([vec![1]]).search(&options).unwrap();
        assert_eq!((summary.corpus, summary.failures.len()), (1, 1));
    }

    #[test]
    fn a_saved_input_that_cannot_be_read_does_not_pass() {
        let folder = tempfile::tempdir().unwrap();
        let options = replay(folder.path(), folder.path().join("corpus"));
        symlink("gone", folder.path().join("crash-1")).unwrap();
        let result = Target::new(&options.target, |_| {}).search(&options);
        assert!(matches!(result, Err(Error::Read(file, _)) if file.ends_with("crash-1")));
    }

    #[test]
    fn a_saved_failure_that_is_abandoned_does_not_pass() {
        for (name, passes) in [("crash-1", false), ("seed", true)] {
            let folder = tempfile::tempdir().unwrap();
            let options = replay(folder.path(), folder.path().join("corpus"));
            fs::write(folder.path().join(name), [1]).unwrap();
            let target = Target::new(&options.target, |_| crate::guard::abandon());
            assert_eq!(target.search(&options).unwrap().failures.is_empty(), passes);
            let test = std::panic::AssertUnwindSafe(|| target.test(0));
            // A panic here would hold locks while other tests copy the process.
            let copy = Copy::start(|| std::panic::catch_unwind(test).is_ok()).unwrap();
            assert_eq!(copy.wait().ok(), Some(passes));
        }
    }

    #[test]
    fn a_failure_that_does_not_repeat_by_itself_says_so() {
        for (most_runs, repeats) in [(0, true), (1, false)] {
            let folder = tempfile::tempdir().unwrap();
            let options = replay(folder.path(), folder.path().join("corpus"));
            let runs = std::cell::Cell::new(0);
            let run = |_: &[u8]| assert!(runs.replace(runs.get() + 1) < most_runs);
            let summary = Target::new(&options.target, run).seeded([vec![1]]).search(&options);
            assert_eq!(summary.unwrap().failures[0].message.ends_with(UNREPEATABLE), !repeats);
        }
    }
}
