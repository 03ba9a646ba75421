//! Finds the threads that loop around Test or Iprobe, which a sample may catch between two polls.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;
use snapshot::Tid;

use super::proof::Baseline;
use super::sample::{self, Outcome, ThreadSample};
use super::{InspectError, Sampler};
use crate::mpi::{Symbols, names};
use crate::process::ReturnWatch;
use crate::process::hold::hold_part;

/// A processor has four breakpoints.
const WATCHED: [&str; 4] = ["MPI_Test", "MPI_Iprobe", "MPI_Testall", "MPI_Testany"];

/// Each breakpoint takes one of our descriptors.
const MOST_THREADS_WATCHED: usize = 16;

const MOST_EXTRA_SAMPLES: usize = 8;
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Polls {
    /// The call that the first sample caught a thread in.
    caught: HashMap<Tid, String>,
    /// On the entries of polling calls.
    watches: HashMap<Tid, Vec<(&'static str, ReturnWatch)>>,
}

fn polling_call(thread: &ThreadSample) -> Option<&String> {
    let name = &thread.call.as_ref()?.call.name;
    names::is_polling(name).then_some(name)
}

fn is_running_outside(thread: &ThreadSample) -> bool {
    thread.call.is_none() && thread.system.is_none()
}

impl Polls {
    pub fn watch(sampler: &Sampler, first: &[Outcome]) -> Self {
        let mut polls = Self::default();
        for (process, rank) in sampler.processes.iter().zip(first) {
            let (Some(space), Ok(rank)) = (&process.space, rank) else {
                continue;
            };
            for thread in &rank.threads {
                let may_poll =
                    is_running_outside(thread) || (thread.call.is_none() && thread.naps());
                if let Some(call) = polling_call(thread) {
                    polls.caught.insert(thread.tid, call.clone());
                } else if may_poll && polls.watches.len() < MOST_THREADS_WATCHED {
                    let watches = WATCHED.into_iter().filter_map(|call| {
                        let entry = space.address_of(call)?;
                        Some((call, ReturnWatch::set(thread.tid, entry).ok()?))
                    });
                    polls.watches.insert(thread.tid, watches.collect());
                }
            }
        }
        polls
    }

    /// The call with which a thread polled during the watch, unless it now waits for other things.
    pub fn call_of(&self, thread: &ThreadSample) -> Option<String> {
        if thread.blocking_call().is_some() || (thread.system.is_some() && !thread.naps()) {
            return None;
        }
        let caught = polling_call(thread).or(self.caught.get(&thread.tid));
        caught.cloned().or_else(|| {
            let mut watches = self.watches.get(&thread.tid)?.iter();
            let (call, _) = watches.find(|(_, watch)| watch.has_returned().unwrap_or(false))?;
            Some((*call).to_owned())
        })
    }

    fn is_worth_catching(&self, thread: &ThreadSample) -> bool {
        let has_no_breakpoints = self.watches.get(&thread.tid).is_some_and(Vec::is_empty);
        is_running_outside(thread) && (has_no_breakpoints || self.call_of(thread).is_some())
    }
}

/// Samples again the ranks that were caught between two polls, to see what they poll for.
///
/// Such a sample is later than those of the other ranks. That cannot mislead the proof, because
/// it is kept only if a thread polls in it, and that releases the rank.
pub(super) fn catch_polls(
    sampler: &mut Sampler,
    baseline: &Baseline,
    last: &mut [Outcome],
) -> Result<(), InspectError> {
    let is_between_polls = |outcome: &Outcome| {
        outcome.as_ref().is_ok_and(|rank| {
            let mut threads = rank.threads.iter();
            !baseline.counters_moved(rank) && threads.any(|it| baseline.polls.is_worth_catching(it))
        })
    };
    let mut wanted = last.iter().positions(is_between_polls).collect_vec();
    for _ in 0..MOST_EXTRA_SAMPLES {
        if wanted.is_empty() {
            break;
        }
        std::thread::sleep(PAUSE);
        let processes = &sampler.processes;
        let pids = wanted
            .iter()
            .map(|&index| processes[index].pid)
            .collect_vec();
        let job = processes.iter().map(|process| process.pid).collect_vec();
        let (copies, held) = hold_part(&job, &pids, |at, held| {
            sample::copy(&processes[wanted[at]], held)
        })?;
        sampler.observation.samples += 1;
        sampler.observation.held_us = sampler.observation.held_us.max(held.as_micros() as u64);
        for (index, copy) in std::mem::take(&mut wanted).into_iter().zip(copies) {
            match copy.and_then(|copy| sample::interpret(&mut sampler.processes[index], copy)) {
                Ok(rank) if rank.threads.iter().any(|it| polling_call(it).is_some()) => {
                    last[index] = Ok(rank)
                }
                _ => wanted.push(index),
            }
        }
    }
    Ok(())
}
