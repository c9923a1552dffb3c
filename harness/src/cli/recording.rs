//! Where `egpusim run` puts the traces and reports of its scenarios.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use egpusim_trace::{IndexRow, Outputs};

use super::Result;
use super::run::Case;

/// One scenario gets the files as they were named. With several, each one's name is added to them,
/// and the report that was named becomes an index.
pub struct Recording<'a> {
    asked: &'a Outputs,
    names: BTreeMap<&'a Path, String>,
}

impl<'a> Recording<'a> {
    pub fn plan(asked: &'a Outputs, scenarios: &'a [PathBuf]) -> Result<Self> {
        let (mut names, mut taken) = (BTreeMap::new(), BTreeSet::new());
        for path in scenarios.iter().filter(|_| scenarios.len() > 1) {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let numbered = (2..).map(|number| format!("{stem}-{number}"));
            let mut candidates = std::iter::once(stem.to_string()).chain(numbered);
            let name = candidates.find(|name| taken.insert(name.to_lowercase()));
            let is_repeat = names.insert(path.as_path(), name.unwrap_or_default()).is_some();
            if is_repeat && (asked.trace.is_some() || asked.report.is_some()) {
                return Err(format!(
                    "{} is named twice, and would be recorded over itself",
                    path.display()
                )
                .into());
            }
        }
        Ok(Self { asked, names })
    }

    pub fn outputs_of(&self, scenario: &Path) -> Outputs {
        let Some(name) = self.names.get(scenario) else { return self.asked.clone() };
        let own = |path: &PathBuf| {
            let mut file = path.file_stem().unwrap_or_default().to_owned();
            file.push(format!("-{name}"));
            file.extend(path.extension().into_iter().flat_map(|ending| [".".as_ref(), ending]));
            path.with_file_name(file)
        };
        let Outputs { trace, report, .. } = self.asked;
        Outputs { trace: trace.as_ref().map(own), report: report.as_ref().map(own), ..*self.asked }
    }

    /// The page that lists the others, if there is to be one.
    pub fn index(&self) -> Option<&Path> {
        self.asked.report.as_deref().filter(|_| !self.names.is_empty())
    }

    pub fn write_index(&self, cases: &[Case<'_>]) -> Result<()> {
        let Some(path) = self.index() else {
            return Ok(());
        };
        let rows = Vec::from_iter(cases.iter().map(|case| self.row(case)));
        let file = egpusim_trace::create_output(path)?;
        Ok(egpusim_trace::write_index(file, &rows).map_err(|error| error.in_output(path))?)
    }

    fn row(&self, case: &Case<'_>) -> IndexRow {
        let page = self.outputs_of(case.path).report.filter(|_| case.result.is_ok());
        IndexRow {
            scenario: case.path.display().to_string(),
            description: case.description.clone(),
            passed: case.result.as_ref().is_ok_and(|report| report.passed()),
            verdict: case.result.as_ref().map_or_else(ToString::to_string, |it| it.verdict()),
            page: page.and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned())),
        }
    }
}
