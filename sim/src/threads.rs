//! The host's threads, for computing whose result does not depend on how it is shared out.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder, Yield};

/// How long a thread waits before it sleeps. Waking one can take as long.
const AWAKE: Duration = Duration::from_micros(200);

/// The helpers, with the process that started them.
static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);

/// How many threads can work at once.
pub fn count() -> usize {
    static COUNT: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    *COUNT
}

/// Does `work` for each job, on at most so many `threads`, of which the caller is one.
pub fn for_each<J>(jobs: impl Iterator<Item = J> + Send, threads: usize, work: impl Fn(J) + Sync) {
    let jobs = Mutex::new(jobs);
    together(threads, &|| {
        while let Some(job) = jobs.lock().ok().and_then(|mut jobs| jobs.next()) {
            work(job);
        }
    });
}

fn together(threads: usize, work: &(dyn Fn() + Sync)) {
    let Some(pool) = (threads > 1).then(pool).flatten() else { return work() };
    let helping = AtomicUsize::new(threads - 1);
    pool.in_place_scope(|scope| {
        for _ in 1..threads {
            scope.spawn(|_| {
                work();
                helping.fetch_sub(1, Ordering::Relaxed);
                linger();
            });
        }
        work();
        stay_awake(|| helping.load(Ordering::Relaxed) == 0);
    });
}

/// Keeps a helper looking for work once its job is done, for more is likely to come.
fn linger() {
    rayon_core::spawn(|| stay_awake(|| rayon_core::yield_now() == Some(Yield::Executed)));
}

fn stay_awake(is_over: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_over() && start.elapsed() < AWAKE {
        std::thread::yield_now();
    }
}

/// `None` if the host refuses threads. Rayon's global pool will not do: we live in programs that
/// fork, and a child has the pool without its threads. It may also have the lock held for good.
fn pool() -> Option<Arc<ThreadPool>> {
    let (mut slot, process) = (POOL.try_lock().ok()?, std::process::id());
    if slot.as_ref().is_none_or(|(owner, _)| *owner != process) {
        let pool = ThreadPoolBuilder::new().num_threads(count().max(2) - 1).build().ok()?;
        std::mem::forget(slot.replace((process, Arc::new(pool))));
    }
    slot.as_ref().map(|(_, pool)| pool.clone())
}
