//! Finds a nonblocking collective that most members have started and poll, while others have not.

use snapshot::shared::Request;
use snapshot::{Operation, RankSet, StackId};

use crate::facts::{CollectiveId, CollectiveOp, Facts, polls, ranks_with, requests_of, states_of};

/// A nonblocking collective that its members have started, and that lacks others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolledCollective {
    pub id: CollectiveId,
    /// The members that have started it, and poll.
    pub pollers: RankSet,
    pub started_at: Option<StackId>,
    /// The library's own messages for it are all empty, as those of a barrier are.
    pub moves_no_data: bool,
}

/// Also gives those to blame. `suspects` are the ranks where the waits seem to end.
pub fn find(facts: Facts, suspects: &RankSet) -> Option<(PolledCollective, RankSet)> {
    let pollers = ranks_with(facts.snapshot, &facts.seen, polls);
    let is_polled = |op: &CollectiveOp| {
        let count = |ranks: &RankSet| ranks.intersection(&pollers).len();
        let (inside, outside) = (count(&op.present), count(&op.absent));
        let is_crowd = 2 * inside >= op.size()
            || (inside > 0 && outside < op.absent.len() && 2 * (inside + outside) > op.size());
        is_crowd && !op.absent.is_empty()
    };
    let all = facts.collectives.all.iter().enumerate();
    let polled = all.filter(|(_, op)| op.nonblocking && !pollers.is_empty() && is_polled(op));
    let (id, op) = polled.min_by_key(|(_, op)| (op.absent.len(), op.sequence))?;
    // The absent may wait in turn: for a rank of another communicator, or in a loop of their own.
    let ends = suspects.difference(&op.present);
    let choices = [
        ends.difference(&pollers),
        op.absent.difference(&pollers),
        op.absent.clone(),
    ];
    let culprits = choices.into_iter().find(|it| !it.is_empty())?;
    Some((
        describe(facts, id, op.present.intersection(&pollers))?,
        culprits,
    ))
}

fn describe(facts: Facts, id: CollectiveId, pollers: RankSet) -> Option<PolledCollective> {
    let (snapshot, present) = (facts.snapshot, &facts.collectives[id].present);
    let (mut is_active, mut moves_no_data) = (false, None);
    let is_empty = |it: &Request| it.operation.envelope().and_then(|it| it.bytes) == Some(0);
    (facts.collectives).visit_members(snapshot, states_of(snapshot, present), |own, member, _| {
        if own == id {
            is_active |= member.is_active;
            for step in member.steps(false) {
                *moves_no_data.get_or_insert(true) &= is_empty(step);
            }
        }
    });
    // It may be about to complete, or be an `MPI_Isendrecv` that only looks like a collective.
    (!is_active).then_some(())?;
    let mut requests = states_of(snapshot, present)
        .take(1)
        .flat_map(|it| requests_of(it));
    let own = requests.find(|it| {
        matches!(it.operation, Operation::Collective(..))
            && facts.collectives.of_request(it) == Some(id)
    });
    Some(PolledCollective {
        id,
        pollers,
        started_at: own.and_then(|it| it.posted_at),
        moves_no_data: moves_no_data == Some(true),
    })
}
