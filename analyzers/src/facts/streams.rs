//! Brings together what the sender and the receiver of some messages have recorded of them.

use itertools::Itertools;
use snapshot::shared::Flow;
use snapshot::{
    CommId, Operation, Peer, PeerRule, PerRecord, Rank, Record, Snapshot, Sums, TAG_LANES, Tag,
};

use super::requests::requests_of;
use super::tables::HashSet;

/// A request, by its rank's place in the snapshot and its own in the rank.
pub type RequestAt = (u32, u32);

#[derive(Clone, Copy)]
pub struct Route {
    pub to: Rank,
    pub comm: CommId,
    pub from: Rank,
}

/// The messages of one lane on one route, and the pending requests that are about them.
#[derive(Default)]
pub struct Stream<'a> {
    pub sent: Option<&'a Flow>,
    pub received: Sums,
    /// Each with its tag.
    pub sends: Vec<(i32, RequestAt)>,
    pub receives: Vec<(i32, RequestAt)>,
    /// A receive or a probe of the receiver's may go for any of several messages.
    pub is_contested: bool,
}

impl Stream<'_> {
    /// What was sent and not received.
    pub fn left(&self) -> Sums {
        (self.sent.map(|it| it.sums).unwrap_or_default()).less(self.received)
    }
}

/// One thing that a record says of a stream.
#[derive(Clone, Copy)]
struct Note<'a> {
    peer: PeerRule,
    comm: CommId,
    lane: i32,
    /// Its place in its list.
    index: u32,
    subject: Subject<'a>,
}

#[derive(Clone, Copy)]
enum Subject<'a> {
    Sent(&'a Flow),
    Received(&'a Flow),
    /// A pending one, with its tag.
    Send(i32),
    Receive(i32),
}

/// All that a record says of streams.
#[derive(Default)]
struct Notes<'a> {
    /// Those of one peer are together.
    outbound: Vec<Vec<Note<'a>>>,
    inbound: Vec<Note<'a>>,
    contested: HashSet<Option<CommId>>,
}

impl<'a> Notes<'a> {
    fn of(record: &'a Record) -> Self {
        let (mut notes, mut outbound) = (Self::default(), Vec::new());
        let note = |peer, comm, tag: i32, index, subject| Note {
            peer,
            comm,
            lane: tag % TAG_LANES,
            index,
            subject,
        };
        for (index, it) in (0..).zip(record.sent()) {
            outbound.push(note(
                it.peer,
                it.comm,
                it.last_tag,
                index,
                Subject::Sent(it),
            ));
        }
        for (index, it) in (0..).zip(record.received()) {
            let subject = Subject::Received(it);
            (notes.inbound).push(note(it.peer, it.comm, it.last_tag, index, subject));
        }
        let requests = record.history().map_or(&[][..], |_| requests_of(record));
        for (index, request) in (0..).zip(requests) {
            let Some(it) = request.operation.envelope() else {
                continue;
            };
            match (&request.operation, it.comm, it.peer, it.tag) {
                (Operation::Send(..), Some(comm), Peer::Rank(peer), Tag::Value(tag)) => {
                    outbound.push(note(peer, comm, tag, index, Subject::Send(tag)));
                }
                (Operation::Receive(_), Some(comm), Peer::Rank(peer), Tag::Value(tag))
                    if !request.matched =>
                {
                    (notes.inbound).push(note(peer, comm, tag, index, Subject::Receive(tag)));
                }
                (Operation::Send(..), ..) => {}
                _ => _ = notes.contested.insert(it.comm),
            }
        }
        // Sorting a receiver's notes then only merges a few runs.
        for list in [&mut outbound, &mut notes.inbound] {
            list.sort_by_key(|it| (it.peer, it.comm, it.lane, it.index));
        }
        let by_peer = outbound.chunk_by(|a, b| a.peer == b.peer);
        notes.outbound = by_peer.map_into().collect();
        notes
    }
}

/// Visits the streams that have something left or a pending send, between ranks that were read.
/// They come in the order of their receivers, communicators, senders and lanes.
pub fn for_each<'a>(snapshot: &'a Snapshot, mut visit: impl FnMut(Route, &Stream<'a>)) {
    let mut known = PerRecord::default();
    let mut senders = Vec::new();
    for (from, state) in (0u32..).zip(&snapshot.ranks) {
        for (list, notes) in (0u32..).zip(&known.get(state, Notes::of).outbound) {
            let to = snapshot.place_of(notes[0].peer.of(state.rank));
            senders.extend(to.map(|to| (to as u32, from, list)));
        }
    }
    senders.sort_unstable();
    let mut senders = senders.into_iter().peekable();
    let (mut all, mut stream) = (Vec::new(), Stream::default());
    for (place, state) in (0..).zip(&snapshot.ranks) {
        all.clear();
        while let Some((_, from, list)) = senders.next_if(|it| it.0 == place) {
            let sender = &snapshot.ranks[from as usize];
            let notes = known.get(sender, Notes::of).outbound[list as usize].iter();
            all.extend(notes.map(|it| {
                (
                    (it.comm, sender.rank, it.lane),
                    (from, it.index),
                    it.subject,
                )
            }));
        }
        let own = known.get(state, Notes::of);
        all.extend(own.inbound.iter().map(|it| {
            let from = it.peer.of(state.rank);
            ((it.comm, from, it.lane), (place, it.index), it.subject)
        }));
        all.sort_by_key(|&(way, (_, index), _)| (way, index));
        for notes in all.chunk_by(|a, b| a.0 == b.0) {
            (stream.sent, stream.received) = Default::default();
            stream.sends.clear();
            stream.receives.clear();
            for &(_, at, subject) in notes {
                match subject {
                    Subject::Sent(flow) => stream.sent = Some(flow),
                    Subject::Received(flow) => stream.received = flow.sums,
                    Subject::Send(tag) => stream.sends.push((tag, at)),
                    Subject::Receive(tag) => stream.receives.push((tag, at)),
                }
            }
            if stream.left() != Sums::default() || !stream.sends.is_empty() {
                let ((comm, from, _), to) = (notes[0].0, state.rank);
                stream.is_contested = [Some(comm), None]
                    .iter()
                    .any(|it| own.contested.contains(it));
                visit(Route { to, comm, from }, &stream);
            }
        }
    }
}
