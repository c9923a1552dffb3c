//! What each of the program's threads keeps for itself.
//!
//! Nothing here has a destructor, so calls still work from the program's exit handlers.

use std::cell::Cell;
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{EntryPoint, Library};

thread_local! {
    static IDENTITY: Cell<Option<Identity>> = const { Cell::new(None) };
    static ENTRY: Cell<Option<&'static EntryPoint>> = const { Cell::new(None) };
    static RUNS_CALLBACKS: Cell<bool> = const { Cell::new(false) };
}

/// Tells a thread from every other that the process has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    serial: u64,
    /// The kernel's number, which it reuses.
    task: Option<u32>,
}

impl Identity {
    pub fn current() -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        IDENTITY.get().unwrap_or_else(|| {
            let link = fs::read_link("/proc/thread-self").ok();
            let task = link.and_then(|path| path.file_name()?.to_str()?.parse().ok());
            let identity = Self { serial: SERIALS.fetch_add(1, Ordering::Relaxed), task };
            IDENTITY.set(Some(identity));
            identity
        })
    }

    /// Whether it waits of its own accord or has ended. One that waits for a CPU or a disk does not.
    pub fn is_asleep(self) -> bool {
        let stat = self.task.map(|task| fs::read_to_string(format!("/proc/self/task/{task}/stat")));
        let Some(Ok(stat)) = stat else { return true };
        stat.rsplit_once(") ").is_none_or(|(_name, fields)| !fields.starts_with(['R', 'D']))
    }
}

pub(crate) fn enter(entry: &'static EntryPoint) {
    ENTRY.set(Some(entry));
}

pub(crate) fn library() -> Library {
    ENTRY.get().map_or(Library::Driver, |entry| entry.library)
}

/// Whether the present call is of some kind.
pub(crate) fn is_in(kind: fn(&EntryPoint) -> bool) -> bool {
    ENTRY.get().is_some_and(kind)
}

pub(crate) fn runs_callbacks() -> bool {
    RUNS_CALLBACKS.get()
}

pub(crate) fn become_callback_thread() {
    RUNS_CALLBACKS.set(true);
}

/// The thread that forked starts afresh in the child.
pub(crate) fn forget() {
    crate::last_error::set(0);
    IDENTITY.take();
    RUNS_CALLBACKS.take();
}

/// Starts a thread of our own, to which none of the program's signals is delivered.
pub fn spawn(name: &str, stack_bytes: usize, body: impl FnOnce() + Send + 'static) {
    // SAFETY: a zeroed `sigset_t` is valid, and the calls only read and write these two sets.
    let started = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let builder = std::thread::Builder::new().name(name.to_owned()).stack_size(stack_bytes);
        let started = builder.spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started
    };
    if let Err(error) = started {
        crate::fatal(&format!("the host cannot start another thread: {error}"));
    }
}
