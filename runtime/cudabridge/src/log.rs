//! `cb_log.h`.

use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use egpusim_admin::log::{self as log, Category, Config, Entry, Level, Source};
use egpusim_ffi::{Address, In, Out, Text, c_struct, entry};
use parking_lot::Mutex;

use crate::notices::{self, Notice};
use crate::value::{Succeeded, Timespec, c_string, char_array};
use crate::watcher;

type Callback = extern "C" fn(&LogEntry, Address);

static CALLBACK: Mutex<Option<(Callback, Address)>> = Mutex::new(None);

thread_local! {
    /// Whether the entry at hand is the program's own, and so made outside the machine.
    static IS_WRITING: Cell<bool> = const { Cell::new(false) };
    static IS_CALLING_BACK: Cell<bool> = const { Cell::new(false) };
}

/// `CBLogConfig`.
#[c_struct]
struct LogConfig {
    min_level: i32,
    console: i32,
    file: i32,
    colour: i32,
    timestamps: i32,
    source_locations: i32,
    folder: [u8; 512],
    max_file_bytes: u64,
    max_rotated_files: i32,
}

/// `CBLogEntry`.
#[c_struct]
struct LogEntry {
    level: u32,
    category: u32,
    timestamp: Timespec,
    file: *const c_char,
    line: i32,
    function: *const c_char,
    message: [u8; 2048],
}

fn level(number: i32) -> Option<Level> {
    Level::from_repr(number.try_into().ok()?)
}

fn category(number: i32) -> Option<Category> {
    Category::from_repr(number.try_into().ok()?)
}

impl LogConfig {
    /// A folder or a limit that is left at zero has its default.
    fn read(&self) -> Option<Config> {
        let defaults = Config::default();
        let folder = CStr::from_bytes_until_nul(&self.folder).ok()?.to_bytes();
        let files = u32::try_from(self.max_rotated_files).ok()?;
        Some(Config {
            min_level: level(self.min_level)?,
            console: self.console != 0,
            file: self.file != 0,
            colour: self.colour != 0,
            timestamps: self.timestamps != 0,
            source_locations: self.source_locations != 0,
            announces: true,
            folder: if folder.is_empty() {
                defaults.folder
            } else {
                OsStr::from_bytes(folder).into()
            },
            max_file_bytes: match self.max_file_bytes {
                0 => defaults.max_file_bytes,
                bytes => bytes,
            },
            max_rotated_files: if files == 0 { defaults.max_rotated_files } else { files },
        })
    }
}

#[entry(cb_log_init)]
fn init(config: In<LogConfig>) -> Succeeded {
    let config = config.get().map_or_else(|_| Some(Config::default()), |config| config.read());
    Succeeded(config.is_some_and(|config| log::init(config).is_ok()))
}

#[entry(cb_log_init_default)]
fn init_default() -> Succeeded {
    init(In::NULL)
}

#[entry(cb_log_rotate)]
fn rotate() -> Succeeded {
    Succeeded(log::rotate().is_ok())
}

#[entry(cb_log_shutdown)]
fn shutdown() {
    set_callback(None, Address::NULL);
    log::shutdown();
}

#[entry(cb_log_flush)]
fn flush() {
    notices::deliver();
}

#[entry(cb_log_set_level)]
fn set_level(number: i32) {
    if let Some(level) = level(number) {
        log::set_level(level);
    }
}

#[entry(cb_log_set_category_level)]
fn set_category_level(which: i32, number: i32) {
    if let Some((category, level)) = category(which).zip(level(number)) {
        log::set_category_level(category, level);
    }
}

#[entry(cb_log_get_stats)]
fn stats(total: Out<u64>, dropped: Out<u64>) {
    let stats = log::stats();
    total.set_if_wanted(stats.total);
    dropped.set_if_wanted(stats.dropped);
}

#[entry(cb_log_level_name)]
fn level_name(number: u32) -> &'static CStr {
    let names = [c"TRACE", c"DEBUG", c"INFO", c"WARN", c"ERROR", c"FATAL", c"OFF"];
    names.get(number as usize).unwrap_or(&c"UNKNOWN")
}

#[entry(cb_log_category_name)]
fn category_name(number: u32) -> &'static CStr {
    let names =
        [c"GENERAL", c"DRIVER", c"EGPU", c"MEMORY", c"PCIE", c"USB4", c"CUDA", c"CLI", c"PYTHON"];
    names.get(number as usize).unwrap_or(&c"UNKNOWN")
}

#[entry(cb_log_set_callback)]
fn set_callback(callback: Option<Callback>, data: Address) {
    notices::deliver();
    *CALLBACK.lock() = callback.map(|callback| (callback, data));
    log::set_listener(callback.map(|_| Arc::new(hear) as log::Listener));
}

/// The driver logs from inside the machine, where the program's code must not run.
fn hear(entry: &Entry) {
    if IS_WRITING.get() {
        call_back(entry);
    } else if !IS_CALLING_BACK.get() {
        notices::queue(Notice::Log(entry.clone()));
        watcher::start();
    }
}

/// A callback does not hear of what it causes itself, or it might never end.
pub(crate) fn call_back(entry: &Entry) {
    let Some((callback, data)) = *CALLBACK.lock() else { return };
    if IS_CALLING_BACK.replace(true) {
        return;
    }
    let (file, function) = (c_string(&entry.source.file), c_string(&entry.source.function));
    let entry = LogEntry {
        level: entry.level as u32,
        category: entry.category as u32,
        timestamp: entry.wall_time.duration_since(UNIX_EPOCH).unwrap_or_default().into(),
        file: file.as_ptr(),
        line: entry.source.line,
        function: function.as_ptr(),
        message: char_array(&entry.message),
    };
    callback(&entry, data);
    IS_CALLING_BACK.set(false);
}

#[entry(egpu_log_wants)]
fn wants(number: i32, which: i32) -> u32 {
    let pair = level(number).zip(category(which));
    pair.is_some_and(|(level, category)| log::is_enabled(level, category)).into()
}

#[entry(egpu_log_take)]
fn take(number: i32, which: i32, file: Text, line: i32, function: Text, message: Text) {
    let text = |text: Text| text.get().unwrap_or_default().into_owned();
    if let Some((level, category)) = level(number).zip(category(which)) {
        let source = Source { file: text(file), line, function: text(function) };
        let was_writing = IS_WRITING.replace(true);
        log::write(level, category, source, text(message));
        IS_WRITING.set(was_writing);
    }
}

/// A Rust library exports only Rust's functions, so this one jumps to the C, arguments untouched.
#[allow(unsafe_code, reason = "stable Rust cannot define a variadic function")]
mod variadic {
    unsafe extern "C" {
        fn egpusim_log_format();
    }

    #[unsafe(naked)]
    #[unsafe(no_mangle)]
    extern "C" fn cb_log_write() {
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!("jmp {}", sym egpusim_log_format);
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!("b {}", sym egpusim_log_format);
    }
}
