//! Time, events, random streams and trace records. Knows no hardware.

mod queue;
mod random;
pub mod threads;
mod time;
mod trace;

pub use queue::EventQueue;
pub use random::{Seed, Stream};
pub use time::{Span, Time};
pub use trace::{Digest, Kind, Level, Observer, Record, Trace};
