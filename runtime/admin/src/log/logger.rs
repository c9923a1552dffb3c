//! The process's one logger: its filters, and where entries go.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use strum::{EnumCount, VariantArray};

use crate::log::file::Current;
use crate::log::{Category, Entry, Level, Source, home, layer};

/// What the clock holds in a process with no machine.
const NO_TIME: u64 = u64::MAX;

static LOGGER: Mutex<Option<Logger>> = Mutex::new(None);
static LISTENER: Mutex<Option<Listener>> = Mutex::new(None);
static STATS: Mutex<Stats> = Mutex::new(Stats { total: 0, dropped: 0 });
static FILTERS: [AtomicU8; Category::COUNT] =
    [const { AtomicU8::new(Level::Off as u8) }; Category::COUNT];
static SIMULATED_NANOS: AtomicU64 = AtomicU64::new(NO_TIME);

thread_local! {
    static IS_IN_LISTENER: Cell<bool> = const { Cell::new(false) };
}

/// Hears each entry that passes the filters, with no lock held. It does not hear its own.
pub type Listener = Arc<dyn Fn(&Entry) + Send + Sync>;

/// What is logged, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub min_level: Level,
    /// Whether warnings and worse also go to standard error.
    pub console: bool,
    pub file: bool,
    /// Whether the console is coloured. Files never are.
    pub colour: bool,
    /// Whether the console shows the time. Files always do.
    pub timestamps: bool,
    pub source_locations: bool,
    /// Whether the file is opened at once, and says when this process starts and stops logging.
    /// A short command leaves this off, and touches the file only if it has something to say.
    pub announces: bool,
    pub folder: PathBuf,
    pub max_file_bytes: u64,
    /// At least one is kept.
    pub max_rotated_files: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            min_level: Level::Info,
            console: true,
            file: true,
            colour: io::stderr().is_terminal(),
            timestamps: true,
            source_locations: false,
            announces: true,
            folder: home().join("logs"),
            max_file_bytes: 10 << 20,
            max_rotated_files: 5,
        }
    }
}

/// Counts of this process's entries since [`init`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Those that passed the filters.
    pub total: u64,
    /// Those of them that the file would not take.
    pub dropped: u64,
}

struct Logger {
    config: Config,
    current: Option<Current>,
}

/// Starts logging, or starts again with other settings.
pub fn init(mut config: Config) -> io::Result<()> {
    shutdown();
    // The program may change its working folder later.
    config.folder = std::path::absolute(&config.folder)?;
    let opens = config.file && config.announces;
    let current = opens.then(|| Current::join(&config.folder, true)).transpose()?;
    let level = config.min_level;
    *STATS.lock() = Stats::default();
    *LOGGER.lock() = Some(Logger { config, current });
    set_level(level);
    layer::install();
    Ok(())
}

/// Stops logging.
pub fn shutdown() {
    set_level(Level::Off);
    if let Some(mut logger) = LOGGER.lock().take()
        && logger.config.file
        && logger.config.announces
    {
        // There is nowhere left to report a failure.
        _ = logger.file().and_then(|file| file.append("=== CudaBridge Log Ended ==="));
    }
}

/// Sets the filter of every category.
pub fn set_level(level: Level) {
    for &category in Category::VARIANTS {
        set_category_level(category, level);
    }
}

/// Sets the filter of one category.
pub fn set_category_level(category: Category, level: Level) {
    FILTERS[category as usize].store(level as u8, Ordering::Relaxed);
}

/// Whether such an entry passes the filters.
pub fn is_enabled(level: Level, category: Category) -> bool {
    level != Level::Off && level as u8 >= FILTERS[category as usize].load(Ordering::Relaxed)
}

/// Sets the simulated time that later entries bear.
pub fn set_time(time: Duration) {
    SIMULATED_NANOS.store(time.as_nanos() as u64, Ordering::Relaxed);
}

/// Replaces the listener.
pub fn set_listener(listener: Option<Listener>) {
    *LISTENER.lock() = listener;
}

/// The counts so far.
pub fn stats() -> Stats {
    *STATS.lock()
}

/// Rotates the file now.
pub fn rotate() -> io::Result<()> {
    match LOGGER.lock().as_mut().filter(|logger| logger.config.file) {
        Some(logger) => logger.rotate(),
        None => Err(io::Error::other("no file is being logged to")),
    }
}

/// Logs an entry whose level and source are known only at run time, which `tracing` cannot carry.
pub fn write(level: Level, category: Category, source: Source, message: String) {
    if !is_enabled(level, category) {
        return;
    }
    let nanos = SIMULATED_NANOS.load(Ordering::Relaxed);
    let simulated = (nanos != NO_TIME).then(|| Duration::from_nanos(nanos));
    let entry = {
        let mut logger = LOGGER.lock();
        let Some(logger) = logger.as_mut() else { return };
        // Stamped under the lock, so that one process's lines are in order.
        let wall_time = SystemTime::now();
        let entry = Entry { level, category, wall_time, simulated, source, message };
        logger.record(&entry);
        entry
    };
    let listener = LISTENER.lock().clone();
    if let Some(listener) = listener
        && !IS_IN_LISTENER.replace(true)
    {
        listener(&entry);
        IS_IN_LISTENER.set(false);
    }
}

impl Logger {
    fn record(&mut self, entry: &Entry) {
        let Config { console, file, colour, timestamps, source_locations, .. } = self.config;
        if console && entry.level >= Level::Warn {
            let style = if colour { entry.level.style() } else { anstyle::Style::new() };
            let line = entry.line(timestamps, source_locations);
            // A program may have closed standard error.
            _ = io::stderr().write_all(format!("{style}{line}{style:#}\n").as_bytes());
        }
        let is_dropped = file && self.append(&entry.line(true, source_locations)).is_err();
        let mut stats = STATS.lock();
        stats.total += 1;
        stats.dropped += u64::from(is_dropped);
    }

    fn append(&mut self, line: &str) -> io::Result<()> {
        let limit = self.config.max_file_bytes;
        let file = self.file()?;
        file.append(line)?;
        if file.length().is_some_and(|length| length >= limit) {
            // The line is safe, and the next one tries again.
            _ = self.rotate();
        }
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        let config = self.config.clone();
        self.file()?.retire(&config)?;
        self.file().map(drop)
    }

    /// The folder's current file, whoever started it.
    fn file(&mut self) -> io::Result<&Current> {
        let current = match self.current.take().filter(|current| current.length().is_some()) {
            Some(current) => current,
            None => Current::join(&self.config.folder, false)?,
        };
        Ok(self.current.insert(current))
    }
}
