//! Whom a collective lacks, where its partners are not simply the members of its communicator.

use snapshot::calls::Partnership;
use snapshot::{CommId, Envelope, Neighbours, Partners, Peer, Rank, RankSet, Snapshot, Tag};

use super::members::{Key, Member};
use super::tables::{HashMap, HashSet};

/// The partners of one operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meeting {
    pub kind: Partnership,
    /// What its members name, or its `leaders` if it has any.
    pub partners: Partners,
    /// The members that seek another group. There should be one.
    pub leaders: RankSet,
    /// The partners that it waits for. Members of a leader's own group are not among them.
    pub lacking: RankSet,
}

/// Two ranks of which only `rank` has the other in its lists for one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OneSided {
    pub rank: Rank,
    pub peer: Rank,
    /// Otherwise `peer` is among its destinations.
    pub is_source: bool,
}

impl Meeting {
    /// Adds a member to what is known of its operation.
    pub fn note(meeting: &mut Option<Self>, member: &Member) {
        let Some(kind) = member.key.partnership() else {
            return;
        };
        let meeting = meeting.get_or_insert_with(|| Self {
            kind,
            partners: member.key.partners.clone().unwrap_or_default(),
            leaders: RankSet::new(),
            lacking: RankSet::new(),
        });
        let own = member.part.and_then(|it| it.partners.as_deref());
        if let Some(own) = own.filter(|it| kind == Partnership::Leaders && it.peer_comm.is_some()) {
            let all = &mut meeting.partners;
            all.named.insert_all(&own.named);
            all.awaited.insert_all(&own.awaited);
            (all.tag, all.peer_comm) = (own.tag, own.peer_comm);
            meeting.leaders.insert(member.state.rank);
        }
    }

    /// Whether anything tells who the partners are.
    pub fn is_known(&self) -> bool {
        !self.partners.named.is_empty() || !self.partners.awaited.is_empty()
    }

    /// Whether its leader and that of `other` seek each other in the same way.
    fn fits(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.partners, &other.partners);
        self.leaders == theirs.named
            && own.peer_comm == theirs.peer_comm
            && own.tag.zip(theirs.tag).is_none_or(|(a, b)| a == b)
    }
}

/// By leader, its meeting and the members of its group that have not joined.
pub type Leaders = HashMap<Rank, (Meeting, RankSet)>;

/// The partners that the ranks `present` in an operation wait for. `is_behind` tells whether a rank
/// has yet to enter it.
pub fn lacking(
    snapshot: &Snapshot,
    (key, meeting, present): (&Key, &Meeting, &RankSet),
    leaders: &Leaders,
    is_behind: impl Fn(Rank) -> bool,
) -> RankSet {
    let Partners { named, awaited, .. } = &meeting.partners;
    match meeting.kind {
        Partnership::Port => RankSet::new(),
        Partnership::Group if !named.is_empty() => named.difference(present),
        Partnership::Leaders if key.partners.is_none() && !awaited.is_empty() => {
            let own = key.comm.and_then(|id| snapshot.communicator(id));
            own.map_or_else(RankSet::new, |it| awaited.difference(&it.members))
        }
        _ if !awaited.is_empty() => awaited.clone(),
        Partnership::Group => RankSet::new(),
        Partnership::Leaders => match named.first().and_then(|it| leaders.get(&it)) {
            Some((other, missing)) if meeting.fits(other) => missing.clone(),
            _ => named.clone(),
        },
        Partnership::Neighbours => {
            let lacks = |is_source| -> RankSet {
                let all = present.iter().flat_map(|rank| {
                    let own = neighbours_of(snapshot, rank, key.comm).into_iter();
                    let peers = own.flat_map(move |it| list(it, is_source).iter());
                    peers.map(move |peer| OneSided {
                        rank,
                        peer,
                        is_source,
                    })
                });
                let lacks = |it: &OneSided| is_behind(it.peer) || it.holds(snapshot, key.comm);
                all.filter(lacks).map(|it| it.peer).collect()
            };
            // Only a long message waits for its destination, and only counts rule the sources out.
            match lacks(true) {
                none if none.is_empty() && key.sequence.is_some() => lacks(false),
                sources => sources,
            }
        }
    }
}

pub fn neighbours_of(snapshot: &Snapshot, rank: Rank, comm: Option<CommId>) -> Option<&Neighbours> {
    snapshot.rank(rank)?.mpi.as_ref()?.neighbours_on(comm)
}

fn list(neighbours: &Neighbours, sources: bool) -> &RankSet {
    match sources {
        true => &neighbours.sources,
        false => &neighbours.destinations,
    }
}

impl OneSided {
    /// Whether the lists of both ranks are known, and disagree in this way.
    pub fn holds(&self, snapshot: &Snapshot, comm: Option<CommId>) -> bool {
        let lists = |rank, other, sources| {
            Some(list(neighbours_of(snapshot, rank, comm)?, sources).contains(other))
        };
        lists(self.rank, self.peer, self.is_source) == Some(true)
            && lists(self.peer, self.rank, !self.is_source) == Some(false)
    }
}

/// The steps of collectives that a library makes as if they were the program's own messages.
#[derive(Default)]
pub struct Disguised(HashSet<(Rank, Peer, Option<CommId>, Tag)>);

impl Disguised {
    pub fn note(&mut self, member: &Member) {
        let steps = member.steps(false).filter(|it| !it.internal);
        let envelopes = steps.filter_map(|it| it.envelope_of(member.state.rank));
        (self.0).extend(envelopes.map(|it| (member.state.rank, it.peer, it.comm, it.tag)));
        // Where a leader's own steps are not shown, its greeting may still lie at the other leader.
        let is_unshown = member.state.history().is_none() && member.steps(false).next().is_none();
        if let Some(own) = member.part.and_then(|it| it.partners.as_deref())
            && let Some(other) = own
                .named
                .first()
                .filter(|_| is_unshown && own.peer_comm.is_some())
        {
            let tags = own.tag.into_iter().chain([0]).map(Tag::Value);
            (self.0)
                .extend(tags.map(|tag| (member.state.rank, Peer::Rank(other), own.peer_comm, tag)));
        }
    }

    /// Whether a request of `rank` is such a step.
    pub fn has_request(&self, rank: Rank, it: &Envelope) -> bool {
        self.0.contains(&(rank, it.peer, it.comm, it.tag))
    }

    /// Whether a message that lies at `rank` is from a step that awaits its answer.
    pub fn has_message(&self, rank: Rank, it: &Envelope) -> bool {
        matches!(it.peer, Peer::Rank(sender)
            if self.0.contains(&(sender, Peer::Rank(rank), it.comm, it.tag)))
    }
}
