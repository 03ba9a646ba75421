//! Makes the snapshot from the last sample.

mod stacks;

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;
use snapshot::{
    Activity, Circumstance, CommId, Doubt, Gap, GapKind, HostName, Job, JobContext, Missing,
    Motion, Pid, Rank, RankSet, RankState, Record, Role, Snapshot, SnapshotBuilder, SystemWait,
    Thread,
};

use super::proof::Baseline;
use super::rank_process::RankProcess;
use super::roles::role_of;
use super::sample::{Absence, Outcome, RankSample, Rest, ThreadSample};
use super::sites::Sites;
use super::stacks::StackTable;
use crate::binary::Lines;
use crate::memory::MemoryCopy;
use crate::permission::explain_refusal;
use crate::process::{connections, exit_status};
use crate::system_wait::circumstances::{Circumstances, note_destructors};
use crate::system_wait::live::Host;
use crate::system_wait::runtimes::name_runtime_waits;
use crate::variables::VariableReader;

struct Assembler<'a> {
    builder: SnapshotBuilder,
    stacks: StackTable,
    variables: &'a mut VariableReader,
    host: HostName,
    /// `None` unless the job is live.
    neighbours: Option<Host>,
    circumstances: Circumstances,
    baseline: Option<&'a Baseline>,
}

pub(super) fn assemble(
    job: Job,
    context: JobContext,
    processes: &[RankProcess],
    variables: &mut VariableReader,
    mut outcomes: Vec<Outcome>,
    baseline: Option<&Baseline>,
    lines: Lines,
) -> Snapshot {
    let (mut readings, mut underlying) = (Vec::new(), Vec::new());
    for (process, outcome) in processes.iter().zip(&mut outcomes) {
        if let Ok(sample) = outcome {
            readings.extend(sample.reading.as_mut().map(|it| (process.rank, it)));
            underlying.extend(sample.underlying.as_mut().map(|it| (process.rank, it)));
        }
    }
    super::announcements::label_sends(readings);
    super::announcements::label_sends(underlying);
    let mut assembler = Assembler {
        builder: SnapshotBuilder::default(),
        stacks: StackTable::new(lines),
        variables,
        host: crate::hosts::own_name().into(),
        neighbours: (job.is_live())
            .then(|| Host::new(processes.iter().map(|it| (it.pid, it.rank)))),
        circumstances: Circumstances::default(),
        baseline,
    };
    for (process, outcome) in processes.iter().zip(outcomes) {
        let missing = match outcome {
            Ok(sample) => {
                assembler.add_rank(process, sample);
                continue;
            }
            Err(Absence::Ended) if assembler.add_ended(process.rank, process.pid) => continue,
            Err(Absence::Ended) => Missing::EndedDuringAttach,
            Err(Absence::Refused) => explain_refusal(process.pid),
        };
        assembler.add_gap(process.rank, missing);
    }
    let found: RankSet = processes.iter().map(|process| process.rank).collect();
    let absent = RankSet::world(job.size).difference(&found);
    let zombie = absent.iter().exactly_one().ok().and_then(|rank| {
        job.is_live().then_some(())?;
        let known: HashSet<Pid> = processes.iter().map(|it| it.pid).collect();
        let sibling = processes.first()?.pid;
        let pid = exit_status::lone_sibling(sibling, |pid| known.contains(&pid))?;
        Some((rank, pid))
    });
    let is_explained = zombie.is_some_and(|(rank, pid)| assembler.add_ended(rank, pid));
    if !absent.is_empty() && !is_explained {
        assembler.builder.gap(Gap::new(absent, Missing::NoProcess));
    }
    let mut snapshot = assembler.builder.finish(job);
    snapshot.context = JobContext {
        modules: assembler.stacks.modules(),
        ..context
    };
    note_destructors(&mut snapshot);
    name_runtime_waits(&mut snapshot);
    let wants_proof = processes.iter().any(|it| it.wants_proof);
    if baseline.is_some() && (wants_proof || found.len() < snapshot.job.size as usize) {
        let ranks = processes.iter().map(|it| (it.rank, it.pid));
        snapshot.backlogs = connections::backlogs(ranks);
    }
    snapshot
}

impl Assembler<'_> {
    fn add_gap(&mut self, rank: Rank, missing: Missing) {
        self.builder.gap(Gap::new(rank, missing));
    }

    /// Tells whether the process still shows how it ended.
    fn add_ended(&mut self, rank: Rank, pid: Pid) -> bool {
        let Some(condition) = exit_status::of(pid) else {
            return false;
        };
        self.builder.rank(RankState::new(
            rank,
            self.host.clone(),
            pid,
            Record::bare(condition),
        ));
        self.add_gap(rank, Missing::Ended);
        true
    }

    /// Names the file or the process behind a system call.
    fn explain(&self, process: &RankProcess, thread: &ThreadSample) -> Option<SystemWait> {
        let (neighbours, memory) = (self.neighbours.as_ref()?, process.image.memory());
        let blocked = thread.blocked(&*memory)?;
        if thread.is_uninterruptible {
            return Some(blocked.uninterruptible());
        }
        let is_unexplained = matches!(thread.system.as_ref()?.wait, SystemWait::Other { .. });
        is_unexplained.then(|| blocked.explain(process.pid, neighbours))?
    }

    fn circumstances(&mut self, process: &RankProcess, thread: &ThreadSample) -> Vec<Circumstance> {
        let mut all = self
            .circumstances
            .of(&*process.image, thread.tid, thread.frames());
        let poll = self.baseline.and_then(|it| it.polls.call_of(thread));
        all.extend(poll.map(|call| Circumstance::Polling { call }));
        all
    }

    fn add_rank(&mut self, process: &RankProcess, sample: RankSample) {
        let counters_moved = self.baseline.is_some_and(|it| it.counters_moved(&sample));
        let has_sent = self.baseline.is_some_and(|it| it.has_sent(&sample));
        let mut reading = sample.reading;
        let only_arguments = reading.as_ref().is_some_and(|it| it.only_arguments);
        let sites = Sites::of(process);
        if let Some(reading) = &mut reading {
            self.place_sites(&sites, reading);
        }
        let views = (reading.iter_mut()).flat_map(|it| it.communicators.drain(..));
        let ids = views.map(|it| self.builder.communicator(it)).collect_vec();
        let renumber = |id: CommId| ids.get(id.0 as usize).copied().unwrap_or(CommId(u32::MAX));
        let mut threads = sample
            .threads
            .iter()
            .map(|thread| self.thread(process, thread, sample.memory.as_deref()))
            .collect_vec();
        if let Some(reading) = &reading {
            self.add_recorded_callers(&sites, reading, &sample.threads, &mut threads);
        }
        for thread in &mut threads {
            if let Activity::Mpi(call) = &mut thread.activity {
                Arc::make_mut(call).renumber_communicators(renumber);
                if has_sent && thread.motion == Motion::Settled {
                    thread.motion = Motion::Unproved(Doubt::Working);
                }
            }
        }
        let mut mpi = reading.map(|reading| reading.state);
        if let Some(state) = &mut mpi {
            state.renumber_communicators(renumber);
            state.at_rest = sample.rest == Rest::Shown;
            state.handles_errors = process.error_handling.handles_errors;
            state.may_revoke = process.error_handling.may_revoke;
            if let Some(history) = state.history.as_mut().filter(|_| process.wants_proof) {
                let reading = sample.underlying.unwrap_or_default();
                let added = super::underlying::add(&mut self.builder, reading, &sample.threads);
                Arc::make_mut(history).underlying = Some(added.into());
            }
        }
        let progressed = counters_moved || threads.iter().any(|it| it.motion == Motion::Moved);
        let lacks_breakpoint = |thread| self.baseline.is_some_and(|it| it.lacks_breakpoint(thread));
        if !progressed && sample.threads.iter().any(lacks_breakpoint) {
            self.add_gap(process.rank, Missing::NoBreakpoint);
        }
        for missing in sample.missing {
            self.builder.gap(Gap {
                only_arguments: only_arguments && missing.kind() == GapKind::MpiState,
                ..Gap::new(process.rank, missing)
            });
        }
        self.builder.rank(RankState::new(
            process.rank,
            self.host.clone(),
            process.pid,
            Record {
                condition: sample.condition,
                progressed,
                threads,
                mpi: mpi.map(Into::into),
            },
        ));
    }

    fn thread(
        &mut self,
        process: &RankProcess,
        sample: &ThreadSample,
        memory: Option<&dyn MemoryCopy>,
    ) -> Thread {
        let role = role_of(process.pid, sample, self.baseline);
        let stack = self.add_stack(process, sample, role, memory);
        let (wait, circumstances) = match role {
            Role::Helper => (None, Vec::new()),
            _ => (
                self.explain(process, sample),
                self.circumstances(process, sample),
            ),
        };
        let unwatched = Motion::Unproved(Doubt::NotWatched);
        Thread {
            tid: sample.tid,
            role,
            stack,
            activity: wait.map_or_else(|| activity_of(sample), |it| Activity::System(it.into())),
            circumstances,
            motion: (self.baseline).map_or(unwatched, |it| super::window_polls::motion(it, sample)),
            also_seen: self.also_seen(process, sample, role),
        }
    }
}

fn activity_of(thread: &ThreadSample) -> Activity {
    let in_a_fault = thread.asleep.is_some_and(|asleep| asleep.syscall.is_none());
    match (&thread.call, &thread.system) {
        (Some(reading), _) => Activity::Mpi(reading.call.clone().into()),
        (_, Some(observed)) => Activity::System(observed.wait.clone().into()),
        _ if thread.walk.is_none() || in_a_fault => Activity::Unknown,
        _ => Activity::Computing,
    }
}
