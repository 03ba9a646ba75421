//! Tells from a thread's next few one-sided calls whether it polls a window or works.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use itertools::Itertools;
use snapshot::Tid;

use super::rank_process::RankProcess;
use crate::memory::{Address, Memory, Symbols};
use crate::process::{EntryTrace, TRACED_CALLS, TracedCall, task};

/// A processor has four breakpoints, and one may be on the return address of a call.
const AT_ONCE: usize = 3;

/// A turn of breakpoints lasts until the thread has run or slept for so long, but no longer than
/// the third.
const ENOUGH_CPU: Duration = Duration::from_millis(10);
const ENOUGH_SLEEP: Duration = Duration::from_millis(60);
const LONGEST_TURN: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(4);
const FEWEST_TICKS: u32 = 6;

/// A poll's buffer may also be seen cleared, or in use for something else.
const MOST_VALUES: usize = 3;
/// A longer read is a transfer.
const MOST_ELEMENTS: u32 = 64;

/// `MPI_REPLACE` and `MPI_NO_OP` in MPICH's ABI and the standard one, and in Open MPI.
const NO_REDUCTIONS: [u32; 4] = [0x5800_000d, 0x5800_000e, 0x3c, 0x3d];
const OPEN_MPI_NO_REDUCTIONS: [&str; 2] = ["ompi_mpi_op_replace", "ompi_mpi_op_no_op"];
/// `MPI_LOCK_SHARED` in the same three.
const SHARED_LOCKS: [u32; 3] = [235, 302, 2];

/// What a function does, with the positions of its arguments. The displacement follows the target.
#[derive(Clone, Copy)]
enum Effect {
    Read {
        result: usize,
        count: Option<usize>,
        target: usize,
        operation: Option<usize>,
    },
    Write,
    /// A loop that loads from the window by itself calls it to see fresh values.
    Refresh,
    Lock,
}

const fn read(result: usize, count: Option<usize>, target: usize, op: Option<usize>) -> Effect {
    Effect::Read {
        result,
        count,
        target,
        operation: op,
    }
}

/// The likeliest in a polling loop first.
const FUNCTIONS: [(&str, Effect); 14] = [
    ("MPI_Get", read(0, Some(1), 3, None)),
    ("MPI_Fetch_and_op", read(1, None, 3, Some(5))),
    ("MPI_Win_sync", Effect::Refresh),
    ("MPI_Compare_and_swap", read(2, None, 4, None)),
    ("MPI_Put", Effect::Write),
    ("MPI_Accumulate", Effect::Write),
    ("MPI_Get_accumulate", read(3, Some(4), 6, Some(10))),
    ("MPI_Rget", read(0, Some(1), 3, None)),
    ("MPI_Rget_accumulate", read(3, Some(4), 6, Some(10))),
    ("MPI_Rput", Effect::Write),
    ("MPI_Raccumulate", Effect::Write),
    ("MPI_Win_flush", Effect::Refresh),
    ("MPI_Win_flush_all", Effect::Refresh),
    ("MPI_Win_lock", Effect::Lock),
];

pub(super) struct Trace<'a> {
    process: &'a RankProcess,
    pub tid: Tid,
    /// If not, it is traced further only if its first turn shows something.
    was_in_window_call: bool,
    untried: Vec<(&'static str, Effect, Address)>,
    /// The first read that it repeats, and the first other such call.
    repeated: [Option<(&'static str, Address)>; 2],
    pub works: bool,
    is_unclear: bool,
}

/// One breakpoint, with the values that were seen in its function's result.
struct Probe {
    name: &'static str,
    effect: Effect,
    entries: EntryTrace,
    values: HashSet<u32>,
}

impl<'a> Trace<'a> {
    /// `None` if the program can be seen to make no such call.
    pub fn new(
        process: &'a RankProcess,
        imports: &BTreeSet<String>,
        tid: Tid,
        was_in_window_call: bool,
    ) -> Option<Self> {
        let space = process.space.as_ref()?;
        let is_imported = |name| imports.contains(name);
        let is_hidden = was_in_window_call && !FUNCTIONS.iter().any(|it| is_imported(it.0));
        let called = FUNCTIONS.iter().filter(|it| is_hidden || is_imported(it.0));
        let found = called.filter_map(|&(name, what)| Some((name, what, space.address_of(name)?)));
        let untried = found.collect_vec();
        (!untried.is_empty()).then_some(Self {
            process,
            tid,
            was_in_window_call,
            untried,
            repeated: [None; 2],
            works: false,
            is_unclear: false,
        })
    }

    /// The call with which it polls and its return address, if it does nothing else with windows.
    pub fn polling_call(&self) -> Option<(&'static str, Address)> {
        let is_shown = self.untried.is_empty() && !self.works && !self.is_unclear;
        self.repeated[0].or(self.repeated[1]).filter(|_| is_shown)
    }

    fn begin_turn(&mut self) -> Vec<Probe> {
        let next = self.untried.drain(..AT_ONCE.min(self.untried.len()));
        let probes = next.map(|(name, effect, entry)| {
            Some(Probe {
                name,
                effect,
                entries: EntryTrace::set(self.tid, entry).ok()?,
                values: HashSet::new(),
            })
        });
        let probes: Option<Vec<_>> = probes.collect();
        self.is_unclear |= probes.is_none();
        probes.unwrap_or_default()
    }

    fn end_turn(&mut self, probes: &[Probe], has_run: bool) {
        probes.iter().for_each(|it| self.judge(it));
        // Between so few polls, it must have computed.
        self.is_unclear |= !self.was_in_window_call
            && has_run
            && probes.iter().any(|it| !it.entries.calls().is_empty())
            && !probes.iter().any(Probe::is_full);
        let is_promising = self.was_in_window_call || self.repeated != [None; 2];
        if self.works || self.is_unclear || !is_promising {
            self.untried.clear();
        }
    }

    fn judge(&mut self, probe: &Probe) {
        let calls = probe.entries.calls();
        let (repeats, place) = match probe.effect {
            Effect::Write => return self.works |= !calls.is_empty(),
            Effect::Refresh => (calls.len() > 1, 1),
            // Under an exclusive lock, the program may store into the window itself.
            Effect::Lock => {
                let is_shared = |it: &TracedCall| SHARED_LOCKS.contains(&(it.arguments[0] as u32));
                (calls.len() > 1 && calls.iter().all(is_shared), 1)
            }
            Effect::Read {
                count,
                target,
                operation,
                ..
            } => {
                let is_work = |it: &TracedCall| {
                    count.is_some_and(|at| it.arguments[at] as u32 > MOST_ELEMENTS)
                        || operation.is_some_and(|at| self.is_reduction(it.arguments[at]))
                };
                let places = calls
                    .iter()
                    .map(|it| (it.arguments[target] as u32, it.arguments[target + 1]));
                let repeats = is_periodic(&places.collect_vec());
                self.works |= calls.iter().any(is_work)
                    || probe.values.len() > MOST_VALUES
                    || (!repeats && calls.len() >= TRACED_CALLS);
                // A few reads of different places may be either.
                self.is_unclear |= !repeats && !calls.is_empty();
                (repeats, 0)
            }
        };
        if repeats {
            self.repeated[place].get_or_insert((probe.name, calls[0].return_address));
        }
    }

    fn is_reduction(&self, operation: u64) -> bool {
        let address_of = |name| self.process.space.as_ref()?.address_of(name);
        let mut objects = OPEN_MPI_NO_REDUCTIONS.into_iter().filter_map(address_of);
        !NO_REDUCTIONS.contains(&(operation as u32)) && objects.all(|it| it.0 != operation)
    }

    fn processor_time(&self) -> Duration {
        task::usage(self.process.pid, self.tid).map_or(Duration::ZERO, |it| it.cpu)
    }

    fn has_run_since(&self, before: Duration) -> bool {
        // One that spins in a call may be waiting for its target to get a processor.
        let enough = ENOUGH_CPU * if self.was_in_window_call { 3 } else { 1 };
        self.processor_time().saturating_sub(before) >= enough
    }

    fn is_runnable(&self) -> bool {
        task::stat(self.process.pid, self.tid).is_some_and(|it| it.state == 'R')
    }
}

impl Probe {
    fn note_value(&mut self, process: &RankProcess) {
        if let Effect::Read { result, .. } = self.effect
            && let Some(call) = self.entries.calls().last()
        {
            let memory: &dyn Memory = &*process.image.memory();
            self.values
                .extend(memory.u32(Address(call.arguments[result])));
        }
    }

    fn is_full(&self) -> bool {
        self.entries.calls().len() >= TRACED_CALLS
    }
}

/// Traces these threads side by side, until all are done or the time is up.
pub(super) fn run(traces: &mut [Trace], deadline: Instant) {
    while traces.iter().any(|it| !it.untried.is_empty()) && Instant::now() < deadline {
        let unfinished = traces.iter_mut().filter(|it| !it.untried.is_empty());
        let turns = unfinished.map(|it| (it.begin_turn(), it.processor_time(), it));
        let (mut turns, start) = (turns.collect_vec(), Instant::now());
        let mut are_done = turns.iter().map(|it| it.0.is_empty()).collect_vec();
        let mut ticks = 0;
        let has_probes = are_done.contains(&false);
        while has_probes
            && (ticks < FEWEST_TICKS || are_done.contains(&false))
            && start.elapsed() < LONGEST_TURN
        {
            std::thread::sleep(TICK);
            ticks += 1;
            for ((probes, before, trace), is_done) in turns.iter_mut().zip(&mut are_done) {
                (probes.iter_mut()).for_each(|it| it.note_value(trace.process));
                *is_done |= probes.iter().any(Probe::is_full)
                    || trace.has_run_since(*before)
                    || (start.elapsed() >= ENOUGH_SLEEP && !trace.is_runnable());
            }
        }
        for ((probes, before, trace), is_done) in turns.into_iter().zip(are_done) {
            // A thread that did not get to run may have been about to write.
            trace.is_unclear |= !is_done;
            trace.end_turn(&probes, trace.has_run_since(before));
        }
    }
}

fn is_periodic<T: PartialEq>(items: &[T]) -> bool {
    (1..=items.len() / 2).any(|period| items[period..] == items[..items.len() - period])
}
