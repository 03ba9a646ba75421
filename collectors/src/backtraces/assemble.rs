//! Makes the snapshot, with a gap for all that the text leaves open.

use std::collections::HashMap;
use std::sync::Arc;

use snapshot::{
    Condition, Doubt, Evidence, Frame, Gap, HostName, Job, Missing, Motion, Observation, Owner,
    Pid, Rank, RankSet, RankState, Record, Role, Snapshot, SnapshotBuilder, Thread, Tid,
};

use super::numbering::Numbered;
use super::stacks::Stack;
use super::trace::{BacktraceId, Tables};
use crate::context;

/// What all threads with one backtrace share.
struct Described {
    /// As one that is not the first of its rank.
    thread: Thread,
    may_be_main: bool,
    missing: Vec<Missing>,
    /// The same for backtraces that differ only within libraries. `None` for a part of one.
    place: Option<usize>,
}

struct Assembler<'a> {
    tables: &'a Tables,
    builder: SnapshotBuilder,
    described: HashMap<BacktraceId, Arc<Described>>,
    places: HashMap<(Option<String>, Vec<Frame>), usize>,
}

pub(super) fn snapshot(numbered: &Numbered, tables: &Tables) -> Snapshot {
    let mut assembler = Assembler {
        tables,
        builder: SnapshotBuilder::default(),
        described: HashMap::new(),
        places: HashMap::new(),
    };
    let (mut seen, mut lacks) = (RankSet::new(), indexmap::IndexMap::<_, RankSet>::new());
    let no_host: HostName = "".into();
    for (rank, at) in (0..).map(Rank).zip(&numbered.by_rank) {
        let Some(trace) = at.map(|at| &numbered.traces[at]) else {
            continue;
        };
        // A trace that stands for several ranks has the numbers of only one.
        let is_its_own = trace.label.as_ref().is_none_or(|it| it.ranks().len() == 1);
        let mut threads = Vec::new();
        for (index, found) in trace.threads.iter().enumerate() {
            let described = assembler.describe(found.backtrace);
            let mut thread = described.thread.clone();
            // Threads must differ in their numbers, and no real one is below 1.
            thread.tid = found
                .tid
                .filter(|_| is_its_own)
                .unwrap_or(Tid(-(index as i32)));
            if index == 0 && described.may_be_main {
                thread.role = Role::Main;
            }
            if thread.role == Role::Main || thread.activity.call().is_some() {
                let missing = described.missing.iter().cloned();
                missing.for_each(|it| _ = lacks.entry(it).or_default().insert(rank));
            }
            threads.push(thread);
        }
        if trace.is_of_several && trace.label.is_none() {
            lacks
                .entry(Missing::TraceOfSeveral)
                .or_default()
                .insert(rank);
        }
        seen.insert(rank);
        assembler.builder.rank(RankState::new(
            rank,
            no_host.clone(),
            trace.pid.filter(|_| is_its_own).unwrap_or(Pid::UNKNOWN),
            Record {
                condition: Condition::Alive,
                progressed: false,
                threads,
                mpi: None,
            },
        ));
    }
    let size = numbered.by_rank.len() as u32;
    let gaps = [
        (Missing::TracesWithoutRanks, numbered.unnamed.clone()),
        (Missing::RanksFromFileNames, numbered.guessed.clone()),
        (Missing::NoTrace, RankSet::world(size).difference(&seen)),
        (
            Missing::SeveralTraces,
            assembler.at_several_places(numbered),
        ),
        (Missing::OnlyBacktraces, seen),
    ];
    for (missing, ranks) in gaps.into_iter().chain(lacks).filter(|it| !it.1.is_empty()) {
        assembler.builder.gap(Gap::new(ranks, missing));
    }
    let mut snapshot = assembler.builder.finish(Job {
        size,
        observation: Observation {
            samples: 1,
            evidence: Evidence::Backtraces,
            ..Observation::default()
        },
        ..Job::default()
    });
    context::mark_libraries_by_paths(&mut snapshot);
    snapshot
}

impl Assembler<'_> {
    fn describe(&mut self, id: BacktraceId) -> Arc<Described> {
        if let Some(known) = self.described.get(&id) {
            return known.clone();
        }
        let (backtrace, is_further) = (
            self.tables.backtrace(id),
            self.tables.is_of_further_thread(id),
        );
        let stack = Stack::of(backtrace, is_further, self.tables);
        let users = stack.frames.iter().filter(|it| it.owner == Owner::User);
        let lack_of_lines = match users.clone().any(|it| it.line.is_some()) {
            false if stack.is_interpreted => Some(Missing::TraceOfInterpreter),
            false if !stack.lacks_outer => Some(Missing::TraceWithoutLines),
            _ => None,
        };
        let call = stack.activity.call().map(|it| it.name.clone());
        let is_part = stack.lacks_outer
            || backtrace.lacks_middle
            || (backtrace.lacks_inner && call.is_none());
        let has_main = users
            .clone()
            .any(|it| it.function.as_deref() == Some("main"));
        let count = self.places.len();
        let place = *self
            .places
            .entry((call, users.cloned().collect()))
            .or_insert(count);
        let role = if stack.is_helpers() {
            Role::Helper
        } else {
            Role::Worker
        };
        let frames = stack
            .frames
            .into_iter()
            .map(|it| self.builder.frame(it))
            .collect();
        let described = Arc::new(Described {
            thread: Thread {
                tid: Tid(0),
                role,
                stack: Some(self.builder.stack(snapshot::Stack {
                    frames,
                    truncated: stack.lacks_outer,
                })),
                activity: stack.activity,
                motion: Motion::Unproved(Doubt::NotWatched),
                circumstances: stack.circumstances,
                also_seen: Vec::new(),
            },
            may_be_main: !is_further,
            missing: lack_of_lines
                .into_iter()
                .chain(is_part.then_some(Missing::TraceCutShort))
                .collect(),
            place: (!is_part && (has_main || !backtrace.lacks_inner)).then_some(place),
        });
        self.described.insert(id, described.clone());
        described
    }

    /// The ranks of which the text has whole traces that differ in the program's own code.
    fn at_several_places(&mut self, numbered: &Numbered) -> RankSet {
        let differs = |&(rank, other): &(Rank, BacktraceId)| {
            let shown = numbered.by_rank[rank.0 as usize].map(|at| numbered.traces[at].threads[0]);
            let places = self
                .describe(shown?.backtrace)
                .place
                .zip(self.describe(other).place)?;
            (places.0 != places.1).then_some(rank)
        };
        numbered.others.iter().filter_map(differs).collect()
    }
}
