//! Finds the threads that loop around Test or Iprobe, which a sample may catch between two polls.

use std::collections::HashMap;

use snapshot::Tid;

use super::rank_process::RankProcess;
use super::sample::{Outcome, ThreadSample};
use crate::memory::Symbols;
use crate::mpi::RecordedSite;
use crate::process::ReturnWatch;

/// A processor has four breakpoints.
const WATCHED: [&str; 4] = ["MPI_Test", "MPI_Iprobe", "MPI_Testall", "MPI_Testany"];

/// Each breakpoint takes one of our descriptors.
pub(super) const MOST_THREADS_WATCHED: usize = 16;

/// What a thread's calls on windows amount to.
pub(super) enum WindowUse {
    /// With this call, which returns to this address.
    Polls(String, Option<RecordedSite>),
    /// It may poll, or have only just begun to wait.
    NoProgress,
    Works,
}

#[derive(Default)]
pub(super) struct Polls {
    /// The call that the first sample caught a thread in.
    caught: HashMap<Tid, String>,
    /// On the entries of polling calls.
    watches: HashMap<Tid, Vec<(&'static str, ReturnWatch)>>,
    pub windows: HashMap<Tid, WindowUse>,
}

pub(super) fn polling_call(thread: &ThreadSample) -> Option<&String> {
    let call = &thread.call.as_ref()?.call;
    call.properties().polls().then_some(&call.name)
}

fn first_hit(watches: &[(&str, ReturnWatch)]) -> Option<String> {
    let mut watches = watches.iter();
    let (call, _) = watches.find(|(_, watch)| watch.has_returned().unwrap_or(false))?;
    Some((*call).to_owned())
}

fn is_running_outside(thread: &ThreadSample) -> bool {
    thread.call.is_none() && thread.system.is_none()
}

impl Polls {
    pub fn watch(processes: &[RankProcess], first: &[Outcome]) -> Self {
        let mut polls = Self::default();
        for (process, rank) in processes.iter().zip(first) {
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
        if let Some(WindowUse::Polls(call, _)) = self.windows.get(&thread.tid) {
            return Some(call.clone());
        }
        if thread.blocking_call().is_some() || (thread.system.is_some() && !thread.naps()) {
            return None;
        }
        let caught = polling_call(thread).or(self.caught.get(&thread.tid));
        (caught.cloned()).or_else(|| first_hit(self.watches.get(&thread.tid)?))
    }

    /// Frees the breakpoints, and keeps what they have shown.
    pub fn end_watches(&mut self) {
        for (tid, watches) in self.watches.drain() {
            self.caught.extend(first_hit(&watches).map(|it| (tid, it)));
        }
    }

    pub fn is_worth_catching(&self, thread: &ThreadSample) -> bool {
        let has_no_breakpoints = self.watches.get(&thread.tid).is_some_and(Vec::is_empty);
        is_running_outside(thread) && (has_no_breakpoints || self.call_of(thread).is_some())
    }
}
