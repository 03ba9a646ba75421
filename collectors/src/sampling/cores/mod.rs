//! Takes the one sample that cores hold, through the readers of a live job.
//!
//! Nothing here may look at this host's processes: a core's PID is another's by now.

mod fatal_signal;
mod gaps;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;
use nix::sys::signal::Signal;
use snapshot::{
    Circumstance, Evidence, HostName, Job, JobContext, Missing, Observation, Rank, Role, Snapshot,
    Tid,
};

use super::assemble::assemble;
use super::capture::capture;
use super::copies::{self, Copies};
use super::interpret::interpret;
use super::rank_process::{RankProcess, confirm_ranks, in_parallel, workers_for};
use super::sample::{Absence, Outcome};
use super::{Plan, imported_calls, test_suites, torch};
use crate::binary::Lines;
use crate::context::sources;
use crate::core_file::{CoreImage, Lookup};
use crate::image::{Asleep, Image, Thread, ThreadState};
use crate::mpi::{self, Target};
use crate::variables::VariableReader;
use crate::worlds::Worlds;

pub(crate) struct DumpedRank {
    pub rank: Rank,
    /// Empty if the core does not tell.
    pub host: HostName,
    pub image: CoreImage,
}

/// The thread that crashed, and how.
type Crash = (Tid, Signal);

/// The rank and the size of the world, as the process's MPI library has them.
pub(crate) fn identity_of(image: &CoreImage) -> Option<(Rank, u32)> {
    let mut process = process_of(Rank(0), image);
    process.prepare(true, 1);
    process.identity
}

/// `ranks` are in order. MPI's own numbers for them replace the launcher's.
pub(crate) fn sample(ranks: &mut [DumpedRank], worlds: &Worlds, plan: Plan) -> Snapshot {
    let processes = ranks.iter().map(|it| process_of(it.rank, &it.image));
    let mut processes = processes.collect_vec();
    let places = worlds.places(ranks.iter().map(|it| it.rank));
    for (process, place) in processes.iter_mut().zip(places.into_iter().flatten()) {
        process.world = Some(place);
    }
    let workers = workers_for(ranks.len());
    in_parallel(processes.iter_mut(), workers, |process| {
        // What would bear on a proof also bears on who waits for whom.
        process.wants_proof = true;
        process.variable_pages = plan.locals.then(Vec::new);
        process.prepare(plan.mpi_state, worlds.size());
        do_without_lost_ledger(process, worlds.size());
    });
    let size = confirm_ranks(&mut processes, worlds.size());
    let taken = Mutex::new(HashMap::new());
    let all = processes.iter_mut().zip(&mut *ranks);
    in_parallel(all, workers, |(process, dumped)| {
        dumped.rank = process.rank;
        let sample = sample_one(process, &dumped.image);
        let mut taken = taken.lock().unwrap_or_else(PoisonError::into_inner);
        taken.insert(process.rank, sample);
    });
    let mut taken = taken.into_inner().unwrap_or_else(PoisonError::into_inner);
    let samples = ranks.iter().filter_map(|it| taken.remove(&it.rank));
    let (mut outcomes, crashes): (Vec<_>, Vec<_>) = samples.unzip();
    let mut alive = copies::alive(processes.iter_mut(), &mut outcomes);
    Copies::default().complete(&mut alive, false);
    copies::drop_memory(alive);

    let job = Job {
        size,
        spawned: worlds.spawned_ranks(),
        library: processes.iter().find_map(RankProcess::library),
        observation: Observation {
            samples: 1,
            evidence: Evidence::Cores,
            ..Observation::default()
        },
        ..Job::default()
    };
    let lines = match plan.library_lines {
        true => Lines::All,
        false => Lines::Users,
    };
    let torch = torch::Findings::of(&processes, &outcomes, None);
    let (context, variables) = (JobContext::default(), &mut VariableReader::default());
    let mut snapshot = assemble(job, context, &processes, variables, outcomes, None, lines);
    for (dumped, crash) in ranks.iter().zip(crashes) {
        add_circumstances(&mut snapshot, dumped, crash);
    }
    gaps::doubt_lost_stacks(&mut snapshot);
    gaps::restate(&mut snapshot, ranks);
    torch.add_to(&mut snapshot);
    add_sources(&mut snapshot, ranks);
    test_suites::add_progress(&processes, &mut snapshot);
    imported_calls::add_nonblocking_collectives(&processes, &mut snapshot);
    snapshot
}

fn process_of(rank: Rank, image: &CoreImage) -> RankProcess {
    RankProcess::new(rank, image.core().notes.pid(), Arc::new(image.clone()))
}

/// A ledger is shared memory, which a core may leave out. The library's own state is not.
fn do_without_lost_ledger(process: &mut RankProcess, size: u32) {
    let (Some(Err(Missing::LedgerUnreadable)), Some(symbols)) = (&process.reader, &process.space)
    else {
        return;
    };
    let memory = &*process.image.memory();
    let target = Target::within(process.world.as_ref(), size, memory, symbols);
    if let Some(Ok(reader)) = mpi::open_library(&target) {
        process.identity = reader.identity(memory);
        process.reader = Some(Ok(reader));
    }
}

fn sample_one(process: &mut RankProcess, image: &CoreImage) -> (Outcome, Option<Crash>) {
    let Some(space) = &process.space else {
        return (Err(Absence::Ended), None);
    };
    let (notes, memory) = (&image.core().notes, &*image.memory());
    let (mut threads, mut crash) = (Vec::new(), None);
    for note in notes.threads.iter().unique_by(|it| it.tid) {
        let mut context = image.context(note);
        if threads.is_empty() {
            let signal = fatal_signal::trace_back(image.core(), &mut context, space, memory);
            crash = signal.map(|it| (note.tid, it));
            if crash.is_some() {
                fatal_signal::undo_wild_call(&mut context, space, memory);
            }
        }
        let registers = context.registers();
        let asleep = context
            .repeat_syscall(memory)
            .map(|(call, arguments)| Asleep {
                syscall: Some(call),
                arguments,
                sp: registers.sp,
                pc: registers.pc,
            });
        let thread = Thread {
            tid: note.tid,
            asleep,
            state: ThreadState::Stopped(registers),
        };
        threads.push((thread, Some(context)));
    }
    threads.sort_by_key(|it| (it.0.tid != process.pid.main_thread(), it.0.tid));
    let (threads, contexts) = threads.into_iter().unzip();
    let mut captured = capture(process, threads, false);
    captured.contexts = contexts;
    (interpret(process, captured), crash)
}

fn add_circumstances(snapshot: &mut Snapshot, dumped: &DumpedRank, crash: Option<Crash>) {
    let Some(place) = snapshot.place_of(dumped.rank) else {
        return;
    };
    let state = &mut snapshot.ranks[place];
    state.host = dumped.host.clone();
    // One sample hardly ever finds a thread in a call that returns at once, unless it loops on it.
    for thread in &mut state.threads {
        let poll = thread.activity.call().filter(|it| it.properties().polls());
        let call = poll.map(|it| it.name.clone());
        (thread.circumstances).extend(call.map(|call| Circumstance::Polling { call }));
    }
    if let Some((tid, signal)) = crash
        && let Some(thread) = state.threads.iter_mut().find(|it| it.tid == tid)
    {
        let signal = signal.to_string();
        (thread.circumstances).retain(|it| !matches!(it, Circumstance::Crash { .. }));
        (thread.circumstances).insert(0, Circumstance::Crash { signal });
        if thread.role == Role::Helper {
            thread.role = Role::Worker;
        }
    }
}

fn add_sources(snapshot: &mut Snapshot, ranks: &[DumpedRank]) {
    let binaries = ranks.iter().flat_map(|it| it.image.binaries());
    let built = binaries.filter_map(|it| match it.lookup? {
        Lookup::Found(found) => Some((it.path, found.written)),
        Lookup::Differs | Lookup::Absent => None,
    });
    let cores = ranks.iter().map(|it| it.image.core());
    if let Some(first) = cores.min_by_key(|it| it.written) {
        sources::add_to_ended(snapshot, first.written, &built.collect(), first.owner);
    }
}
