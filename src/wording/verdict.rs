//! The verdict in a sentence.

use analyzers::{Cause, Group, Situation, Standing, VerdictKind};
use itertools::Itertools;
use snapshot::{Circumstance, Evidence, RankSet};

use super::grammar::{agree, capitalized, prefixed};
use super::sentences::Sentences;
use super::shapes::Paragraph;

impl Sentences<'_> {
    /// `Deadlock`, and the summary.
    pub fn verdict(&self) -> Paragraph {
        Paragraph::new(capitalized(self.word()), self.summary())
    }

    /// The verdict's name, unless a rank has died, after which "stalled" would mislead.
    pub fn word(&self) -> &'static str {
        match self.has_died() {
            true => "died",
            false => self.diagnosis.kind.word(),
        }
    }

    /// The verdict whose colour and level fit. A job that has died is never shown as healthy.
    pub fn gravity(&self) -> VerdictKind {
        match self.diagnosis.kind {
            VerdictKind::Progressing if self.has_died() => VerdictKind::Stalled,
            kind => kind,
        }
    }

    fn has_died(&self) -> bool {
        let is_death = |it: &Cause| matches!(it, Cause::WentFirst(_) | Cause::ErrorInMpi);
        self.diagnosis.causes.first().is_some_and(is_death) || self.crash_summary().is_some()
    }

    /// Says so if the report was narrowed to some ranks.
    pub fn narrowing(&self) -> Option<String> {
        let only = self.names.subject(self.shown?, "is", "are");
        Some(format!("Only {only} shown."))
    }

    /// One sentence that follows the verdict's name.
    pub fn summary(&self) -> String {
        if let [Cause::Launch { in_init, awaited }] = &self.diagnosis.causes[..] {
            return self.launch_summary(in_init, awaited);
        }
        if let Some(summary) = self.death_summary() {
            return summary;
        }
        let summary = match self.diagnosis.kind {
            VerdictKind::Deadlock => self.deadlock() + &self.left_test_summary(),
            VerdictKind::Stalled => self.stall() + &self.left_test_summary(),
            VerdictKind::Progressing => self.progress(),
        };
        summary + &self.ends_summary()
    }

    fn deadlock(&self) -> String {
        let (culprits, victims) = (&self.diagnosis.culprits, &self.diagnosis.victims);
        let (named, misstep) = (self.listed(culprits), self.first_misstep());
        let mut text = match (culprits.first(), culprits.len(), victims.len()) {
            _ if let Some(misstep) = &misstep => {
                format!(
                    "{misstep}, and now {} are stuck",
                    self.listed(&culprits.union(victims))
                )
            }
            (Some(rank), 1, _) => format!("{named} is stuck {}", self.whereabouts(rank)),
            _ if self.culprits_form_the_cycle() => format!("{named} wait for each other"),
            _ => format!("{named} are stuck"),
        };
        if culprits.len() > 1 && misstep.is_none() {
            text += &prefixed(" ", self.library_call_of(culprits));
        }
        if !victims.is_empty() && misstep.is_none() {
            let wait = agree(victims, "waits", "wait");
            let them = agree(culprits, "it", "them");
            text += &format!(", and {} more {wait} for {them}", victims.len());
            let elsewhere = self
                .library_call_of(victims)
                .filter(|it| !text.contains(it));
            text += &prefixed(" ", elsewhere);
        }
        let free = self.diagnosis.moving.difference(&culprits.union(victims));
        if !free.is_empty() {
            text += &format!("; {}", self.names.subject(&free, "still runs", "still run"));
        }
        text + "."
    }

    /// Where `ranks` are, if that is one place and a library hides MPI from the user.
    fn library_call_of(&self, ranks: &RankSet) -> Option<String> {
        let groups = || self.diagnosis.all_groups().iter();
        groups().find(|it| it.library_call.is_some())?;
        let firsts = groups().filter_map(|it| it.ranks.intersection(ranks).first());
        firsts.map(|it| self.whereabouts(it)).all_equal_value().ok()
    }

    /// The absentees from one collective wait for its members, not for each other.
    fn culprits_form_the_cycle(&self) -> bool {
        self.diagnosis.causes.iter().all(|cause| match cause {
            _ if self.diagnosis.victims.is_empty() => true,
            Cause::MissingFromCollective(_)
            | Cause::DifferentCollectives(..)
            | Cause::Diverged(_)
            | Cause::OutOfStep(_)
            | Cause::InLibrary(_)
            | Cause::LeftTest(_)
            | Cause::Misfit(_)
            | Cause::AlreadyInFinalize(_) => false,
            Cause::MissingPartners(ids) => {
                (ids.iter()).all(|&id| self.op(id).present.is_subset(&self.diagnosis.culprits))
            }
            _ => true,
        })
    }

    fn stall(&self) -> String {
        let (culprits, victims) = (&self.diagnosis.culprits, &self.diagnosis.victims);
        let caveat = caveat(self.names.snapshot.job.observation.evidence);
        if let Some(&Cause::OnlyStacks(contrast)) = self.diagnosis.causes.last() {
            return format!("{}. {caveat}", self.contrast_summary(contrast));
        }
        if self.is_in_torch() {
            return format!("{}. {caveat}", self.torch_stall());
        }
        if let Some(summary) = self.crash_summary() {
            return summary;
        }
        if let Some(misstep) = self.first_misstep() {
            return format!("{misstep}, and the ranks have been out of step since. {caveat}");
        }
        let Some(first) = culprits.first() else {
            return match &self.diagnosis.causes[..] {
                causes if causes.iter().any(|it| matches!(it, Cause::Unreadable(_))) => {
                    let wait = self.names.subject(victims, "waits", "wait");
                    format!(
                        "{wait}, and too little could be read to tell who is to blame. {caveat}"
                    )
                }
                _ => format!("no rank is waiting in MPI. {caveat}"),
            };
        };
        let (named, are) = (self.listed(culprits), agree(culprits, "is", "are"));
        let causes = &self.diagnosis.causes;
        let state = match &causes[..] {
            _ if let Some(state) = self.polling_state() => state,
            _ if causes.iter().any(|c| matches!(c, Cause::UnprovedCycle(_))) => {
                let look = agree(culprits, "looks", "look");
                format!("{look} deadlocked, but that is not proved")
            }
            [Cause::UnfinishedCollective(id)]
                if !self.diagnosis.collectives()[*id].at_the_disk.is_empty() =>
            {
                format!("{are} {}", self.whereabouts(first))
            }
            [Cause::UnfinishedCollective(_) | Cause::UnfinishedTransfer { .. }] => {
                format!("{are} in calls that match but do not complete")
            }
            [Cause::Detour(_, Circumstance::Crash { .. })] => {
                format!("{} crashed, but not ended", agree(culprits, "has", "have"))
            }
            [Cause::Misfit(misfit), ..] => self.misfit_summary(misfit),
            [Cause::Diverged(_) | Cause::OutOfStep(_), ..] => {
                "diverged in a collective, and the job has not got past it".into()
            }
            [Cause::Unseen(_)] if let Some(hosts) = self.unreachable_hosts() => {
                format!("could not be reached on {hosts}")
            }
            [Cause::Unseen(_)] => "could not be read".into(),
            [Cause::OutsideMpi(_)] if let Some(state) = self.partly_outside(culprits) => state,
            _ if culprits.len() == 1 => format!("is {}", self.whereabouts(first)),
            [Cause::UnansweredMeeting(_)] => "wait in MPI and get no answer".into(),
            [Cause::OneSidedNeighbours(..)] => "disagree on whether they are neighbours".into(),
            [Cause::OutsideMpi(_)] => "are outside MPI".into(),
            [Cause::Polling(_)] => "poll and get no answer".into(),
            [Cause::Ended(_)] => "have ended".into(),
            [Cause::Stopped(_)] => "are stopped by a signal".into(),
            [Cause::Unreadable(ranks)] if ranks == culprits => {
                "are in MPI calls that could not be read".into()
            }
            [Cause::Unreadable(_)] => "are in other calls than the rest".into(),
            _ => "are where the waits end".into(),
        };
        let is_outside = |group: &Group| {
            let is_in_mpi = matches!(group.situation, Situation::Mpi(_));
            group.standing == Standing::Victim && !is_in_mpi && group.holder.is_none()
        };
        let place = if self.diagnosis.all_groups().iter().any(is_outside) {
            "as a result"
        } else {
            "in MPI"
        };
        let waiting = match victims.len() {
            0 => String::new(),
            1 => format!(", and 1 more waits {place}"),
            many => format!(", and {many} more wait {place}"),
        };
        format!("{named} {state}{waiting}. {caveat}")
    }

    fn progress(&self) -> String {
        let moving = &self.diagnosis.moving;
        let ranks = self.names.snapshot.ranks.iter().map(|state| state.rank);
        let still: RankSet = ranks.filter(|&rank| !moving.contains(rank)).collect();
        if still.is_empty() {
            return format!("{} moved while we watched.", self.names.ranks(moving));
        }
        let (moving, still) = (self.names.ranks(moving), self.names.ranks(&still));
        format!("{moving} moved while we watched; {still} did not.") + &self.blocked_throughout()
    }

    /// As [`Names::ranks`], but with `and` between two.
    fn listed(&self, ranks: &RankSet) -> String {
        match ranks.iter().collect_tuple() {
            Some((first, second)) if self.names.snapshot.job.world_of(second) == 0 => {
                format!("ranks {first} and {second}")
            }
            _ => self.names.ranks(ranks),
        }
    }
}

/// Why a stall is no more than that.
fn caveat(evidence: Evidence) -> &'static str {
    match evidence {
        Evidence::Live => "Nothing moved while we watched, but the job may only be slow.",
        Evidence::Cores => {
            "Cores are not of one moment and show no movement, so the job may only have been slow."
        }
        Evidence::Backtraces => {
            "Backtraces show no movement and no messages, so the job may only have been slow."
        }
        Evidence::LastRecords => "This is what the ranks had last recorded.",
    }
}
