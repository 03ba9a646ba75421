//! Sorts the ranks' collective calls into operations, and finds who is missing from each.

use itertools::Itertools;
use snapshot::calls::{self, Kind, Properties};
use snapshot::shared::Request;
use snapshot::{Call, CommId, Lookup, Rank, RankSet, RankState, Record, Snapshot};

use super::callbacks::callback;
use super::divergence::{Divergence, Divergences};
use super::members::{Key, Member, members_of};
use super::partners::{self, Disguised, Leaders, Meeting};
use super::ranks::states_of;
use super::spread::Spread;
use super::tables::{HashMap, HashSet, IndexMap, IndexSet};
use super::worlds::{PerRecordAndWorld, Ties};

/// Each operation lists its absent members, so beyond this many on one communicator they are
/// told apart by name only. That keeps the work linear, and errs in the job's favour.
const MOST_SEQUENCES: usize = 64;

/// An index into [`Diagnosis::collectives`](crate::Diagnosis::collectives).
pub type CollectiveId = usize;

/// One collective operation, across the ranks: who is in it, and who is not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CollectiveOp {
    /// `None` for a nonblocking collective of an unknown kind.
    pub name: Option<String>,
    /// `None` for Init and Finalize, which involve the whole of `world`.
    pub comm: Option<CommId>,
    pub world: usize,
    /// Its place among the collectives on `comm`, from 1.
    pub sequence: Option<u64>,
    pub nonblocking: bool,
    /// Some member's communicator is the likeliest reading, not a certain one.
    pub inferred: bool,
    /// The roots that its members name, with who names each.
    pub roots: Vec<(Rank, RankSet)>,
    pub present: RankSet,
    /// Members of a file collective that await no message, and so presumably the disk.
    pub at_the_disk: RankSet,
    /// Members whose counts show that they have been through this place in the sequence.
    pub ahead: RankSet,
    /// The other members: those `behind`, those `uncounted`, and any that made another call here.
    pub absent: RankSet,
    /// By how many collectives the absent members trail, if they all do.
    pub lag: Option<Spread<u64>>,
    /// For a call whose partners are not simply its communicator. Those that it lacks are `absent`.
    pub meeting: Option<Meeting>,
    /// Absent members whose counts show that they have not entered it.
    pub(crate) behind: RankSet,
    /// Absent members that have no count.
    pub(crate) uncounted: RankSet,
    /// A member runs the program's code inside it.
    pub(crate) calls_back: bool,
    /// Its members count differently, so it may be one with another operation of its name.
    pub(crate) may_be_split: bool,
}

impl CollectiveOp {
    pub fn properties(&self) -> Properties {
        self.name.as_deref().map(calls::of).unwrap_or_default()
    }

    pub fn is_finalize(&self) -> bool {
        self.properties().kind == Kind::Finalize
    }

    /// Its meeting, if that lacks a partner.
    pub fn unmet(&self) -> Option<&Meeting> {
        self.meeting.as_ref().filter(|it| !it.lacking.is_empty())
    }

    /// Those `absent` that are not partners of its meeting.
    pub fn absent_members(&self) -> RankSet {
        (self.unmet()).map_or_else(
            || self.absent.clone(),
            |it| self.absent.difference(&it.lacking),
        )
    }

    /// The partners that it lacks and that have yet to enter it.
    pub fn late_partners(&self) -> RankSet {
        (self.unmet()).map_or_else(RankSet::new, |it| it.lacking.intersection(&self.behind))
    }

    pub fn size(&self) -> usize {
        self.present.len() + self.absent.len() + self.ahead.len()
    }
}

#[derive(Default)]
pub struct Collectives {
    pub all: Vec<CollectiveOp>,
    /// The first on each communicator that has one.
    pub divergences: Vec<Divergence>,
    pub disguised: Disguised,
    /// In the order of `all`.
    keys: IndexSet<Key<'static>>,
    /// Communicators on which sequence numbers cannot tell operations apart.
    unnumbered: HashSet<Option<CommId>>,
    /// Communicators with a nonblocking collective of an unknown kind.
    unnamed: HashSet<Option<CommId>>,
}

/// What holds for one part of all ranks of a record and a world.
struct Membership<'a> {
    member: Member<'a>,
    id: CollectiveId,
    is_at_the_disk: bool,
    /// It may add to a [`Meeting`], or to what is [`Disguised`].
    has_partners: bool,
}

impl Collectives {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut found = Self::default();
        // Not even the members of the world are known.
        if snapshot.job.observation.evidence == snapshot::Evidence::Backtraces {
            return found;
        }
        found.find_missing_details(snapshot);
        let mut at_place: HashMap<(CommId, u64), RankSet> = HashMap::default();
        let mut roots: IndexMap<(CollectiveId, Rank), RankSet> = IndexMap::default();
        let mut known = PerRecordAndWorld::new(snapshot);
        for state in &snapshot.ranks {
            let add = |world| {
                let add = |member| found.add_first(snapshot, member);
                members_of(state, world).map(add).collect_vec()
            };
            for membership in known.get(state, add) {
                membership.member.state = state;
                found.add(membership);
                let (member, id, rank) = (&membership.member, membership.id, state.rank);
                if let Some(place) = member.part.and_then(|it| it.comm.zip(it.sequence)) {
                    at_place.entry(place).or_default().insert(rank);
                }
                if let Some(root) = member.part.and_then(|it| it.root) {
                    roots.entry((id, root)).or_default().insert(rank);
                }
            }
        }
        for ((id, root), ranks) in roots {
            found.all[id].roots.push((root, ranks));
        }
        let (counts, divergences) = (Counts::new(snapshot, at_place), Divergences::new(snapshot));
        let ties = Ties::new(snapshot);
        let namesakes = found.keys.iter().counts_by(|key| (key.comm, &key.name));
        for (op, key) in found.all.iter_mut().zip(&found.keys) {
            if key.partners.is_none() {
                find_absent(op, snapshot, &counts, &ties);
            }
            let strayed = divergences.strayed(key, &op.ahead);
            if !strayed.is_empty() {
                (op.ahead, op.lag) = (op.ahead.difference(&strayed), None);
                op.absent.insert_all(&strayed);
            }
            op.may_be_split = !op.nonblocking
                && divergences.has_shifted(op.comm)
                && namesakes[&(key.comm, &key.name)] > 1;
        }
        found.divergences = divergences.into_firsts();
        found.find_absent_partners(snapshot, &counts);
        found
    }

    fn find_absent_partners(&mut self, snapshot: &Snapshot, counts: &Counts) {
        let led = |op: &CollectiveOp| {
            let meeting = op.meeting.as_ref()?;
            Some((
                meeting.leaders.first()?,
                (meeting.clone(), op.absent.clone()),
            ))
        };
        let leaders: Leaders = self.all.iter().filter_map(led).collect();
        for (op, key) in self.all.iter_mut().zip(&self.keys) {
            let Some(meeting) = &mut op.meeting else {
                continue;
            };
            let place = op.comm.zip(op.sequence);
            let is_behind =
                |rank| place.is_some_and(|it| counts.lag(&RankSet::from(rank), it).is_some());
            let own = (key, &*meeting, &op.present);
            meeting.lacking = partners::lacking(snapshot, own, &leaders, is_behind);
            if key.partners.is_some() {
                op.behind = meeting.lacking.iter().filter(|&it| is_behind(it)).collect();
            }
            op.absent.insert_all(&meeting.lacking);
        }
    }

    /// Splitting one operation in two would fake a deadlock, so a detail counts only where every
    /// rank supplies it.
    fn find_missing_details(&mut self, snapshot: &Snapshot) {
        let mut sequences: HashMap<_, HashSet<_>> = HashMap::default();
        for Member { key, .. } in snapshot.one_of_each().flat_map(|it| members_of(it, 0)) {
            if key.partners.is_some() {
                continue;
            }
            let seen = sequences.entry(key.comm).or_default();
            seen.insert(key.sequence);
            if key.sequence.is_none() || seen.len() > MOST_SEQUENCES {
                self.unnumbered.insert(key.comm);
            }
            if key.name.is_none() {
                self.unnamed.insert(key.comm);
            }
        }
    }

    fn comparable<'a>(&self, mut key: Key<'a>) -> Key<'a> {
        if self.unnumbered.contains(&key.comm) {
            key.sequence = None;
        }
        if key.nonblocking && key.partners.is_none() && self.unnamed.contains(&key.comm) {
            key.name = None;
        }
        key
    }

    fn add(&mut self, membership: &Membership) {
        let (member, rank) = (&membership.member, membership.member.state.rank);
        let op = &mut self.all[membership.id];
        op.present.insert(rank);
        if membership.is_at_the_disk {
            op.at_the_disk.insert(rank);
        }
        if membership.has_partners {
            Meeting::note(&mut op.meeting, member);
            self.disguised.note(member);
        }
    }

    fn add_first<'a>(&mut self, snapshot: &Snapshot, member: Member<'a>) -> Membership<'a> {
        let id = self.of_key(member.key.clone()).unwrap_or_else(|| {
            let key = self.comparable(member.key.clone());
            self.all.push(CollectiveOp {
                name: key.name.as_deref().map(String::from),
                comm: key.comm,
                world: key.world,
                sequence: key.sequence,
                nonblocking: key.nonblocking,
                ..CollectiveOp::default()
            });
            self.keys.insert_full(key.into_owned()).0
        });
        let op = &mut self.all[id];
        op.inferred |= member.inferred;
        op.calls_back |= (member.thread).is_some_and(|it| callback(snapshot, it).is_some());
        Membership {
            id,
            is_at_the_disk: member.is_at_the_disk(),
            has_partners: member.key.partnership().is_some()
                || member.part.is_some_and(|it| it.partners.is_some())
                || member.steps(false).any(|it| !it.internal),
            member,
        }
    }

    fn of_key(&self, key: Key) -> Option<CollectiveId> {
        let keys: &IndexSet<Key> = &self.keys;
        keys.get_index_of(&self.comparable(key))
    }

    pub fn of_call(&self, call: &Call, world: usize) -> Option<CollectiveId> {
        self.of_key(Key::of_call(call, world)?)
    }

    pub fn of_request(&self, request: &Request) -> Option<CollectiveId> {
        self.of_key(Key::of_request(request)?)
    }

    /// Visits the members among some of the snapshot's ranks, in order. With each come its operation,
    /// and whether this is its rank's first part in that.
    pub fn visit_members<'a>(
        &self,
        snapshot: &'a Snapshot,
        states: impl IntoIterator<Item = &'a RankState>,
        mut visit: impl FnMut(CollectiveId, &Member<'a>, bool),
    ) {
        if self.all.is_empty() {
            return;
        }
        let mut known = PerRecordAndWorld::new(snapshot);
        for state in states {
            let parts = |world| {
                let mut joined = HashSet::default();
                let part = |member: Member<'a>| {
                    let id = self.of_key(member.key.clone())?;
                    Some((id, member, joined.insert(id)))
                };
                members_of(state, world).filter_map(part).collect_vec()
            };
            for (id, member, is_first) in known.get(state, parts) {
                member.state = state;
                visit(*id, member, *is_first);
            }
        }
    }
}

impl std::ops::Index<CollectiveId> for Collectives {
    type Output = CollectiveOp;

    fn index(&self, id: CollectiveId) -> &CollectiveOp {
        &self.all[id]
    }
}

fn find_absent(op: &mut CollectiveOp, snapshot: &Snapshot, counts: &Counts, ties: &Ties) {
    let mut missing = match op.comm.map(|id| snapshot.communicator(id)) {
        None => snapshot.job.world(op.world).difference(&op.present),
        Some(Some(comm)) => comm.members.difference(&op.present),
        Some(None) => RankSet::new(),
    };
    if missing.is_empty() {
        missing = ties.awaited_by(op.properties(), op.world);
    }
    let place = op.comm.zip(op.sequence);
    if let Some(place) = place {
        for state in states_of(snapshot, &missing) {
            match counts.has_passed(state.rank, place) {
                Some(true) => op.ahead.insert(state.rank),
                Some(false) => op.behind.insert(state.rank),
                None => false,
            };
        }
    }
    op.absent = missing.difference(&op.ahead);
    op.uncounted = op.absent.difference(&op.behind);
    op.lag = place.and_then(|place| counts.lag(&op.absent, place));
}

/// What the ranks' counts of collectives say.
struct Counts<'a> {
    snapshot: &'a Snapshot,
    entered: Lookup<(CommId, u64), CommId>,
    /// Who is inside some collective at each place of a communicator's sequence.
    at_place: HashMap<(CommId, u64), RankSet>,
}

fn collectives_entered(record: &Record) -> &[(CommId, u64)] {
    let counts = record
        .mpi
        .as_ref()
        .and_then(|it| it.collectives_entered.as_deref());
    counts.unwrap_or_default()
}

impl<'a> Counts<'a> {
    fn new(snapshot: &'a Snapshot, at_place: HashMap<(CommId, u64), RankSet>) -> Self {
        Self {
            snapshot,
            entered: Lookup::new(collectives_entered, |_, it| it.0),
            at_place,
        }
    }

    fn entered(&self, rank: Rank, comm: CommId) -> Option<u64> {
        let state = self.snapshot.rank(rank)?;
        Some(self.entered.last(&self.snapshot.ranks, state, comm)?.1)
    }

    fn lag(&self, ranks: &RankSet, (comm, sequence): (CommId, u64)) -> Option<Spread<u64>> {
        let mut lags = ranks.iter().map(|rank| {
            let entered = self.entered(rank, comm)?;
            sequence.checked_sub(entered).filter(|&lag| lag > 0)
        });
        let mut spread = Spread::of(lags.next()??);
        for lag in lags {
            spread.include(lag?);
        }
        Some(spread)
    }

    fn has_passed(&self, rank: Rank, place: (CommId, u64)) -> Option<bool> {
        if self.at_place.get(&place)?.contains(rank) {
            return Some(false);
        }
        Some(self.entered(rank, place.0)? >= place.1)
    }
}
