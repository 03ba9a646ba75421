//! Sends, receives and unreceived messages in words.

use analyzers::{Difference, Direction, MatchState, NearMiss, Pending, Spread, Traffic};
use snapshot::{Peer, Tag};

use super::grammar::{bytes, prefixed};
use super::names::Names;

impl Names<'_> {
    /// `from rank 3, tag 499, on MPI_COMM_WORLD (64 B)`
    pub fn traffic(self, traffic: &Traffic) -> String {
        let example = &traffic.example;
        let peer = match (traffic.peers.len(), traffic.offset) {
            (0 | 1, _) => self.peer(example.envelope.peer),
            (_, Some(0)) => "itself".into(),
            (_, Some(offset)) if traffic.wraps => {
                format!("rank{offset:+} (mod {})", self.snapshot.job.size)
            }
            (_, Some(offset)) => format!("rank{offset:+}"),
            (_, None) => self.ranks(&traffic.peers),
        };
        let tags = match (traffic.tags.least, traffic.tags.most) {
            (Tag::Value(least), Tag::Value(most)) if least < most => {
                format!("tags {least} to {most}")
            }
            (_, most) => tag(most),
        };
        let comm = match traffic.several_communicators {
            true => "several communicators".into(),
            false => self.communicator(example.envelope.comm),
        };
        let way = preposition(example.direction);
        let made = match example.direction {
            Direction::Probe => ", at ",
            _ => ", posted at ",
        };
        let posted = prefixed(made, self.call_site(example.posted_at));
        let inferred = if example.inferred { " (inferred)" } else { "" };
        let size = size(traffic);
        format!("{way} {peer}, {tags}, on {comm}{size}{posted}{inferred}")
    }

    /// `from rank 3 to rank 0 with tag 499 on MPI_COMM_WORLD`
    pub fn message(self, pending: &Pending) -> String {
        let envelope = pending.envelope;
        let (own, other) = (self.rank(pending.rank), self.peer(envelope.peer));
        let (from, to) = match pending.direction {
            Direction::Send => (own, other),
            _ => (other, own),
        };
        let (tag, comm) = (tag(envelope.tag), self.communicator(envelope.comm));
        format!("from {from} to {to} with {tag} on {comm}")
    }

    /// `rank 3 sent tag 504 instead; it lies unreceived`
    pub fn near_miss(self, miss: &NearMiss) -> String {
        let (own, other) = (self.rank(miss.rank), self.peer(miss.envelope.peer));
        let (actor, verb, receiver, fate) = match miss.direction {
            Direction::Unreceived => (other, "sent", own, "; it lies unreceived"),
            Direction::Send => (own, "is sending", other, ""),
            Direction::Receive | Direction::Probe => (own.clone(), "expects", own, ""),
        };
        let tag = tag(miss.envelope.tag);
        let what = match miss.difference {
            Difference::Tag => tag,
            Difference::Communicator => format!("it on {}", self.communicator(miss.envelope.comm)),
            Difference::Source => format!("a message with {tag}"),
            Difference::Destination => format!("{tag} to {receiver}"),
        };
        let at = prefixed(" at ", self.call_site(miss.sent_at));
        if miss.later_round {
            format!("{actor} has gone on and {verb} {what}{at}{fate}")
        } else {
            format!("{actor} {verb} {what} instead{at}{fate}")
        }
    }

    /// Why the operations have not completed, if there is more to say than that they have not.
    pub fn remark(self, traffic: &Traffic) -> Option<String> {
        if let Some(miss) = &traffic.example.near_miss {
            let miss = self.near_miss(miss);
            return Some(match traffic.ranks.len() {
                1 => miss,
                _ => format!("in {}'s case, {miss}", self.rank(traffic.example.rank)),
            });
        }
        let remark = match (traffic.example.state, traffic.example.direction) {
            (_, Direction::Unreceived) => return None,
            (MatchState::Unmatched, Direction::Send) => "no receive for it",
            (MatchState::Unmatched, _) => "not sent",
            (MatchState::Unsure, _) => "whether it has a match could not be read",
            (MatchState::InTransit, _) => "a message is on its way",
            (MatchState::Matched, _) => "matched, but not yet transferred",
        };
        Some(remark.into())
    }

    pub(super) fn peer(self, peer: Peer) -> String {
        match peer {
            Peer::Rank(rank) => self.rank(rank),
            Peer::Any => "any rank".into(),
            Peer::Outsider | Peer::Foreign(_) => "an unidentified process".into(),
            Peer::Unknown => "an unknown rank".into(),
        }
    }
}

pub fn tag(tag: Tag) -> String {
    match tag {
        Tag::Value(tag) => format!("tag {tag}"),
        Tag::Any => "any tag".into(),
        Tag::Unknown => "an unknown tag".into(),
    }
}

fn preposition(direction: Direction) -> &'static str {
    match direction {
        Direction::Send => "to",
        Direction::Receive | Direction::Probe | Direction::Unreceived => "from",
    }
}

fn size(traffic: &Traffic) -> String {
    let Spread { least, most } = traffic.bytes;
    match least.zip(most) {
        _ if traffic.example.direction == Direction::Probe => String::new(),
        Some((least, most)) if least == most => format!(" ({})", bytes(most)),
        Some((least, most)) => format!(" ({} to {})", bytes(least), bytes(most)),
        None => String::new(),
    }
}

/// `a message`, `3 messages` or `700 messages in all`, for a line whose subject is its ranks.
pub fn amount(traffic: &Traffic, one: &str, many: &str) -> String {
    let ranks = traffic.ranks.len().max(1);
    match (traffic.count / ranks, traffic.count % ranks) {
        (1, 0) => one.into(),
        (each, 0) if ranks == 1 => format!("{each} {many}"),
        _ => format!("{} {many} in all", traffic.count),
    }
}
