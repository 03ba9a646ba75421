//! The last calls that a recorder saw ranks make.

use analyzers::VerdictKind;
use itertools::Itertools;
use snapshot::shared::PastCall;
use snapshot::{Peer, RankState};

use super::grammar::{count, prefixed};
use super::names::Names;
use super::sentences::Sentences;
use super::shapes::{List, Section};
use super::traffic;

/// How many culprits' last calls are shown, and how many of each.
const RANKS: usize = 2;
const CALLS: usize = 4;

impl Sentences<'_> {
    /// Of the first culprits or, in full, of every rank; or of those that the report is narrowed to.
    pub fn last_calls(&self) -> impl Iterator<Item = Section> {
        let (names, diagnosis) = (self.names, self.diagnosis);
        let is_telling = names.full || diagnosis.kind != VerdictKind::Progressing;
        let is_wanted = move |state: &&RankState| match self.shown {
            Some(ranks) => is_telling && ranks.contains(state.rank),
            None => names.full || diagnosis.culprits.contains(state.rank),
        };
        let recorded = names
            .snapshot
            .ranks
            .iter()
            .filter(|it| it.history().is_some());
        let states = recorded.filter(is_wanted);
        let sections = states.map(move |state| Section {
            heading: format!("Last calls of {}", names.rank(state.rank)),
            lines: List {
                shown: names.last_calls(state, names.limit(CALLS), names.full),
                omitted: None,
            },
        });
        (sections.filter(|it| !it.lines.shown.is_empty())).take(names.limit(RANKS))
    }
}

impl Names<'_> {
    /// `MPI_Send (rank 3, tag 7) at ring.c:12, 5 times`, for each of the last runs of equal calls.
    pub fn last_calls(self, state: &RankState, most: usize, with_comm: bool) -> Vec<String> {
        let history = state.mpi.iter().flat_map(|mpi| &mpi.history);
        let describe = |call: &PastCall| {
            let at = prefixed(" at ", self.call_site(call.site));
            if let Some(name) = self
                .library_call(call.site, &call.name)
                .filter(|_| !self.full)
            {
                return (name + &at, false);
            }
            let peer = call.peer.map(|it| it.of(state.rank));
            let peer = peer.filter(|&peer| peer != Peer::Unknown);
            let details = [peer.map(|it| self.peer(it)), call.tag.map(traffic::tag)];
            let details = details.into_iter().flatten().join(", ");
            let comm = call.comm.filter(|_| with_comm);
            let text = format!(
                "{}{}{}{at}",
                self.name(&call.name),
                prefixed(" ", (!details.is_empty()).then(|| format!("({details})"))),
                prefixed(" on ", comm.map(|_| self.communicator(comm))),
            );
            (text, true)
        };
        // The user never wrote a library's nonblocking calls, which have no path to them.
        let is_librarys = |call: &PastCall| {
            call.site
                .is_some_and(|it| self.snapshot.frames_of(it).all(|frame| frame.library))
        };
        let calls = history.flat_map(|it| &it.calls);
        let calls = calls.filter(|it| self.full || !is_librarys(it));
        let runs = calls.map(describe).dedup_with_count();
        // One call of a library may make many of MPI.
        let describe = |(times, (text, is_mpi)): &(usize, (String, bool))| {
            text.clone() + &prefixed(", ", (*is_mpi && *times > 1).then(|| count(*times, "time")))
        };
        let runs = runs.collect_vec();
        let latest = &runs[runs.len().saturating_sub(most)..];
        latest.iter().map(describe).collect()
    }
}
