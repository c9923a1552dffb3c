//! Trace files: recording, replay, export and the HTML report.
//!
//! Whatever happens in a run becomes an [`Entry`]: the models' records, their packets, and each
//! crossing of the driver's `Platform`. A [`Recorder`] writes entries, and a [`Reader`] gives
//! them back.

pub mod replay;

mod access;
mod entry;
mod error;
mod file;
mod mappings;
mod record;

pub use entry::{Class, Entry, EntryKind};
pub use error::Error;
pub use file::{Ending, Inputs, Reader, Writer};
pub use record::{Detail, Outputs, Recorder, run};
