//! Roots and counts that do not fit, in words.

use analyzers::{Claim, CollectiveId, CollectiveOp, Misfit, Unanswered, UnevenCounts};
use itertools::Itertools;
use snapshot::calls::Parameter;

use super::grammar::{agree, bytes, capitalized, count, prefixed};
use super::sentences::Sentences;
use super::shapes::Advice;

/// How many roots an explanation goes through.
const ROOTS: usize = 4;

/// Libraries pass the blocks of these as they are. The sizes of other messages would mislead.
const DIRECT: [&str; 4] = [
    "MPI_Gatherv",
    "MPI_Scatterv",
    "MPI_Alltoallv",
    "MPI_Alltoallw",
];

const COUNTS_FIX: &str = "Each receiver must expect exactly what its sender sends, and a count of \
    zero may send no message at all. Exchange the counts first, as with MPI_Gather or MPI_Alltoall, \
    or compute them in the same way on both sides.";

pub(super) const SAME_CALL_FIX: &str = "Every member must make the same collective calls in the same \
    order, with the same root and with counts that agree: a count of zero sends nothing. Look for a \
    branch or a count that differs between ranks.";

impl Sentences<'_> {
    pub(super) fn misfit(&self, misfit: &Misfit) -> Advice {
        match misfit {
            Misfit::Roots(id) => self.different_roots(self.op(*id)),
            Misfit::Counts(counts) => self.uneven_counts(counts),
            Misfit::Unread(id) => self.unread_arguments(*id),
        }
    }

    /// What the culprits of a stall do, to follow their names.
    pub(super) fn misfit_summary(&self, misfit: &Misfit) -> String {
        let culprits = &self.diagnosis.culprits;
        let disagree = agree(culprits, "disagrees with other members", "disagree");
        match misfit {
            Misfit::Roots(id) => {
                format!(
                    "{disagree} on the root of {}",
                    self.collective(self.op(*id))
                )
            }
            Misfit::Counts(it) => {
                format!("{disagree} on the counts of {}", self.names.name(&it.name))
            }
            Misfit::Unread(id) => {
                let (are, call) = (agree(culprits, "is", "are"), self.collective(self.op(*id)));
                format!("{are} in {call}, with messages that do not fit")
            }
        }
    }

    fn different_roots(&self, op: &CollectiveOp) -> Advice {
        let names = self.names;
        let mut sides = op.roots.iter().take(ROOTS).map(|(root, by)| {
            format!(
                "{} passed root {}",
                names.ranks(by),
                names.set(&(*root).into())
            )
        });
        let more = (op.roots.len() > ROOTS).then(|| count(op.roots.len() - ROOTS, "more root"));
        let mut explanation = format!(
            "the members of {} name different roots: {}{}.",
            self.operation_on(op),
            sides.join("; "),
            prefixed("; and ", more)
        );
        if !op.absent.is_empty() {
            let roster = capitalized(&self.roster(&op.absent));
            explanation += &format!(" {roster}, and may have been through it.");
        }
        let fix = "Pass the same root on every rank. If only one rank knows which it is, tell the \
                   others first, as with MPI_Allreduce.";
        (explanation, fix)
    }

    fn uneven_counts(&self, counts: &UnevenCounts) -> Advice {
        let (names, sender, receiver) = (self.names, &counts.sender, &counts.receiver);
        let amount = |it: &Claim| match it.bytes {
            0 => "nothing".into(),
            size => bytes(size),
        };
        let sites = [sender, receiver].map(|it| names.call_site(it.site));
        let ([one, other], both) = match sites {
            [one, other] if one == other => ([None, None], one),
            sites => (sites, None),
        };
        let explanation = format!(
            "the counts of {}{} disagree, at collective {} on {}: {}{} sends {} to {}, which{} \
             expects {} from it.{}",
            names.name(&counts.name),
            prefixed(" at ", both),
            counts.sequence,
            names.communicator(Some(counts.comm)),
            names.rank(sender.rank),
            prefixed(" at ", one),
            amount(sender),
            names.rank(receiver.rank),
            prefixed(" at ", other),
            amount(receiver),
            if counts.has_more {
                " Other pairs disagree too."
            } else {
                ""
            }
        );
        (explanation, COUNTS_FIX)
    }

    fn unread_arguments(&self, id: CollectiveId) -> Advice {
        let (op, step) = (self.op(id), self.diagnosis.absences[id].unanswered);
        let explanation = format!(
            "every member is in {}, but none sends what another waits for{}. Most likely they \
             passed different {}, or one of them skipped an earlier call of it.",
            self.operation_on(op),
            prefixed(": ", step.map(|it| self.unanswered_step(op, it))),
            arguments_of(op)
        );
        (explanation, SAME_CALL_FIX)
    }

    /// For a collective that waits for a member that may have been through it.
    pub(super) fn passed_by(&self, id: CollectiveId) -> Option<Advice> {
        let (op, absence) = (self.op(id), &self.diagnosis.absences[id]);
        let step = absence.unanswered?;
        let is_telling = step.is_send || op.name.is_none() || op.properties().has_varying_counts();
        let mut silent = absence.sent_no_data.clone();
        silent.insert(step.peer);
        let explanation = format!(
            "in {}, {}. {}. Either {} passed other {} than {} did, or skipped this call.",
            self.operation_on(op),
            self.unanswered_step(op, step),
            capitalized(&self.roster(&silent)),
            agree(&silent, "it", "they"),
            arguments_of(op),
            self.names.rank(step.rank),
        );
        is_telling.then_some((explanation, SAME_CALL_FIX))
    }

    /// `rank 0 expects 80 B from rank 2, which sends it nothing`
    fn unanswered_step(&self, op: &CollectiveOp, step: Unanswered) -> String {
        let (rank, peer) = (self.names.rank(step.rank), self.names.rank(step.peer));
        let is_direct = op.name.as_deref().is_some_and(|it| DIRECT.contains(&it));
        let amount = step.bytes.filter(|&it| it > 0 && is_direct);
        let amount = amount.map_or("data".into(), bytes);
        match step.is_send {
            true => format!("{rank} waits to send {amount} to {peer}, which has no receive for it"),
            false => format!("{rank} expects {amount} from {peer}, which sends it nothing"),
        }
    }
}

fn arguments_of(op: &CollectiveOp) -> &'static str {
    let call = op.properties();
    match (
        call.parameters.contains(&Parameter::Root),
        call.has_varying_counts(),
    ) {
        _ if op.name.is_none() => "counts or roots",
        (true, true) => "counts or roots",
        (true, false) => "roots or counts",
        (false, _) => "counts",
    }
}
