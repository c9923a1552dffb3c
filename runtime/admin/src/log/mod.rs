//! The log: a `tracing` layer that writes to one rotating file which every process shares, to the
//! console and to a listener. It keeps no spans.
//!
//! An event's target names its category, as in `tracing::warn!(target: "egpu", "...")`. Other
//! targets are sorted by crate. A field `sim_nanos` gives the simulated time, and `fatal = true`
//! raises an error to [`Level::Fatal`].

mod entry;
mod file;
mod folder;
mod layer;
mod level;
mod logger;
mod read;

pub use entry::{Entry, Source};
pub use folder::{create_private, home};
pub use level::{Category, Level, UnknownLevel};
pub use logger::{
    Config, Listener, Stats, init, is_enabled, rotate, set_category_level, set_level, set_listener,
    set_time, shutdown, stats, write,
};
pub use read::{Line, Reader};
