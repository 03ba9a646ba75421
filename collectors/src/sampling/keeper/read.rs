//! Makes a snapshot of the ledgers that are held, whether their ranks live or not.

use std::collections::HashMap;

use itertools::Itertools;
use snapshot::calls::Kind;
use snapshot::{
    Activity, Call, Circumstance, Condition, Gap, GapKind, HostName, Job, Missing, RankSet,
    RankState, Record, Sighting, Snapshot, Tid,
};

use super::Keeper;
use crate::binary::Lines;
use crate::image::{Thread, ThreadState};
use crate::memory::Address;
use crate::mpi::{self, CallReading};
use crate::sampling::assemble::assemble;
use crate::sampling::call_sites::add_call_sites;
use crate::sampling::capture::capture;
use crate::sampling::interpret::interpret;
use crate::sampling::rank_process::RankProcess;
use crate::sampling::sample::{Absence, FromOutside, RankSample};

/// A rank that runs may be caught halfway through a change.
const READINGS: usize = 3;

impl Keeper {
    /// It holds no source text, and takes every rank for alive.
    pub fn read(&mut self) -> Snapshot {
        let ledgers = self.processes.iter().map(|it| self.ledger_of(it));
        let (ledgers, mut outside) = (ledgers.collect_vec(), RankSet::new());
        let outcomes = self
            .processes
            .iter_mut()
            .zip(ledgers)
            .map(|(process, ledger)| {
                let samples = (0..READINGS).filter_map(|_| sample(process, ledger?));
                let is_whole =
                    |it: &(RankSample, _)| !it.0.missing.contains(&Missing::LedgerChanging);
                let (sample, has_returned) =
                    samples.find_or_last(is_whole).ok_or(Absence::Ended)?;
                outside.extend(has_returned.then_some(process.rank));
                Ok(sample)
            });
        let outcomes = outcomes.collect_vec();
        let all = self.processes.iter().zip(&outcomes);
        let read: RankSet = all.filter(|it| it.1.is_ok()).map(|it| it.0.rank).collect();
        let job = Job {
            size: self.job.size,
            spawned: self.job.worlds().spawned_ranks(),
            program: self.job.program.clone(),
            launcher: self.job.launcher.clone(),
            library: self.processes.iter().find_map(RankProcess::library),
            ..Job::default()
        };
        let ranks = self.processes.iter().map(|it| (it.rank, it.pid, &it.meter));
        let mut context = self.context.context(ranks);
        context.vitals.clear();
        let (processes, variables) = (&self.processes, &mut Default::default());
        let mut snapshot = assemble(
            job,
            context,
            processes,
            variables,
            outcomes,
            None,
            Lines::Users,
        );
        snapshot.ranks.retain(|it| read.contains(it.rank));
        (snapshot.gaps).retain(|it| !matches!(it.kind(), GapKind::Rank | GapKind::Stack));
        for state in snapshot
            .ranks
            .iter_mut()
            .filter(|it| outside.contains(it.rank))
        {
            let has_requests = state.mpi.as_ref().is_some_and(|it| !it.requests.is_empty());
            (state.threads.iter_mut()).for_each(|it| leave_call(it, has_requests));
        }
        self.add_unrecorded(&mut snapshot, read);
        snapshot
    }

    fn add_unrecorded(&self, snapshot: &mut Snapshot, read: RankSet) {
        let others = self.processes.iter().filter(|it| !read.contains(it.rank));
        let others: HashMap<_, _> = others.map(|it| (it.rank, it.pid)).collect();
        let host: HostName = crate::hosts::own_name().into();
        snapshot.ranks.extend(others.iter().map(|(&rank, &pid)| {
            RankState::new(rank, host.clone(), pid, Record::bare(Condition::Alive))
        }));
        snapshot.ranks.sort_by_key(|it| it.rank);
        let others = others.into_keys().collect();
        let gaps = [
            (read, Missing::OnlyRecords),
            (others, Missing::NoLastRecord),
        ];
        let gaps = gaps.into_iter().filter(|it| !it.0.is_empty());
        (snapshot.gaps).extend(gaps.map(|(ranks, missing)| Gap::new(ranks, missing)));
    }
}

/// A rank that is in no call is put in its last one, to get the stack of that. The flag says so.
fn sample(process: &mut RankProcess, ledger: Address) -> Option<(RankSample, bool)> {
    let memory = process.image.memory();
    let contents = mpi::ledger::contents(&*memory, ledger)?;
    let main = Tid(contents.process.pid as i32);
    let callers = contents.calls.records.iter().map(|it| Tid(it.tid as i32));
    let threads = std::iter::once(main)
        .chain(callers)
        .unique()
        .map(|tid| Thread {
            tid,
            asleep: None,
            state: ThreadState::LeftRunning,
        });
    let captured = capture(process, threads.collect(), false);
    let mut sample = interpret(process, captured).ok()?;
    sample.memory = None;
    for thread in &mut sample.threads {
        (thread.own_tid, thread.from_outside) = (Some(thread.tid), Some(FromOutside::default()));
    }
    let is_outside = sample.threads.iter().all(|it| it.call.is_none());
    let first = sample.threads.first_mut()?;
    // A rank in a container has another number for itself.
    first.tid = process.pid.main_thread();
    if is_outside
        && let Some(reading) = &mut sample.reading
        && let Some((name, site)) = mpi::ledger::last_call(&*memory, &contents)
    {
        first.call = Some(CallReading::unread(main, &name));
        reading.call_sites = Vec::from_iter(site.map(|it| (main, it)));
    }
    add_call_sites(process, &mut sample);
    Some((sample, is_outside))
}

fn leave_call(thread: &mut snapshot::Thread, has_requests: bool) {
    let left = std::mem::replace(&mut thread.activity, Activity::Unknown);
    let was_in_vain = |it: &&Call| {
        it.properties().polls() && (has_requests || it.properties().kind == Kind::Probe)
    };
    let poll = left.call().filter(was_in_vain).map(|it| it.name.clone());
    (thread.circumstances).extend(poll.map(|call| Circumstance::Polling { call }));
    let call = left.call().map(|it| it.name.clone());
    thread.also_seen = Vec::from_iter(thread.stack.map(|stack| Sighting { stack, call }));
}
