//! Sees that a signal to us, or a time limit, leaves none of a program's processes behind.

use std::collections::BTreeMap;
use std::process::Child;
use std::sync::Once;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::emulate_default_handler;

/// How long processes get to save their traces before a harsher signal follows.
pub const GRACE: Duration = Duration::from_secs(3);
pub const POLL: Duration = Duration::from_millis(5);

/// `SI_KERNEL`: the terminal sent the signal, and so the program has had it too.
const FROM_TERMINAL: i32 = 0x80;

static RUNNING: AtomicUsize = AtomicUsize::new(0);
static LAST_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Stands for a program from just before it starts. While there is one, a signal ends the
/// programs and not us.
pub struct Running(());

impl Running {
    pub fn begin() -> Self {
        static WATCH: Once = Once::new();
        WATCH.call_once(watch_signals);
        RUNNING.fetch_add(1, SeqCst);
        Self(())
    }

    /// Stops a program. Its orphans are ours, and can be told from another's only if it is alone.
    pub fn stop(&self, program: &mut Child) {
        if RUNNING.load(SeqCst) == 1 {
            stop_descendants(Signal::SIGTERM);
        } else {
            for pid in descendants(Pid::from_raw(program.id().cast_signed())) {
                _ = kill(pid, Signal::SIGKILL);
            }
        }
        // It may have ended already.
        _ = program.kill();
    }

    /// The program has ended.
    pub fn end(self) {
        if interruption().is_some() {
            stop_descendants(Signal::SIGTERM);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
    }
}

/// The signal that asked us to stop, if one has.
pub fn interruption() -> Option<i32> {
    Some(LAST_SIGNAL.load(SeqCst)).filter(|&signal| signal != 0)
}

/// Ends this process by that signal, if there was one.
pub fn obey_interruption() {
    if let Some(signal) = interruption() {
        _ = emulate_default_handler(signal);
    }
}

fn watch_signals() {
    // Orphans then stay our descendants. Without this, only they would be missed.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
    let wanted = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].map(|signal| signal as i32);
    let wanted = wanted.into_iter().filter(|&signal| !is_ignored(signal));
    let Ok(mut signals) = SignalsInfo::<WithRawSiginfo>::new(wanted) else { return };
    thread::spawn(move || {
        let mut last_interrupt: Option<Instant> = None;
        for info in &mut signals {
            LAST_SIGNAL.store(info.si_signo, SeqCst);
            if RUNNING.load(SeqCst) == 0 {
                obey_interruption();
            }
            // One Ctrl-C is the program's own affair: a debugger or a shell carries on after it.
            let is_first =
                last_interrupt.replace(Instant::now()).is_none_or(|at| at.elapsed() > GRACE);
            match Signal::try_from(info.si_signo) {
                Ok(Signal::SIGINT) if info.si_code == FROM_TERMINAL && is_first => {}
                signal => stop_descendants(signal.unwrap_or(Signal::SIGTERM)),
            }
        }
    });
}

/// A signal that `nohup` or a shell has had ignored must stay so, for the program too.
fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 != 0)
}

fn stop_descendants(first: Signal) {
    for signal in [first, Signal::SIGTERM, Signal::SIGKILL] {
        // One that has ended meanwhile needs no signal.
        for pid in descendants(Pid::this()) {
            _ = kill(pid, signal);
        }
        if within(GRACE, || descendants(Pid::this()).is_empty()) {
            return;
        }
    }
}

/// Whether one of our programs' processes is still alive.
pub fn is_running(process_id: u64) -> bool {
    let pid = Pid::from_raw(process_id as i32);
    kill(pid, None).is_ok() && descendants(Pid::this()).contains(&pid)
}

/// Every live process below `root`.
fn descendants(root: Pid) -> Vec<Pid> {
    let mut children = BTreeMap::<i32, Vec<i32>>::new();
    for (pid, parent) in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(lineage) {
        children.entry(parent).or_default().push(pid);
    }
    let (mut found, mut parents) = (Vec::new(), vec![root.as_raw()]);
    while let Some(parent) = parents.pop() {
        let pids = children.remove(&parent).unwrap_or_default();
        found.extend(pids.iter().copied().map(Pid::from_raw));
        parents.extend(pids);
    }
    found
}

/// A process's id and its parent's, unless it has ended.
fn lineage(entry: fs::DirEntry) -> Option<(i32, i32)> {
    let pid = entry.file_name().to_str()?.parse().ok()?;
    let stat = fs::read(entry.path().join("stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z")?;
    Some((pid, fields.next()?.parse().ok()?))
}

pub fn within(limit: Duration, mut has_happened: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !has_happened() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(POLL);
    }
    true
}
