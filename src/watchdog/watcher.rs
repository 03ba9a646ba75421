//! The thread that follows one job.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use analyzers::VerdictKind;
use collectors::discovery::FoundJob;
use collectors::inspect::InspectError;
use snapshot::{RankSet, RankState, Snapshot};

use super::outcome::Trigger;
use super::probe::Probe;
use super::vigil::Vigil;
use super::{Event, Settings};
use crate::report::Report;

/// The pause between glances grows with their cost, as far as a prompt verdict allows.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_COST: u32 = 20;

/// A step that seems to have taken longer was probably suspended, along with the job.
const LONGEST_STEP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

/// Who was in which MPI call, and on which line.
type Whereabouts = Vec<(RankSet, Option<String>, Option<u32>)>;

struct Watcher {
    id: JobId,
    probe: Probe,
    vigil: Vigil,
    stall: Duration,
    library_lines: bool,
    whereabouts: Option<Whereabouts>,
    was_refused: bool,
    events: Sender<Event>,
}

/// The thread ends when it has caught a hang, or when the sender is dropped.
pub(super) fn spawn(
    job: FoundJob,
    settings: &Settings,
    events: Sender<Event>,
) -> std::io::Result<(JobId, Sender<Order>)> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let id = JobId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
    let (stall, library_lines) = (settings.stall, settings.view.full);
    let (hosts, expects_recorder) = (settings.hosts.clone(), settings.recorder.is_some());
    let (sender, orders) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let watcher = Watcher {
            id,
            probe: Probe::new(job, hosts, expects_recorder),
            vigil: Vigil::new(stall),
            stall,
            library_lines,
            whereabouts: None,
            was_refused: false,
            events,
        };
        watcher.run(&orders);
    })?;
    Ok((id, sender))
}

impl Watcher {
    fn run(mut self, orders: &Receiver<Order>) {
        let mut cost = Duration::ZERO;
        loop {
            let pause = (cost * PAUSE_PER_COST).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            match orders.recv_timeout(pause) {
                Ok(Order::Follow(job)) => {
                    self.probe.follow(job);
                    self.vigil = Vigil::new(self.stall);
                }
                Ok(Order::Diagnose(trigger)) => self.diagnose(trigger),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) if self.probe.is_paused() => {
                    self.vigil = Vigil::new(self.stall);
                }
                Err(RecvTimeoutError::Timeout) => {
                    let start = Instant::now();
                    let glance = self.probe.glance();
                    cost = start.elapsed().min(LONGEST_STEP);
                    let glance = glance.map_err(|error| self.note(&error));
                    let is_due = glance.is_ok_and(|it| self.vigil.observe(it, pause + cost));
                    if let Some((trigger, report)) = is_due.then(|| self.check()).flatten() {
                        return self.tell(News::Diagnosed(trigger, report.into()));
                    }
                }
            }
        }
    }

    /// Inspects the job, and gives the diagnosis if it has hung.
    fn check(&mut self) -> Option<(Trigger, Report)> {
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
        if report.verdict.kind == VerdictKind::Deadlock {
            return Some((Trigger::Deadlock, report));
        }
        // Without counters, this is the only sign of what happened between two inspections.
        let now = whereabouts(&report);
        let went_on = self.whereabouts.as_ref().is_some_and(|then| *then != now);
        self.whereabouts = Some(now);
        let is_partly_unseen = self.probe.has_ranks_beyond_reach(&report.snapshot);
        if is_partly_unseen {
            self.tell(News::Unwatchable(
                "some of its hosts cannot be reached, so --stall does not apply".into(),
            ));
        }
        let moved = went_on
            || is_partly_unseen
            || !report.diagnosis.moving.is_empty()
            || self.probe.is_paused();
        let cost = start.elapsed().min(LONGEST_STEP);
        self.vigil
            .inspected(moved || only_links_mpi(&report.snapshot), cost);
        self.vigil.has_stalled().then_some((Trigger::Stall, report))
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

/// Many programs load MPI with some other library, such as HDF5, and never start it. And `srun`
/// launches all kinds of programs.
fn only_links_mpi(snapshot: &Snapshot) -> bool {
    let uses_mpi = |rank: &RankState| rank.is_in_init() || rank.is_past_init();
    let launcher = snapshot.job.launcher.as_ref();
    launcher.is_none_or(|it| it.name == "srun") && !snapshot.ranks.iter().any(uses_mpi)
}

fn whereabouts(report: &Report) -> Whereabouts {
    let in_mpi = report.groups.iter().filter(|group| group.call.is_some());
    in_mpi
        .map(|group| (group.ranks.clone(), group.call.clone(), group.line))
        .collect()
}
