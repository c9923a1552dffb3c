//! The folder through which `egpusim exec` and the processes under it talk.
//!
//! The parent writes `settings.json`. The nth process to start a machine keeps `n.tally` and
//! `n.json`, and leaves `n.failure` if the simulator cannot go on.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};
use std::{env, iter};

use egpusim_scenario::{Folder, Scenario, Workload};
use egpusim_serve::daemon::{Attached, Home};
use egpusim_testbed::Report;
use egpusim_trace::{Detail, Outputs};
use memmap2::MmapMut;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, IntoBytes};

use crate::Tally;
use crate::account::Account;

/// The environment variable that names the folder.
pub(crate) const VARIABLE: &str = "EGPUSIM_SESSION";
const SETTINGS: &str = "settings.json";
const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// What each process's machine is to be.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Its workload is not read.
    pub scenario: Scenario,
    pub outputs: Outputs,
    pub logs_calls: bool,
    /// Whether a shortage of VRAM must fail the very next allocation, and the scenario's last
    /// fault end with the first call that fails.
    pub sweeps_allocations: bool,
    /// The folder of a machine that is up, to be used instead. Of the scenario, only a wish for
    /// transparent recovery is then read.
    pub attach: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    release: String,
    scenario: String,
    trace: Option<PathBuf>,
    report: Option<PathBuf>,
    trace_detail: Detail,
    trace_budget: Option<u64>,
    logs_calls: bool,
    sweeps_allocations: bool,
    attach: Option<PathBuf>,
}

impl Settings {
    pub(crate) fn write(&self, folder: &Path) -> io::Result<()> {
        let absolute = |path: &Option<PathBuf>| path.as_ref().map(path::absolute).transpose();
        let scenario = Scenario { workload: Workload::Outside, ..self.scenario.clone() };
        let stored = Stored {
            release: RELEASE.to_owned(),
            scenario: scenario.to_toml(folder),
            trace: absolute(&self.outputs.trace)?,
            report: absolute(&self.outputs.report)?,
            trace_detail: self.outputs.trace_detail,
            trace_budget: self.outputs.trace_budget,
            logs_calls: self.logs_calls,
            sweeps_allocations: self.sweeps_allocations,
            attach: self.attach.clone(),
        };
        fs::write(folder.join(SETTINGS), serde_json::to_vec(&stored)?)
    }

    /// Those of the `egpusim exec` that this process runs under, or else the defaults.
    pub(crate) fn inherited() -> Result<Self, String> {
        let Some(folder) = env::var_os(VARIABLE).map(PathBuf::from) else {
            return Ok(Self::default());
        };
        let path = folder.join(SETTINGS);
        let bytes = fs::read(&path).map_err(|error| {
            format!("`egpusim exec` has ended, or hides {}: {error}", path.display())
        })?;
        let stored =
            serde_json::from_slice(&bytes).ok().filter(|it: &Stored| it.release == RELEASE);
        let stored =
            stored.ok_or(format!("the library is release {RELEASE}, and `egpusim` is not"))?;
        let Stored { trace, report, trace_detail, trace_budget, .. } = stored;
        let Stored { scenario, logs_calls, sweeps_allocations, attach, .. } = stored;
        let scenario = Scenario::parse(&scenario, &path, Folder::on_disk(&folder));
        let outputs = Outputs { trace, report, trace_detail, trace_budget };
        let scenario = scenario.map_err(|error| error.to_string())?;
        Ok(Self { scenario, outputs, logs_calls, sweeps_allocations, attach })
    }

    /// The same, but only under `egpusim exec`.
    pub fn of_session() -> Result<Option<Self>, String> {
        env::var_os(VARIABLE).map(|_| Self::inherited()).transpose()
    }

    /// Attaches to the machine that `egpusim exec --attach` named, if that is what was run.
    pub fn attached(&self) -> Result<Option<Attached>, String> {
        let Some(folder) = &self.attach else { return Ok(None) };
        let found = Home::at(folder).and_then(|home| Attached::require(&home));
        let machine = found.map_err(|error| error.to_string())?;
        if self.scenario.policy.enable_transparent_recovery {
            machine.set_transparent_recovery(true);
        }
        Ok(Some(machine))
    }
}

/// One process's files in the session's folder.
pub struct Ledger {
    /// Without an extension.
    path: PathBuf,
    program: String,
    tally: RefCell<MmapMut>,
}

impl Ledger {
    /// Joins the session that this process runs under, if there is one. The settings name the
    /// process's own trace and report.
    pub fn open() -> Result<Option<(Settings, Self)>, String> {
        let Some(folder) = env::var_os(VARIABLE).map(PathBuf::from) else { return Ok(None) };
        let mut settings = Settings::inherited()?;
        let (number, tally) = claim(&folder).map_err(|error| cannot_write(&folder, &error))?;
        let Outputs { trace, report, .. } = &mut settings.outputs;
        trace.iter_mut().chain(report).for_each(|path| *path = numbered(path, number));
        let program = env::args_os().next().map(PathBuf::from).unwrap_or_default();
        let program = program.file_name().unwrap_or_default().display().to_string();
        let ledger = Self { path: folder.join(number.to_string()), program, tally: tally.into() };
        Ok(Some((settings, ledger)))
    }

    /// Updates the totals. This is a write to memory, cheap enough for every call.
    pub fn post(&self, tally: &Tally) {
        self.tally.borrow_mut().copy_from_slice(tally.as_bytes());
    }

    /// Replaces the report.
    pub fn file(&self, report: &Report, unrepeatable: Option<&str>) -> Result<(), String> {
        let (account, draft) =
            (Account::new(&self.program, report, unrepeatable), self.named("draft"));
        serde_json::to_vec(&account)
            .map_err(io::Error::from)
            .and_then(|bytes| fs::write(&draft, bytes))
            .and_then(|()| fs::rename(&draft, self.named("json")))
            .map_err(|error| cannot_write(&draft, &error))
    }

    /// Says that the simulator itself has failed. If even this fails, standard error has it.
    pub fn note_failure(&self, why: &str) {
        _ = fs::write(self.named("failure"), why);
    }

    fn named(&self, extension: &str) -> PathBuf {
        self.path.with_extension(extension)
    }
}

/// Takes the lowest number that no other process has.
#[allow(unsafe_code, reason = "memory mapping")]
fn claim(folder: &Path) -> io::Result<(usize, MmapMut)> {
    let mut number = 1;
    let file = loop {
        match File::create_new(folder.join(format!("{number}.tally"))) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            file => break file?,
        }
    };
    file.set_len(size_of::<Tally>() as u64)?;
    // SAFETY: the file is new, in a private folder, and only this process writes it.
    Ok((number, unsafe { MmapMut::map_mut(&file)? }))
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write to {}: {error}", path.display())
}

/// The first process's file has the name that was asked for. The second's is `run.2.trace`.
pub(crate) fn numbered(path: &Path, number: usize) -> PathBuf {
    if number == 1 {
        return path.to_owned();
    }
    let numbered = path.with_extension(number.to_string());
    numbered.with_added_extension(path.extension().unwrap_or_default())
}

/// What one process left.
pub(crate) struct Remains {
    pub number: usize,
    pub tally: Tally,
    /// None if it died while its machine was starting.
    pub account: Option<Account>,
    pub failure: Option<String>,
}

/// What each process left, in the order that their machines started.
pub(crate) fn remains(folder: &Path) -> Vec<Remains> {
    let mut numbers = 1..;
    let next = || {
        let number = numbers.next()?;
        let read = |extension| fs::read(folder.join(format!("{number}.{extension}"))).ok();
        Some(Remains {
            number,
            tally: Tally::read_from_bytes(&read("tally")?).unwrap_or_default(),
            account: read("json").and_then(|bytes| serde_json::from_slice(&bytes).ok()),
            failure: read("failure").map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        })
    };
    iter::from_fn(next).collect()
}
