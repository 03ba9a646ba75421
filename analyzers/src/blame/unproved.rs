//! Finds what keeps a cycle from being a proof.

use petgraph::graph::NodeIndex;
use snapshot::shared::Request;
use snapshot::{Doubt, Evidence, Motion, Peer, Rank, RankState, Thread};

use super::context::{Context, Cycles};
use crate::facts::{Awaited, Gate, MatchState, callers, is_in_a_call, polls};
use crate::proof::{Party, WhyUnproved};

pub fn why_unproved(cx: &Context, cycles: &Cycles) -> WhyUnproved {
    let evidence = cx.facts.snapshot.job.observation.evidence;
    if evidence != Evidence::Live {
        // Even a job that had stood still for long need not have been deadlocked then.
        let has_way_out = |(state, thread): (&RankState, &Thread)| match polls(thread) {
            true => Some(WhyUnproved::Polling(state.rank)),
            false => other_thread(state),
        };
        let way_out = cx.threads_on(cycles).find_map(has_way_out);
        return way_out.unwrap_or(WhyUnproved::NotLive(evidence));
    }
    let backlogged = |&node: &NodeIndex| match *cx.party(node) {
        Party::Collective(id) => cx.proof.collectives[id].backlogged,
        Party::Thread(rank, _) => cx.facts.matcher.backlogged.contains(rank).then_some(rank),
        _ => None,
    };
    let unshown = |&node: &NodeIndex| {
        if let Party::Collective(id) = *cx.party(node) {
            return cx.proof.collectives[id].doubt;
        }
        let (state, thread) = cx.thread(node)?;
        (Awaited::by(state, thread).requests()).find_map(|it| of_request(cx, state.rank, it))
    };
    let never_binds = |node| {
        unshown(node)
            .filter(|it| matches!(it, WhyUnproved::ThroughLauncher | WhyUnproved::OtherJob))
    };
    let undelivered = cycles.nodes.iter().find_map(backlogged);
    let has_partners = |&node: &NodeIndex| matches!(*cx.party(node), Party::Collective(id) if cx.facts.collectives[id].meeting.is_some());
    // The remedies for these, a recorder and strict mode, do nothing for such a call.
    let for_partners = |why| match why {
        WhyUnproved::Unsettled(_, Doubt::NeedNotWait)
        | WhyUnproved::HiddenSteps(_)
        | WhyUnproved::BetweenHosts(..)
            if cycles.nodes.iter().any(has_partners) =>
        {
            WhyUnproved::PartnerMayBeDone
        }
        why => why,
    };
    (undelivered.map(WhyUnproved::Undelivered))
        .or_else(|| cycles.nodes.iter().find_map(never_binds))
        .or_else(|| cx.threads_on(cycles).find_map(of_thread))
        .or_else(|| cycles.nodes.iter().find_map(unshown))
        .or_else(|| cx.facts.may_revoke().then_some(WhyUnproved::Revocation))
        .map_or(WhyUnproved::Unknowns, for_partners)
}

fn of_thread((state, thread): (&RankState, &Thread)) -> Option<WhyUnproved> {
    let awaited = Awaited::by(state, thread);
    if polls(thread) {
        Some(WhyUnproved::Polling(state.rank))
    } else if awaited.gate == Gate::Any && awaited.has_unread() {
        Some(WhyUnproved::UnreadRequest(state.rank))
    } else if let Motion::Unproved(doubt) = thread.motion {
        Some(WhyUnproved::Unsettled(state.rank, doubt))
    } else {
        other_thread(state)
    }
}

fn other_thread(state: &RankState) -> Option<WhyUnproved> {
    let is_free = |it: &Thread| !is_in_a_call(it) && it.motion != Motion::Settled;
    let has_one = state.threads.len() > 1 && callers(state).any(|(_, thread)| is_free(thread));
    has_one.then_some(WhyUnproved::OtherThread(state.rank))
}

fn of_request(cx: &Context, rank: Rank, request: &Request) -> Option<WhyUnproved> {
    let envelope = request.operation.envelope()?;
    match envelope.peer {
        _ if cx.facts.matching().state(rank, request) != MatchState::Unmatched => {
            cx.doubts.of_members(envelope.comm)
        }
        Peer::Any => cx.doubts.on_communicator(Some(envelope.comm?)),
        _ => cx.doubts.of_request(rank, request),
    }
}
