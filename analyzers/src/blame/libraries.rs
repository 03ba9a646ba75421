//! Keeps the messages that a library exchanges for itself from being taken for the user's mistake.

use snapshot::{RankSet, Snapshot, Thread};

use super::causes::Cause;
use super::culprits::Blame;
use crate::facts::{states_of, user_path};

pub fn replace_message_causes(snapshot: &Snapshot, blame: &mut Blame) {
    let is_opaque = |thread: &Thread| {
        let waiting = thread.stack.zip(thread.activity.call());
        let path = waiting.map(|(stack, call)| user_path(snapshot, stack, Some(&call.name)));
        path.and_then(|it| it.library_call)
            .is_some_and(|it| it.is_opaque)
    };
    for cause in std::mem::take(&mut blame.causes) {
        let waiter = match &cause {
            Cause::HeadToHeadSends(it)
            | Cause::SendToSelf(it)
            | Cause::NearMiss(it, _)
            | Cause::NeverReceived(it) => Some(it.rank),
            Cause::NeverSent(needs) => needs.first().map(|it| it.rank),
            Cause::ReceivesFirst | Cause::CrossedOrder => blame.culprits.first(),
            _ => None,
        };
        let waiter: RankSet = waiter.into_iter().collect();
        if states_of(snapshot, &waiter).any(|it| it.threads.iter().any(is_opaque)) {
            blame.add_cause(Cause::InLibrary(waiter));
        } else {
            blame.causes.push(cause);
        }
    }
}
