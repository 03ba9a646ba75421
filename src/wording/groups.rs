//! The verdict and the groups of ranks in words.

use analyzers::{
    Cause, Diagnosis, Direction, Gathering, GatheringId, Group, Place, Situation, Standing,
    Traffic, VerdictKind,
};
use itertools::Itertools;
use snapshot::{Circumstance, Condition, Rank, RankSet, Snapshot};

use super::circumstances::signal_name;
use super::names::{Terms, agree, count};
use super::traffic::amount;

/// How many collectives a group lists, and how many needs or other operations.
const GATHERINGS: usize = 4;
const TRAFFIC: usize = 6;

pub struct Narrator<'a> {
    pub(crate) terms: Terms<'a>,
    pub(crate) diagnosis: &'a Diagnosis,
}

impl<'a> Narrator<'a> {
    pub fn new(snapshot: &'a Snapshot, diagnosis: &'a Diagnosis, full: bool) -> Self {
        let terms = Terms { snapshot, full };
        Self { terms, diagnosis }
    }

    /// One sentence that follows the verdict's name.
    pub fn summary(&self) -> String {
        if let [Cause::Launch { in_init, awaited }] = &self.diagnosis.causes[..] {
            return self.launch_summary(in_init, awaited);
        }
        match self.diagnosis.kind {
            VerdictKind::Deadlock => self.deadlock(),
            VerdictKind::Stalled => self.stall(),
            VerdictKind::Progressing => self.progress(),
        }
    }

    fn deadlock(&self) -> String {
        let Diagnosis {
            culprits,
            victims,
            moving,
            ..
        } = self.diagnosis;
        let named = self.listed(culprits);
        let mut text = match (culprits.first(), culprits.len(), victims.len()) {
            (Some(rank), 1, _) => format!("{named} is stuck {}", self.whereabouts(rank)),
            _ if self.culprits_form_the_cycle() => format!("{named} wait for each other"),
            _ => format!("{named} are stuck"),
        };
        if !victims.is_empty() {
            let (wait, them) = (
                agree(victims, "waits", "wait"),
                agree(culprits, "it", "them"),
            );
            text += &format!(", and {} more {wait} for {them}", victims.len());
        }
        let free = moving.difference(&culprits.union(victims));
        if !free.is_empty() {
            text += &format!("; {}", self.terms.subject(&free, "still runs", "still run"));
        }
        text + "."
    }

    /// The absentees from one collective wait for its members, not for each other.
    fn culprits_form_the_cycle(&self) -> bool {
        self.diagnosis.causes.iter().all(|cause| match cause {
            _ if self.diagnosis.victims.is_empty() => true,
            Cause::MissingFromCollective(_)
            | Cause::DifferentCollectives(..)
            | Cause::Diverged(_)
            | Cause::AlreadyInFinalize(_) => false,
            _ => true,
        })
    }

    fn stall(&self) -> String {
        let Diagnosis {
            culprits, victims, ..
        } = self.diagnosis;
        let caveat = "Nothing moved while we watched, but the job may only be slow.";
        let Some(first) = culprits.first() else {
            return format!("no rank is waiting in MPI. {caveat}");
        };
        let (named, are) = (self.listed(culprits), agree(culprits, "is", "are"));
        let causes = &self.diagnosis.causes;
        let state = match &causes[..] {
            _ if causes.iter().any(|c| matches!(c, Cause::UnprovedCycle(_))) => {
                format!(
                    "{} deadlocked, but that is not proved",
                    agree(culprits, "looks", "look")
                )
            }
            [Cause::UnfinishedCollective(id)]
                if !self.diagnosis.gatherings[*id].at_the_disk.is_empty() =>
            {
                format!("{are} {}", self.whereabouts(first))
            }
            [Cause::UnfinishedCollective(_) | Cause::UnfinishedTransfer { .. }] => {
                format!("{are} in calls that match but do not complete")
            }
            [Cause::Detour(_, Circumstance::Crash { .. })] => {
                format!("{} crashed, but not ended", agree(culprits, "has", "have"))
            }
            [Cause::Diverged(_), ..] => {
                "diverged in a collective, and the job has not got past it".into()
            }
            [Cause::Unseen(_)] if let Some(hosts) = self.unreachable_hosts() => {
                format!("could not be reached on {hosts}")
            }
            [Cause::Unseen(_)] => "could not be read".into(),
            _ if culprits.len() == 1 => format!("is {}", self.whereabouts(first)),
            [Cause::OutsideMpi(_)] => "are outside MPI".into(),
            [Cause::Polling(_)] => "poll and get no answer".into(),
            [Cause::Ended(_)] => "have ended".into(),
            [Cause::Stopped(_)] => "are stopped by a signal".into(),
            [Cause::Unreadable(_)] => "are in MPI calls that could not be read".into(),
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
        let ranks = self.terms.snapshot.ranks.iter().map(|state| state.rank);
        let still: RankSet = ranks.filter(|&rank| !moving.contains(rank)).collect();
        if still.is_empty() {
            return format!("{} moved while we watched.", self.terms.ranks(moving));
        }
        let (moving, still) = (self.terms.ranks(moving), self.terms.ranks(&still));
        format!("{moving} moved while we watched; {still} did not.")
    }

    /// As [`Terms::ranks`], but with `and` between two.
    fn listed(&self, ranks: &RankSet) -> String {
        match ranks.iter().collect_tuple() {
            Some((first, second)) => format!("ranks {first} and {second}"),
            None => self.terms.ranks(ranks),
        }
    }

    /// What a rank is doing, to follow "is": `in MPI_Barrier at solver.c:12`.
    pub(super) fn whereabouts(&self, rank: Rank) -> String {
        match self.group_of(rank) {
            Some(group) => self.doing(&group.situation, group.condition, group.path.last()),
            None => "outside this job".into(),
        }
    }

    /// The rank's thread that says most: not one that only waits for another.
    pub(super) fn group_of(&self, rank: Rank) -> Option<&Group> {
        let groups = self.diagnosis.all_groups().iter();
        let own = groups.filter(|group| group.ranks.contains(rank));
        own.min_by_key(|group| group.holder.is_some())
    }

    pub(super) fn doing(
        &self,
        situation: &Situation,
        condition: Condition,
        site: Option<&Place>,
    ) -> String {
        let doing = match (situation, condition) {
            (Situation::Mpi(call), Condition::Alive) => format!("in {}", self.terms.name(call)),
            _ => self.situation(situation, condition),
        };
        let preposition = if site.is_some_and(|site| site.line.is_some()) {
            "at"
        } else {
            "in"
        };
        match site.and_then(|site| self.terms.landmark(site)) {
            Some(landmark) => format!("{doing} {preposition} {landmark}"),
            None => doing,
        }
    }

    /// The call's name, or a word or two for what the group does instead.
    pub(crate) fn activity(&self, group: &Group) -> String {
        self.situation(&group.situation, group.condition)
    }

    fn situation(&self, situation: &Situation, condition: Condition) -> String {
        match (situation, condition) {
            (Situation::Mpi(call), Condition::Stopped) => {
                format!("stopped in {}", self.terms.name(call))
            }
            (_, Condition::Stopped) => "stopped".into(),
            (_, Condition::Exited { status }) => format!("gone (exited with status {status})"),
            (_, Condition::Killed { signal }) => {
                format!("gone (killed by {})", signal_name(signal))
            }
            (Situation::Mpi(call), _) => self.terms.name(call),
            (Situation::Computing, _) => "computing".into(),
            (Situation::System(wait), _) => self.system_wait(wait),
            (Situation::Unknown, _) => "in an unknown state".into(),
            (Situation::Unseen, _) => "not read".into(),
        }
    }

    /// What a group waits for, a line each. A line that starts with spaces adds to the one before.
    pub fn details(&self, group: &Group) -> Vec<String> {
        // Ranks that move were caught between two messages, which says nothing.
        if group.moving && !self.terms.full {
            return Vec::new();
        }
        let mut lines = Vec::from_iter(self.system_detail(group));
        lines.extend(self.circumstances(group));
        self.list(&mut lines, &group.gatherings, GATHERINGS, |(id, ranks)| {
            vec![self.attendance(group, *id, ranks)]
        });
        self.list(&mut lines, &group.windows, GATHERINGS, |(wait, ranks)| {
            let subject = match *ranks == group.ranks {
                true => agree(ranks, "waits", "wait").into(),
                false => self.terms.subject(ranks, "waits", "wait"),
            };
            vec![format!("{subject} {}", self.window_wait(wait))]
        });
        if group.needs_only_one {
            lines.push(match &group.situation {
                Situation::Mpi(call) if call == "MPI_Waitall" => {
                    "still waits for one or more of these:".into()
                }
                _ => "waits for any one of these:".into(),
            });
        }
        self.list(&mut lines, &group.needs, TRAFFIC, |need| {
            self.operation(group, need)
        });
        if group.needs_unread {
            lines.push("needs the end of a request that could not be read".into());
        }
        // Between two tests, the posted requests are all that shows what the loop is after.
        let is_poll = |it: &Circumstance| matches!(it, Circumstance::Polling { .. });
        let polls = group.needs.is_empty() && group.circumstances.iter().any(is_poll);
        if group.standing == Standing::Culprit || polls || self.terms.full {
            let others = group.others.iter().filter(|o| !is_cited(group, o));
            self.list(&mut lines, &others.collect_vec(), TRAFFIC / 2, |other| {
                self.operation(group, other)
            });
        }
        lines
    }

    fn list<T>(
        &self,
        lines: &mut Vec<String>,
        items: &[T],
        limit: usize,
        describe: impl Fn(&T) -> Vec<String>,
    ) {
        let shown = if self.terms.full { items.len() } else { limit };
        lines.extend(items.iter().take(shown).flat_map(describe));
        if items.len() > shown {
            lines.push(format!("… and {}", count(items.len() - shown, "more line")));
        }
    }

    fn operation(&self, group: &Group, traffic: &Traffic) -> Vec<String> {
        let subject = |singular, plural| match traffic.ranks.len() {
            _ if traffic.ranks != group.ranks => {
                self.terms.subject(&traffic.ranks, singular, plural)
            }
            ranks if ranks > 1 && traffic.count == ranks => format!("each {singular}"),
            _ => agree(&traffic.ranks, singular, plural).into(),
        };
        let example = &traffic.example;
        let messages = amount(traffic, "a message", "messages");
        let (subject, object) = match (example.direction, example.awaited) {
            (Direction::Unreceived, _) => {
                let unreceived = amount(traffic, "an unreceived message", "unreceived messages");
                (subject("holds", "hold"), unreceived)
            }
            (Direction::Send, true) => (subject("waits to send", "wait to send"), messages),
            (_, true) => (subject("needs", "need"), messages),
            (Direction::Send, false) => {
                let sends = amount(traffic, "a send", "sends");
                (subject("has", "have"), format!("also posted {sends}"))
            }
            (_, false) => {
                let receives = amount(traffic, "a receive", "receives");
                (subject("has", "have"), format!("also posted {receives}"))
            }
        };
        let line = format!("{subject} {object} {}", self.terms.traffic(traffic));
        match self.terms.remark(traffic) {
            Some(remark) if example.near_miss.is_some() => vec![line, format!("  {remark}")],
            Some(remark) => vec![format!("{line}: {remark}")],
            None => vec![line],
        }
    }

    fn attendance(&self, group: &Group, id: GatheringId, ranks: &RankSet) -> String {
        let (terms, gathering) = (self.terms, &self.diagnosis.gatherings[id]);
        let mut opening = Vec::new();
        if *ranks != group.ranks {
            opening.push(terms.ranks(ranks));
        }
        if gathering.nonblocking {
            opening.push(format!("in {}", self.collective(gathering)));
        }
        if let Some(sequence) = gathering.sequence {
            opening.push(format!("at collective {sequence}"));
        }
        if gathering.comm.is_some() {
            opening.push(format!("on {}", terms.communicator(gathering.comm)));
        }
        if gathering.inferred {
            opening.push("(inferred)".into());
        }
        let mut clauses = vec![opening.join(" ")];
        clauses.extend(gathering.roots.iter().take(GATHERINGS).map(|(root, by)| {
            match gathering.roots.len() {
                1 => format!("the root is rank {root}"),
                _ => format!("{} root {root}", terms.subject(by, "names", "name")),
            }
        }));
        clauses.extend(self.roll_call(gathering));
        clauses
            .iter()
            .filter(|clause| !clause.is_empty())
            .join("; ")
    }

    fn roll_call(&self, gathering: &Gathering) -> Vec<String> {
        let Gathering { absent, ahead, .. } = gathering;
        let mut clauses = Vec::new();
        if !absent.is_empty() {
            clauses.push(match gathering.absent_may_be_ahead {
                true => self.terms.subject(absent, "is not in it", "are not in it"),
                false => self
                    .terms
                    .subject(absent, "has not joined", "have not joined"),
            });
        }
        clauses.extend(self.lag(gathering));
        if !ahead.is_empty() {
            clauses.push(self.terms.subject(ahead, "is ahead", "are ahead"));
        }
        if clauses.is_empty() {
            clauses.push("every member has joined".into());
        }
        clauses
    }

    pub(crate) fn collective(&self, gathering: &Gathering) -> String {
        let name = gathering.name.as_deref();
        name.map_or("a nonblocking collective".into(), |name| {
            self.terms.name(name)
        })
    }
}

/// Whether an unreceived message already stands in the group's lines, as a near miss.
fn is_cited(group: &Group, other: &Traffic) -> bool {
    group.needs.iter().any(|need| {
        need.example.near_miss.is_some_and(|miss| {
            let example = &other.example;
            let same = (miss.rank, miss.envelope) == (example.rank, example.envelope);
            same && other.count <= need.count
        })
    })
}
