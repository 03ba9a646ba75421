//! Tells whether members that are absent from a collective may have been through it, and from its
//! own messages whose data it lacks.

use itertools::Itertools;
use snapshot::calls::DataFlow;
use snapshot::{CommId, Envelope, Operation, Peer, Rank, RankSet, Tag};

use super::neighbours::silent_neighbours;
use crate::facts::{CollectiveOp, Facts, HashMap, MatchState, unreceived_at};
use crate::proof::CollectiveWait;

/// What to make of the members that are absent from one collective operation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Absence {
    /// No count rules out that one of them has been through it.
    pub may_be_ahead: bool,
    /// Such members whose data it lacks. They skipped it, or passed other counts.
    pub sent_no_data: RankSet,
    /// One of its own messages for which the peer, absent or not, has posted nothing.
    pub unanswered: Option<Unanswered>,
    /// Another absent member has sent its data, so the call is not simply one too many.
    pub(crate) only_those_skipped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unanswered {
    pub rank: Rank,
    pub peer: Rank,
    pub is_send: bool,
    pub bytes: Option<u64>,
}

/// The communicator and tag of a library's own messages, which tell the kind of collective.
type Channel = (Option<CommId>, Tag);

/// One for each operation.
pub fn absences(facts: Facts, waits: &[CollectiveWait]) -> Vec<Absence> {
    let operations = &facts.collectives.all;
    let absence = |(op, wait)| Absence {
        may_be_ahead: may_be_ahead(op, wait),
        ..Absence::default()
    };
    let mut all = operations.iter().zip(waits).map(absence).collect_vec();
    for (id, silent) in silent_neighbours(facts) {
        (all[id].sent_no_data, all[id].only_those_skipped) = (silent, true);
    }
    // In these, a member with a count of zero sends nothing, and may leave at once.
    let may_be_skipped = |(op, absence): (&CollectiveOp, &Absence)| {
        let call = op.properties();
        match call.data_flow() {
            Some(_) => op.absent.is_empty() || (absence.may_be_ahead && !call.synchronizes()),
            // A few that wait in one of an unknown kind may be those whom the rest have left there.
            None => op.name.is_none() && op.present.len() < op.absent.len(),
        }
    };
    let is_asked = Vec::from_iter(operations.iter().zip(&all).map(may_be_skipped));
    if !is_asked.contains(&true) {
        return all;
    }
    let mut channels = vec![None; all.len()];
    let snapshot = facts.snapshot;
    (facts.collectives).visit_members(snapshot, &snapshot.ranks, |id, member, is_first| {
        for step in member.steps(is_first).take_while(|_| is_asked[id]) {
            let (op, rank) = (&operations[id], member.state.rank);
            let state = facts.matching().visible_state(rank, step);
            let Some(it) = step
                .envelope_of(rank)
                .filter(|_| state == MatchState::Unmatched)
            else {
                continue;
            };
            let is_send = matches!(step.operation, Operation::Send(..));
            if !is_send {
                channels[id].get_or_insert((it.comm, it.tag));
            }
            if let Peer::Rank(peer) = it.peer
                && (op.absent.is_empty() || op.absent.contains(peer))
            {
                all[id].note(
                    Unanswered {
                        rank,
                        peer,
                        is_send,
                        bytes: it.bytes,
                    },
                    op,
                );
            }
        }
    });
    let senders = senders_of_unreceived_steps(facts);
    for ((op, absence), channel) in operations.iter().zip(&mut all).zip(channels) {
        let lacking = &absence.sent_no_data;
        let Some(channel) = channel.filter(|_| !lacking.is_empty()) else {
            continue;
        };
        let others = op.absent.difference(lacking);
        let others_sent =
            (senders.get(&channel)).is_some_and(|it| !it.intersection(&others).is_empty());
        let is_to_root = op.properties().data_flow() == Some(DataFlow::ToRoot);
        absence.only_those_skipped = others_sent || (is_to_root && others_took_part(op, lacking));
    }
    all
}

impl Absence {
    /// Missing data says more than data that is not taken, which any latecomer causes.
    fn note(&mut self, step: Unanswered, op: &CollectiveOp) {
        if op.name.is_none() && step.bytes == Some(0) {
            return;
        } else if !step.is_send && op.absent.contains(step.peer) && op.name.is_some() {
            self.sent_no_data.insert(step.peer);
        }
        if self.unanswered.is_none_or(|it| it.is_send && !step.is_send) {
            self.unanswered = Some(step);
        }
    }
}

fn may_be_ahead(op: &CollectiveOp, wait: &CollectiveWait) -> bool {
    let may_be_left = !op.properties().synchronizes() || op.calls_back;
    let some_made_another_call = op.absent_members().len() > op.behind.len() + op.uncounted.len();
    (op.comm.is_some() && may_be_left && !op.uncounted.is_empty())
        || (wait.may_hide_a_member && !op.nonblocking && op.uncounted.len() > 1)
        || some_made_another_call
}

fn senders_of_unreceived_steps(facts: Facts) -> HashMap<Channel, RankSet> {
    let mut senders: HashMap<_, RankSet> = HashMap::default();
    for state in &facts.snapshot.ranks {
        for message in unreceived_at(state).iter().filter(|it| it.internal) {
            let Envelope {
                comm, tag, peer, ..
            } = message.envelope.of(state.rank);
            if let Peer::Rank(sender) = peer {
                senders.entry((comm, tag)).or_default().insert(sender);
            }
        }
    }
    senders
}

/// Whether more members than the root have taken part. Chains, trees and loops alike start with a
/// neighbour of the root, so a root that lacks the data of neither has had some.
fn others_took_part(op: &CollectiveOp, lacking: &RankSet) -> bool {
    let Ok(alone) = op.present.iter().exactly_one() else {
        return true;
    };
    let absent = &op.absent;
    let is_root = match op.roots.first() {
        Some(&(root, _)) => root == alone,
        None => absent.first() > Some(alone),
    };
    let next = absent.iter().find(|&rank| rank > alone).or(absent.first());
    let previous = absent.iter().take_while(|&rank| rank < alone).last();
    let mut neighbours = next.into_iter().chain(previous.or(absent.last()));
    is_root && !neighbours.any(|rank| lacking.contains(rank))
}
