//! What ties together the worlds of a job that has spawned some.

use itertools::Itertools;
use snapshot::calls::{Kind, Properties};
use snapshot::{Job, PerRecord, Phase, RankSet, RankState, Snapshot};

use super::ranks::ranks_where;
use super::tables::{HashMap, HashSet};

/// Whom a collective may wait for beyond its own members.
#[derive(Default)]
pub struct Ties {
    /// By world, the ranks that share a communicator with it and have not reached Finalize.
    unfinished_partners: HashMap<usize, RankSet>,
    /// The spawned ranks that have yet to get through Init.
    starting: RankSet,
    spawning: RankSet,
}

impl Ties {
    pub fn new(snapshot: &Snapshot) -> Self {
        let job = &snapshot.job;
        if job.spawned.is_empty() {
            return Self::default();
        }
        Self {
            unfinished_partners: unfinished_partners(snapshot),
            spawning: ranks_where(snapshot, |it| calls(it).any(Properties::spawns)),
            starting: ranks_where(snapshot, |it| {
                job.world_of(it.rank) > 0 && !it.is_past_init()
            }),
        }
    }

    /// For a call that all its members in `world` have joined.
    pub fn awaited_by(&self, call: Properties, world: usize) -> RankSet {
        // The standard makes Finalize collective over all connected processes.
        let partners = self.unfinished_partners.get(&world);
        match call.kind {
            Kind::Finalize => partners.cloned().unwrap_or_default(),
            Kind::Init if world > 0 => self.spawning.clone(),
            _ if call.spawns() => self.starting.clone(),
            _ => RankSet::new(),
        }
    }
}

fn unfinished_partners(snapshot: &Snapshot) -> HashMap<usize, RankSet> {
    let (job, mut partners) = (&snapshot.job, HashMap::<_, RankSet>::default());
    let teams = snapshot.communicators.iter().map(|comm| &comm.members);
    let teams: HashSet<_> = teams.filter(|it| job.spans_worlds(it)).collect();
    let unfinished = ranks_where(snapshot, |state| !has_finished(state));
    let among_unfinished = unfinished.filter();
    for team in teams {
        let members = among_unfinished(team);
        for world in team.iter().map(|it| job.world_of(it)).dedup() {
            partners.entry(world).or_default().insert_all(&members);
        }
    }
    partners
}

pub fn has_finished(state: &RankState) -> bool {
    calls(state).any(|call| call.kind == Kind::Finalize)
        || (state.mpi.as_ref()).is_some_and(|mpi| mpi.phase == Phase::Finalized)
}

fn calls(state: &RankState) -> impl Iterator<Item = Properties> {
    let threads = state.threads.iter();
    threads.filter_map(|it| Some(it.activity.call()?.properties()))
}

/// Remembers what follows from a record and a world. Ranks must be asked about in order.
pub struct PerRecordAndWorld<'a, T> {
    job: &'a Job,
    world: usize,
    known: PerRecord<'a, T>,
}

impl<'a, T> PerRecordAndWorld<'a, T> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            job: &snapshot.job,
            world: 0,
            known: PerRecord::default(),
        }
    }

    /// `work` is given the world.
    #[inline]
    pub fn get(&mut self, state: &'a RankState, work: impl FnOnce(usize) -> T) -> &mut T {
        let world = self.job.world_of(state.rank);
        if world != self.world {
            (self.world, self.known) = (world, PerRecord::default());
        }
        self.known.get(state, |_| work(world))
    }
}
