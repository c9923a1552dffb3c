//! Trace files: recording, replay, export and the HTML report.
//!
//! Whatever happens in a run becomes an [`Entry`]: the models' records, their packets, and each
//! crossing of the driver's `Platform`. A [`Recorder`] writes entries, and a [`Reader`] gives
//! them back.

pub mod replay;

mod access;
mod entry;
mod error;
mod export;
mod file;
mod filter;
mod mappings;
mod packet;
mod record;
pub mod records;
mod report;
mod timeline;
mod verdict;

pub use entry::{Class, Entry, EntryKind};
pub use error::Error;
pub use export::{Format, export};
pub use file::{Ending, Inputs, Reader, Writer};
pub use filter::Filter;
pub use record::{Detail, Outputs, Recorder, create_output, process_of, run};
pub use report::{IndexRow, write_index};
pub use verdict::Verdict;
