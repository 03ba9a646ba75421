//! Puts ranks that are doing the same thing at the same place together.

use std::iter::once;

use schemars::JsonSchema;
use serde::Serialize;
use snapshot::shared::MpiState;
use snapshot::{
    Activity, Backend, Circumstance, Condition, Motion, Pid, Process, RankSet, RankState, Role,
    Snapshot, StackId, SystemWait, Thread, Tid,
};

use super::traffic::{Entry, Traffic, all_of, condense};
use crate::blame::{Describer, Pending};
use crate::facts::{
    CallWait, CollectiveId, Direction, Facts, HashMap, IndexMap, IndexSet, LibraryCall, MatchState,
    PerRecordAndWorld, Place, WindowWait, holder, polls, siblings_that_matter, states_of,
    telling_threads, user_path,
};

/// How many lines a group's awaited operations may take before their details are blurred.
const NEEDS: usize = 6;
/// The same for its other operations.
const OTHERS: usize = 3;

/// A rank's part in the trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Culprit,
    Victim,
    Bystander,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Situation {
    /// In the call of this name: MPI's, or one of PyTorch's that waits.
    Mpi(String),
    Computing,
    System(SystemWait),
    /// The process is there, but what it does could not be read.
    Unknown,
    /// Nothing was read of the rank.
    Unseen,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub ranks: RankSet,
    pub standing: Standing,
    /// A wait outside MPI has the thread and process numbers of the lowest rank.
    pub situation: Situation,
    /// The library in which a call of PyTorch's waits, on the lowest rank.
    pub backend: Option<Backend>,
    pub circumstances: Vec<Circumstance>,
    /// The thread that it waits for, on the lowest rank.
    pub holder: Option<Holder>,
    /// None of its threads is the main one of its rank.
    pub is_sibling: bool,
    pub condition: Condition,
    /// The ranks were seen to move, so this is only where the last sample caught them.
    pub moving: bool,
    /// The user's frames, outermost first, ending at the call site.
    pub path: Vec<Place>,
    /// What they call there, if that is not MPI itself.
    pub library_call: Option<LibraryCall>,
    /// The call ends as soon as one of its needs is met.
    pub needs_only_one: bool,
    /// The sends and receives that the call waits for.
    pub needs: Vec<Traffic>,
    /// It also waits for a request of an unknown kind.
    pub needs_unread: bool,
    /// The collectives that the call waits for, with the ranks of this group in each.
    pub collectives: Vec<(CollectiveId, RankSet)>,
    /// The locks and epochs that the call waits for, with the ranks of this group that do.
    pub windows: Vec<(WindowWait, RankSet)>,
    /// What else the ranks have posted, and what lies unreceived there.
    pub others: Vec<Traffic>,
}

/// A thread that holds a lock, or that is being joined.
#[derive(Clone, Debug)]
pub struct Holder {
    pub tid: Tid,
    pub is_the_waiter: bool,
    pub situation: Situation,
    pub site: Option<Place>,
}

/// What the ranks of a group have in common. A path is an index into [`Paths::all`].
#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    standing: Standing,
    doing: Doing<'a>,
    circumstances: &'a [Circumstance],
    /// What it does, its path, and whether it is the waiter itself.
    holder: Option<(Doing<'a>, Option<usize>, bool)>,
    /// In MPI, it does not matter which thread makes a call.
    is_sibling_outside_mpi: bool,
    condition: Condition,
    moving: bool,
    path: Option<usize>,
}

/// A [`Situation`] that costs no allocation for each rank in MPI.
#[derive(PartialEq, Eq, Hash)]
enum Doing<'a> {
    Mpi(&'a str),
    Other(Situation),
}

#[derive(Default)]
struct Members<'a> {
    ranks: RankSet,
    are_siblings: Option<bool>,
    holder: Option<Tid>,
    system_wait: Option<SystemWait>,
    backend: Option<Backend>,
    needs_only_one: bool,
    needs: Vec<Entry<'a>>,
    needs_unread: bool,
    collectives: IndexMap<CollectiveId, RankSet>,
    windows: IndexMap<WindowWait, RankSet>,
    others: Vec<Entry<'a>>,
}

/// The user's frames of the stacks met so far.
#[derive(Default)]
struct Paths<'a> {
    all: IndexSet<(Vec<Place>, Option<LibraryCall>)>,
    known: HashMap<(StackId, Option<&'a str>), usize>,
}

#[derive(Default)]
struct Grouper<'a> {
    paths: Paths<'a>,
    groups: IndexMap<Key<'a>, Members<'a>>,
}

/// Where the ranks go that have one record, world and standing, and that move or do not.
struct Plan<'a> {
    seats: Vec<Seat<'a>>,
    /// What they have posted and do not await, and what lies unreceived there.
    others: Vec<Entry<'a>>,
}

/// One thread's part in a group.
struct Seat<'a> {
    group: usize,
    thread: Option<&'a Thread>,
    /// Places in the group's `collectives`.
    collectives: Vec<usize>,
    needs: Vec<Entry<'a>>,
    /// Whom that waits for differs from rank to rank.
    is_in_window_call: bool,
}

/// The groups of the whole job, or of `only` some of its ranks.
pub fn group(
    describer: Describer,
    culprits: &RankSet,
    victims: &RankSet,
    only: Option<&RankSet>,
) -> Vec<Group> {
    let (facts, snapshot) = (describer.facts, describer.facts.snapshot);
    let mut grouper = Grouper::default();
    let mut plans = PerRecordAndWorld::<[[Option<Box<Plan>>; 2]; 3]>::new(snapshot);
    for state in states_of(snapshot, only.unwrap_or(&facts.seen)) {
        let standing = match state.rank {
            rank if culprits.contains(rank) => Standing::Culprit,
            rank if victims.contains(rank) => Standing::Victim,
            _ => Standing::Bystander,
        };
        let moves = facts.moving.contains(state.rank);
        let plan = &mut plans.get(state, |_| Default::default())[standing as usize][moves as usize];
        let plan = plan.get_or_insert_with(|| grouper.plan(facts, state, standing, moves).into());
        for (index, seat) in plan.seats.iter().enumerate() {
            let members = &mut grouper.groups[seat.group];
            members.add(facts, state, seat);
            if index == 0 {
                members.add_others(
                    describer,
                    state,
                    &plan.others,
                    seat.thread.is_some_and(polls),
                );
            }
        }
    }
    let Grouper { paths, mut groups } = grouper;
    let unseen = facts.unseen();
    let unseen = unseen.intersection(only.unwrap_or(&unseen));
    let (blamed, rest) = (unseen.intersection(culprits), unseen.difference(culprits));
    for (standing, ranks) in [(Standing::Culprit, blamed), (Standing::Bystander, rest)] {
        let key = Key {
            standing,
            doing: Doing::Other(Situation::Unseen),
            circumstances: &[],
            holder: None,
            is_sibling_outside_mpi: false,
            condition: Condition::Alive,
            moving: false,
            path: None,
        };
        if !ranks.is_empty() {
            groups.entry(key).or_default().ranks = ranks;
        }
    }
    let finish = |(key, members): (Key, Members)| members.into_group(key, &paths, describer);
    let mut groups: Vec<Group> = groups.into_iter().map(finish).collect();
    groups.sort_by_key(|group| (group.standing, group.moving));
    groups
}

impl<'a> Grouper<'a> {
    /// Also notes in the groups all that any one of the plan's ranks shows.
    fn plan(
        &mut self,
        facts: Facts,
        state: &'a RankState,
        standing: Standing,
        moves: bool,
    ) -> Plan<'a> {
        let (snapshot, paths) = (facts.snapshot, &mut self.paths);
        let siblings = match moves {
            true => Vec::new(),
            false => siblings_that_matter(snapshot, state, standing == Standing::Culprit),
        };
        // A rank that shows no thread is in a group too.
        let mut threads = telling_threads(state).chain(siblings);
        let seats = once(threads.next()).chain(threads.map(Some)).map(|thread| {
            let holder = thread.and_then(|it| holder(state, it)).map(|(_, it)| it);
            let is_the_waiter = holder.map(|it| it.tid) == thread.map(|it| it.tid);
            let settled = thread.is_some_and(|thread| thread.motion == Motion::Settled);
            let is_sibling = thread.is_some_and(|it| it.role != Role::Main);
            let entry = self.groups.entry(Key {
                standing,
                doing: thread.map_or(Doing::Other(Situation::Unknown), Doing::of),
                circumstances: thread.map_or(&[], |thread| &thread.circumstances),
                holder: holder.map(|it| (Doing::of(it), paths.of(snapshot, it), is_the_waiter)),
                is_sibling_outside_mpi: is_sibling
                    && thread.is_some_and(|it| it.activity.call_name().is_none()),
                condition: state.condition,
                moving: !settled && moves,
                path: thread.and_then(|it| paths.of(snapshot, it)),
            });
            let mut seat = Seat {
                group: entry.index(),
                thread,
                collectives: Vec::new(),
                needs: Vec::new(),
                is_in_window_call: false,
            };
            let members = entry.or_default();
            members.are_siblings = Some(is_sibling && members.are_siblings != Some(false));
            members.holder = members.holder.or(holder.map(|it| state.tid(it.tid)));
            if let Some(thread) = thread {
                members.note_waits(facts, state, thread, &mut seat);
            }
            seat
        });
        let is_other = |it: &Entry| !matches!(it, Entry::Awaited(..));
        Plan {
            seats: seats.collect(),
            others: all_of(state).filter(is_other).collect(),
        }
    }
}

impl<'a> Members<'a> {
    fn note_waits(
        &mut self,
        facts: Facts,
        state: &'a RankState,
        thread: &'a Thread,
        seat: &mut Seat<'a>,
    ) {
        match thread.activity.system_wait() {
            Some(&SystemWait::Torch { backend, .. }) => self.backend = self.backend.or(backend),
            Some(wait) => _ = self.system_wait.get_or_insert_with(|| state.own_wait(wait)),
            None => {}
        }
        let mut join = |id| {
            let entry = self.collectives.entry(id);
            seat.collectives.push(entry.index());
            entry.or_default();
        };
        match facts.wait_of(state, thread) {
            CallWait::Collective(id) => join(id),
            CallWait::Window(_) => seat.is_in_window_call = true,
            CallWait::Requests(awaited) => {
                self.needs_only_one |= awaited.has_alternatives();
                self.needs_unread |= awaited.has_unread();
                for request in awaited.requests() {
                    facts.collectives.of_request(request).map(&mut join);
                    if request.operation.envelope().is_some() {
                        seat.needs.push(Entry::Awaited(state.rank, request));
                    }
                }
            }
        }
    }

    fn add(&mut self, facts: Facts, state: &RankState, seat: &Seat<'a>) {
        let rank = state.rank;
        self.ranks.insert(rank);
        for &place in &seat.collectives {
            self.collectives[place].insert(rank);
        }
        self.needs.extend(seat.needs.iter().map(|it| it.of(rank)));
        if let Some(thread) = seat.thread.filter(|_| seat.is_in_window_call)
            && let CallWait::Window(wait) = facts.wait_of(state, thread)
        {
            self.windows.entry(wait).or_default().insert(rank);
        }
    }

    fn add_others(
        &mut self,
        describer: Describer,
        state: &RankState,
        all: &[Entry<'a>],
        polls: bool,
    ) {
        let sees_completions = state.mpi.as_ref().is_some_and(MpiState::sees_completions);
        // If not, a transfer is listed until the program sees it end, a probe until the next call.
        let may_be_over = |it: Pending| {
            it.state == MatchState::Matched || (it.direction == Direction::Probe && !polls)
        };
        let matching = describer.facts.matching();
        self.others.extend(
            all.iter()
                .map(|it| it.of(state.rank))
                .filter(|entry| match entry {
                    Entry::Awaited(..) => false,
                    Entry::Posted(..) => {
                        sees_completions || !entry.describe(describer).is_some_and(may_be_over)
                    }
                    Entry::Unreceived(rank, message) => !matching.is_announcement(*rank, message),
                }),
        );
    }

    fn into_group(self, key: Key, paths: &Paths, describer: Describer) -> Group {
        let holder = key.holder.zip(self.holder);
        let (path, library_call) = key.path.map(|id| paths.all[id].clone()).unwrap_or_default();
        Group {
            ranks: self.ranks,
            standing: key.standing,
            situation: self.system_wait.map_or(key.doing.into(), Situation::System),
            backend: self.backend,
            circumstances: key.circumstances.to_vec(),
            holder: holder.map(|((doing, path, is_the_waiter), tid)| Holder {
                tid,
                is_the_waiter,
                situation: doing.into(),
                site: path.and_then(|id| paths.all[id].0.last().cloned()),
            }),
            is_sibling: self.are_siblings == Some(true),
            condition: key.condition,
            moving: key.moving,
            path,
            library_call,
            needs_only_one: self.needs_only_one,
            needs_unread: self.needs_unread,
            needs: condense(&self.needs, describer, NEEDS),
            collectives: self.collectives.into_iter().collect(),
            windows: self.windows.into_iter().collect(),
            others: condense(&self.others, describer, OTHERS),
        }
    }
}

impl<'a> Paths<'a> {
    fn of(&mut self, snapshot: &Snapshot, thread: &'a Thread) -> Option<usize> {
        // The stack of a rank that died outside MPI is that of its last call.
        let last = (thread.also_seen.first()).filter(|_| snapshot.context.last_records.is_some());
        let name = (thread.activity.call().map(|it| &*it.name)).or_else(|| last?.call.as_deref());
        let stack = thread.stack?;
        let add = || {
            let path = user_path(snapshot, stack, name);
            self.all.insert_full((path.places, path.library_call)).0
        };
        Some(*self.known.entry((stack, name)).or_insert_with(add))
    }
}

impl<'a> Doing<'a> {
    fn of(thread: &'a Thread) -> Self {
        if let Some(call) = thread.activity.torch_call() {
            return Self::Mpi(call);
        }
        Self::Other(match &thread.activity {
            Activity::Mpi(call) => return Self::Mpi(&call.name),
            Activity::Computing => Situation::Computing,
            Activity::System(wait) => Situation::System(anonymous(wait)),
            Activity::Unknown => Situation::Unknown,
        })
    }
}

impl From<Doing<'_>> for Situation {
    fn from(doing: Doing) -> Self {
        match doing {
            Doing::Mpi(name) => Self::Mpi(name.to_owned()),
            Doing::Other(situation) => situation,
        }
    }
}

/// The wait without the numbers that would keep ranks apart that do the same.
fn anonymous(wait: &SystemWait) -> SystemWait {
    let mut wait = wait.clone();
    let forget = |process: &mut Process| process.pid = Pid(0);
    match &mut wait {
        SystemWait::Lock { holder: tid, .. } | SystemWait::Join { thread: tid } => *tid = None,
        SystemWait::Io {
            descriptor, peers, ..
        } => {
            descriptor.take_if(|number| *number > 2);
            peers.iter_mut().for_each(forget);
        }
        SystemWait::Child { children } => children.iter_mut().for_each(forget),
        SystemWait::DataLoader { children } | SystemWait::Python { children, .. } => {
            children.clear()
        }
        _ => {}
    }
    wait
}
