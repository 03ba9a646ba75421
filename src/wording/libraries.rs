//! Waits inside a library that is built on MPI, in terms of the user's calls.

use analyzers::{Cause, Group, LibraryCall, Misfit, OutOfStep, Place, Situation, user_path};
use itertools::Itertools;
use snapshot::{PastCollective, RankSet};

use super::grammar::{agree, prefixed};
use super::names::Names;
use super::sentences::Sentences;
use super::shapes::Advice;

const SAME_CALLS_FIX: &str = "Most calls that communicate are collective: every rank must make \
    them, in the same order, even with no data. Look at and before these lines for a branch, an \
    early return, an exception or a loop count that differs between ranks.";

impl Sentences<'_> {
    /// `in MPI_Allreduce within VecNorm_MPI`: what a group does beneath its call of a library.
    pub(super) fn beneath(&self, group: &Group) -> Option<String> {
        let (names, LibraryCall { within, .. }) = (self.names, group.library_call.as_ref()?);
        let call = match &group.situation {
            Situation::Mpi(call) => Some(format!("in {}", names.name(call))),
            _ => None,
        };
        let within = within.as_ref().and_then(|place| {
            let function = names.name(place.function.as_ref()?);
            Some(format!(
                "within {function}{}",
                prefixed(" at ", names.location(place))
            ))
        });
        call.into_iter()
            .chain(within)
            .reduce(|call, within| format!("{call} {within}"))
    }

    /// For a cause that would otherwise speak of calls which the user never wrote.
    pub(super) fn in_libraries(&self, cause: &Cause) -> Option<Advice> {
        let ids = match cause {
            &Cause::MissingFromCollective(id)
            | &Cause::Misfit(Misfit::Roots(id) | Misfit::Unread(id)) => vec![id],
            &Cause::DifferentCollectives(one, other) => vec![one, other],
            Cause::CommunicatorOrder(ids) | Cause::MissingPartners(ids) => ids.clone(),
            _ => return None,
        };
        let mut waiters = ids.iter().map(|&id| &self.op(id).present);
        let waiters = waiters.find(|ranks| self.opaque_group(ranks).is_some())?;
        Some(self.in_library(waiters))
    }

    fn opaque_group(&self, ranks: &RankSet) -> Option<&Group> {
        let group = self.group_of(ranks.first()?)?;
        group.library_call.as_ref()?.is_opaque.then_some(group)
    }

    pub(super) fn in_library(&self, waiters: &RankSet) -> Advice {
        let all = self.diagnosis.culprits.union(&self.diagnosis.victims);
        let roster = self.roster(&all);
        let is_leaving = |it: &&Group| it.path.last().is_some_and(Place::is_pythons_exit);
        let leaving = self.diagnosis.all_groups().iter().filter(is_leaving);
        let leaving: RankSet = leaving.flat_map(|it| it.ranks.iter()).collect();
        if !leaving.is_empty() && leaving != all {
            let left = self.names.subject(&leaving, "has", "have");
            let others = self.roster(&all.difference(&leaving));
            let fix = "Look for a traceback in the job's output, or else for a collective call that \
                       only some ranks make. A rank that gives up should call MPI_Abort.";
            return (format!("{left} left the script, while {others}."), fix);
        }
        let own = self.opaque_group(waiters);
        let name = |group: &Group| group.library_call.as_ref().map(|it| it.name.clone());
        let is_at_it =
            |group: &Group| own.is_some_and(|it| it.path == group.path && name(it) == name(group));
        let mut groups = self.diagnosis.all_groups().iter();
        if !groups.all(|it| is_at_it(it) || it.ranks.intersection(&all).is_empty()) {
            let explanation = format!("the ranks are in different calls: {roster}.");
            return (explanation, SAME_CALLS_FIX);
        }
        let explanation = format!(
            "{roster}, but at different points inside it. Either only some of them made an earlier \
             collective call, or they pass this one arguments that disagree."
        );
        let fix = "Look before this line for a call of the library that depends on the rank or on \
                   local data. Then compare the arguments.";
        (explanation, fix)
    }

    /// Whether ranks came to different collectives from one and the same call of a library.
    pub(super) fn diverged_inside(&self, sides: &[(RankSet, PastCollective)]) -> bool {
        let mut paths = sides.iter().map(|(_, call)| {
            let path = user_path(self.names.snapshot, call.site?, Some(&call.name));
            Some((
                path.places,
                path.library_call.filter(|it| it.is_opaque)?.name,
            ))
        });
        matches!(paths.all_equal_value(), Ok(Some(_)))
    }

    pub(super) fn out_of_step(&self, found: &OutOfStep) -> Advice {
        let names = self.names;
        let extra = found.made_extra.unwrap_or(0);
        let [(ranks, call), (others, other_call)] = [extra, 1 - extra].map(|it| &found.sides[it]);
        let [call, other_call] = self.told_apart([call, other_call]);
        let (who, whom) = (names.ranks(ranks), names.ranks(others));
        let place = format!(
            "collective {} on {}",
            found.sequence,
            names.communicator(Some(found.comm))
        );
        if found.made_extra.is_none() {
            let explanation = format!(
                "the ranks came to {place} from different lines, and MPI paired the calls all the \
                 same: {who} called {call}; {whom} called {other_call}."
            );
            let fix = "Unless those calls are meant for each other, look just before them for a \
                       branch or a loop count that differs between ranks, such as a test of a \
                       local value.";
            return (explanation, fix);
        }
        let explanation = format!(
            "{who} called {call}, which {whom} skipped. MPI paired it with {} {other_call}, as \
             {place}, and the ranks have been out of step since.",
            agree(others, "its", "their")
        );
        let fix = "Make that call on every rank, or on none. Look for a branch, an early return, an \
                   exception or a loop count that differs between ranks.";
        (explanation, fix)
    }

    /// `only rank 0 called VecNorm at solver.c:17`, for the summary.
    pub(super) fn first_misstep(&self) -> Option<String> {
        let Some(Cause::OutOfStep(found)) = self.diagnosis.causes.first() else {
            return None;
        };
        let [(few, call), (_, other)] = [&found.sides[0], &found.sides[1]];
        let ([call, other], few) = (self.told_apart([call, other]), self.names.ranks(few));
        Some(match found.made_extra? {
            0 => format!("only {few} called {call}"),
            _ => format!("{few} skipped {other}"),
        })
    }

    /// Two calls, with the callers that tell them apart if they are on one line.
    fn told_apart(&self, calls: [&PastCollective; 2]) -> [String; 2] {
        let names = self.names;
        let paths = calls.map(|call| {
            let path = call
                .site
                .map(|it| user_path(names.snapshot, it, Some(&call.name)));
            path.unwrap_or_default().places
        });
        let pairs = paths[0].iter().rev().zip(paths[1].iter().rev());
        let callers = pairs.into_iter().find_position(|(one, other)| one != other);
        let callers = callers
            .filter(|&(height, _)| height > 0)
            .map(|(_, (a, b))| [a, b]);
        [0, 1].map(|side| {
            let caller = callers.and_then(|it| names.landmark(it[side]));
            names.past_call(calls[side], None) + &prefixed(" via ", caller)
        })
    }
}

impl Names<'_> {
    /// `MPI_Bcast with root 0 at solver.c:12`, or `VecView at solver.c:20 (MPI_Bcast with root 0)`.
    pub(super) fn past_call(self, call: &PastCollective, detail: Option<String>) -> String {
        let in_mpi = self.name(&call.name) + &prefixed(" with ", detail);
        let at = prefixed(" at ", self.call_site(call.site));
        match self.library_call(call.site, &call.name) {
            Some(name) => format!("{name}{at} ({in_mpi})"),
            None => format!("{in_mpi}{at}"),
        }
    }

    /// The name of the user's call that led to a recorded MPI call, if it has another.
    pub(super) fn library_call(
        self,
        site: Option<snapshot::StackId>,
        call: &str,
    ) -> Option<String> {
        let path = user_path(self.snapshot, site?, Some(call));
        Some(self.name(&path.library_call?.name))
    }
}
