//! What can go wrong with a trace.

use std::io;
use std::path::{Path, PathBuf};

/// Why a trace could not be written, read or replayed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot write {}: {cause}", path.display())]
    Output { path: PathBuf, cause: io::Error },
    #[error("not a trace; `egpusim run SCENARIO --trace FILE` records one")]
    NotATrace,
    #[error("the trace has format version {0}, which only a later release reads")]
    LaterVersion(u32),
    #[error("the trace was cut off before its first record")]
    CutBeforeStart,
    #[error("the trace is damaged at byte {offset}: {what}")]
    Damaged { offset: u64, what: &'static str },
    #[error(
        "trace-budget-exceeded: the trace stops at its budget of {0} bytes; raise --trace-budget, \
         or record less with --trace-detail events"
    )]
    BudgetExceeded(u64),
    #[error("one record of {0} bytes is more than a trace can hold")]
    RecordTooLarge(usize),
    #[error("it holds no packets; record with `--trace-detail standard`")]
    NoPackets,
    #[error("it has more tracks than any run makes")]
    TooManyTracks,
    #[error("the trace's scenario cannot be read: {0}")]
    Scenario(#[from] egpusim_scenario::Error),
    #[error("the trace cannot be replayed this way: {0}")]
    NotReplayable(String),
}

impl Error {
    /// Names the file that was being written.
    pub fn in_output(self, path: &Path) -> Self {
        match self {
            Self::Io(cause) => Self::Output { path: path.into(), cause },
            other => other,
        }
    }
}
