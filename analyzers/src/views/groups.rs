//! Puts ranks that are doing the same thing at the same place together.

use indexmap::IndexSet;
use snapshot::{
    Activity, Call, Circumstance, Condition, Motion, RankSet, RankState, StackId, SystemWait,
    Thread, Tid,
};

use crate::blame::outside::{anonymous, polling_call};
use crate::facts::collectives::GatheringId;
use crate::facts::matching::{Direction, Outlook, Pending};
use crate::facts::stacks::{Place, UserPath, user_path};
use crate::facts::threads::{holder, telling_threads};
use crate::facts::windows::WindowWait;
use crate::proof::graph::Gate;
use crate::proof::recorded::restate::history;
use crate::proof::waits::{Facts, awaited};
use crate::tables::{HashMap, IndexMap};
use crate::views::diagnosis::{Diagnosis, Standing};
use crate::views::traffic::{Entry, Traffic, all_of, condense};

/// How many lines a group's awaited operations may take before their details are blurred.
const NEEDS: usize = 6;
/// The same for its other operations.
const OTHERS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Situation {
    /// In the MPI call of this name.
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
    pub circumstances: Vec<Circumstance>,
    /// The thread that it waits for, on the lowest rank.
    pub holder: Option<Holder>,
    pub condition: Condition,
    /// The ranks were seen to move, so this is only where the last sample caught them.
    pub moving: bool,
    /// The user's frames, outermost first, ending at the call site.
    pub path: Vec<Place>,
    /// The call ends as soon as one of its needs is met.
    pub needs_only_one: bool,
    /// The sends and receives that the call waits for.
    pub needs: Vec<Traffic>,
    /// It also waits for a request of an unknown kind.
    pub needs_unread: bool,
    /// The collectives that the call waits for, with the ranks of this group in each.
    pub gatherings: Vec<(GatheringId, RankSet)>,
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

#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    standing: Standing,
    doing: Doing<'a>,
    circumstances: &'a [Circumstance],
    /// What it does, its path, and whether it is the waiter itself.
    holder: Option<(Doing<'a>, Option<usize>, bool)>,
    condition: Condition,
    moving: bool,
    path: Option<usize>,
}

/// A [`Situation`] that costs no allocation for each rank in MPI.
#[derive(PartialEq, Eq, Hash)]
enum Doing<'a> {
    Mpi(&'a str),
    Computing,
    System(SystemWait),
    Unknown,
    Unseen,
}

#[derive(Default)]
struct Members<'a> {
    ranks: RankSet,
    holder: Option<Tid>,
    system_wait: Option<SystemWait>,
    needs_only_one: bool,
    needs: Vec<Entry<'a>>,
    needs_unread: bool,
    gatherings: IndexMap<GatheringId, RankSet>,
    windows: IndexMap<WindowWait, RankSet>,
    others: Vec<Entry<'a>>,
}

pub(crate) fn group<'a>(
    facts: &Facts<'a>,
    diagnosis: &Diagnosis,
    only: Option<&RankSet>,
) -> Vec<Group> {
    let snapshot = facts.snapshot;
    let mut paths: IndexSet<Vec<Place>> = IndexSet::new();
    let mut known: HashMap<(StackId, Option<&str>), usize> = HashMap::default();
    let mut path_of = |thread: &'a Thread| {
        let (stack, call) = (thread.stack?, thread.activity.call());
        let name = call.map(|call| call.name.as_str());
        Some(*known.entry((stack, name)).or_insert_with(|| {
            let UserPath { places, .. } = user_path(snapshot, stack, name);
            paths.insert_full(places).0
        }))
    };
    let mut groups: IndexMap<Key<'a>, Members> = IndexMap::default();
    let is_wanted = |state: &&RankState| only.is_none_or(|ranks| ranks.contains(state.rank));
    for state in snapshot.ranks.iter().filter(is_wanted) {
        for (index, thread) in representatives(state).enumerate() {
            let call = thread.and_then(|thread| thread.activity.call());
            let holder = thread
                .and_then(|thread| holder(state, thread))
                .map(|(_, it)| it);
            let is_the_waiter = holder.map(|it| it.tid) == thread.map(|it| it.tid);
            let settled = thread.is_some_and(|thread| thread.motion == Motion::Settled);
            let key = Key {
                standing: diagnosis.standing(state.rank),
                doing: thread.map_or(Doing::Unknown, Doing::of),
                circumstances: thread.map_or(&[], |thread| &thread.circumstances),
                holder: holder.map(|it| (Doing::of(it), path_of(it), is_the_waiter)),
                condition: state.condition,
                moving: !settled && diagnosis.moving.contains(state.rank),
                path: thread.and_then(&mut path_of),
            };
            let members = groups.entry(key).or_default();
            members.ranks.insert(state.rank);
            members.holder = members.holder.or(holder.map(|it| it.tid));
            if let Some(wait) = thread.and_then(|thread| thread.activity.system_wait()) {
                members.system_wait.get_or_insert_with(|| wait.clone());
            }
            if let Some(call) = call {
                members.add_call(facts, state, call);
            }
            if index == 0 {
                let all = all_of(state).filter(|it| !matches!(it, Entry::Awaited(..)));
                let is_news = |p: &Pending| !facts.matcher.is_announcement(p);
                // A recorder lists a transfer until the program sees it end, and a probe until the next call.
                let may_be_over = |p: &Pending| {
                    let is_stale =
                        p.direction == Direction::Probe && thread.and_then(polling_call).is_none();
                    history(state).is_some() && (p.outlook == Outlook::Matched || is_stale)
                };
                members.others.extend(all.filter(|entry| {
                    let pending = entry.describe(&facts.matcher);
                    pending.is_some_and(|p| is_news(&p) && !may_be_over(&p))
                }));
            }
        }
    }
    let unseen = facts.unseen();
    let unseen = unseen.intersection(only.unwrap_or(&unseen));
    let blamed = unseen.intersection(&diagnosis.culprits);
    let rest = unseen.difference(&blamed);
    for (standing, ranks) in [(Standing::Culprit, blamed), (Standing::Bystander, rest)] {
        let key = Key {
            standing,
            doing: Doing::Unseen,
            circumstances: &[],
            holder: None,
            condition: Condition::Alive,
            moving: false,
            path: None,
        };
        if !ranks.is_empty() {
            groups.entry(key).or_default().ranks = ranks;
        }
    }
    let finish = |(key, members): (Key, Members)| Group {
        ranks: members.ranks,
        standing: key.standing,
        situation: members
            .system_wait
            .map_or(key.doing.into(), Situation::System),
        circumstances: key.circumstances.to_vec(),
        holder: (key.holder.zip(members.holder)).map(|((doing, path, is_the_waiter), tid)| {
            Holder {
                tid,
                is_the_waiter,
                situation: doing.into(),
                site: path.and_then(|id| paths[id].last().cloned()),
            }
        }),
        condition: key.condition,
        moving: key.moving,
        path: key.path.map(|id| paths[id].clone()).unwrap_or_default(),
        needs_only_one: members.needs_only_one,
        needs_unread: members.needs_unread,
        needs: condense(&members.needs, &facts.matcher, snapshot.job.size, NEEDS),
        gatherings: members.gatherings.into_iter().collect(),
        windows: members.windows.into_iter().collect(),
        others: condense(&members.others, &facts.matcher, snapshot.job.size, OTHERS),
    };
    let mut groups: Vec<Group> = groups.into_iter().map(finish).collect();
    groups.sort_by_key(|group| (group.standing, group.moving));
    groups
}

/// The threads that speak for a rank, or one `None` if there are none.
fn representatives(state: &RankState) -> impl Iterator<Item = Option<&Thread>> {
    let mut threads = telling_threads(state);
    std::iter::once(threads.next()).chain(threads.map(Some))
}

impl<'a> Members<'a> {
    fn add_call(&mut self, facts: &Facts<'a>, state: &'a RankState, call: &'a Call) {
        let mut join = |id| self.gatherings.entry(id).or_default().insert(state.rank);
        if let Some(id) = facts.gatherings.of_call(call) {
            join(id);
        } else if let Some(wait) = facts.windows.wait(state, call) {
            self.windows.entry(wait).or_default().insert(state.rank);
        } else if let Some(mpi) = &state.mpi {
            let (ids, gate) = awaited(mpi, call);
            self.needs_only_one |= gate == Gate::Any && ids.len() > 1;
            for request in ids.iter().filter_map(|&id| mpi.request(id)) {
                facts.gatherings.of_request(request).map(&mut join);
                self.needs_unread |= request.operation == snapshot::Operation::Other;
                if request.operation.envelope().is_some() {
                    self.needs.push(Entry::Awaited(state.rank, request));
                }
            }
        }
    }
}

impl<'a> Doing<'a> {
    fn of(thread: &'a Thread) -> Self {
        match &thread.activity {
            Activity::Mpi(call) => Self::Mpi(&call.name),
            Activity::Computing => Self::Computing,
            Activity::System(wait) => Self::System(anonymous(wait)),
            Activity::Unknown => Self::Unknown,
        }
    }
}

impl From<Doing<'_>> for Situation {
    fn from(doing: Doing) -> Self {
        match doing {
            Doing::Mpi(name) => Self::Mpi(name.to_owned()),
            Doing::Computing => Self::Computing,
            Doing::System(wait) => Self::System(wait),
            Doing::Unknown => Self::Unknown,
            Doing::Unseen => Self::Unseen,
        }
    }
}
