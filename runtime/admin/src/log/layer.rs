//! From `tracing`'s events to entries.

use std::fmt::{Debug, Write};
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::log::{Category, Level, Source, is_enabled, set_time, write};

struct Entries;

#[derive(Default)]
struct Fields {
    message: String,
    others: String,
    is_fatal: bool,
}

/// A Rust program that has its own subscriber keeps it.
pub(crate) fn install() {
    _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Entries));
}

impl<S: Subscriber> Layer<S> for Entries {
    /// The filters can change at any time.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let highest = match Level::from(*metadata.level()) {
            Level::Error => Level::Fatal,
            level => level,
        };
        metadata.is_event() && is_enabled(highest, Category::of_target(metadata.target()))
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (metadata, mut fields) = (event.metadata(), Fields::default());
        event.record(&mut fields);
        let level = if fields.is_fatal { Level::Fatal } else { Level::from(*metadata.level()) };
        let source = Source {
            file: metadata.file().unwrap_or_default().into(),
            line: metadata.line().unwrap_or_default() as i32,
            function: metadata.module_path().unwrap_or_default().into(),
        };
        let category = Category::of_target(metadata.target());
        write(level, category, source, fields.message + &fields.others);
    }
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "sim_nanos" => set_time(Duration::from_nanos(value)),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        match field.name() {
            "fatal" => self.is_fatal = value,
            _ => self.record_debug(field, &value),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.others, " {name}={value:?}"),
        };
    }
}
