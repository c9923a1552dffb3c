//! The verdict with which a whole trace ends.

use std::fs::{self, File};
use std::path::Path;
use std::rc::Rc;

use egpusim_sim::{Kind, Time};
use egpusim_testbed::Report;
use serde::Serialize;

use crate::records::{END, PROBLEM};
use crate::{Entry, Error, Reader, Writer};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub passed: bool,
    /// With its root cause, if it has one.
    pub outcome: String,
    pub problems: Vec<String>,
}

impl Verdict {
    pub fn of(report: &Report) -> Self {
        let cause = report.error.map(|error| format!(" ({error})")).unwrap_or_default();
        Self {
            passed: report.passed(),
            outcome: format!("{}{cause}", report.outcome),
            problems: report.problems.iter().map(ToString::to_string).collect(),
        }
    }

    /// Hands `put` the kind, values and sentence of each of its entries.
    pub(crate) fn encode(&self, digest: u64, mut put: impl FnMut(&'static Kind, &[u64], &str)) {
        for problem in &self.problems {
            put(&PROBLEM, &[], problem);
        }
        put(&END, &[digest, self.passed.into()], &self.outcome);
    }

    /// Takes the place of the verdict in a finished trace. A program's exit status and output are
    /// known only after its machine has ended. A trace that was cut off stays so.
    pub fn replace_in(&self, path: &Path) -> Result<(), Error> {
        let (trace, draft) = (Reader::open(path)?, path.with_added_extension("part"));
        let file = File::create_new(&draft).map_err(|error| Error::Io(error).in_output(&draft))?;
        let replaced = self.copy(trace, file).and_then(|()| Ok(fs::rename(&draft, path)?));
        replaced.map_err(|error| {
            // Neither half a trace nor the wrong verdict may stay.
            _ = (fs::remove_file(&draft), fs::remove_file(path));
            error.in_output(path)
        })
    }

    fn copy(&self, trace: Reader, file: File) -> Result<(), Error> {
        let mut writer = Writer::new(file, trace.inputs(), u64::MAX)?;
        for entry in trace {
            let entry = entry?;
            let entries = match (entry.known(), &entry.values[..]) {
                (Some(PROBLEM), _) => continue,
                (Some(END), &[digest, _]) => self.entries(entry.time, digest),
                _ => vec![entry],
            };
            entries.iter().try_for_each(|entry| writer.put(entry))?;
        }
        writer.flush()
    }

    fn entries(&self, time: Time, digest: u64) -> Vec<Entry> {
        let (mut entries, problem) = (Vec::new(), Rc::new((&PROBLEM).into()));
        self.encode(digest, |kind, values, text| {
            let kind = if *kind == PROBLEM { Rc::clone(&problem) } else { Rc::new(kind.into()) };
            entries.push(Entry { time, gpu: 0, kind, values: values.into(), detail: text.into() });
        });
        entries
    }
}
