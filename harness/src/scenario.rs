//! The public face of a scenario. Its keys stay in the file format, which can grow freely.

use std::fmt;
use std::path::Path;
use std::rc::Rc;
use std::str::FromStr;

use egpusim_scenario::Folder;

use crate::Report;
use crate::driver::{self, Driver, Platform, Policy, PortId};

/// A machine, a workload, faults and what is expected of them.
///
/// [`Self::load`] reads one from a file, and [`str::parse`] from the same TOML as text, with any
/// files that it names found from the working directory.
#[derive(Clone, Debug)]
pub struct Scenario(pub(crate) egpusim_scenario::Scenario);

impl Scenario {
    /// Reads a scenario file, and the files that it names.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        egpusim_testbed::reader().load(path.as_ref()).map(Self).map_err(Error)
    }

    /// The same scenario with another seed.
    #[must_use]
    pub fn with_seed(&self, seed: u64) -> Self {
        Self(egpusim_scenario::Scenario { seed, ..self.0.clone() })
    }

    /// Runs it on a machine of its own. The same scenario and seed always give the same report.
    pub fn run(&self) -> Report {
        Report::of(|| egpusim_testbed::run(&self.0))
    }

    /// Runs it on a [driver of your own](crate::driver). `make` is called for each port.
    pub fn run_with<D: Driver>(
        &self,
        make: impl Fn(Rc<dyn Platform>, PortId, Policy) -> D,
    ) -> Report {
        Report::of(|| driver::run(&self.0, make))
    }
}

impl FromStr for Scenario {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, folder) = (Path::new("scenario"), Folder::on_disk(Path::new("")));
        egpusim_testbed::reader().parse(text, name, folder).map(Self).map_err(Error)
    }
}

/// Why a scenario could not be read. It prints the file, the line and what may have been meant.
#[derive(Clone)]
pub struct Error(egpusim_scenario::Error);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The same as `Display`, since this is what `unwrap` and a failed test print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
