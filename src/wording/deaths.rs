//! A job whose ranks have died, in words: who went first, how each ended, and how old that is.

use analyzers::{Cause, Group, Situation};
use itertools::Itertools;
use snapshot::{Condition, LastRecords, RankSet, RankState, RecordAge};

use super::grammar::{agree, prefixed, signal_name};
use super::sentences::Sentences;
use super::shapes::{Advice, List};

/// How many ways to end a sentence or a group goes through.
const FATES: usize = 3;

impl Sentences<'_> {
    fn last_records(&self) -> Option<&LastRecords> {
        self.names.snapshot.context.last_records.as_ref()
    }

    pub(super) fn is_of_last_records(&self) -> bool {
        self.last_records().is_some()
    }

    /// Whether the job moved between the moments of its records, which then do not fit together.
    pub(super) fn are_records_apart(&self) -> bool {
        self.is_of_last_records() && !self.diagnosis.moving.is_empty()
    }

    /// `None` unless the story is that a rank went first, or that a call failed.
    pub(super) fn death_summary(&self) -> Option<String> {
        let all = RankSet::world(self.names.snapshot.job.size);
        if let [Cause::ErrorInMpi] = self.diagnosis.causes[..] {
            return Some(self.fates(&all)? + ".");
        }
        let first = self.diagnosis.went_first()?;
        let rest = all.difference(first);
        let rest = prefixed(
            " ",
            self.fates(&rest).map(|it| format!("After that, {it}.")),
        );
        Some(format!("{}.{rest}", self.first_deaths(first)))
    }

    /// A sentence on how the ranks ended, to follow one on what they had recorded.
    pub(super) fn ends_summary(&self) -> String {
        let all = RankSet::world(self.names.snapshot.job.size);
        let has_ended = |it: &RankState| it.condition != Condition::Alive;
        let is_told = self.is_of_last_records() && self.names.snapshot.ranks.iter().any(has_ended);
        let fates = is_told.then(|| self.fates(&all)).flatten();
        prefixed(" Then ", fates.map(|it| it + "."))
    }

    /// `rank 2 was killed by SIGSEGV after MPI_Send at ring.c:12`
    fn first_deaths(&self, first: &RankSet) -> String {
        let fates = self.fates(first);
        let fates = fates.unwrap_or_else(|| self.names.ranks(first) + " ended");
        let group = first.first().and_then(|rank| self.group_of(rank));
        let Some(group) = group.filter(|it| first.is_subset(&it.ranks)) else {
            return fates;
        };
        let site = group.path.last();
        let state = first.first().and_then(|it| self.names.snapshot.rank(it));
        match (&group.situation, self.last_call(group)) {
            _ if let Some(abort) = state.and_then(|it| it.recorded_abort()) => {
                fates + &prefixed(" at ", self.names.call_site(abort.site))
            }
            (Situation::Mpi(call), _) if call == "MPI_Abort" => self.at(fates, site),
            (Situation::Mpi(_), _) => format!("{fates} {}", self.group_doing(group)),
            (_, Some(call)) => self.at(format!("{fates}, some time after {call}"), site),
            (_, None) => fates,
        }
    }

    /// `ranks 0-1 were killed by SIGTERM, and rank 3 still runs`. `None` if none of them was read.
    fn fates(&self, ranks: &RankSet) -> Option<String> {
        let states = self.names.snapshot.ranks.iter();
        let states = states.filter(|it| ranks.contains(it.rank));
        let fates = states.map(|it| ((it.condition, it.has_aborted()), it.rank));
        let fates = fates.into_grouping_map().collect::<RankSet>();
        let fates = fates.into_iter().sorted_by_key(|it| it.1.first());
        let clauses = fates.map(|((condition, is_abort), ranks)| {
            let verb = match is_abort {
                true => "called MPI_Abort".to_owned(),
                false => fate(condition, &ranks),
            };
            format!("{} {verb}", self.names.ranks(&ranks))
        });
        let List { shown, omitted } = List::new(clauses, FATES, "");
        let others = omitted.map(|_| "others ended otherwise".to_owned());
        Some(shown.into_iter().chain(others).join(", and ")).filter(|it| !it.is_empty())
    }

    pub(super) fn went_first(&self, first: &RankSet) -> Advice {
        let (named, snapshot) = (self.names.ranks(first), self.names.snapshot);
        let states = || snapshot.ranks.iter().filter(|it| first.contains(it.rank));
        let is_own_doing = states().all(|it| it.ended_by_own_doing());
        let lead = self.last_records().and_then(|it| it.lead_us);
        let unread = first.difference(&states().map(|it| it.rank).collect());
        let explanation = match lead {
            _ if !unread.is_empty() => {
                let unread = self.names.ranks(&unread);
                format!("one of {named} went first. Nothing tells when or whether {unread} ended.")
            }
            _ if first.len() > 1 && !is_own_doing => {
                format!("one of {named} went first. They ended too close together to tell which.")
            }
            None => format!("{named} ended before the job was done."),
            Some(lead) if self.last_records().is_some_and(LastRecords::has_clear_lead) => {
                let lead = seconds(lead / 1000);
                format!("{named} went first, {lead} before any other.")
            }
            Some(_) if is_own_doing => {
                format!(
                    "{named} ended by {} own doing, and the others followed.",
                    agree(first, "its", "their")
                )
            }
            Some(_) => format!(
                "{named} went first, though only by a moment. The rest may have been killed for \
                 that reason, but all may also have been killed at once, as some launchers do \
                 after an error in MPI."
            ),
        };
        (
            explanation,
            states().next().map_or(LOOK_AT_OUTPUT, next_step),
        )
    }

    /// The call that a group which is outside MPI had made last.
    pub fn last_call(&self, group: &Group) -> Option<String> {
        self.last_records()
            .filter(|_| group.situation == Situation::Unknown)?;
        let thread = self
            .names
            .snapshot
            .rank(group.ranks.first()?)?
            .threads
            .first()?;
        let call = thread.also_seen.first()?.call.as_ref()?;
        Some(
            self.names
                .name(group.library_call.as_ref().map_or(call, |it| &it.name)),
        )
    }

    /// How a group's ranks ended, and how old their records are.
    pub(super) fn ages(&self, group: &Group) -> Vec<String> {
        let (names, mut lines) = (self.names, Vec::new());
        for age in self.last_records().iter().flat_map(|it| &it.ages) {
            let ranks = age.ranks.intersection(&group.ranks);
            let states = ranks.iter().filter_map(|rank| names.snapshot.rank(rank));
            let fates = states.map(|it| ((it.condition, it.mpi.is_some()), it.rank));
            let fates = fates.into_grouping_map().collect::<RankSet>().into_iter();
            for ((condition, is_recorded), ranks) in fates.sorted_by_key(|it| it.1.first()) {
                let subject = (ranks != group.ranks).then(|| names.ranks(&ranks) + " ");
                let (subject, fate) = (subject.unwrap_or_default(), fate(condition, &ranks));
                lines.push(format!("{subject}{fate}{}", times(age, is_recorded)));
            }
        }
        List::new(lines.into_iter(), names.limit(FATES), "line")
            .into_lines()
            .collect()
    }
}

pub(super) fn error_in_mpi() -> Advice {
    (
        "an MPI call failed. The ranks were killed at once and the launcher exited with an error, \
         which is how MPICH ends such a job."
            .into(),
        "Look in the job's output for MPI's message, which names the rank and the call.",
    )
}

const LOOK_AT_OUTPUT: &str = "Look in the job's output and the system log for the reason.";

fn next_step(state: &RankState) -> &'static str {
    match state.condition {
        _ if state.has_aborted() => "Look in the job's output for the reason that it gave.",
        Condition::Exited { .. } if state.is_in_mpi() => {
            "MPI ends a rank after an error in a call. Look in the job's output for its message."
        }
        Condition::Exited { .. } => {
            "It exited without MPI_Finalize. Look in the job's output for the reason."
        }
        crash if crash.is_crash() => {
            "Look in the job's output for a message or a backtrace. For the very line, run it again after `ulimit -c unlimited`, and give the core file to `mpiwhy show`."
        }
        Condition::Killed {
            signal: libc::SIGKILL,
        } => {
            "Unless the job's output tells why, suspect a lack of memory: look for the out-of-memory killer in `dmesg` on its host, or in the scheduler's account of the job."
        }
        Condition::Killed { .. } => "Look for what sent the signal: a user, a script or a limit.",
        Condition::OutOfReach => "See whether its host has failed.",
        _ => LOOK_AT_OUTPUT,
    }
}

/// To follow the name of `ranks`.
fn fate(condition: Condition, ranks: &RankSet) -> String {
    let were = agree(ranks, "was", "were");
    match condition {
        Condition::Alive | Condition::Stopped => format!("{were} still running"),
        Condition::Exited { status } => format!("exited with status {status}"),
        Condition::Killed { signal } => format!("{were} killed by {}", signal_name(signal)),
        Condition::Gone => "ended".to_owned(),
        Condition::OutOfReach => "could no longer be reached".to_owned(),
    }
}

fn times(age: &RecordAge, is_recorded: bool) -> String {
    let ended = age.ended_ms.map(|ended| match ended {
        0 => "just before this report".to_owned(),
        _ => format!("{} before this report", seconds(ended)),
    });
    let record = is_recorded.then(|| match age.ended_ms {
        Some(ended) if ended == age.record_ms => "the record is of that moment".to_owned(),
        None if age.record_ms == 0 => "the record is as new as this report".to_owned(),
        _ => format!("the record is {} old", seconds(age.record_ms)),
    });
    let is_idle = is_recorded && age.was_long_idle();
    let idle = is_idle.then(|| format!("after {} s without progress", age.idle_ms / 1000));
    prefixed(", ", ended) + &prefixed("; ", record) + &prefixed(", ", idle)
}

fn seconds(millis: u64) -> String {
    format!("{:.1} s", millis as f64 / 1e3)
}
