//! Which machine a process gets: the one it asked for, the one `egpusim exec` named, the one that
//! is up, or else one of its own.

use std::sync::{Mutex, PoisonError};

use egpusim_cuda::Options;
use egpusim_ffi::{Connect, Machine, log};
use egpusim_launch::Settings;
use egpusim_scenario::Scenario;
use egpusim_serve::daemon::{Attached, Home};

use crate::{attached, embedded};

static WANTED: Mutex<Option<Scenario>> = Mutex::new(None);

/// Makes every later machine an embedded one of this scenario, or ends that.
pub fn want(scenario: Option<Scenario>) {
    *WANTED.lock().unwrap_or_else(PoisonError::into_inner) = scenario;
}

pub fn start(options: Options, connect: Connect) -> Result<Box<dyn Machine>, String> {
    let wanted = WANTED.lock().unwrap_or_else(PoisonError::into_inner).clone();
    if wanted.is_some() {
        return embedded::start(options, connect, wanted);
    }
    let (machine, logs_calls) = match Settings::of_session()? {
        Some(settings) => (settings.attached()?, settings.logs_calls),
        None => (machine_that_is_up(), false),
    };
    match machine {
        Some(machine) => Ok(attached::start(machine, options, logs_calls)),
        None => embedded::start(options, connect, None),
    }
}

fn machine_that_is_up() -> Option<Attached> {
    Home::find().and_then(|home| Attached::find(&home)).unwrap_or_else(|error| {
        log::always(&format!("this program gets a machine of its own, because {error}"));
        None
    })
}
