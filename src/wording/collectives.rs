//! Words for what goes wrong inside and around a collective.

use analyzers::{Gathering, Pending, Place};
use snapshot::{Message, Peer, RankSet};

use super::Narrator;
use super::causes::Advice;
use super::names::agree;

const FROM_ROOT: [&str; 3] = ["MPI_Bcast", "MPI_Scatter", "MPI_Scatterv"];

impl Narrator<'_> {
    /// For a collective that lacks the data of members that may have been through it.
    pub(super) fn shortfall(&self, gathering: &Gathering) -> Option<Advice> {
        let Gathering {
            present, debtors, ..
        } = gathering;
        debtors.first()?;
        let explanation = format!(
            "{} in {} and still {} data from {}, but {}. Either {} did not make this call, or \
             made it with a count or a root that differs from the others'.",
            self.terms.subject(present, "waits", "wait"),
            self.operation_on(gathering),
            agree(present, "needs", "need"),
            self.terms.ranks(debtors),
            self.roster(debtors),
            agree(debtors, "it", "they")
        );
        let fix = "Every member must make the same collective calls in the same order, with the \
                   same root and with counts that agree: a count of zero sends nothing. Look for \
                   a branch or a count that differs between ranks.";
        Some((explanation, fix))
    }

    /// For a receive whose source has sent it a collective's data instead.
    pub(super) fn receive_for_collective(&self, needs: &[Pending]) -> Option<Advice> {
        let need = needs.first()?;
        let (Peer::Rank(source), comm) = (need.envelope.peer, need.envelope.comm) else {
            return None;
        };
        let mpi = self.terms.snapshot.rank(need.rank)?.mpi.as_ref()?;
        let is_from_source = |message: &&Message| {
            let envelope = message.envelope;
            message.internal && (envelope.peer, envelope.comm) == (need.envelope.peer, comm)
        };
        let held = mpi.unexpected.iter().flatten().find(is_from_source)?;
        let mut gatherings = self.diagnosis.gatherings.iter();
        let call = match gatherings.find(|it| it.comm == comm && it.present.contains(source)) {
            Some(current) => FROM_ROOT
                .into_iter()
                .find(|&it| current.name.as_deref() == Some(it))?,
            // A call with little data has returned at once.
            None if held.envelope.bytes > Some(0) => "a collective such as MPI_Bcast",
            None => return None,
        };
        let explanation = format!(
            "the message {} was never sent. Rank {source} sent data with {call} instead, which \
             no receive can take, and is now {}.",
            self.terms.message(need),
            self.whereabouts(source)
        );
        let fix = "If that is the data that they want, the receivers must make the same collective \
                   call too, with the same root, in place of the receive. Otherwise find the send \
                   that was skipped.";
        Some((explanation, fix))
    }

    pub(super) fn at_the_disk(&self, gathering: &Gathering) -> Advice {
        let explanation = format!(
            "slow file I/O: {} for no message in {}, so presumably for the file system.",
            self.terms.subject(&gathering.at_the_disk, "waits", "wait"),
            self.collective(gathering)
        );
        let next = "Attach again in a while. If it is still there, check the file system.";
        (explanation, next)
    }

    pub(super) fn in_callback(&self, ranks: &RankSet, place: &Place) -> Advice {
        let function = place.function.as_deref().map(|name| self.terms.name(name));
        let location = self.terms.location(place).map(|at| format!(" at {at}"));
        let explanation = format!(
            "the program's own code holds the job up inside an MPI call: {}, which has called \
             back into {}{}.",
            self.roster(ranks),
            function.unwrap_or_else(|| "the program".into()),
            location.unwrap_or_default()
        );
        let next = "Attach again in a while. If it is still there, look at that reduction \
                    operator or callback for a loop that never ends or a call that blocks.";
        (explanation, next)
    }
}
