//! Finds the threads that poll a window. They get through call after call, yet make no progress.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use itertools::Itertools;
use snapshot::calls::{self, Kind};
use snapshot::{Condition, Motion, Tid};

use super::imported_calls;
use super::polling::{MOST_THREADS_WATCHED, WindowUse};
use super::proof::Baseline;
use super::rank_process::RankProcess;
use super::sample::{Outcome, RankSample, ThreadSample};
use super::window_trace::{self, Trace};
use crate::mpi::RecordedSite;

const LONGEST_TRACING: Duration = Duration::from_secs(3);

/// How many of a recorded rank's last calls may be those of one poll.
const ROUND: usize = 4;

fn is_in_window_call(thread: &ThreadSample) -> bool {
    (thread.call.as_ref()).is_some_and(|it| it.call.properties().may_poll_a_window())
}

/// Whether it is in a call that a poll consists of, or in none.
fn may_be_polling(thread: &ThreadSample) -> bool {
    let call = thread.call.as_ref().map(|it| it.call.properties());
    call.is_none_or(|it| it.may_poll_a_window() || it.completes_requests())
}

/// Each thread of a rank that has not moved, if both of its samples may be of a polling loop.
fn suspects<'a>(
    baseline: &'a Baseline,
    rank: &'a RankSample,
) -> impl Iterator<Item = [&'a ThreadSample; 2]> {
    let is_still = rank.condition == Condition::Alive && !baseline.counters_moved(rank);
    let threads = rank.threads.iter().filter(move |_| is_still);
    let pairs = threads.filter_map(|now| Some([baseline.thread(now.tid)?, now]));
    pairs.filter(|pair| pair.iter().all(|it| may_be_polling(it)) && !has_stayed(baseline, *pair))
}

fn has_stayed(baseline: &Baseline, [then, now]: [&ThreadSample; 2]) -> bool {
    let identity = |thread: &ThreadSample| thread.call.as_ref()?.identity;
    (identity(now).is_some() && identity(now) == identity(then))
        || baseline.motion(now).has_stayed()
}

/// The most telling of a rank's last few calls on windows, with its site.
fn last_recorded(rank: &RankSample) -> Option<(&str, Option<RecordedSite>)> {
    let reading = rank.reading.as_ref()?;
    let round = reading
        .state
        .history
        .as_ref()?
        .calls
        .iter()
        .rev()
        .take(ROUND);
    let round = round.filter(|it| calls::of(&it.name).may_poll_a_window());
    let call = round.min_by_key(|it| calls::of(&it.name).kind != Kind::WindowRead)?;
    let site = call.site.and_then(|id| reading.sites.get(id.0 as usize));
    Some((&call.name, site.copied()))
}

/// A recorder counts every call on a window as progress, unless the call is part of a poll.
pub(super) fn by_recorders(baseline: &Baseline, last: &[Outcome]) -> HashMap<Tid, WindowUse> {
    let mut found = HashMap::new();
    for rank in last.iter().flatten().filter(|it| baseline.has_counters(it)) {
        let Some((call, site)) = last_recorded(rank) else {
            continue;
        };
        for [then, now] in suspects(baseline, rank) {
            if is_in_window_call(then) {
                found.insert(now.tid, WindowUse::Polls(call.into(), site));
            } else if is_in_window_call(now) || call.starts_with("MPI_Rget") {
                found.insert(now.tid, WindowUse::NoProgress);
            }
        }
    }
    found
}

/// Adds to `found` what breakpoints show. No thread is stopped for it.
pub(super) fn by_tracing(
    processes: &[RankProcess],
    baseline: &Baseline,
    last: &[Outcome],
    found: &mut HashMap<Tid, WindowUse>,
) {
    let (mut traces, mut ranks) = (Vec::new(), Vec::new());
    for (process, rank) in processes.iter().zip(last) {
        let (Some(space), Ok(rank)) = (&process.space, rank) else {
            continue;
        };
        let imports = LazyCell::new(|| imported_calls::of(space));
        for pair @ [_, now] in suspects(baseline, rank) {
            let was_in_window_call = pair.into_iter().any(|it| {
                is_in_window_call(it)
                    || (it.blocking_call().is_some() && imports.contains("MPI_Rget"))
            });
            let is_active = now.system.is_none() || now.naps();
            let is_known = matches!(found.get(&now.tid), Some(WindowUse::Polls(..)))
                || (!was_in_window_call && baseline.polls.call_of(now).is_some());
            if (was_in_window_call || is_active) && !is_known && process.is_traceable() {
                let trace = Trace::new(process, &imports, now.tid, was_in_window_call);
                ranks.extend(trace.iter().map(|_| rank));
                traces.extend(trace);
            }
        }
    }
    let deadline = Instant::now() + LONGEST_TRACING;
    for some in traces.chunks_mut(MOST_THREADS_WATCHED) {
        window_trace::run(some, deadline);
    }
    for (trace, rank) in traces.iter().zip_eq(ranks) {
        if let Some((call, site)) = trace.polling_call() {
            // The library's function returns into a recorder, which knows the program's call.
            let recorded = last_recorded(rank).filter(|_| call != "MPI_Win_sync");
            let (call, site) = recorded.unwrap_or((call, RecordedSite::at(site)));
            found.insert(trace.tid, WindowUse::Polls(call.into(), site));
        } else if trace.works && !rank.is_recorded() {
            found.insert(trace.tid, WindowUse::Works);
        }
    }
}

/// What watching a thread showed, given how it uses windows.
pub(super) fn motion(baseline: &Baseline, thread: &ThreadSample) -> Motion {
    match baseline.polls.windows.get(&thread.tid) {
        None => baseline.motion(thread),
        Some(WindowUse::Works) => Motion::Moved,
        Some(_) => Motion::Unproved(snapshot::Doubt::NotBlocked),
    }
}
