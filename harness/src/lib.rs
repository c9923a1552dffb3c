//! A deterministic simulator of an NVIDIA GPU on a Thunderbolt cable.
//!
//! A [`Scenario`] names a machine, a workload and faults. Running it gives a [`Report`].
//!
//! ```
//! let scenario: egpusim::Scenario = r#"
//!     workload = { kind = "vector-add", size = "64 KiB" }
//!     fault = [{ kind = "link-drop", on = "launch", for = "800 ms" }]
//! "#
//! .parse()?;
//!
//! let report = scenario.run();
//! report.assert_passed();
//! assert_eq!(report.outcome(), egpusim::Outcome::Recovered);
//! # Ok::<(), egpusim::Error>(())
//! ```
#![warn(missing_docs)]

pub mod driver;
mod exploration;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod report;
mod scenario;

pub use exploration::{Exploration, Finding};
pub use report::{Outcome, Report};
pub use scenario::{Error, Scenario};
