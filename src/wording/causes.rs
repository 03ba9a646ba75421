//! Each likely cause in words, with its usual fix.

use analyzers::{Cause, Difference, Gathering, GatheringId, Hindrance, NearMiss, Pending};
use itertools::Itertools;
use snapshot::{CommId, Doubt, Peer, Rank, RankSet};

use super::Narrator;
use super::circumstances::CRASH_FIX;
use super::names::{agree, bytes, count};
use crate::report;

/// How many communicators or ranks an explanation goes through.
const EXAMPLES: usize = 3;

const LIBRARY_FIX: &str = "Attach again in a while to rule out a long transfer. If nothing has \
    changed, suspect the network or the MPI library: try another transport or MPI version.";
const SKIPPED_FIX: &str = "Every member must make the same collective calls in the same order, \
    even with no data to contribute. Look for a branch, an early return, an exception or a loop \
    count that differs between ranks.";

pub(super) type Advice = (String, &'static str);

impl Narrator<'_> {
    pub fn cause(&self, cause: &Cause) -> report::Cause {
        let terms = self.terms;
        let (explanation, fix) = match cause {
            Cause::HeadToHeadSends(send) => head_to_head(send),
            Cause::SendToSelf(send) => self.send_to_self(send),
            Cause::ReceivesFirst => (
                "each of these ranks receives before it sends, so none gets to its send.".into(),
                "Use MPI_Sendrecv, or post the receive with MPI_Irecv and wait after sending.",
            ),
            Cause::CrossedOrder => (
                "these ranks make their blocking sends and receives in orders that do not fit: \
                 each one's partner is busy with another message."
                    .into(),
                "Post all of the exchange with MPI_Irecv and MPI_Isend, then call MPI_Waitall.",
            ),
            Cause::NearMiss(need, miss) => self.near_miss(need, miss),
            Cause::NeverSent(needs) => self
                .receive_for_collective(needs)
                .unwrap_or_else(|| self.never_sent(needs)),
            Cause::NeverReceived(send) => (
                format!(
                    "no receive was posted for the message {}{}.",
                    terms.message(send),
                    self.peer_whereabouts(send)
                ),
                "Receive it before that point, or start it with MPI_Isend and wait for it later. \
                 A send may block until its receive is posted, and a large one will.",
            ),
            Cause::MissingFromCollective(id) => self
                .shortfall(self.gathering(*id))
                .unwrap_or_else(|| (self.missing(*id), SKIPPED_FIX)),
            Cause::DifferentCollectives(one, other) => self.different(*one, *other),
            Cause::CommunicatorOrder(ids) => self.order(ids),
            Cause::AlreadyInFinalize(id) => self.finalize(*id),
            Cause::Diverged(divergence) => self.diverged(divergence),
            Cause::Window(rank, wait) => self.held_window(*rank, wait),
            Cause::ExposedByStrict {
                rank,
                call,
                is_send,
            } => self.exposed_by_strict(*rank, call, *is_send),
            Cause::UnfinishedCollective(id) => self.unfinished(*id),
            Cause::UnfinishedTransfer { example, .. } => (self.transfer(*example), LIBRARY_FIX),
            Cause::LockCycle(ranks) => self.lock_cycle(ranks),
            Cause::LockHeldInMpi(ranks, lock) => self.lock_held_in_mpi(ranks, *lock),
            Cause::InCallback(ranks, place) => self.in_callback(ranks, place),
            Cause::OutsideMpi(ranks) => self.outside_mpi(ranks),
            Cause::Polling(ranks) => self.polling(ranks),
            Cause::Detour(ranks, circumstance) => self.detour(ranks, circumstance),
            Cause::Ended(ranks) => (format!("{}.", self.roster(ranks)), CRASH_FIX),
            Cause::Stopped(ranks) => (
                format!(
                    "{} stopped by a signal.",
                    terms.subject(ranks, "was", "were")
                ),
                "Resume the process with `kill -CONT PID`; the JSON report lists each rank's PID.",
            ),
            Cause::Unseen(ranks) if let Some(advice) = self.beyond_reach(ranks) => advice,
            Cause::Unseen(ranks) => (
                format!(
                    "{} could not be read, and may have ended.",
                    terms.ranks(ranks)
                ),
                CRASH_FIX,
            ),
            Cause::Unreadable(ranks) if self.awaits_window_lock(ranks) => self.window_lock(ranks),
            Cause::Unreadable(ranks) => (
                format!(
                    "unknown, as we could not read what the calls wait for: {}.",
                    self.roster(ranks)
                ),
                "Compare the call sites above, starting with the smallest group.",
            ),
            Cause::Launch { in_init, awaited } => self.launch(in_init, awaited),
            Cause::UnprovedCycle(hindrance) => self.unproved(*hindrance),
        };
        report::Cause {
            kind: cause.name(),
            explanation,
            fix: fix.into(),
        }
    }

    fn gathering(&self, id: GatheringId) -> &Gathering {
        &self.diagnosis.gatherings[id]
    }

    /// `rank 5 is computing at solver.c:9`, for each group that holds some of `ranks`.
    pub(super) fn roster(&self, ranks: &RankSet) -> String {
        let mut left = ranks.clone();
        let mut clauses = Vec::new();
        for group in self.diagnosis.all_groups() {
            if clauses.len() == EXAMPLES {
                break;
            }
            let here = left.intersection(&group.ranks);
            if let Some(first) = here.first() {
                let subject = self.terms.subject(&here, "is", "are");
                clauses.push(format!("{subject} {}", self.whereabouts(first)));
                left = left.difference(&here);
            }
        }
        if !left.is_empty() {
            clauses.push(self.terms.subject(&left, "is elsewhere", "are elsewhere"));
        }
        clauses.join(", ")
    }

    fn peer_whereabouts(&self, pending: &Pending) -> String {
        match pending.envelope.peer {
            Peer::Rank(peer) => format!("; rank {peer} is {}", self.whereabouts(peer)),
            _ => String::new(),
        }
    }

    fn near_miss(&self, need: &Pending, miss: &NearMiss) -> Advice {
        let (mistake, fix) = match miss.difference {
            Difference::Tag => (
                "the two sides use different tags",
                "Make the send and the receive compute the same tag.",
            ),
            Difference::Communicator => (
                "the two sides use different communicators",
                "Pass the same communicator to the send and the receive. A duplicate does not \
                 match its original.",
            ),
            Difference::Source => (
                "the receive names the wrong source, or its messages come in another order",
                "Check how the source is computed: it is a rank in the communicator passed. To \
                 take messages as they come, use MPI_ANY_SOURCE or post every receive first.",
            ),
            Difference::Destination => (
                "a send and its receive disagree about who is whose partner",
                "Check how the destination and the source are computed: both are ranks in the \
                 communicator passed.",
            ),
        };
        let (wanted, found) = (self.terms.message(need), self.terms.near_miss(miss));
        (
            format!("{mistake}. The wait is for a message {wanted}, but {found}."),
            fix,
        )
    }

    fn send_to_self(&self, send: &Pending) -> Advice {
        let explanation = format!(
            "rank {} sends to itself, and waits for a receive that it has not posted: the message {}.",
            send.rank,
            self.terms.message(send)
        );
        let fix = "Copy the data instead, use MPI_Sendrecv, or post the receive with MPI_Irecv first. \
                   Look for a loop over all ranks that does not leave out its own.";
        (explanation, fix)
    }

    fn never_sent(&self, needs: &[Pending]) -> Advice {
        let explanation = match needs {
            [need] => {
                let posted = self.terms.call_site(need.posted_at);
                format!(
                    "the message {} was never sent. Rank {} waits for it {}{}{}.",
                    self.terms.message(need),
                    need.rank,
                    self.whereabouts(need.rank),
                    posted
                        .map(|at| format!(" (posted at {at})"))
                        .unwrap_or_default(),
                    self.peer_whereabouts(need)
                )
            }
            _ => format!(
                "a message was never sent, and the others wait on from there. It is one such as \
                 that {}.",
                needs
                    .iter()
                    .map(|need| self.terms.message(need))
                    .join(", or ")
            ),
        };
        let fix = "Find the send that should match, and see why the sender skipped it or has it \
                   later: look for a condition or a loop bound that differs between the two sides.";
        (explanation, fix)
    }

    /// `MPI_Bcast on MPI_COMM_WORLD`
    pub(super) fn operation_on(&self, gathering: &Gathering) -> String {
        let comm = self.terms.communicator(gathering.comm);
        format!("{} on {comm}", self.collective(gathering))
    }

    fn missing(&self, id: GatheringId) -> String {
        let gathering = self.gathering(id);
        format!(
            "{} in {}, but {}.",
            self.terms.subject(&gathering.present, "waits", "wait"),
            self.operation_on(gathering),
            self.roster(&gathering.absent)
        )
    }

    fn different(&self, one: GatheringId, other: GatheringId) -> Advice {
        let (one, other) = (self.gathering(one), self.gathering(other));
        let explanation = format!(
            "different collectives on one communicator, {}: {}, while {}.",
            self.terms.communicator(one.comm),
            self.roster(&one.present),
            self.roster(&other.present)
        );
        (explanation, SKIPPED_FIX)
    }

    fn unproved(&self, hindrance: Hindrance) -> Advice {
        const LONGER: &str = "Attach again. If the picture is the same, treat it as a deadlock.";
        match hindrance {
            Hindrance::Unsettled(rank, doubt) => {
                let reason = match doubt {
                    Doubt::NotWatched => "was sampled only once",
                    Doubt::NotBlocked => {
                        "is not in a blocking MPI call, and something else may end its wait"
                    }
                    Doubt::MayBeAnotherCall => "may have left its call and entered it again",
                    Doubt::DidNotRun => "got too little processor time to see what had arrived",
                    Doubt::UnknownLibrary => "is in an MPI library whose queues cannot be read",
                    Doubt::Working => "is still busy inside its call",
                    Doubt::NeedNotWait => "is in a call that MPI may complete without the others, and the library does not show that it waits for them",
                };
                (
                    format!("the waits form a cycle, but rank {rank} {reason}."),
                    match doubt {
                        Doubt::UnknownLibrary => {
                            "Run the job under `mpiwhy run`, which can prove it."
                        }
                        Doubt::NeedNotWait => "If no long transfer is under way, this is a deadlock. `mpiwhy run --strict` makes sends and collectives wait, and can then prove it.",
                        _ => LONGER,
                    },
                )
            }
            Hindrance::UnreadRequest(rank) => (
                format!(
                    "the waits form a cycle, but a request that could not be read may end the wait of rank {rank}."
                ),
                "See in the source which requests that call is given, and who should complete each.",
            ),
            Hindrance::Polling(rank) => (
                format!(
                    "the waits form a cycle, but rank {rank} polls, and its loop may yet do something else."
                ),
                "Read that loop. If only this message can end it, this is a deadlock.",
            ),
            Hindrance::OtherThread(rank) => (
                format!(
                    "the waits form a cycle, but another thread of rank {rank} could still call MPI."
                ),
                "See that thread in the stacks. If it will not call MPI, this is a deadlock.",
            ),
            Hindrance::Undelivered(rank) => (
                format!(
                    "the waits form a cycle, but the network may yet end one. {}.",
                    self.backlog_of(&[rank]).unwrap_or_default()
                ),
                "Check the network between those hosts, and that the receiving rank is inside MPI.",
            ),
            Hindrance::BetweenHosts(one, other) => (
                format!(
                    "the waits form a cycle, but this MPI library does not show whether a message is on its way {}.",
                    self.ends((one, other))
                ),
                "If the network is sound, this is a deadlock. `mpiwhy run` counts messages, and can prove it.",
            ),
            Hindrance::Unannounced(rank) => (
                format!(
                    "the waits form a cycle, but a send of rank {rank} may be waiting for its transport, and not for a receive."
                ),
                LONGER,
            ),
            Hindrance::HiddenSteps(rank) => (
                format!(
                    "the waits form a cycle, but rank {rank} may still be moving data in its collective, where it cannot be seen."
                ),
                "If no long transfer is under way, this is a deadlock. `mpiwhy run --strict` can prove it.",
            ),
            Hindrance::Revocation => (
                "the waits form a cycle, but the job is fault tolerant, and another rank may yet revoke the communicator.".into(),
                "If no rank will call MPIX_Comm_revoke, this is a deadlock.",
            ),
            Hindrance::Unknowns => (
                "the waits form a cycle, but something that could not be read might end one."
                    .into(),
                LONGER,
            ),
        }
    }

    fn order(&self, ids: &[GatheringId]) -> Advice {
        const ORDERS: &str = "the ranks visit communicators in different orders";
        let gatherings = || ids.iter().map(|&id| self.gathering(id));
        let opening = match gatherings().map(|g| self.collective(g)).all_equal_value() {
            Ok(call) => {
                format!(
                    "{ORDERS}. All are in the same call, {call}, but on different communicators"
                )
            }
            Err(_) => ORDERS.into(),
        };
        let mut waits = gatherings().take(EXAMPLES).map(|gathering| {
            format!(
                "{} for {} on {}",
                self.terms.subject(&gathering.present, "waits", "wait"),
                self.terms.ranks(&gathering.absent),
                self.terms.communicator(gathering.comm)
            )
        });
        let more = if ids.len() > EXAMPLES {
            "; and so on"
        } else {
            ""
        };
        let mut explanation = format!("{opening}: {}{more}.", waits.join("; "));
        // Who is ahead is a question only where there are two camps.
        if ids.len() == 2 {
            explanation.extend(gatherings().filter_map(|gathering| self.lead(gathering)));
        }
        let fix = "Check that each rank passes the communicator that it means to. Ranks that share \
                   several must visit them in one agreed order, or use nonblocking collectives.";
        (explanation, fix)
    }

    /// Who has entered how many collectives on a gathering's communicator, if that was counted.
    fn lead(&self, gathering: &Gathering) -> Option<String> {
        let (behind, sequence) = (gathering.absent.first()?, gathering.sequence?);
        let entered = self
            .entered(behind, gathering.comm?)
            .filter(|&n| n < sequence)?;
        Some(format!(
            " On {}, {} ahead, at collective {sequence}; rank {behind} has entered {} there.",
            self.terms.communicator(gathering.comm),
            self.terms.subject(&gathering.present, "is", "are"),
            count(entered as usize, "collective")
        ))
    }

    fn entered(&self, rank: Rank, comm: CommId) -> Option<u64> {
        let mpi = self.terms.snapshot.rank(rank)?.mpi.as_ref()?;
        let mut counts = mpi.collectives_entered.iter().flatten();
        counts.find(|(id, _)| *id == comm).map(|&(_, count)| count)
    }

    fn finalize(&self, id: GatheringId) -> Advice {
        let Gathering {
            present, absent, ..
        } = self.gathering(id);
        let explanation = format!(
            "{} already in MPI_Finalize and will send nothing more, while {}.",
            self.terms.subject(present, "is", "are"),
            self.roster(absent)
        );
        let fix = if present.len() < absent.len() {
            "See why it left early, often an error in the job's output. A rank that gives up \
             should call MPI_Abort, not MPI_Finalize."
        } else {
            "Either that call is one too many, or the others skipped theirs. Look for a condition \
             or a loop count that differs between ranks."
        };
        (explanation, fix)
    }

    fn unfinished(&self, id: GatheringId) -> Advice {
        let gathering = self.gathering(id);
        let call = match gathering.comm {
            Some(_) => self.operation_on(gathering),
            None => self.collective(gathering),
        };
        if !gathering.at_the_disk.is_empty() {
            return self.at_the_disk(gathering);
        }
        if gathering.roots.len() > 1 {
            let explanation = format!("the members of {call} name different roots.");
            return (explanation, "Pass the same root on every rank.");
        }
        if !gathering.ahead.is_empty() {
            let explanation = format!(
                "{} past the place of this {call}. Either {} called a different collective \
                 there or passed another count, or the MPI library has yet to deliver its data.",
                self.terms.subject(&gathering.ahead, "is", "are"),
                agree(&gathering.ahead, "it", "they")
            );
            return (explanation, SKIPPED_FIX);
        }
        let explanation = format!(
            "every member is in {call}, yet it does not complete. Unless their roots or counts \
             differ, that points at a long transfer, the transport or the MPI library."
        );
        (explanation, LIBRARY_FIX)
    }
}

fn head_to_head(send: &Pending) -> Advice {
    let why = match send.envelope.bytes {
        _ if send.synchronous => "A synchronous send always waits for its receive.".into(),
        size => format!(
            "Small messages get away with it because MPI buffers them, but one above the eager \
             limit waits for its receive{}.",
            size.map(|size| format!(", and the smallest here has {}", bytes(size)))
                .unwrap_or_default()
        ),
    };
    (
        format!("head-to-head sends: each of these ranks sends before it receives. {why}"),
        "Use MPI_Sendrecv, or post the receive with MPI_Irecv before sending.",
    )
}
