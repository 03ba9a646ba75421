//! Joins the snapshots of a job's hosts into one.

mod context;
mod renumbering;

use std::collections::HashSet;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use self::context::Contexts;
use self::renumbering::{Adoptions, Renumbering, limits};
use crate::rank_state::TidOffsets;
use crate::sharing::share;
use crate::{
    Backlog, CommId, Communicator, Frame, Gap, GapKind, Job, Launch, Missing, Observation, Rank,
    RankSet, RankState, Snapshot, SnapshotBuilder, Stack, StackId, Variable,
};

impl Snapshot {
    /// Joins snapshots of parts of one job, in time proportional to their total size.
    ///
    /// The launcher and the launch record are those of the first part that has them. A part may
    /// hold nothing but gaps, and then need not know the job's size. Parts are not trusted: a rank
    /// whose facts refer to something that does not exist becomes a gap, and so do the ranks of a
    /// part that disagrees with the others on the job's size.
    pub fn merge(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut by_size: IndexMap<u32, Merger> = IndexMap::new();
        let mut rankless = Vec::new();
        let mut launcher = None;
        for (place, mut part) in parts.into_iter().enumerate() {
            launcher = launcher.or(part.job.launcher.take());
            if part.ranks.is_empty() {
                rankless.push((place, part));
            } else {
                let size = part.job.size;
                let merger = by_size.entry(size).or_insert_with(|| Merger::new(size));
                merger.add(place, part);
            }
        }
        by_size.sort_by(|_, a, _, b| b.ranks.len().cmp(&a.ranks.len()));
        let mut candidates = by_size.into_values();
        let mut merger = candidates.next().unwrap_or_else(|| {
            let mut sizes = rankless.iter().map(|(_, part)| part.job.size);
            Merger::new(sizes.find(|&size| size > 0).unwrap_or(0))
        });
        for outvoted in candidates {
            let ranks = outvoted.ranks.iter().map(|state| state.rank).collect();
            merger.add_absence(ranks, Missing::OtherJobSize);
        }
        for (place, part) in rankless {
            merger.add(place, part);
        }
        merger.job.launcher = launcher;
        merger.finish()
    }
}

#[derive(Default)]
struct Merger {
    job: Job,
    /// The rank that `job.program` is of.
    lowest: Option<Rank>,
    tables: SnapshotBuilder,
    /// For each communicator, the lowest rank of the part that gave its `created_at`.
    creators: Vec<Option<(Rank, StackId)>>,
    ranks: Vec<RankState>,
    records: Adoptions,
    tid_offsets: HashSet<TidOffsets, RandomState>,
    gaps: Vec<Gap>,
    /// With its part's place among the parts.
    launch: Option<(usize, Launch)>,
    unreachable_hosts: IndexSet<String>,
    backlogs: Vec<Backlog>,
    contexts: Contexts,
}

impl Merger {
    fn new(size: u32) -> Self {
        let mut merger = Self::default();
        merger.job.size = size;
        merger
    }

    fn add(&mut self, place: usize, part: Snapshot) {
        let Snapshot {
            job,
            ranks,
            communicators,
            stacks,
            frames,
            gaps,
            launch,
            unreachable_hosts,
            backlogs,
            context,
            variables,
        } = part;
        let lowest = ranks.iter().map(|state| state.rank).min();
        self.add_job(job, lowest);
        let depths: Vec<_> = stacks.iter().map(|stack| stack.frames.len()).collect();
        let mut renumbering = Renumbering {
            size: self.job.size,
            stacks: self.add_stacks(frames, stacks),
            communicators: Vec::new(),
        };
        for view in communicators {
            let id = self.add_communicator(view, lowest, &renumbering);
            renumbering.communicators.push(id);
        }
        let sound = self.add_ranks(ranks, &renumbering);
        self.gaps.extend(
            gaps.into_iter()
                .filter(|gap| gap.missing != Missing::NoProcess),
        );
        self.unreachable_hosts.extend(unreachable_hosts);
        self.backlogs.extend(backlogs);
        self.contexts.add(context, &sound);
        let among_sound = sound.filter();
        for variable in variables {
            let ranks = among_sound(&variable.ranks);
            if let Some(stack) = renumbering.stack(variable.stack)
                && (variable.depth as usize) < depths[variable.stack.0 as usize]
                && !ranks.is_empty()
            {
                self.tables.variable(Variable {
                    stack,
                    ranks,
                    ..variable
                });
            }
        }
        if let Some(mut launch) = launch
            && self.launch.as_ref().is_none_or(|&(first, _)| place < first)
            && renumbering.apply(&mut launch.processes, limits(None))
        {
            self.launch = Some((place, launch));
        }
    }

    /// Returns those that made sense.
    fn add_ranks(&mut self, ranks: Vec<RankState>, renumbering: &Renumbering) -> RankSet {
        let (mut sound, mut garbled) = (RankSet::new(), RankSet::new());
        for mut state in ranks {
            let record = self.records.adopt(state.record, renumbering);
            match record.filter(|_| state.rank.0 < self.job.size) {
                Some(record) => {
                    state.record = record;
                    (state.tid_offsets.iter_mut()).for_each(|it| share(&mut self.tid_offsets, it));
                    sound.insert(state.rank);
                    self.ranks.push(state);
                }
                None => _ = garbled.insert(state.rank),
            }
        }
        self.add_absence(garbled, Missing::InconsistentHost);
        sound
    }

    fn add_job(&mut self, part: Job, lowest: Option<Rank>) {
        let Job {
            size,
            spawned,
            program,
            launcher: _,
            library,
            observation,
        } = part;
        let job = &mut self.job;
        if job.spawned.is_empty() && size == job.size {
            job.spawned = spawned;
        }
        let Observation {
            samples,
            watched_ms,
            held_us,
            watchdog: _,
            evidence: _,
        } = &mut job.observation;
        *held_us = observation.held_us.max(*held_us);
        // The report speaks of the whole job, so it claims what holds for every host with ranks.
        if self.lowest.is_none() && (lowest.is_some() || *samples == 0) {
            (*samples, *watched_ms) = (observation.samples, observation.watched_ms);
        } else if lowest.is_some() {
            *samples = observation.samples.min(*samples);
            *watched_ms = observation.watched_ms.min(*watched_ms);
        }
        if lowest.is_some_and(|rank| self.lowest.is_none_or(|known| rank < known)) {
            self.lowest = lowest;
            job.program = program.or(job.program.take());
            job.library = library.or(job.library.take());
        } else {
            job.program = job.program.take().or(program);
            job.library = job.library.take().or(library);
        }
    }

    fn add_stacks(&mut self, frames: Vec<Frame>, stacks: Vec<Stack>) -> Vec<Option<StackId>> {
        let tables = &mut self.tables;
        let ids: Vec<_> = frames.into_iter().map(|it| tables.frame(it)).collect();
        let add = |Stack { frames, truncated }| {
            let frames = frames.iter().map(|id| ids.get(id.0 as usize).copied());
            let frames = frames.collect::<Option<_>>()?;
            Some(tables.stack(Stack { frames, truncated }))
        };
        stacks.into_iter().map(add).collect()
    }

    fn add_communicator(
        &mut self,
        mut view: Communicator,
        lowest: Option<Rank>,
        renumbering: &Renumbering,
    ) -> Option<CommId> {
        let Communicator {
            context: _,
            members,
            name: _,
            first_group,
            has_outsiders: _,
            is_inferred: _,
            underlying: _,
            created_at,
        } = &mut view;
        if !renumbering.holds(members) || first_group.iter().any(|it| !it.is_subset(members)) {
            return None;
        }
        let site = created_at.take().and_then(|id| renumbering.stack(id));
        let id = self.tables.communicator(view);
        if self.creators.len() == id.0 as usize {
            self.creators.push(None);
        }
        let creator = &mut self.creators[id.0 as usize];
        *creator = creator.iter().copied().chain(lowest.zip(site)).min();
        Some(id)
    }

    fn add_absence(&mut self, ranks: RankSet, missing: Missing) {
        if !ranks.is_empty() {
            self.gaps.push(Gap::new(ranks, missing));
        }
    }

    fn finish(mut self) -> Snapshot {
        // A host may take a dead process of its own for a rank that in fact runs elsewhere.
        let has_ended = |state: &RankState| state.condition.has_ended();
        (self.ranks)
            .sort_by(|a, b| (a.rank.cmp(&b.rank)).then_with(|| has_ended(a).cmp(&has_ended(b))));
        drop(self.records);
        self.ranks.dedup_by_key(|state| state.rank);
        self.ranks.shrink_to_fit();

        let present: RankSet = self.ranks.iter().map(|state| state.rank).collect();
        let world = RankSet::world(self.job.size);
        let absent = world.difference(&present);
        let (everyone, the_absent) = (world.filter(), absent.filter());
        let mut explained = RankSet::new();
        for mut gap in self.gaps {
            let named_ranks = !gap.ranks.is_empty();
            if gap.kind() == GapKind::Rank {
                gap.ranks = the_absent(&gap.ranks);
                explained.insert_all(&gap.ranks);
            } else {
                gap.ranks = everyone(&gap.ranks);
            }
            if !named_ranks || !gap.ranks.is_empty() {
                self.tables.gap(gap);
            }
        }
        let unexplained = absent.difference(&explained);
        if !unexplained.is_empty() {
            self.tables.gap(Gap::new(unexplained, Missing::NoProcess));
        }

        let is_starting = self.ranks.is_empty() || self.ranks.iter().any(|it| it.is_in_init());
        let mut snapshot = self.tables.finish_with(self.job, self.ranks);
        for (comm, creator) in snapshot.communicators.iter_mut().zip(self.creators) {
            comm.created_at = creator.map(|(_, site)| site);
        }
        let launch = self.launch.filter(|_| is_starting);
        snapshot.launch = launch.map(|(_, launch)| launch);
        snapshot.unreachable_hosts = self.unreachable_hosts.into_iter().collect();
        self.backlogs.retain(|it| present.contains(it.rank));
        self.backlogs.sort_by_key(|it| it.rank);
        snapshot.backlogs = self.backlogs;
        snapshot.context = self.contexts.finish();
        snapshot
    }
}
