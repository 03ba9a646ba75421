//! Whether each send and receive has a partner, by MPI's rules, and what nearly fits if not.

use std::cell::OnceCell;

use snapshot::{
    Certainty, CommId, Envelope, Message, Operation, Peer, Rank, RankSet, Request, SendMode,
    Snapshot, StackId, Tag,
};

use crate::blame::rounds::Rings;
use crate::facts::patterns::{COMM, FROM, Pattern, PatternIndex, TAG, TO};
use crate::proof::doubts::Evidence;
use crate::proof::recorded::restate::Senders;
use crate::tables::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    Receive,
    Probe,
    Send,
    /// A message that has arrived and that no receive has taken.
    Unreceived,
}

/// Whether an operation can complete without a further MPI call by its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Outlook {
    /// Nothing that is posted or under way fits it.
    Unmatched,
    /// Something that could not be read might fit it.
    Unsure,
    /// A message that no queue shows is travelling between the two ranks.
    InTransit,
    Matched,
}

/// The one field in which a near miss differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Difference {
    Tag,
    Communicator,
    Source,
    Destination,
}

/// An operation without a partner that would fit but for one field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NearMiss {
    pub difference: Difference,
    /// The rank that posted it or, for an unreceived message, holds it.
    pub rank: Rank,
    pub direction: Direction,
    pub envelope: Envelope,
    /// Its sender awaits just such a message in return, so it looks like the next round of an
    /// exchange rather than a mistake.
    pub later_round: bool,
    /// Where an unreceived message was sent.
    pub sent_at: Option<StackId>,
}

/// One rank's point-to-point operation or unreceived message, and how it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    pub rank: Rank,
    pub direction: Direction,
    pub envelope: Envelope,
    pub outlook: Outlook,
    pub near_miss: Option<NearMiss>,
    /// A call of the rank is waiting for it.
    pub awaited: bool,
    pub synchronous: bool,
    pub inferred: bool,
    pub posted_at: Option<StackId>,
}

impl Pending {
    pub(crate) fn unreceived(rank: Rank, message: &Message) -> Self {
        Self {
            rank,
            direction: Direction::Unreceived,
            envelope: message.envelope,
            outlook: Outlook::Unmatched,
            near_miss: None,
            awaited: false,
            synchronous: false,
            inferred: false,
            posted_at: None,
        }
    }
}

#[derive(Clone, Copy)]
struct Sighting<'a> {
    rank: Rank,
    direction: Direction,
    envelope: &'a Envelope,
    internal: bool,
    inferred: bool,
    matched: bool,
}

impl<'a> Sighting<'a> {
    fn of_request(rank: Rank, request: &'a Request) -> Option<Self> {
        let (direction, envelope) = match &request.operation {
            Operation::Send(envelope, _) => (Direction::Send, envelope),
            Operation::Receive(envelope) => (Direction::Receive, envelope),
            Operation::Probe(envelope) => (Direction::Probe, envelope),
            Operation::Collective(..) | Operation::Other => return None,
        };
        Some(Self {
            rank,
            direction,
            envelope,
            internal: request.internal,
            inferred: request.certainty == Certainty::Inferred,
            matched: request.matched,
        })
    }

    fn of_message(rank: Rank, message: &'a Message) -> Self {
        Self {
            rank,
            direction: Direction::Unreceived,
            envelope: &message.envelope,
            internal: message.internal,
            inferred: false,
            matched: false,
        }
    }

    fn pattern(&self) -> Pattern {
        let mut pattern = Pattern::inbound(self.rank, self.envelope, self.internal);
        if self.inferred {
            pattern = pattern.ignoring(FROM | COMM | TAG);
        }
        match self.direction {
            Direction::Send => pattern.reversed(),
            _ => pattern,
        }
    }

    /// The sender and the receiver of a send or an unreceived message.
    fn route(&self) -> Option<(Rank, Rank)> {
        match (self.envelope.peer, self.direction) {
            (Peer::Rank(peer), Direction::Send) => Some((self.rank, peer)),
            (Peer::Rank(peer), _) => Some((peer, self.rank)),
            _ => None,
        }
    }

    fn is_certain(&self) -> bool {
        let Envelope {
            comm, peer, tag, ..
        } = *self.envelope;
        !self.inferred && comm.is_some() && peer != Peer::Unknown && tag != Tag::Unknown
    }
}

type Sightings<'a> = PatternIndex<Sighting<'a>>;

pub struct Matcher<'a> {
    snapshot: &'a Snapshot,
    /// Pending sends, then unreceived messages.
    offers: Sightings<'a>,
    receives: Sightings<'a>,
    stray_offers: Sightings<'a>,
    stray_receives: Sightings<'a>,
    /// With the sender.
    in_transit: PatternIndex<Rank>,
    stray_receives_by_tag: OnceCell<HashMap<(Option<CommId>, Tag), usize>>,
    rings: OnceCell<Rings>,
    senders: Senders,
    pub(crate) evidence: Evidence<'a>,
    pub(crate) congested: RankSet,
    pub(crate) backlogged: RankSet,
}

impl<'a> Matcher<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let states = || {
            let ranks = snapshot.ranks.iter();
            ranks.filter_map(|state| Some((state.rank, state.mpi.as_ref()?)))
        };
        let posted = |direction| {
            let all = states().flat_map(|(rank, mpi)| {
                // Between recorded ranks, both sides of a match are marked.
                let is_open = |it: &&Request| !it.matched || mpi.history.is_none();
                let requests = mpi.requests.iter().filter(is_open);
                requests.filter_map(move |request| Sighting::of_request(rank, request))
            });
            all.filter(move |sighting| sighting.direction == direction)
        };
        let arrived = states().flat_map(|(rank, mpi)| {
            let messages = mpi.unexpected.iter().flatten();
            messages.map(move |message| Sighting::of_message(rank, message))
        });
        let keyed = |sighting: Sighting<'a>| (sighting.pattern(), sighting);
        // A matched request stays in: its partner may not have heard of the match yet.
        let offers = posted(Direction::Send).chain(arrived).map(keyed).collect();
        let receives = posted(Direction::Receive).map(keyed).collect();
        Self {
            snapshot,
            stray_offers: strays(&offers, &receives),
            stray_receives: strays(&receives, &offers),
            offers,
            receives,
            in_transit: in_transit(snapshot),
            stray_receives_by_tag: OnceCell::new(),
            rings: OnceCell::new(),
            senders: Senders::new(snapshot),
            evidence: Evidence::new(snapshot),
            congested: crate::proof::congestion::congested(snapshot),
            backlogged: crate::proof::recorded::restate::backlogged(snapshot),
        }
    }

    /// What the queues and counts that were read say about a request.
    pub fn visible_outlook(&self, rank: Rank, request: &Request) -> Outlook {
        let Some(own) = Sighting::of_request(rank, request) else {
            return Outlook::Unsure;
        };
        let partners = match own.direction {
            Direction::Send => &self.receives,
            _ => &self.offers,
        };
        let travelling = || self.in_transit.find(own.pattern().external()).is_some();
        match partners.find(own.pattern()) {
            _ if own.matched => Outlook::Matched,
            _ if request.unmatched => Outlook::Unmatched,
            Some(partner) if partner.is_certain() && own.is_certain() => Outlook::Matched,
            Some(_) => Outlook::Unsure,
            None if own.inferred || self.is_held_back(&own) => Outlook::Unsure,
            None if travelling() => Outlook::InTransit,
            None => Outlook::Unmatched,
        }
    }

    /// Whether its partner, or the answer that would end it, may lie in a congested library.
    fn is_held_back(&self, own: &Sighting) -> bool {
        self.congested.contains(own.rank)
            || matches!(own.envelope.peer, Peer::Rank(peer) if self.congested.contains(peer))
    }

    /// As [`Self::visible_outlook`], allowing for what a named peer may hide.
    pub fn outlook(&self, rank: Rank, request: &Request) -> Outlook {
        let hidden = match request.operation.envelope().map(|envelope| envelope.peer) {
            Some(Peer::Rank(peer)) => !self.shows_all_requests(peer),
            Some(Peer::Any | Peer::Unknown) => false,
            Some(Peer::Outsider) | None => true,
        };
        let buffered = match request.operation {
            Operation::Send(_, SendMode::Buffered) => true,
            Operation::Send(_, SendMode::Synchronous) => false,
            // It may wait only for room in its connection.
            Operation::Send(..) => self.backlogged.contains(rank),
            _ => false,
        };
        match self.visible_outlook(rank, request) {
            Outlook::Unmatched if (hidden || buffered) && !request.unmatched => Outlook::Unsure,
            outlook => outlook,
        }
    }

    pub fn shows_all_requests(&self, rank: Rank) -> bool {
        let mpi = self.snapshot.rank(rank).and_then(|s| s.mpi.as_ref());
        mpi.is_some_and(|mpi| mpi.requests_complete)
    }

    /// The sender of a message that is on its way to `rank`.
    pub fn sender_in_transit(&self, rank: Rank, comm: CommId) -> Option<Rank> {
        let pattern = Pattern::inbound(rank, &any_tag(comm, Peer::Any), false);
        self.in_transit.find(pattern).copied()
    }

    /// Whether an unreceived message only announces a send that is still pending at its source.
    pub fn is_announcement(&self, pending: &Pending) -> bool {
        let pattern = Pattern::inbound(pending.rank, &pending.envelope, false);
        let is_send = |offer: &Sighting| offer.direction == Direction::Send && offer.is_certain();
        pending.direction == Direction::Unreceived && self.offers.find(pattern).is_some_and(is_send)
    }

    /// How many receives in the whole job lack a message of this tag and communicator.
    pub fn receives_lacking(&self, envelope: &Envelope) -> usize {
        let counts = self.stray_receives_by_tag.get_or_init(|| {
            let mut counts = HashMap::default();
            for (_, Sighting { envelope, .. }) in self.stray_receives.entries() {
                *counts.entry((envelope.comm, envelope.tag)).or_default() += 1;
            }
            counts
        });
        *counts.get(&(envelope.comm, envelope.tag)).unwrap_or(&0)
    }

    /// Describes a point-to-point request.
    pub fn pending(&self, rank: Rank, request: &Request, awaited: bool) -> Option<Pending> {
        let own = Sighting::of_request(rank, request)?;
        let outlook = self.outlook(rank, request);
        let lonely = outlook <= Outlook::Unsure && own.is_certain() && !self.is_held_back(&own);
        Some(Pending {
            rank,
            direction: own.direction,
            envelope: *own.envelope,
            outlook,
            near_miss: lonely.then(|| self.near_miss(&own)).flatten(),
            awaited,
            synchronous: matches!(request.operation, Operation::Send(_, SendMode::Synchronous)),
            inferred: own.inferred,
            posted_at: request.posted_at,
        })
    }

    fn is_of_later_round(&self, offer: &Sighting) -> bool {
        let awaits_reply = |offer: &&Sighting| {
            let reply = offer.pattern().reversed();
            self.stray_receives.find(reply).is_some()
                && self.stray_offers.find(reply.ignoring(TAG | COMM)).is_none()
        };
        let rings = self.rings.get_or_init(|| {
            let offers = self.stray_offers.entries().map(|(_, offer)| offer);
            Rings::new(
                self.snapshot,
                offers.filter(awaits_reply).filter_map(Sighting::route),
            )
        });
        awaits_reply(&offer)
            && !offer
                .route()
                .is_some_and(|route| rings.join(self.snapshot, route))
    }

    fn near_miss(&self, own: &Sighting) -> Option<NearMiss> {
        const FIELDS: [(Difference, u8); 4] = [
            (Difference::Tag, TAG),
            (Difference::Communicator, COMM),
            (Difference::Source, FROM),
            (Difference::Destination, TO),
        ];
        // A wrong peer is told from the receiver's side only, so that it is told once.
        let (strays, fields) = match (own.direction, own.envelope.peer) {
            (Direction::Send, _) => (&self.stray_receives, &FIELDS[..2]),
            (_, Peer::Rank(_)) => (&self.stray_offers, &FIELDS[..]),
            _ => (&self.stray_offers, &FIELDS[..2]),
        };
        // A probe takes no message, so a stray may fit it exactly.
        if strays.find(own.pattern()).is_some() {
            return None;
        }
        fields.iter().find_map(|&(difference, field)| {
            let stray = strays.find(own.pattern().ignoring(field))?;
            let later_round = own.direction != Direction::Send && self.is_of_later_round(stray);
            // In a stalled exchange, every rank holds the next message of its other neighbours.
            (!later_round || field & (FROM | TO) == 0).then_some(NearMiss {
                difference,
                rank: stray.rank,
                direction: stray.direction,
                envelope: *stray.envelope,
                later_round,
                sent_at: (stray.direction == Direction::Unreceived)
                    .then(|| self.senders.site(stray.rank, stray.envelope))
                    .flatten(),
            })
        })
    }
}

/// The program's own operations on one side that nothing on the other side could fit.
fn strays<'a>(side: &Sightings<'a>, other: &Sightings<'a>) -> Sightings<'a> {
    let stray = |(pattern, own): &&(Pattern, Sighting)| {
        !own.internal && !own.matched && own.is_certain() && other.find(*pattern).is_none()
    };
    side.entries().filter(stray).copied().collect()
}

fn any_tag(comm: CommId, peer: Peer) -> Envelope {
    Envelope {
        comm: Some(comm),
        peer,
        tag: Tag::Any,
        bytes: None,
    }
}

/// The channels on which the sender's count differs from the receiver's.
fn in_transit(snapshot: &Snapshot) -> PatternIndex<Rank> {
    let tallies_of = |rank| snapshot.rank(rank)?.mpi.as_ref()?.tallies.as_ref();
    let all = || {
        snapshot.ranks.iter().flat_map(|state| {
            let tallies = state.mpi.iter().flat_map(|m| m.tallies.iter().flatten());
            tallies.map(|tally| (state.rank, tally))
        })
    };
    let counts: HashMap<_, _> = all()
        .map(|(rank, t)| ((t.comm, rank, t.peer), (t.sent, t.arrived)))
        .collect();
    let mut channels = Vec::new();
    for (rank, tally) in all().filter(|(_, tally)| tallies_of(tally.peer).is_some()) {
        let theirs = counts.get(&(tally.comm, tally.peer, rank));
        let (sent, arrived) = theirs.copied().unwrap_or_default();
        let inbound = Pattern::inbound(rank, &any_tag(tally.comm, Peer::Rank(tally.peer)), false);
        if sent != tally.arrived {
            channels.push((inbound, tally.peer));
        }
        if arrived != tally.sent {
            channels.push((inbound.reversed(), rank));
        }
    }
    // Where nothing counts a rank's messages, undelivered bytes may be any message of its.
    for sender in snapshot.backlogs.iter().map(|backlog| backlog.rank) {
        let mpi = snapshot.rank(sender).and_then(|state| state.mpi.as_ref());
        if mpi.is_none_or(|mpi| mpi.tallies.is_none() && mpi.history.is_none()) {
            let from_it = Pattern::inbound(sender, &any_tag(CommId(0), Peer::Rank(sender)), false);
            channels.push((
                from_it.ignoring(crate::facts::patterns::TO | crate::facts::patterns::COMM),
                sender,
            ));
        }
    }
    channels.into_iter().collect()
}
