//! Many runs at once, taken in order.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::mpsc;

use rayon::ThreadPoolBuilder;
use rayon::iter::{ParallelBridge, ParallelIterator};

/// Starts `work` on the items in their order, `jobs` at a time, and hands each result to `take` as
/// soon as those before it are done. An error from `take` starts no more.
pub fn in_order<'a, T: Sync, R: Send, E>(
    items: &'a [T],
    jobs: NonZeroUsize,
    work: impl Fn(&'a T) -> R + Sync,
    mut take: impl FnMut(R) -> Result<(), E>,
) -> Result<(), E> {
    let threads = jobs.get().min(items.len()).max(1);
    let Ok(pool) = ThreadPoolBuilder::new().num_threads(threads).build() else {
        // A limit on memory may leave no room for threads.
        return items.iter().try_for_each(|item| take(work(item)));
    };
    pool.in_place_scope(|scope| {
        let ((sender, receiver), work) = (mpsc::channel(), &work);
        scope.spawn(move |_| {
            let send = |(index, item)| sender.send((index, work(item))).map_err(drop);
            _ = items.iter().enumerate().par_bridge().try_for_each(send);
        });
        let (mut early, mut due) = (BTreeMap::new(), 0);
        for (index, result) in receiver {
            early.insert(index, result);
            while let Some(result) = early.remove(&due) {
                take(result)?;
                due += 1;
            }
        }
        Ok(())
    })
}
