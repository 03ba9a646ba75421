//! What goes wrong inside and around a collective, in words.

use analyzers::{CollectiveId, CollectiveOp, Disagreement, Divergence};
use itertools::Itertools;
use snapshot::{CommId, PastCollective, Rank, RankSet};

use super::arguments::SAME_CALL_FIX;
use super::grammar::{agree, bytes, count, prefixed};
use super::network::LIBRARY_FIX;
use super::sentences::Sentences;
use super::shapes::Advice;

/// How many communicators, or ways to make one call, an explanation goes through.
const EXAMPLES: usize = 3;

const SKIPPED_FIX: &str = "Every member must make the same collective calls in the same order, \
    even with no data to contribute. Look for a branch, an early return, an exception or a loop \
    count that differs between ranks.";

impl Sentences<'_> {
    pub(super) fn op(&self, id: CollectiveId) -> &CollectiveOp {
        &self.diagnosis.collectives()[id]
    }

    pub(super) fn collective(&self, op: &CollectiveOp) -> String {
        self.names.collective(op.name.as_deref())
    }

    /// `MPI_Bcast on MPI_COMM_WORLD`
    pub(super) fn operation_on(&self, op: &CollectiveOp) -> String {
        let comm = self.names.communicator(op.comm);
        format!("{} on {comm}", self.collective(op))
    }

    pub(super) fn missing(&self, id: CollectiveId) -> Advice {
        let (op, silent) = (self.op(id), &self.diagnosis.absences[id].sent_no_data);
        if silent.is_empty() {
            let waiting = self.names.subject(&op.present, "waits", "wait");
            let (call, absent) = (self.operation_on(op), self.roster(&op.absent));
            return (format!("{waiting} in {call}, but {absent}."), SKIPPED_FIX);
        }
        let need = agree(&op.present, "needs", "need");
        let needs = format!(" and still {need} data from {}", self.names.ranks(silent));
        self.perhaps_past(op, &needs, silent)
    }

    /// For members that are `gone`, and may have been through the call.
    fn perhaps_past(&self, op: &CollectiveOp, needs: &str, gone: &RankSet) -> Advice {
        let explanation = format!(
            "{} in {}{needs}, but {}. Either {} did not make this call, or made it with a count \
             or a root that differs from the others'.",
            self.names.subject(&op.present, "waits", "wait"),
            self.operation_on(op),
            self.roster(gone),
            agree(gone, "it", "they")
        );
        (explanation, SAME_CALL_FIX)
    }

    pub(super) fn different(&self, one: CollectiveId, other: CollectiveId) -> Advice {
        let may_be_past = |&(id, _): &(CollectiveId, _)| {
            self.diagnosis.absences[id].may_be_ahead && !self.op(id).roots.is_empty()
        };
        if let Some((id, next)) = [(one, other), (other, one)].into_iter().find(may_be_past) {
            return self.perhaps_past(self.op(id), "", &self.op(next).present);
        }
        let (one, other) = (self.op(one), self.op(other));
        let explanation = format!(
            "different collectives on one communicator, {}: {}, while {}.",
            self.names.communicator(one.comm),
            self.roster(&one.present),
            self.roster(&other.present)
        );
        (explanation, SKIPPED_FIX)
    }

    pub(super) fn order(&self, ids: &[CollectiveId]) -> Advice {
        const ORDERS: &str = "the ranks visit communicators in different orders";
        let ops = || ids.iter().map(|&id| self.op(id));
        let opening = match ops().map(|g| self.collective(g)).all_equal_value() {
            Ok(it) => {
                format!("{ORDERS}. All are in the same call, {it}, but on different communicators")
            }
            Err(_) => ORDERS.into(),
        };
        let mut waits = ops().take(EXAMPLES).map(|op| {
            format!(
                "{} for {} on {}",
                self.names.subject(&op.present, "waits", "wait"),
                self.names.ranks(&op.absent),
                self.names.communicator(op.comm)
            )
        });
        let has_more = ids.len() > EXAMPLES;
        let more = if has_more { "; and so on" } else { "" };
        let mut explanation = format!("{opening}: {}{more}.", waits.join("; "));
        // Who is ahead is a question only where there are two camps.
        if ids.len() == 2 {
            explanation.extend(ops().filter_map(|op| self.lead(op)));
        }
        let fix = "Check that each rank passes the communicator that it means to. Ranks that share \
                   several must visit them in one agreed order, or use nonblocking collectives.";
        (explanation, fix)
    }

    /// Who has entered how many collectives on a op's communicator, if that was counted.
    fn lead(&self, op: &CollectiveOp) -> Option<String> {
        let (behind, sequence) = (op.absent.first()?, op.sequence?);
        let entered = self.entered(behind, op.comm?).filter(|&n| n < sequence)?;
        Some(format!(
            " On {}, {} ahead, at collective {sequence}; {} has entered {} there.",
            self.names.communicator(op.comm),
            self.names.subject(&op.present, "is", "are"),
            self.names.rank(behind),
            count(entered as usize, "collective")
        ))
    }

    fn entered(&self, rank: Rank, comm: CommId) -> Option<u64> {
        let mpi = self.names.snapshot.rank(rank)?.mpi.as_ref()?;
        let mut counts = mpi.collectives_entered.iter().flatten();
        counts.find(|(id, _)| *id == comm).map(|&(_, count)| count)
    }

    pub(super) fn finalize(&self, id: CollectiveId) -> Advice {
        let (present, absent) = (&self.op(id).present, &self.op(id).absent);
        let explanation = format!(
            "{} already in MPI_Finalize and will send nothing more, while {}.",
            self.names.subject(present, "is", "are"),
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

    pub(super) fn unfinished(&self, id: CollectiveId) -> Advice {
        let op = self.op(id);
        let call = match op.comm {
            Some(_) => self.operation_on(op),
            None => self.collective(op),
        };
        if !op.at_the_disk.is_empty() {
            return self.at_the_disk(op);
        }
        if !op.ahead.is_empty() {
            let explanation = format!(
                "{} past the place of this {call}. Either {} called a different collective \
                 there or passed another count, or the MPI library has yet to deliver its data.",
                self.names.subject(&op.ahead, "is", "are"),
                agree(&op.ahead, "it", "they")
            );
            return (explanation, SKIPPED_FIX);
        }
        let explanation = format!(
            "every member is in {call}, yet it does not complete. Unless their roots or counts \
             differ, that points at a long transfer, the transport or the MPI library."
        );
        (explanation, LIBRARY_FIX)
    }

    fn at_the_disk(&self, op: &CollectiveOp) -> Advice {
        let explanation = format!(
            "slow file I/O: {} for no message in {}, so presumably for the file system.",
            self.names.subject(&op.at_the_disk, "waits", "wait"),
            self.collective(op)
        );
        let next = "{later}check the file system.";
        (explanation, next)
    }

    pub(super) fn diverged(&self, divergence: &Divergence) -> Advice {
        let (what, fix) = match divergence.disagreement {
            _ if self.diverged_inside(&divergence.sides) => (
                "went different ways inside one call",
                "Compare the arguments that the ranks pass to that call, and to the calls that set \
                 up its objects. Those that describe the whole job must agree.",
            ),
            Disagreement::Kind => (
                "made different calls",
                "Every member must make the same collective calls in the same order. Look just \
                 before these lines for a branch, an early return or a loop count that differs.",
            ),
            Disagreement::Forgotten => (
                "arrived by different sequences of calls, roots, operations or sizes",
                "Look for an earlier collective that only some members made, or made with other \
                 arguments. Under --strict the job is likelier to stop right there.",
            ),
            Disagreement::Root => ("named different roots", "Pass the same root on every rank."),
            Disagreement::Operation => (
                "passed different operations",
                "Pass the same operation on every rank, and check that both lines mean the same call.",
            ),
            Disagreement::Size => (
                "passed different sizes",
                "Pass counts and types that agree, and check that both lines mean the same call.",
            ),
        };
        let side = |(ranks, call): &(RankSet, PastCollective)| {
            let detail = match divergence.disagreement {
                Disagreement::Kind | Disagreement::Forgotten => None,
                Disagreement::Root => call
                    .root
                    .map(|it| format!("root {}", self.names.set(&it.into()))),
                Disagreement::Operation => call.operation.as_deref().map(|it| self.names.name(it)),
                Disagreement::Size => call.bytes.map(bytes),
            };
            let call = self.names.past_call(call, detail);
            format!("{} called {call}", self.names.ranks(ranks))
        };
        let (sides, is_earlier) = (&divergence.sides, divergence.began_earlier);
        let when = if is_earlier { "before" } else { "at" };
        let more = (sides.len() > EXAMPLES).then(|| count(sides.len() - EXAMPLES, "more variant"));
        let explanation = format!(
            "the ranks diverged {when} collective {} on {}, where they {what}: {}{}.",
            divergence.sequence,
            self.names.communicator(Some(divergence.comm)),
            sides.iter().take(EXAMPLES).map(side).join("; "),
            prefixed("; and ", more)
        );
        (explanation, fix)
    }
}
