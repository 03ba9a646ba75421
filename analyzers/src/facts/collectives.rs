//! Sorts the ranks' collective calls into operations.

use itertools::Itertools;
use snapshot::{
    Call, Certainty, Collective, CommId, Condition, Envelope, Motion, Operation, Peer, Rank,
    RankSet, RankState, Request, Role, Snapshot, Wait,
};

use crate::blame::absence::Leftovers;
use crate::blame::causes::Hindrance;
use crate::facts::divergence::Divergences;
use crate::facts::matching::{Matcher, Outlook};
use crate::facts::stacks::callback;
use crate::proof::collectives::{Counts, take_roll};
use crate::proof::hidden_members::Presence;
use crate::proof::recorded::restate::history;
use crate::tables::{HashMap, HashSet, IndexMap};
use crate::views::traffic::Spread;

const FILE_PREFIX: &str = "MPI_File_";
pub const INIT: &str = "MPI_Init";
pub const FINALIZE: &str = "MPI_Finalize";

/// Each operation lists its absent members, so beyond this many on one communicator they are
/// told apart by name only. That keeps the work linear, and errs in the job's favour.
const MOST_SEQUENCES: usize = 64;

/// An index into [`Diagnosis::gatherings`](crate::Diagnosis::gatherings).
pub type GatheringId = usize;

/// One collective operation, across the ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gathering {
    /// `None` for a nonblocking collective of an unknown kind.
    pub name: Option<String>,
    /// `None` for Init and Finalize, which involve the whole job.
    pub comm: Option<CommId>,
    /// Its place among the collectives on `comm`, from 1.
    pub sequence: Option<u64>,
    /// The roots that its members name, with who names each.
    pub roots: Vec<(Rank, RankSet)>,
    pub present: RankSet,
    /// Members that are not in it, except those known to be `ahead`.
    pub absent: RankSet,
    /// Members whose counts show that they have been through this place in the sequence.
    pub ahead: RankSet,
    /// By how many collectives the absent members trail, if they all do.
    pub lag: Option<Spread<u64>>,
    /// It was not counted, and an absent member may have been through it.
    pub absent_may_be_ahead: bool,
    /// Such absent members whose data it lacks. They skipped it, or passed other counts.
    pub debtors: RankSet,
    /// Members of a file collective that await no message, and so presumably the disk.
    pub at_the_disk: RankSet,
    pub nonblocking: bool,
    /// Some member's communicator is the likeliest reading, not a certain one.
    pub inferred: bool,
    /// It might advance although no absent member acts.
    pub(crate) live: bool,
    /// The standard keeps its members from leaving, whatever the library does.
    pub(crate) must_wait: bool,
    /// Otherwise, why the library's state does not show that they wait for the absent ones.
    pub(crate) doubt: Option<Hindrance>,
    /// A member whose requests were not all read.
    partly_read: Option<Rank>,
    /// Some member shows none of its messages, as when hardware or shared memory carries it out.
    lacks_steps: bool,
    /// A member whose undelivered bytes may let another leave without the absent ones.
    pub(crate) backlogged: Option<Rank>,
    /// Another absent member has sent its data, so the call is not simply one too many.
    pub(crate) only_debtors_skipped: bool,
    /// A member runs the program's code inside it.
    pub(crate) calls_back: bool,
    /// Its own receives that nothing fits.
    pub(crate) unmet: Vec<Envelope>,
    /// Pairs of ranks between which one of its messages is matched or travelling.
    pub(crate) transfers: Vec<(Rank, Rank)>,
    /// Absent members without each of which it cannot end. If there is none, any might do.
    pub(crate) essential: RankSet,
}

impl Gathering {
    pub fn is_finalize(&self) -> bool {
        self.name.as_deref() == Some(FINALIZE)
    }

    pub fn size(&self) -> usize {
        self.present.len() + self.absent.len() + self.ahead.len()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key<'a> {
    pub comm: Option<CommId>,
    pub name: Option<&'a str>,
    pub sequence: Option<u64>,
    pub nonblocking: bool,
}

impl<'a> Key<'a> {
    fn of_call(call: &'a Call) -> Option<Self> {
        let whole_job = |name| Self {
            comm: None,
            name: Some(name),
            sequence: None,
            nonblocking: false,
        };
        match (call.name.as_str(), &call.wait) {
            (FINALIZE, _) => Some(whole_job(FINALIZE)),
            (INIT | "MPI_Init_thread", _) => Some(whole_job(INIT)),
            (name, Wait::Collective(part)) => Self::on_communicator(Some(name), part, false),
            _ => None,
        }
    }

    fn of_request(request: &'a Request) -> Option<Self> {
        match &request.operation {
            Operation::Collective(name, part) => Self::on_communicator(name.as_deref(), part, true),
            _ => None,
        }
    }

    fn on_communicator(name: Option<&'a str>, part: &Collective, started: bool) -> Option<Self> {
        Some(Self {
            comm: Some(part.comm?),
            // A large-count variant matches the plain call.
            name: name.map(|name| name.strip_suffix("_c").unwrap_or(name)),
            sequence: part.sequence,
            nonblocking: started,
        })
    }
}

/// One rank's share in a gathering.
struct Attendance<'a> {
    state: &'a RankState,
    key: Key<'a>,
    part: Option<&'a Collective>,
    inferred: bool,
    restless: bool,
    calls_back: bool,
}

fn attendances(snapshot: &Snapshot) -> impl Iterator<Item = Attendance<'_>> {
    snapshot.ranks.iter().flat_map(move |state| {
        let threads = state.threads.iter().filter(|t| t.role != Role::Helper);
        let blocking = threads.filter_map(move |thread| {
            let call = thread.activity.call()?;
            let key = Key::of_call(call)?;
            Some(Attendance {
                state,
                key,
                part: match &call.wait {
                    Wait::Collective(part) => Some(part),
                    _ => None,
                },
                inferred: key.comm.is_some() && call.certainty == Certainty::Inferred,
                restless: thread.motion != Motion::Settled,
                calls_back: callback(snapshot, thread).is_some(),
            })
        });
        let requests = state.mpi.iter().flat_map(|mpi| &mpi.requests);
        blocking.chain(requests.filter_map(move |request| {
            let Operation::Collective(_, part) = &request.operation else {
                return None;
            };
            Some(Attendance {
                state,
                key: Key::of_request(request)?,
                part: Some(part),
                inferred: request.certainty == Certainty::Inferred,
                restless: request.matched,
                calls_back: false,
            })
        }))
    })
}

pub struct Gatherings<'a> {
    all: IndexMap<Key<'a>, Gathering>,
    /// Communicators on which sequence numbers cannot tell operations apart.
    unnumbered: HashSet<Option<CommId>>,
    /// Communicators with a nonblocking collective of an unknown kind.
    unnamed: HashSet<Option<CommId>>,
    pub divergences: Divergences<'a>,
}

impl<'a> Gatherings<'a> {
    pub fn new(snapshot: &'a Snapshot, matcher: &Matcher) -> Self {
        let mut found = Self {
            all: IndexMap::default(),
            unnumbered: HashSet::default(),
            unnamed: HashSet::default(),
            divergences: Divergences::new(snapshot),
        };
        // Splitting one operation in two would fake a deadlock, so a detail counts only where
        // every rank supplies it.
        let mut sequences: HashMap<_, HashSet<_>> = HashMap::default();
        for Attendance { key, .. } in attendances(snapshot) {
            let seen = sequences.entry(key.comm).or_default();
            seen.insert(key.sequence);
            if key.sequence.is_none() || seen.len() > MOST_SEQUENCES {
                found.unnumbered.insert(key.comm);
            }
            if key.name.is_none() {
                found.unnamed.insert(key.comm);
            }
        }
        let mut at_place: HashMap<(CommId, u64), RankSet> = HashMap::default();
        let mut roots: IndexMap<(GatheringId, Rank), RankSet> = IndexMap::default();
        for attendance in attendances(snapshot) {
            let rank = attendance.state.rank;
            let entry = found.all.entry(found.comparable(attendance.key));
            if let Some(part) = attendance.part {
                if let Some(place) = part.comm.zip(part.sequence) {
                    at_place.entry(place).or_default().insert(rank);
                }
                if let Some(root) = part.root {
                    roots.entry((entry.index(), root)).or_default().insert(rank);
                }
            }
            admit(entry.or_default(), &attendance, matcher);
        }
        for ((id, root), ranks) in roots {
            found.all[id].roots.push((root, ranks));
        }
        let counts = Counts::new(snapshot, at_place);
        let (presence, leftovers) = (Presence::new(snapshot), Leftovers::new(snapshot));
        let namesakes = found.all.keys().counts_by(|key| (key.comm, key.name));
        for (key, gathering) in &mut found.all {
            gathering.name = key.name.map(String::from);
            gathering.comm = key.comm;
            gathering.sequence = key.sequence;
            gathering.nonblocking = key.nonblocking;
            take_roll(gathering, key, snapshot, &counts, &presence);
            found.divergences.correct(gathering);
            gathering.live |= !key.nonblocking
                && found.divergences.has_shifted(key.comm)
                && namesakes[&(key.comm, key.name)] > 1;
            if gathering.essential.is_empty() {
                let entered = gathering.present.union(&gathering.ahead);
                gathering.backlogged = entered.intersection(&matcher.backlogged).first();
                gathering.live |= gathering.backlogged.is_some();
            }
            gathering.doubt = doubt(gathering, snapshot, matcher);
            leftovers.find_debtors(gathering);
        }
        found
    }

    fn comparable(&self, mut key: Key<'a>) -> Key<'a> {
        if self.unnumbered.contains(&key.comm) {
            key.sequence = None;
        }
        if key.nonblocking && self.unnamed.contains(&key.comm) {
            key.name = None;
        }
        key
    }

    pub fn of_call(&self, call: &'a Call) -> Option<GatheringId> {
        self.all.get_index_of(&self.comparable(Key::of_call(call)?))
    }

    pub fn of_request(&self, request: &'a Request) -> Option<GatheringId> {
        let key = self.comparable(Key::of_request(request)?);
        self.all.get_index_of(&key)
    }

    pub fn get(&self, id: GatheringId) -> &Gathering {
        &self.all[id]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Gathering> {
        self.all.values()
    }

    pub fn into_vec(self) -> Vec<Gathering> {
        self.all.into_values().collect()
    }
}

fn admit(gathering: &mut Gathering, attendance: &Attendance, matcher: &Matcher) {
    let Attendance { state, key, .. } = *attendance;
    let rank = state.rank;
    let first_time = gathering.present.insert(rank);
    gathering.inferred |= attendance.inferred;
    gathering.calls_back |= attendance.calls_back;
    gathering.live |= attendance.inferred
        || attendance.calls_back
        || attendance.restless
        || state.progressed
        || state.condition != Condition::Alive;
    if !matcher.shows_all_requests(rank) {
        gathering.partly_read.get_or_insert(rank);
    }
    let Some(mpi) = &state.mpi else { return };
    let listed = attendance.part.iter().flat_map(|part| &part.steps);
    let is_step = |request: &&Request| {
        let envelope = request.operation.envelope();
        request.internal && key.comm.is_some() && envelope.is_some_and(|it| it.comm == key.comm)
    };
    let all = || mpi.requests.iter();
    if key.name.is_some_and(|name| name.starts_with(FILE_PREFIX))
        && mpi.requests_complete
        && mpi.history.is_none()
        && attendance
            .part
            .is_none_or(|part| part.steps.is_empty() && !part.in_shared_memory)
        && !all().any(|request| is_step(&request))
    {
        gathering.live = true;
        gathering.at_the_disk.insert(rank);
    }
    let unlisted = all().take_while(|_| first_time).filter(is_step);
    let mut steps = listed
        .filter_map(|&id| mpi.request(id))
        .chain(unlisted)
        .peekable();
    gathering.lacks_steps |= first_time && steps.peek().is_none();
    for step in steps {
        let outlook = matcher.visible_outlook(rank, step);
        if outlook == Outlook::Unmatched && gathering.doubt.is_none() {
            gathering.doubt = matcher.evidence.doubt(rank, step);
        }
        gathering.live |= outlook != Outlook::Unmatched;
        if let (Outlook::Unmatched, Operation::Receive(envelope)) = (outlook, &step.operation) {
            gathering.unmet.push(*envelope);
        }
        if outlook >= Outlook::InTransit
            && let Some(Peer::Rank(peer)) = step.operation.envelope().map(|e| e.peer)
        {
            gathering.transfers.push((rank, peer));
        }
    }
    if let Some(sender) = key.comm.and_then(|c| matcher.sender_in_transit(rank, c)) {
        gathering.live = true;
        gathering.transfers.push((rank, sender));
    }
}

/// The members that have joined may still be passing data, to each other or from one that has left.
fn doubt(gathering: &Gathering, snapshot: &Snapshot, matcher: &Matcher) -> Option<Hindrance> {
    let first = snapshot.rank(gathering.present.first()?)?;
    if gathering.must_wait || history(first).is_some() {
        return None;
    }
    let members = &snapshot.communicator(gathering.comm?)?.members;
    let name = gathering.name.as_deref().unwrap_or_default();
    let has_no_transfer = name == "MPI_Barrier"
        || (gathering.present.len() == 1 && crate::proof::collectives::is_synchronizing(name));
    let hidden = gathering.partly_read.filter(|_| !has_no_transfer);
    let unseen = match gathering.lacks_steps {
        true => matcher.evidence.spread(members),
        false => matcher.evidence.doubt_among(members, gathering.comm),
    };
    (unseen.or(hidden.map(Hindrance::HiddenSteps))).or(gathering.doubt)
}

/// The states of those of `ranks` that were read, at a cost that the others do not add to.
pub fn states_of<'a>(
    snapshot: &'a Snapshot,
    ranks: &'a RankSet,
) -> impl Iterator<Item = &'a RankState> {
    ranks.ranges().flat_map(|range| {
        let states = &snapshot.ranks;
        let first = Rank(*range.start());
        let start = (snapshot.place_of(first))
            .unwrap_or_else(|| states.partition_point(|state| state.rank < first));
        let from_start = states[start..].iter();
        from_start.take_while(move |state| state.rank.0 <= *range.end())
    })
}
