//! What a test does to its process's machine: replace it, inject a fault, and let time pass.
//!
//! A function that can fail gives null, or a text that lasts until the thread next calls one.
#![allow(unsafe_code, reason = "this is the C boundary")]

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use egpusim_cuda::Error;
use egpusim_ffi::{
    Connect, EntryPoint, In, Process, Text, Trouble, Void, call_async, replace_machine,
    with_machine,
};
use egpusim_scenario::{Folder, Scenario, Workload};

use crate::choice;

/// An embedded machine simulates every heartbeat of a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);

static REPLACEMENTS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static FAILURE: RefCell<CString> = RefCell::default();
}

fn attempt(body: impl FnOnce() -> Result<(), Trouble>) -> *const c_char {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    let Err(why) = outcome.unwrap_or(Err("a bug in the simulator".into())) else {
        return ptr::null();
    };
    let text = CString::new(why.to_string().replace('\0', "")).unwrap_or_default();
    let keep = |kept: &RefCell<CString>| {
        kept.replace(text);
        kept.borrow().as_ptr()
    };
    FAILURE.try_with(keep).unwrap_or(c"the call failed".as_ptr())
}

/// Frees the process's machine. The next is an embedded one of this scenario, or with null the
/// default: the machine that is up, if one is.
#[unsafe(no_mangle)]
extern "C" fn egpusimReplaceMachine(scenario_toml: Void) -> *const c_char {
    attempt(|| {
        let mut scenario = None;
        if !scenario_toml.is_null() {
            let here = Folder::on_disk("".as_ref());
            let read = Scenario::parse(&scenario_toml.text().get()?, "scenario".as_ref(), here)?;
            scenario = Some(Scenario { workload: Workload::Outside, ..read });
        }
        choice::want(scenario);
        replace_machine()?;
        REPLACEMENTS.fetch_add(1, Ordering::AcqRel);
        Ok(())
    })
}

/// How many replacements there have been. No pointer or handle outlives one.
#[unsafe(no_mangle)]
extern "C" fn egpusimMachineNumber() -> u64 {
    REPLACEMENTS.load(Ordering::Acquire)
}

/// Applies a fault now, with `count` settings of the form `KEY=VALUE`.
#[unsafe(no_mangle)]
extern "C" fn egpusimInject(
    gpu: u32,
    kind: Text,
    settings: In<Void>,
    count: usize,
) -> *const c_char {
    attempt(|| {
        let gpu = u8::try_from(gpu).map_err(|_| format!("there is no GPU {gpu}"))?;
        let read = |index| Ok(settings.at(index)?.text().get()?.into_owned());
        let (kind, settings) =
            (kind.get()?, (0..count).map(read).collect::<Result<Vec<_>, Error>>()?);
        with_machine(|machine| machine.inject(gpu, &kind, &settings))?
    })
}

/// Lets simulated time pass. On a machine that is up, that takes as long on the wall clock.
#[unsafe(no_mangle)]
extern "C" fn egpusimSleep(seconds: f64) -> *const c_char {
    static ENTRY: EntryPoint = EntryPoint::internal("egpusimSleep", Connect::AtStart);
    attempt(|| {
        let time = Duration::try_from_secs_f64(seconds).ok().filter(|&time| time <= LONGEST_SLEEP);
        let time = time.ok_or(format!("a sleep lasts from 0 s to a day, not {seconds} s"))?;
        let sleep = async |process: &Rc<Process>| {
            process.runtime().sleep(time).await;
            0_u32
        };
        if call_async(&ENTRY, sleep) == 0 { Ok(()) } else { Err("the machine has ended".into()) }
    })
}

/// Simulated seconds since power-on, or NaN if the machine has ended.
#[unsafe(no_mangle)]
extern "C" fn egpusimTime() -> f64 {
    with_machine(|machine| machine.now().as_secs_f64()).unwrap_or(f64::NAN)
}

/// Whether the machine is one that is up.
#[unsafe(no_mangle)]
extern "C" fn egpusimIsAttached() -> c_int {
    with_machine(|machine| machine.socket().is_some()).unwrap_or(false).into()
}
