//! The thread that follows one job.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use analyzers::VerdictKind;
use collectors::discovery::FoundJob;
use collectors::sampling::InspectError;
use snapshot::RankSet;

use super::inspector::Probe;
use super::notices::{self, Notices, Picture};
use super::outcome::Trigger;
use super::schedule::{Glance, Vigil};
use super::visibility::Unseen;
use super::{Event, Settings, strict, text};
use crate::report::Report;

/// The pause between glances grows with their cost, as far as a prompt verdict allows.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_COST: u32 = 20;

/// A step that seems to have taken longer was probably suspended, along with the job.
const LONGEST_STEP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JobId(u64);

pub(super) enum Order {
    /// The job's set of ranks has changed.
    Follow(FoundJob),
    /// Always answered, by [`News::Diagnosed`] or [`News::NoDiagnosis`].
    Diagnose(Trigger),
}

pub(super) enum News {
    Diagnosed(Trigger, Box<Report>),
    NoDiagnosis,
    Unwatchable(String),
    Remark(String),
    /// A stall that is not to end the job, and whether it looks unlike any before.
    Idle(Box<Report>, bool),
    /// The job has moved since, with the words for it if the stall was printed.
    Recovered(Option<String>),
    /// These ranks are not in strict mode, as they should be.
    Unchecked(RankSet),
    /// The barriers that strict mode has added lack partners, so the job cannot work.
    Mismatched,
}

/// Who was in which MPI call, and on which line.
type Whereabouts = Vec<(RankSet, Option<String>, Option<u32>)>;

struct Watcher {
    id: JobId,
    probe: Probe,
    vigil: Vigil,
    stall: Option<Duration>,
    strict: bool,
    notices: Notices,
    /// Counts the progress of all jobs of the launcher, such as a parent and those it spawned.
    pulse: Arc<AtomicU64>,
    last_pulse: u64,
    /// The last time that the job seemed to have stalled, its progress could not be seen.
    was_unseen: bool,
    library_lines: bool,
    whereabouts: Option<Whereabouts>,
    was_refused: bool,
    events: Sender<Event>,
}

/// The thread ends when it has caught a hang, or when the sender is dropped.
pub(super) fn spawn(
    job: FoundJob,
    pulse: Arc<AtomicU64>,
    settings: &Settings,
    events: Sender<Event>,
) -> std::io::Result<(JobId, Sender<Order>)> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let id = JobId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
    let (stall, strict, library_lines) = (settings.stall, settings.strict, settings.view.full);
    let (hosts, expects_recorder) = (settings.hosts.clone(), settings.recorder.is_some());
    let (sender, orders) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let watcher = Watcher {
            id,
            probe: Probe::new(job, hosts, expects_recorder),
            vigil: vigil_for(stall),
            stall,
            strict,
            notices: Notices::default(),
            pulse,
            last_pulse: 0,
            was_unseen: false,
            library_lines,
            whereabouts: None,
            was_refused: false,
            events,
        };
        watcher.run(&orders);
    })?;
    Ok((id, sender))
}

fn vigil_for(stall: Option<Duration>) -> Vigil {
    Vigil::new(stall.unwrap_or(notices::PERIOD))
}

impl Watcher {
    fn run(mut self, orders: &Receiver<Order>) {
        let mut cost = Duration::ZERO;
        loop {
            let pause = (cost * PAUSE_PER_COST).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            match orders.recv_timeout(pause) {
                Ok(Order::Follow(job)) => {
                    self.probe.follow(job);
                    self.vigil = vigil_for(self.stall);
                }
                Ok(Order::Diagnose(trigger)) => self.diagnose(trigger),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) if self.probe.is_paused() => {
                    self.vigil = vigil_for(self.stall);
                }
                Err(RecvTimeoutError::Timeout) => {
                    let start = Instant::now();
                    let glance = self.probe.glance();
                    cost = start.elapsed().min(LONGEST_STEP);
                    let last_word = match glance {
                        Ok(glance) => self.take_in(glance, pause + cost),
                        Err(error) => {
                            self.note(&error);
                            self.pulse.fetch_add(1, Ordering::Relaxed);
                            None
                        }
                    };
                    if let Some(news) = last_word {
                        return self.tell(news);
                    }
                }
            }
        }
    }

    /// Gives news if it is the last of the job.
    fn take_in(&mut self, mut glance: Glance, passed: Duration) -> Option<News> {
        glance.moved |= self.relatives_moved(glance.moved);
        if glance.moved {
            self.note_movement();
        }
        self.report_lax_ranks();
        if self.vigil.observe(glance, passed) {
            return self.check();
        }
        if !self.vigil.has_stalled() {
            return None;
        }
        let Some(report) = self.probe.describe(self.vigil.idle()) else {
            return self.check();
        };
        if !report.diagnosis.moving.is_empty() {
            self.note_movement();
            self.vigil.note_movement();
            return None;
        }
        if self.is_unseen(&report) {
            return None;
        }
        if self.stall.is_some() {
            return self.check();
        }
        let picture = Picture::of(&report);
        if self.notices.is_news(picture) && !notices::suffices(&report) {
            return self.check_as(Some(picture));
        }
        self.give_notice(picture, report);
        None
    }

    /// Ending a job ends its launcher's other jobs too, so they stall together or not at all.
    fn relatives_moved(&mut self, moved: bool) -> bool {
        let own = u64::from(moved || !self.probe.is_in_full_sight);
        let before = self.pulse.fetch_add(own, Ordering::Relaxed);
        std::mem::replace(&mut self.last_pulse, before + own) != before && self.has_relatives()
    }

    fn has_relatives(&self) -> bool {
        Arc::strong_count(&self.pulse) > 1
    }

    fn check(&mut self) -> Option<News> {
        self.check_as(None)
    }

    /// Inspects the job. `picture` is what the ledgers showed of a stall, if that is the occasion.
    fn check_as(&mut self, picture: Option<Picture>) -> Option<News> {
        let start = Instant::now();
        let report = match self.probe.examine(self.library_lines) {
            Ok(report) => report,
            Err(error) => {
                self.note(&error);
                // What can't be seen is never taken for a stall.
                self.vigil.inspected(true, Duration::ZERO);
                return None;
            }
        };
        self.was_refused = false;
        self.report_lax_ranks();
        let is_stuck = report.verdict.kind != VerdictKind::Progressing;
        if self.strict && is_stuck && strict::is_mismatched(&report.snapshot) {
            return Some(News::Mismatched);
        }
        if report.verdict.kind == VerdictKind::Deadlock {
            return Some(News::Diagnosed(Trigger::Deadlock, report.into()));
        }
        // Without counters, this is the only sign of what happened between two inspections.
        let now = whereabouts(&report);
        let went_on = self.whereabouts.as_ref().is_some_and(|then| *then != now);
        self.whereabouts = Some(now);
        let moved = went_on || !report.diagnosis.moving.is_empty();
        if moved {
            self.report_recovery();
        }
        let moved = self.relatives_moved(moved) || moved || self.probe.is_paused();
        self.vigil
            .inspected(moved, start.elapsed().min(LONGEST_STEP));
        if !self.vigil.has_stalled() || self.is_unseen(&report) {
            return None;
        }
        if self.stall.is_some() {
            return Some(News::Diagnosed(Trigger::Stall, report.into()));
        }
        let picture = picture.unwrap_or_else(|| Picture::of(&report));
        self.give_notice(picture, report);
        None
    }

    /// Whether a job that seems to have stalled may have been at work unseen. It then gets more time.
    fn is_unseen(&mut self, report: &Report) -> bool {
        let why = self.probe.unseen(&report.snapshot, self.has_relatives());
        match why {
            // Many programs load MPI with some other library, such as HDF5, and are no job at all.
            Some(Unseen::NoMpi) if report.snapshot.job.launcher.is_none() => {}
            Some(Unseen::OtherHosts) => self.tell(News::Unwatchable(
                "some of its hosts cannot be reached, so --stall does not apply".into(),
            )),
            Some(why) => self.tell(News::Remark(text::unseen(why, self.stall.is_some()))),
            None => {}
        }
        // A job that has come into sight may have done so just now.
        let is_unseen = std::mem::replace(&mut self.was_unseen, why.is_some()) || why.is_some();
        if is_unseen {
            self.vigil.excuse();
        }
        is_unseen
    }

    fn give_notice(&mut self, picture: Picture, report: Report) {
        self.vigil.excuse();
        match (self.notices.take_in(picture), picture) {
            (Some(true), Picture::NoRankWaits) => {
                self.tell(News::Remark(text::no_rank_waits(self.vigil.idle())));
            }
            (None, _) | (_, Picture::NoRankWaits) => {}
            (Some(is_new), _) => self.tell(News::Idle(report.into(), is_new)),
        }
    }

    fn note_movement(&mut self) {
        // What an inspection saw before then says nothing of the wait that follows.
        (self.whereabouts, self.was_unseen) = (None, false);
        self.report_recovery();
    }

    fn report_recovery(&mut self) {
        if let Some(was_printed) = self.notices.end() {
            self.tell(News::Recovered(was_printed.then(|| text::RECOVERED.into())));
        }
    }

    fn report_lax_ranks(&mut self) {
        let ranks = std::mem::take(&mut self.probe.lax_ranks);
        if self.strict && !ranks.is_empty() {
            self.tell(News::Unchecked(ranks));
        }
    }

    fn diagnose(&mut self, trigger: Trigger) {
        match self.probe.examine(self.library_lines) {
            Ok(report) => {
                let is_proved = report.verdict.kind == VerdictKind::Deadlock;
                let trigger = match trigger {
                    Trigger::Timeout if is_proved => Trigger::Deadlock,
                    _ => trigger,
                };
                self.tell(News::Diagnosed(trigger, report.into()));
            }
            Err(error) => {
                self.was_refused = true;
                self.note(&error);
                self.tell(News::NoDiagnosis);
            }
        }
    }

    /// A process can refuse us for a moment as it starts or exits, so one refusal is not news.
    fn note(&mut self, error: &InspectError) {
        if !matches!(error, InspectError::Ended) && std::mem::replace(&mut self.was_refused, true) {
            self.tell(News::Unwatchable(error.to_string()));
        }
    }

    fn tell(&self, news: News) {
        let _ = self.events.send(Event::News(self.id, news));
    }
}

fn whereabouts(report: &Report) -> Whereabouts {
    let in_mpi = report.groups.iter().filter(|group| group.call.is_some());
    in_mpi
        .map(|group| (group.ranks.clone(), group.call.clone(), group.line))
        .collect()
}
