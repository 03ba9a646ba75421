//! Words for what only a recorder knows: past calls, divergences, window epochs and strict mode.

use std::io::{self, Write};

use analyzers::{Disagreement, Divergence, Gathering, VerdictKind, WindowWait};
use itertools::Itertools;
use snapshot::{EpochKind, PastCall, PastCollective, Peer, Rank, RankSet};

use super::causes::Advice;
use super::names::{agree, bytes, count};
use super::{Narrator, traffic};
use crate::render::page::{self, FAINT};

const SIDES: usize = 3;
/// How many culprits' last calls are shown, and how many of each.
const HISTORIES: usize = 2;
const CALLS: usize = 4;

impl Narrator<'_> {
    pub(super) fn diverged(&self, divergence: &Divergence) -> Advice {
        let (what, fix) = match divergence.disagreement {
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
                Disagreement::Root => call.root.map(|root| format!("root {root}")),
                Disagreement::Operation => call.operation.as_deref().map(|it| self.terms.name(it)),
                Disagreement::Size => call.bytes.map(bytes),
            };
            format!(
                "{} called {}{}{}",
                self.terms.ranks(ranks),
                self.terms.name(&call.name),
                prefixed(" with ", detail),
                prefixed(" at ", self.terms.call_site(call.site))
            )
        };
        let sides = &divergence.sides;
        let more = (sides.len() > SIDES).then(|| count(sides.len() - SIDES, "more variant"));
        let explanation = format!(
            "the ranks diverged {} collective {} on {}, where they {what}: {}{}.",
            if divergence.began_earlier {
                "before"
            } else {
                "at"
            },
            divergence.sequence,
            self.terms.communicator(Some(divergence.comm)),
            sides.iter().take(SIDES).map(side).join("; "),
            prefixed("; and ", more)
        );
        (explanation, fix)
    }

    /// `2 collectives behind`, for the absent members.
    pub(super) fn lag(&self, gathering: &Gathering) -> Option<String> {
        let (lag, absent) = (gathering.lag?, &gathering.absent);
        let most = count(lag.most as usize, "collective");
        let least = (lag.least < lag.most).then(|| format!("{} to ", lag.least));
        let they_are = agree(absent, "it is", "they are");
        Some(format!(
            "{they_are} {}{most} behind",
            least.unwrap_or_default()
        ))
    }

    /// What a call on a window waits for, to follow "waits".
    pub(super) fn window_wait(&self, wait: &WindowWait) -> String {
        let (terms, awaited) = (self.terms, &wait.awaited);
        let window = terms.communicator(Some(wait.window));
        let lock = match wait.kind {
            EpochKind::Lock { target, exclusive } => {
                let mode = if exclusive {
                    "an exclusive"
                } else {
                    "a shared"
                };
                format!("{mode} lock on rank {target}'s part of {window}")
            }
            EpochKind::LockAll => format!("a shared lock on all of {window}"),
            EpochKind::Access(_) if awaited.is_empty() => {
                return format!("on {window}; every target has called MPI_Win_post");
            }
            EpochKind::Access(_) => {
                return format!(
                    "for {} to call MPI_Win_post on {window}",
                    terms.ranks(awaited)
                );
            }
            EpochKind::Exposure(_) if awaited.is_empty() => {
                return format!("on {window}; every origin has called MPI_Win_complete");
            }
            EpochKind::Exposure(_) => {
                let ranks = terms.ranks(awaited);
                return format!("for {ranks} to call MPI_Win_complete on {window}");
            }
        };
        match awaited.is_empty() {
            true => format!("with or for {lock}; no other rank is seen to hold one that conflicts"),
            false => format!(
                "for {lock}; {} it{}",
                terms.subject(awaited, "has locked", "have locked"),
                prefixed(" at ", terms.call_site(wait.taken_at))
            ),
        }
    }

    pub(super) fn held_window(&self, rank: Rank, wait: &WindowWait) -> Advice {
        let fix = match wait.kind {
            EpochKind::Lock { .. } | EpochKind::LockAll => {
                "Call MPI_Win_unlock before any call that waits for other ranks, and take several \
                 locks in one agreed order."
            }
            EpochKind::Access(_) | EpochKind::Exposure(_) => {
                "Call MPI_Win_post before MPI_Win_start, and MPI_Win_complete before MPI_Win_wait. \
                 Each origin must be in its target's group, and each target in its origin's."
            }
        };
        let (wanted, others) = (self.window_wait(wait), self.roster(&wait.awaited));
        (format!("rank {rank} waits {wanted}, and {others}."), fix)
    }

    pub(super) fn exposed_by_strict(&self, rank: Rank, call: &str, is_send: bool) -> Advice {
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
            "--strict exposed this, by making rank {rank}'s {} wait until {until}. The job may \
             pass without it, but is still wrong: MPI allows that wait, and it can happen {when}.",
            self.terms.name(call)
        );
        (explanation, fix)
    }

    /// The last calls of the first culprits or, in full, of every rank; or of the `chosen` ranks.
    pub(crate) fn last_calls(
        &self,
        chosen: Option<&RankSet>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (terms, diagnosis) = (self.terms, self.diagnosis);
        if diagnosis.kind == VerdictKind::Progressing && !terms.full {
            return Ok(());
        }
        let states = terms.snapshot.ranks.iter();
        let histories = states
            .filter(|state| match chosen {
                Some(ranks) => ranks.contains(state.rank),
                None => terms.full || diagnosis.culprits.contains(state.rank),
            })
            .filter_map(|state| Some((state.rank, &state.mpi.as_ref()?.history.as_ref()?.calls)))
            .filter(|(_, calls)| !calls.is_empty());
        let shown = if terms.full { usize::MAX } else { HISTORIES };
        for (index, (rank, calls)) in histories.take(shown).enumerate() {
            if index == 0 || terms.full {
                writeln!(out)?;
            }
            let runs = calls.iter().dedup_with_count().collect_vec();
            let label = format!("Last calls of rank {rank}");
            if terms.full {
                writeln!(out, "{FAINT}{label}:{FAINT:#}")?;
                for &(times, call) in &runs {
                    let on = call.comm.map(|comm| terms.communicator(Some(comm)));
                    writeln!(out, "    {}", self.past_call(times, call, on))?;
                }
            } else {
                let latest = runs[runs.len().saturating_sub(CALLS)..].iter();
                let mut latest = latest.map(|&(times, call)| self.past_call(times, call, None));
                page::paragraph(out, FAINT, &label, &latest.join(" → "))?;
            }
        }
        Ok(())
    }

    /// `MPI_Send (rank 3, tag 7) at ring.c:12, 5 times`
    pub(crate) fn past_call(&self, times: usize, call: &PastCall, on: Option<String>) -> String {
        let peer = call.peer.filter(|&peer| peer != Peer::Unknown);
        let details = [peer.map(traffic::peer), call.tag.map(traffic::tag)];
        let details = details.into_iter().flatten().join(", ");
        format!(
            "{}{}{}{}{}",
            self.terms.name(&call.name),
            prefixed(" ", (!details.is_empty()).then(|| format!("({details})"))),
            prefixed(" on ", on),
            prefixed(" at ", self.terms.call_site(call.site)),
            prefixed(", ", (times > 1).then(|| count(times, "time")))
        )
    }
}

fn prefixed(prefix: &str, text: Option<String>) -> String {
    text.map(|text| format!("{prefix}{text}"))
        .unwrap_or_default()
}
