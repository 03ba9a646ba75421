//! Each likely cause in words, with its usual fix. A new cause needs an arm in `advice`.

use analyzers::{Cause, TorchCause};
use snapshot::{Rank, RankSet};

use super::deaths;
use super::grammar::capitalized;
use super::messages::head_to_head;
use super::network::LIBRARY_FIX;
use super::sentences::Sentences;
use super::shapes::{Advice, Paragraph};

const CRASH_FIX: &str = "Look in the job's output and the system log for a crash or an out-of-memory kill. \
    A rank that gives up should call MPI_Abort, which ends the others too.";

impl Sentences<'_> {
    /// For each cause, its explanation and then its fix.
    pub fn causes(&self) -> impl Iterator<Item = [Paragraph; 2]> {
        let causes = self.diagnosis.causes.iter().enumerate();
        causes.map(|(index, cause)| self.labelled(cause, labels(cause, index == 0)))
    }

    /// The likeliest cause, for a view with little room.
    pub fn brief_cause(&self) -> Option<[Paragraph; 2]> {
        Some(self.labelled(self.diagnosis.causes.first()?, ["Why", "Next"]))
    }

    fn labelled(&self, cause: &Cause, [why, what]: [&str; 2]) -> [Paragraph; 2] {
        let (explanation, fix) = (self.cause_in_cores(cause)).unwrap_or_else(|| self.advice(cause));
        let fix = self.fitted(cause, fix);
        [Paragraph::new(why, explanation), Paragraph::new(what, fix)]
    }

    fn advice(&self, cause: &Cause) -> Advice {
        let names = self.names;
        match cause {
            Cause::WentFirst(ranks) => self.went_first(ranks),
            Cause::ErrorInMpi => deaths::error_in_mpi(),
            _ if let Some(advice) = self.without_mpi(cause) => advice,
            _ if let Some(advice) = self.in_libraries(cause) => advice,
            Cause::InLibrary(ranks) => self.in_library(ranks),
            Cause::OutOfStep(found) => self.out_of_step(found),
            Cause::Torch(cause) => self.torch_advice(cause),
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
            Cause::NeverSent(needs) => self.never_sent(needs),
            Cause::NeverReceived(send) => self.never_received(send),
            Cause::StillBuffered(send) => self.still_buffered(send),
            Cause::Misfit(misfit) => self.misfit(misfit),
            Cause::MissingFromCollective(id) if let Some(advice) = self.passed_by(*id) => advice,
            Cause::MissingFromCollective(id) => self.missing(*id),
            Cause::DifferentCollectives(one, other) => self.different(*one, *other),
            Cause::CommunicatorOrder(ids) => self.order(ids),
            Cause::AlreadyInFinalize(id) => self.finalize(*id),
            Cause::MissingPartners(ids) => self.missing_partners(ids),
            Cause::OneSidedNeighbours(id, pair) => self.one_sided(*id, *pair),
            Cause::UnansweredMeeting(id) => self.unanswered(*id),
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
            Cause::Polling(ranks) if self.poll_a_window(ranks) => self.window_polling(ranks),
            Cause::Polling(ranks) => self.polling(ranks),
            Cause::PolledCollective(polled) => self.polled_collective(polled),
            Cause::LeftTest(it) => self.left_test(it),
            Cause::Loops(loops) => self.loops(loops),
            Cause::Detour(ranks, circumstance) => self.detour(ranks, circumstance),
            Cause::Ended(ranks) => (format!("{}.", self.roster(ranks)), CRASH_FIX),
            Cause::Stopped(ranks) => (
                names.subject(ranks, "was", "were") + " stopped by a signal.",
                "Look for what sent the signal: a debugger, Ctrl-Z, a script, or the use of a terminal from the background.",
            ),
            Cause::Unseen(ranks) if let Some(advice) = self.beyond_reach(ranks) => advice,
            Cause::Unseen(ranks) => (
                names.ranks(ranks) + " could not be read, and may have ended.",
                CRASH_FIX,
            ),
            Cause::Unreadable(ranks) if let Some(advice) = self.unread_lock(ranks) => advice,
            Cause::Unreadable(ranks) => self.unreadable(ranks),
            Cause::OnlyStacks(contrast) => self.contrast(*contrast),
            Cause::Outsiders(ranks) => (
                format!(
                    "{} for a parent, a spawned worker or a connected process that could not be \
                     identified. It may {}be ending or have ended, or belong to another job.",
                    names.subject(ranks, "waits", "wait"),
                    match names.snapshot.job.has_several_worlds() {
                        true => "be among those listed here, ",
                        false => "",
                    }
                ),
                "See whether the other side reached MPI_Finalize or failed before it did its part. \
                 If `mpiwhy jobs` lists it, attach to it too.",
            ),
            Cause::Launch { in_init, awaited } => self.launch(in_init, awaited),
            Cause::UnprovedCycle(why) => self.unproved(*why),
        }
    }

    fn unreadable(&self, ranks: &RankSet) -> Advice {
        let (culprits, roster) = (&self.diagnosis.culprits, self.roster(ranks));
        let unknown = format!("unknown, as we could not read what the calls wait for: {roster}.");
        let compare = "Compare the call sites above, starting with the smallest group.";
        if culprits.is_empty() {
            let fix = match self.is_under_run() {
                true => "Compare the call sites above.",
                false => {
                    "Compare the call sites above, or start the job with `mpiwhy run`, which records what each call waits for."
                }
            };
            (unknown + " No rank stands out.", fix)
        } else if culprits == ranks {
            (unknown, compare)
        } else {
            let stand = self.names.subject(culprits, "stands", "stand");
            let odd = capitalized(&stand);
            (
                format!("{unknown} {odd} out only by being in another call."),
                compare,
            )
        }
    }

    fn exposed_by_strict(&self, rank: Rank, call: &str, is_send: bool) -> Advice {
        let (until, when, fix) = match is_send {
            true => (
                "its message is received",
                "with larger messages or on another machine",
                "Do not rely on MPI to buffer a send: post its receive first, or use MPI_Sendrecv.",
            ),
            false => (
                "every member has joined",
                "with more data, more ranks or another MPI",
                "Order the calls so that they would still work if every collective were a barrier.",
            ),
        };
        let explanation = format!(
            "--strict exposed this, by making {}'s {} wait until {until}. The job may \
             pass without it, but is still wrong: MPI allows that wait, and it can happen {when}.",
            self.names.rank(rank),
            self.names.name(call)
        );
        (explanation, fix)
    }
}

/// The headings of a cause's explanation and of its fix. Where we know no fix, we say what to try.
fn labels(cause: &Cause, is_first: bool) -> [&'static str; 2] {
    match cause {
        Cause::UnprovedCycle(_) => ["Not proved", "Next"],
        Cause::ExposedByStrict { .. } => ["Strict mode", "Usual fix"],
        Cause::Loops(_) => ["Loop", "Next"],
        Cause::OnlyStacks(_) if !is_first => ["Also", "Next"],
        _ if !is_first => ["Also", "Usual fix"],
        Cause::OutsideMpi(_)
        | Cause::Torch(TorchCause::Absent(_) | TorchCause::Together)
        | Cause::InCallback(..)
        | Cause::Polling(_)
        | Cause::PolledCollective(_)
        | Cause::Ended(_)
        | Cause::WentFirst(_)
        | Cause::ErrorInMpi
        | Cause::Stopped(_)
        | Cause::Unseen(_)
        | Cause::Outsiders(_)
        | Cause::UnansweredMeeting(_)
        | Cause::Launch { .. }
        | Cause::Unreadable(_)
        | Cause::OnlyStacks(_)
        | Cause::UnfinishedTransfer { .. }
        | Cause::UnfinishedCollective(_) => ["Likely cause", "Next"],
        _ => ["Likely cause", "Usual fix"],
    }
}
