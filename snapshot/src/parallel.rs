//! Spreads the work on a large job over the cores. The threads last only as long as their work,
//! and where none can be started, the caller's does it.

use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::mpsc::sync_channel;
use std::sync::{LazyLock, Mutex};
use std::thread::{Builder, scope};

/// Each thread takes address space, and a login node is shared.
const MOST_THREADS: usize = 8;
/// For fewer ranks, starting a thread takes longer than the work.
const FEWEST_RANKS: usize = 1 << 12;
/// Waking a thread for each of many small items would take as long as the work.
const MOST_IN_A_BATCH: usize = 32;
/// How many batches a thread may be ahead of their reader.
const AHEAD: usize = 4;

/// How many threads the work on so many ranks is worth.
pub fn threads_for(ranks: usize) -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    match ranks / FEWEST_RANKS {
        ..2 => 1,
        most => most.min(MOST_THREADS).min(*CORES),
    }
}

/// Does two pieces of work on so many ranks, at once if that pays.
pub fn both<A, B: Send>(
    ranks: usize,
    one: impl FnOnce() -> A,
    other: impl FnOnce() -> B + Send,
) -> (A, B) {
    let other = Mutex::new(Some(other));
    let help = || take(&other).map(|work| work());
    scope(|scope| {
        let helper = (threads_for(ranks) > 1).then(|| Builder::new().spawn_scoped(scope, help));
        let first = one();
        let helped = || helper?.ok()?.join().unwrap_or_else(|it| resume_unwind(it));
        let second = help().or_else(helped);
        (first, second.expect("one of the threads took the work"))
    })
}

/// Cuts the places of so many ranks into ranges, and gives what `work` makes of each, in order.
pub fn by_ranges<U: Send>(ranks: usize, work: impl Fn(Range<usize>) -> U + Sync) -> Vec<U> {
    let threads = threads_for(ranks);
    let ranges = (0..threads).map(|it| it * ranks / threads..(it + 1) * ranks / threads);
    map(threads, ranges, work, |results| results.collect())
}

fn take<T>(slot: &Mutex<Option<T>>) -> Option<T> {
    slot.lock().ok()?.take()
}

/// Lets `read` go through what `work` makes of `items`, in order, while other threads work ahead.
pub fn map<T: Send, U: Send, R>(
    threads: usize,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> U + Sync,
    read: impl FnOnce(&mut dyn Iterator<Item = U>) -> R,
) -> R {
    if threads < 2 {
        return read(&mut items.into_iter().map(work));
    }
    let items = Vec::from_iter(items.into_iter().map(|it| Mutex::new(Some(it))));
    let batches = items.chunks((items.len() / (threads * 16)).clamp(1, MOST_IN_A_BATCH));
    let work_on = |batch: &[_]| Vec::from_iter(batch.iter().filter_map(take).map(&work));
    scope(|scope| {
        let start = |first| {
            let (sender, results) = sync_channel(AHEAD);
            let mut own = batches.clone().skip(first).step_by(threads);
            let help = move || own.try_for_each(|batch| sender.send(work_on(batch)).ok());
            let started = Builder::new().spawn_scoped(scope, help);
            started.ok().map(|_| results)
        };
        let helpers = Vec::from_iter((0..threads.min(items.len())).map(start));
        let turns = batches.clone().zip(helpers.iter().cycle());
        let results = turns.map_while(|(batch, helper)| match helper {
            Some(results) => results.recv().ok(),
            None => Some(work_on(batch)),
        });
        read(&mut results.flatten())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_order_and_the_reader_may_stop_early() {
        for (threads, wanted) in [(1, 100), (3, 100), (3, 5), (200, 100)] {
            let read = |all: &mut dyn Iterator<Item = _>| Vec::from_iter(all.take(wanted));
            let doubles = map(threads, 0..100, |it| 2 * it, read);
            assert_eq!(doubles, Vec::from_iter((0..wanted).map(|it| 2 * it)));
        }
        assert_eq!(both(usize::MAX, || 1, || 2), (1, 2));
    }
}
