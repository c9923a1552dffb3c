//! Runs outside programs on a simulated GPU, and compiles them for it.
//!
//! The parent makes a session: a private folder with the [`Settings`] and our library under
//! NVIDIA's names. Each process that makes a device call starts a machine of its own, and keeps a
//! [`Ledger`] in that folder. When the program has ended, the parent reads them into a [`Run`].

mod account;
mod children;
mod install;
mod names;
pub mod nvcc;
mod run;
pub mod sdk;
mod session;
pub mod smi;
mod summary;
pub mod sweep;
mod tally;

pub use install::find_library;
pub use run::{Output, Program, Run, run_command};
pub use session::{Ledger, Settings};
pub use tally::{Tallier, Tally};

use egpusim_testbed::{Shipped, Subject, Testbed};

/// Connects every GPU at once. One that is refused shows in the run's outcome.
pub fn connect_all(testbed: &Testbed, software: &Shipped) {
    for gpu in (0..).take(software.driver.gpu_count()) {
        testbed.platform().spawn(software.connect(gpu));
    }
    testbed.run_tasks();
    for gpu in (0..).take(software.driver.gpu_count()).map(|gpu| software.gpu(gpu)) {
        _ = testbed.block_on(async move { gpu.settled().await.is_ok() });
    }
}
