//! What each host has last told of its ranks, which is all that is left if its agent dies too.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;
use itertools::MinMaxResult::MinMax;
use snapshot::{Condition, Evidence, LastRecords, Missing, RankSet, RecordAge, Snapshot, Variants};

use super::first_to_go::{Death, Manner, first_to_go};
use super::movements::Movements;
use crate::context::timestamp;
use crate::remote::protocol::Answer;
use crate::sampling::keeper::{End, Fate, Stage};

/// How long hosts get for an answer that may need debug information read.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// The same for any other, and for all together when SIGKILL may be seconds away.
pub(super) const HASTE: Duration = Duration::from_millis(700);
const LEAST_PATIENCE: Duration = Duration::from_millis(150);

const PAUSE_PER_COST: u32 = 50;
const SHORTEST_BACKUP_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_BACKUP_PAUSE: Duration = Duration::from_secs(30);

/// For so many seconds, two clocks keep their distance well enough.
const CLOCKS_AGREE: f64 = 5.0;
/// A rank that ended less than so many seconds before our own SIGTERM got the same signal.
const SAME_SIGNAL: f64 = 1.0;
/// Within so many seconds, one launcher kills all its ranks.
const AT_ONCE: f64 = 0.1;

/// Why the last records are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// Ranks may have died.
    Death,
    /// A signal has ended the launcher, so the ranks of silent hosts have not finished.
    LauncherKilled,
    /// We got SIGTERM at this moment.
    Cancellation(Instant),
    /// The job runs, and we may be killed together with it at any time.
    Precaution,
}

impl Occasion {
    /// Each narrows down how the hosts' clocks stand to ours.
    pub(super) fn clock_readings(self) -> usize {
        match self {
            Self::Cancellation(_) | Self::Precaution => 0,
            Self::Death | Self::LauncherKilled => 8,
        }
    }
}

/// How many ranks have ended before their time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deaths {
    None,
    Some,
    /// Some have, and no rank is known to be left.
    All,
}

/// All times are in seconds since `start`.
pub(super) struct Records {
    start: Instant,
    hosts: BTreeMap<String, Host>,
    movements: Movements,
    /// The most ranks that a look has seen to be through `MPI_Init`.
    started_ranks: usize,
    next_backup: Instant,
    last_cost: Duration,
    /// When we got SIGTERM.
    signalled: Option<Instant>,
}

#[derive(Default)]
struct Host {
    fates: Vec<Fate>,
    launcher: Option<End>,
    /// When `fates` was asked for.
    asked: f64,
    /// It missed the latest round.
    is_silent: bool,
    /// The zero of its clock lies between these, as readings since `clock_read` show.
    zero: (f64, f64),
    clock_read: Option<f64>,
    /// With when it was asked for, and the ranks that had ended by then.
    records: Option<(Snapshot, f64, RankSet)>,
}

impl Records {
    pub fn new() -> Self {
        Self {
            start: Instant::now(),
            hosts: BTreeMap::new(),
            movements: Movements::default(),
            started_ranks: 0,
            next_backup: Instant::now(),
            last_cost: Duration::ZERO,
            signalled: None,
        }
    }

    fn time(&self, moment: Instant) -> f64 {
        (moment - self.start).as_secs_f64()
    }

    pub fn note_look(&mut self, snapshot: &Snapshot) {
        let looked = self.time(Instant::now());
        let started = snapshot.ranks.iter().filter(|it| it.is_past_init()).count();
        // No earlier backup has the calls of those that are new.
        if started > self.started_ranks {
            (self.started_ranks, self.next_backup) = (started, Instant::now());
        }
        self.movements.note_look(snapshot, looked);
    }

    fn uses_mpi(&self) -> bool {
        self.started_ranks > 0
    }

    pub fn is_backup_due(&self) -> bool {
        self.uses_mpi() && Instant::now() >= self.next_backup
    }

    pub fn note_backup(&mut self, cost: Duration) {
        // The first reading of a binary's lines is slow, and says nothing of the next.
        let usual = cost.min(std::mem::replace(&mut self.last_cost, cost));
        let pause = (usual * PAUSE_PER_COST).clamp(SHORTEST_BACKUP_PAUSE, LONGEST_BACKUP_PAUSE);
        self.next_backup = Instant::now() + pause;
    }

    pub fn hurry(&mut self, signalled: Instant) {
        self.signalled.get_or_insert(signalled);
    }

    /// How long to wait for the hosts' answers.
    pub fn at_most(&self, patience: Duration) -> Duration {
        let left = |it: Instant| HASTE.saturating_sub(it.elapsed()).max(LEAST_PATIENCE);
        self.signalled.map_or(patience, left)
    }

    pub fn begin_round(&mut self) {
        self.hosts.values_mut().for_each(|it| it.is_silent = true);
    }

    /// Takes in an answer that has just come.
    pub fn add(&mut self, host: String, answer: Answer, asked: Instant) {
        let Answer::Fates(fates, snapshot) = answer else {
            return;
        };
        let (asked, answered) = (self.time(asked), self.time(Instant::now()));
        let host = self.hosts.entry(host).or_default();
        let now = fates.now.as_secs_f64();
        let zero = (asked - now, answered - now);
        let narrowed = (host.zero.0.max(zero.0), host.zero.1.min(zero.1));
        match host.clock_read {
            Some(read) if asked - read < CLOCKS_AGREE && narrowed.0 <= narrowed.1 => {
                host.zero = narrowed;
            }
            _ => (host.zero, host.clock_read) = (zero, Some(asked)),
        }
        if let Some(snapshot) = snapshot {
            let ended = fates.ranks.iter().filter(|it| it.end.is_some());
            host.records = Some((*snapshot, asked, ended.map(|it| it.rank).collect()));
        }
        host.launcher = fates.launcher;
        (host.fates, host.asked, host.is_silent) = (fates.ranks, asked, false);
    }

    fn fates(&self) -> impl Iterator<Item = &Fate> {
        self.hosts.values().flat_map(|it| &it.fates)
    }

    /// Tells whether a rank has ended before its time. A launcher kills the rest of a job once a
    /// rank has failed, even one that was through with MPI, and those do not count.
    fn has_died(&self) -> impl Fn(&Fate) -> bool {
        let has_finalized = self.fates().any(|it| it.stage == Stage::Finalized);
        let is_exit = |end: End| matches!(end.condition, Condition::Exited { .. });
        let has_exited = self.fates().any(|it| it.end.is_some_and(is_exit));
        let is_recorded = self.fates().any(|it| it.stage == Stage::Running);
        let uses_mpi = self.uses_mpi();
        move |fate| match (fate.end, fate.stage) {
            (None, _) => false,
            (Some(_), Stage::Running) => true,
            (Some(end), Stage::Finalized) => end.condition.is_crash(),
            (Some(end), Stage::Finalizing) => end.condition.is_crash() || !has_finalized,
            (Some(end), Stage::Unrecorded) => match end.condition {
                Condition::Exited { status } => status != 0 && is_recorded && !has_finalized,
                Condition::Killed { .. } if end.condition.is_crash() => uses_mpi || is_recorded,
                Condition::Killed { .. } => (uses_mpi || is_recorded) && !has_exited,
                _ => false,
            },
        }
    }

    pub fn deaths(&self) -> Deaths {
        let is_left = |host: &Host| !host.is_silent && host.fates.iter().any(|it| it.end.is_none());
        match self.fates().any(self.has_died()) {
            false => Deaths::None,
            true if self.hosts.values().any(is_left) => Deaths::Some,
            true => Deaths::All,
        }
    }

    /// Whether a rank is not known to have ended, and was still to get through `MPI_Finalize`.
    fn is_at_work(&self, fate: &Fate) -> bool {
        match fate.stage {
            _ if fate.end.is_some() => false,
            Stage::Unrecorded => self.uses_mpi(),
            Stage::Running | Stage::Finalizing => true,
            Stage::Finalized => false,
        }
    }

    pub fn has_silent_host(&self) -> bool {
        self.hosts.values().any(|it| it.is_silent)
    }

    /// Such a rank lives until its launcher kills it.
    pub fn has_terminated_rank(&self) -> bool {
        self.fates().any(|it| it.was_terminated)
    }

    /// On the hosts that still answer.
    pub fn has_ranks_at_work(&self) -> bool {
        let hosts = self.hosts.values().filter(|it| !it.is_silent);
        hosts.flat_map(|it| &it.fates).any(|it| self.is_at_work(it))
    }

    pub fn snapshot(&self, occasion: Occasion) -> Option<Snapshot> {
        let is_cut_short =
            occasion != Occasion::Death && self.fates().any(|it| self.is_at_work(it));
        if self.deaths() == Deaths::None && !is_cut_short {
            return None;
        }
        let parts = self.hosts.values().flat_map(|it| &it.records);
        let mut snapshot = Snapshot::merge(parts.map(|it| it.0.clone()));
        snapshot.join_halves();
        snapshot.job.observation.evidence = Evidence::LastRecords;
        snapshot.context.sampled_at = timestamp(SystemTime::now());
        for gap in snapshot
            .gaps
            .iter_mut()
            .filter(|it| it.missing == Missing::NoProcess)
        {
            gap.missing = Missing::EndedUnseen;
        }
        let (mut deaths, ages) = self.apply_fates(&mut snapshot);
        let is_after_error = self.is_after_error(&deaths);
        deaths.retain(|it| !(is_after_error && it.manner == Manner::Killed));
        // A job that runs into an error was moving, even if it had paused for the latest look.
        let was_moving = is_after_error && !ages.iter().any(RecordAge::was_long_idle);
        let is_signalled = |death: &Death| match occasion {
            _ if matches!(death.manner, Manner::Unseen | Manner::Terminated) => true,
            Occasion::Cancellation(at) => death.latest > self.time(at) - SAME_SIGNAL,
            _ => self.follows_a_launcher(death),
        };
        let read = snapshot.ranks.iter().map(|it| it.rank).collect();
        let unread = RankSet::world(snapshot.job.size).difference(&read);
        let (first, lead) = match deaths.iter().all(is_signalled) {
            true => Default::default(),
            false => first_to_go(&deaths, &unread, snapshot.job.size),
        };
        let mut variants = Variants::default();
        for state in snapshot.ranks.iter_mut().filter(|_| first.is_empty()) {
            let moved = was_moving || self.movements.was_moving(state);
            variants.change(state, moved, |record, moved| record.progressed |= moved);
        }
        let after_error = was_moving
            && !matches!(occasion, Occasion::Cancellation(_))
            && has_no_other_reason_to_fail(&snapshot);
        snapshot.context.last_records = Some(LastRecords {
            first,
            lead_us: lead.map(|it| (it * 1e6) as u64),
            after_error,
            ages,
        });
        (!snapshot.ranks.is_empty()).then_some(snapshot)
    }

    /// After an error in MPI, Hydra kills all ranks at once, in a chance order, and exits with the
    /// error's code. After a rank was killed, its status has the bits of that signal instead.
    fn is_after_error(&self, deaths: &[Death]) -> bool {
        let mut launchers = self.hosts.values().filter_map(|it| it.launcher);
        let tells_of_error = launchers.any(|it| {
            matches!(it.condition, Condition::Exited { status }
                if status != 0 && status & libc::SIGKILL != libc::SIGKILL)
        });
        let killed = deaths.iter().filter(|it| it.manner == Manner::Killed);
        let moments = killed.map(|it| it.latest).minmax();
        tells_of_error && matches!(moments, MinMax(first, last) if last - first < AT_ONCE)
    }

    /// Whether a signal had killed a launcher before, which then took its ranks along.
    fn follows_a_launcher(&self, death: &Death) -> bool {
        self.hosts.values().enumerate().any(|(number, host)| {
            let is_killed = |it: &End| !matches!(it.condition, Condition::Exited { .. });
            let is_before = |end: End| match (death.order, end.order) {
                (Some((on, place)), Some(own)) if on == number => own < place,
                _ => host.zero.0 + end.earliest.as_secs_f64() < death.latest,
            };
            death.manner != Manner::Aborted
                && host.launcher.filter(is_killed).is_some_and(is_before)
        })
    }

    /// Gives each rank its condition.
    fn apply_fates(&self, snapshot: &mut Snapshot) -> (Vec<Death>, Vec<RecordAge>) {
        let (now, has_died) = (self.time(Instant::now()), self.has_died());
        let age = |time: f64| ((now - time).max(0.0) * 10.0).round() as u64 * 100;
        let (mut deaths, mut ages) = (Vec::new(), Vec::new());
        let mut variants = Variants::default();
        for (number, host) in self.hosts.values().enumerate() {
            let Some((_, read, were_final)) = &host.records else {
                continue;
            };
            for fate in &host.fates {
                let Some(place) = snapshot.place_of(fate.rank) else {
                    continue;
                };
                let state = &mut snapshot.ranks[place];
                let movement = self.movements.of(fate.rank);
                let (earliest, latest) = match fate.end {
                    Some(end) => (
                        host.zero.0 + end.earliest.as_secs_f64(),
                        host.zero.1 + end.latest.as_secs_f64(),
                    ),
                    None => (movement.map_or(host.asked, |it| it.looked), now),
                };
                let condition = match fate.end {
                    Some(end) => end.condition,
                    None if host.is_silent => Condition::OutOfReach,
                    None => Condition::Alive,
                };
                variants.change(state, condition, |record, &it| record.condition = it);
                if has_died(fate) || state.condition == Condition::OutOfReach {
                    deaths.push(Death {
                        rank: fate.rank,
                        manner: match fate.was_terminated {
                            true => Manner::Terminated,
                            false => Manner::of(state),
                        },
                        earliest,
                        latest,
                        order: fate.end.and_then(|it| Some((number, it.order?))),
                    });
                }
                let ended = fate.end.map(|_| earliest.midpoint(latest));
                let recorded = ended
                    .filter(|_| were_final.contains(fate.rank))
                    .unwrap_or(*read);
                state.progressed = movement.is_some_and(|it| it.moved > *read);
                let idle = movement.map_or(0.0, |it| it.looked.min(recorded) - it.moved);
                let key = (age(recorded), ended.map(age), idle.max(0.0) as u64 * 1000);
                ages.push((key, fate.rank));
            }
        }
        let ages = ages.into_iter().into_grouping_map().collect::<RankSet>();
        let ages = ages
            .into_iter()
            .map(|((record_ms, ended_ms, idle_ms), ranks)| RecordAge {
                ranks,
                record_ms,
                ended_ms,
                idle_ms,
            });
        (deaths, ages.sorted_by_key(|it| it.ranks.first()).collect())
    }
}

/// Open MPI's launcher kills all ranks and fails when it is told to end, too. So does Hydra after
/// an `MPI_Abort`, which only a ledger rules out.
fn has_no_other_reason_to_fail(snapshot: &Snapshot) -> bool {
    let mut library = snapshot.job.library.iter();
    library.any(|it| ["MPICH", "Intel MPI", "MVAPICH"].contains(&&*it.name))
        && snapshot.ranks.iter().all(|it| it.history().is_some())
}

#[cfg(test)]
mod tests {
    use testkit::large_jobs::{Hang, HungJob};

    use super::*;

    #[test]
    fn ranks_that_start_late_do_not_wait_for_the_next_backup() {
        let job = HungJob {
            hang: Hang::Ring,
            columns: 16,
            rows: 16,
            is_recorded: true,
        };
        let (early, all) = (job.node(0), Snapshot::merge([job.node(0), job.node(1)]));
        let mut records = Records::new();
        assert!(!records.is_backup_due());
        for (look, is_due) in [(&early, true), (&all, true), (&all, false), (&early, false)] {
            records.note_look(look);
            assert_eq!(records.is_backup_due(), is_due);
            records.note_backup(LONGEST_BACKUP_PAUSE);
        }
    }
}
