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
