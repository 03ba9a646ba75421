//! Tells whether a PyTorch rank has moved. PyTorch keeps no count that we could read, and a
//! healthy loop is often caught twice on the same line.

use std::time::Duration;

use snapshot::{Backend, Condition, Owner, SystemWait};

use super::waits::{
    AUTOGRAD_ENGINE, GLOO_WORKER, backend_of, has_symbol, is_in_data_loader, is_in_file,
    python_frames, wait_of,
};
use crate::sampling::proof::Baseline;
use crate::sampling::sample::{RankSample, ThreadSample};
use crate::system_wait::Pulse;

const TENSOR_CODE: &str = "_ZN2at* _ZN5torch8autograd9generated*";
const NUMPY: &str = "_multiarray_umath* _umath_linalg*";

/// Far more than it costs to be stopped, or to look into an empty queue every few seconds.
const TAKING_BATCHES: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Movement {
    /// It got through a wait.
    WentOn,
    /// In an MPI job, that is no progress.
    Computes,
}

pub(super) fn has_moved(baseline: &Baseline, rank: &RankSample) -> bool {
    movement(baseline, rank).is_some()
}

pub(super) fn movement(baseline: &Baseline, rank: &RankSample) -> Option<Movement> {
    let now = &rank.threads[..];
    let then = now.iter().filter_map(|it| baseline.thread(it.tid).cloned());
    let then: Vec<_> = then.collect();
    let mut pairs = (now.iter()).filter_map(|it| Some((baseline.thread(it.tid)?, it)));
    let has_changed = pairs.any(|(before, after)| {
        pulse(before).zip(pulse(after)).is_some_and(|(a, b)| a != b)
            || went_on((before, &then), (after, now))
    });
    let computes = || rank.condition == Condition::Alive && (is_at_work(&then) || is_at_work(now));
    match has_changed {
        true => Some(Movement::WentOn),
        false => computes().then_some(Movement::Computes),
    }
}

/// Of the waits that end only when the rank gets on: Gloo's for a message or the next collective,
/// and autograd's for the next `backward`. Other threads wake by the clock.
fn pulse(thread: &ThreadSample) -> Option<Pulse> {
    let pulse = thread.system.as_ref()?.pulse?;
    let counts = backend_of(thread) == Some(Backend::Gloo)
        || (pulse.deadline.is_none() && has_symbol(thread, AUTOGRAD_ENGINE));
    counts.then_some(pulse)
}

/// A thread, and all those of its rank.
type Seen<'a> = (&'a ThreadSample, &'a [ThreadSample]);

/// Whether it entered or left a wait. Other lines say nothing: they may be those of a polling loop.
fn went_on(before: Seen, after: Seen) -> bool {
    let lines = |(thread, _): Seen| {
        let frames = python_frames(thread).into_iter();
        let own = frames.filter(|it| it.owner == Owner::User);
        own.map(|it| (it.file.clone(), it.line)).collect::<Vec<_>>()
    };
    let (then, now) = (lines(before), lines(after));
    if then.is_empty() || now.is_empty() {
        return false;
    }
    let usages = before.0.usage.zip(after.0.usage);
    let has_worked = usages.is_some_and(|(a, b)| b.cpu.saturating_sub(a.cpu) >= TAKING_BATCHES);
    // A loader without workers sleeps in its reads. One that never sleeps may be in a loop.
    let reads_samples = |thread| is_in_data_loader(thread) && !is_running(thread);
    match [before, after].map(|(thread, rank)| wait_of(thread, rank)) {
        [None, None] if reads_samples(before.0) || reads_samples(after.0) => has_worked,
        [None, None] => is_importing(before.0) && before.0.python != after.0.python,
        [Some(a @ SystemWait::DataLoader { .. }), Some(b)] if a == b && then == now => has_worked,
        [a, b] => then != now || a.is_some() != b.is_some(),
    }
}

/// Ranks get through their imports at very different times, and the first then wait for the last.
fn is_importing(thread: &ThreadSample) -> bool {
    let mut files = thread.python.values().flatten().flat_map(|it| &it.file);
    is_running(thread) && files.any(|file| file.starts_with("<frozen importlib"))
}

pub(super) fn is_running(thread: &ThreadSample) -> bool {
    let yields = |wait: &SystemWait| matches!(wait, SystemWait::Other { syscall } if syscall == "sched_yield");
    thread.walk.is_some() && (thread.system.as_ref()).is_none_or(|it| yields(&it.wait))
}

/// Whether it computes on tensors or moves them, by itself or through a pool of threads.
fn is_at_work(rank: &[ThreadSample]) -> bool {
    let in_pool = |thread: &ThreadSample| {
        let mut places = thread.frames().iter().filter_map(|it| it.location);
        places.any(|at| at.binary.interface().is_thread_pool)
    };
    let pool_runs = rank.iter().any(|it| is_running(it) && in_pool(it));
    rank.iter().any(|thread| match backend_of(thread) {
        None => {
            (has_symbol(thread, TENSOR_CODE) || is_in_file(thread, NUMPY))
                && (is_running(thread) || pool_runs)
        }
        // In the C library, it may only be on its way back to sleep after our last stop.
        Some(_) => {
            has_symbol(thread, GLOO_WORKER)
                && is_running(thread)
                && (thread.frames().first()).is_some_and(|it| it.owner() != Owner::System)
        }
    })
}
