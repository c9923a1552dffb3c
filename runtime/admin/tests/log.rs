//! The logger, from `tracing`'s macros to the files and back.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use egpusim_admin::log::{self as log, Category, Config, Level, Line, Reader};
use parking_lot::{Mutex, MutexGuard};
use tempfile::TempDir;

/// A process has one logger, so tests take turns.
struct Session {
    folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Session {
    fn start(max_file_bytes: u64) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let session = Self { _turn: TURN.lock(), folder: TempDir::new().unwrap() };
        let folder = session.folder.path().into();
        log::init(Config { folder, max_file_bytes, console: false, ..Config::default() }).unwrap();
        session
    }

    fn reader(&self, level: Level) -> Reader {
        Reader::new(self.folder.path(), level)
    }

    fn messages(&self, level: Level, count: usize) -> Vec<String> {
        messages(self.reader(level).last(count).unwrap())
    }

    fn suffixes(&self) -> Vec<String> {
        let paths = fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap().path());
        let mut all: Vec<_> =
            paths.map(|it| it.extension().unwrap().display().to_string()).collect();
        all.sort();
        all
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        log::set_listener(None);
        log::shutdown();
    }
}

fn messages(lines: Vec<Line>) -> Vec<String> {
    lines.into_iter().map(|line| line.message).collect()
}

#[test]
fn an_event_becomes_one_line_with_its_category_and_simulated_time() {
    let session = Session::start(1 << 20);
    tracing::error!(target: "usb4", sim_nanos = 1_500_000_u64, fatal = true, port = 2, "a\nb");
    let [line] = &session.reader(Level::Trace).last(9).unwrap()[..] else { panic!("not one") };
    assert_eq!(&line.text[line.time.len()..], " FATAL [USB4   ] a\\nb port=2 [sim 0.001500 s]");
    assert_eq!((line.category, line.simulated_seconds), (Category::Usb4, Some(0.0015)));
}

#[test]
fn each_category_has_its_own_filter_until_the_level_is_set() {
    let session = Session::start(1 << 20);
    log::set_category_level(Category::Pcie, Level::Trace);
    tracing::trace!(target: "pcie", "kept");
    tracing::debug!(target: "cuda", "lost");
    log::set_level(Level::Warn);
    tracing::info!(target: "pcie", "lost");
    tracing::warn!("warned");
    assert_eq!(session.messages(Level::Trace, 9), ["kept", "warned"]);
    assert_eq!(session.messages(Level::Warn, 9), ["warned"]);
    assert_eq!(log::stats(), log::Stats { total: 2, dropped: 0 });
}

#[test]
fn rotation_keeps_five_files_whatever_their_names() {
    let session = Session::start(400);
    fs::write(session.folder.path().join("cudabridge_20200101_000000.log.0"), "").unwrap();
    (0..100).for_each(|number| tracing::info!("{number}"));
    assert_eq!(session.suffixes(), ["0", "1", "2", "3", "4", "log"]);
    let expected: Vec<_> = (80..100).map(|number| number.to_string()).collect();
    assert_eq!(session.messages(Level::Info, 20), expected);
}

#[test]
fn a_reader_follows_the_log_through_a_rotation() {
    let session = Session::start(1 << 20);
    let mut reader = session.reader(Level::Info);
    assert_eq!(reader.last(5).unwrap(), []);
    tracing::info!("before");
    log::rotate().unwrap();
    tracing::info!("after");
    assert_eq!(messages(reader.more().unwrap()), ["before", "after"]);
    assert_eq!(reader.more().unwrap(), []);
}

#[test]
fn a_log_that_is_removed_starts_again() {
    let session = Session::start(1 << 20);
    fs::remove_dir_all(session.folder.path()).unwrap();
    tracing::info!("still here");
    assert_eq!(session.messages(Level::Info, 9), ["still here"]);
}

#[test]
fn a_listener_may_log_without_hearing_itself() {
    let session = Session::start(1 << 20);
    log::set_time(Duration::from_secs(2));
    log::set_listener(Some(Arc::new(|entry| {
        let echo = format!("heard {} at {:?}", entry.message, entry.simulated.unwrap());
        log::write(Level::Info, Category::General, log::Source::default(), echo);
    })));
    tracing::info!("this");
    assert_eq!(session.messages(Level::Info, 9), ["this", "heard this at 2s"]);
}
