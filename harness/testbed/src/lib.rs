//! Where the runtime meets the models: executor, faults and invariants.
//!
//! [`run`] takes a scenario to its [`Report`]. [`Testbed`] is the same machinery in parts, for
//! programs and drivers that bring their own work.

mod bounds;
mod executor;
mod history;
mod host;
mod injector;
mod invariants;
mod job;
mod platform;
mod report;
mod story;
mod subject;
mod summary;
mod testbed;
mod waits;

pub mod workload;

pub use bounds::Bounds;
pub use executor::Executor;
pub use history::{Entry, Violation};
pub use injector::{Circumstance, Hardware};
pub use invariants::TEMPERATURE;
pub use report::Report;
pub use subject::{Setback, Shipped, Subject};
pub use testbed::{CONCLUDED, INJECTED, Stalled, Testbed, run};
pub use waits::Waits;

/// Reads a scenario that is to be run, and refuses one whose workload could not be.
pub fn load(path: &std::path::Path) -> Result<egpusim_scenario::Scenario, egpusim_scenario::Error> {
    egpusim_scenario::Scenario::load_checked(path, workload::check)
}
