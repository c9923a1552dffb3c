//! What a trace keeps of the run that made it: enough to make the run again.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use egpusim_scenario::{DataFile, Folder, Scenario};
use serde::{Deserialize, Serialize};

use super::frame::Frames;
use crate::{Detail, Error};

/// Stored as JSON, so that a later release can add keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    /// The release that recorded the trace.
    pub release: String,
    /// Which revision of the simulated hardware it ran on. The first traces do not say, and so 0.
    #[serde(default)]
    pub hardware: u32,
    /// Which revision of the checks that follow a run's outcome it ends with.
    #[serde(default)]
    pub checks: u32,
    pub detail: Detail,
    /// The scenario's text, with the seed that was used.
    pub scenario: String,
    /// Which of a program's processes this is, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<usize>,
    /// Whether the scenario's workload ran on a driver other than ours.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub other_driver: bool,
    /// The files that the scenario names.
    files: Vec<String>,
    /// Each follows in a frame of its own, uncompressed so that a small trace cannot claim a
    /// huge one.
    #[serde(skip)]
    contents: Vec<Arc<[u8]>>,
}

impl Inputs {
    /// Today's hardware. Revision 1 added the USB4 host interface, and what Linux reads of the
    /// routers and the root port. Revision 2 has other times for kernels and library calls.
    pub const HARDWARE: u32 = 2;
    /// Today's last checks. Revision 1 added the fresh connect of a GPU that was given up.
    pub const CHECKS: u32 = 1;

    pub fn new(scenario: &Scenario, detail: Detail) -> Self {
        let stored = |file: &DataFile| (file.path.display().to_string(), file.bytes.clone());
        let (files, contents) = scenario.workload.files().into_iter().map(stored).unzip();
        let (release, scenario) = (env!("CARGO_PKG_VERSION").into(), scenario.to_toml("".as_ref()));
        let (hardware, checks) = (Self::HARDWARE, Self::CHECKS);
        Self {
            release,
            hardware,
            checks,
            detail,
            scenario,
            process: None,
            other_driver: false,
            files,
            contents,
        }
    }

    /// The scenario, reading nothing from the disk and set to write nothing to it.
    pub fn to_scenario(&self) -> Result<Scenario, Error> {
        let file = |(path, bytes): (&String, &Arc<[u8]>)| DataFile {
            path: path.into(),
            bytes: bytes.clone(),
        };
        let files = Vec::from_iter(self.files.iter().zip(&self.contents).map(file));
        let folder = Folder { path: Path::new(""), stored: Some(&files) };
        let mut scenario = Scenario::parse(&self.scenario, Path::new("scenario"), folder)?;
        scenario.workload.drop_outputs();
        Ok(scenario)
    }

    pub(super) fn to_frames(&self) -> Vec<Arc<[u8]>> {
        let json = serde_json::to_vec(self).expect("strings make valid JSON");
        std::iter::once(json.into()).chain(self.contents.iter().cloned()).collect()
    }

    pub(super) fn from_frames(frames: &mut Frames<impl Read>) -> Result<Self, Error> {
        let json = frames.next()?.ok_or(Error::CutBeforeStart)?;
        let mut inputs: Self = serde_json::from_slice(&json)
            .map_err(|_| frames.damaged("its inputs are not as a trace stores them"))?;
        for _ in &inputs.files {
            inputs.contents.push(frames.next()?.ok_or(Error::CutBeforeStart)?.into());
        }
        Ok(inputs)
    }
}
