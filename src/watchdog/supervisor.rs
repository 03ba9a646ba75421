//! Sees one try of the command through to its end.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use collectors::session::Occasion;
use nix::sys::signal::Signal;
use snapshot::Watchdog;

use super::child::Child;
use super::jobs::WatchedJobs;
use super::messages::{Event, JobId, Message};
use super::reporter::Reporter;
use super::settings::Settings;
use super::signals::{self, Received};
use super::{inspector, kill, strict, text};
use crate::report::Report;
use crate::report::run::{DiagnosedJob, Ending, Trigger, whole_millis};
use crate::status;

const SCAN_PAUSE: Duration = Duration::from_millis(400);
/// Strict mode looks more often while jobs come and go, for a short one that lacks the recorder.
const SHORTEST_SCAN_PAUSE: Duration = Duration::from_millis(5);
/// So does the start of any run, for a job that dies young.
const EARLY_SCAN_PAUSE: Duration = Duration::from_millis(50);
const SCAN_PAUSE_PER_COST: u32 = 4;
const JOB_START: Duration = Duration::from_secs(2);
/// How long a time limit or a cancellation waits for its diagnoses.
const DIAGNOSIS_DEADLINE: Duration = Duration::from_secs(20);
/// For so long after a SIGTERM, a second one makes Open MPI's launcher exit without cleaning up.
const CLEANUP_DEADLINE: Duration = Duration::from_secs(5);
/// How long a command that has succeeded waits for the news of how its last jobs ended.
const SUCCESS_DEADLINE: Duration = Duration::from_millis(300);
/// How soon after Ctrl-Z the command must pause for us to pause with it.
const SUSPENSION_DEADLINE: Duration = Duration::from_secs(3);

pub(super) struct Supervisor<'a> {
    settings: &'a Settings,
    reporter: &'a mut Reporter,
    child: Child,
    jobs: WatchedJobs,
    start: Instant,
    killers: Vec<JoinHandle<()>>,
    /// The jobs whose diagnosis was asked for and has not come.
    awaited: Vec<JobId>,
    /// The jobs that a cancellation found dying.
    dying: Vec<JobId>,
    suspension_asked: Option<Instant>,
    cancellation: Cancellation,
    has_kept_a_job: bool,
    /// Everything will be ended at once, so that a script can't go on to its next job.
    is_out_of_time: bool,
    /// The user has signalled the command, as by Ctrl-C, and needs no account of its death.
    is_ended_by_hand: bool,
    newest_job: Option<(JobId, Instant)>,
    result: TryResult,
}

#[derive(Clone, Copy)]
enum Cancellation {
    None,
    /// The signal is held back until the jobs have been diagnosed.
    Held(Received),
    Forwarded,
}

#[derive(Default)]
pub(super) struct TryResult {
    /// `None` if the command was left running.
    pub status: Option<ExitStatus>,
    /// The user wants no further try.
    pub was_interrupted: bool,
    pub scans: strict::Scans,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        settings: &'a Settings,
        reporter: &'a mut Reporter,
        child: Child,
        events: Sender<Event>,
    ) -> Self {
        Self {
            settings,
            reporter,
            child,
            jobs: WatchedJobs::new(events),
            start: Instant::now(),
            killers: Vec::new(),
            awaited: Vec::new(),
            dying: Vec::new(),
            suspension_asked: None,
            cancellation: Cancellation::None,
            has_kept_a_job: false,
            is_out_of_time: false,
            is_ended_by_hand: false,
            newest_job: None,
            result: TryResult::default(),
        }
    }

    pub fn run(mut self, events: &Receiver<Event>) -> TryResult {
        let limit = self.settings.timeout.unwrap_or(Duration::MAX);
        let mut next_scan = self.start + self.scan_pause(Duration::ZERO);
        while self.child.status.is_none() && !self.has_kept_a_job {
            let Some(time_left) = limit.checked_sub(self.start.elapsed()) else {
                self.is_out_of_time = true;
                self.diagnose_all(Trigger::Timeout, events);
                return self.finish(Ending::TimedOut);
            };
            let until_scan = next_scan.saturating_duration_since(Instant::now());
            self.handle_next(events, until_scan.min(time_left));
            if let Cancellation::Held(received) = self.cancellation {
                self.diagnose_all(Trigger::Cancellation, events);
                self.reporter.tell_untold();
                self.reporter.drop_precautions();
                self.reporter.save();
                self.await_cleanup(events);
                self.child.forward(received);
                self.cancellation = Cancellation::Forwarded;
            }
            if Instant::now() >= next_scan {
                let start = Instant::now();
                self.scan();
                next_scan = Instant::now() + self.scan_pause(start.elapsed());
            }
        }
        // The Ctrl-C that ended the command may be right behind the news of its end.
        while let Ok(event) = events.try_recv() {
            match event {
                Event::Signal(received) => self.on_signal(received),
                Event::Message(id, message) if !self.has_kept_a_job => self.on_message(id, message),
                Event::Message(..) => {}
            }
        }
        if let Some(status) = self.child.status {
            self.conclude(status, events);
        }
        let ending = match (self.child.status, self.cancellation) {
            (None, _) => Ending::Running,
            (Some(ended), Cancellation::None) => match ended.signal() {
                Some(signal) => Ending::Killed(signal),
                None => Ending::Exited(status::as_in_a_shell(ended)),
            },
            (Some(ended), _) => Ending::Cancelled(status::as_in_a_shell(ended)),
        };
        self.finish(ending)
    }

    /// A scheduler signals the launchers together with us, and they must not get it twice.
    fn await_cleanup(&mut self, events: &Receiver<Event>) {
        let is_for_all = self.child.has_had_sigterm();
        let ending = (self.jobs.iter()).filter(|(id, _)| is_for_all || self.dying.contains(id));
        let launchers: Vec<_> = ending.filter_map(|(_, job)| job.launcher_pid()).collect();
        let start = Instant::now();
        while kill::is_any_alive(&launchers) && start.elapsed() < CLEANUP_DEADLINE {
            self.handle_next(events, kill::POLL);
        }
    }

    /// Learns how the command's last jobs have ended.
    fn conclude(&mut self, status: ExitStatus, events: &Receiver<Event>) {
        if self.is_ended_by_hand {
            return;
        }
        let start = Instant::now();
        self.jobs.conclude_all(self.occasion());
        let deadline = match status.success() {
            true => SUCCESS_DEADLINE,
            false => DIAGNOSIS_DEADLINE,
        };
        while let Some(left) = deadline.checked_sub(start.elapsed())
            && !self.jobs.are_concluded()
            && !self.is_ended_by_hand
        {
            self.handle_next(events, left);
        }
    }

    fn handle_next(&mut self, events: &Receiver<Event>, timeout: Duration) {
        match events.recv_timeout(timeout) {
            Ok(Event::Signal(received)) => self.on_signal(received),
            Ok(Event::Message(id, message)) => self.on_message(id, message),
            Err(_) => {}
        }
        self.child.reap();
        // We pause only if the command does, so that the shell sees what it would without us.
        let is_recent = |asked: Instant| asked.elapsed() < SUSPENSION_DEADLINE;
        if self.suspension_asked.is_some_and(is_recent) && self.child.is_paused() {
            self.suspension_asked = None;
            inspector::between_inspections(|| {
                if self.child.is_paused() {
                    signals::suspend_ourselves();
                }
            });
        }
    }

    fn on_signal(&mut self, received: Received) {
        use Signal::*;
        self.result.was_interrupted |=
            matches!(received.signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM);
        self.is_ended_by_hand |= matches!(received.signal, SIGHUP | SIGINT | SIGQUIT);
        match (received.signal, self.cancellation) {
            (SIGCHLD, _) | (SIGTERM, Cancellation::Held(_)) => {}
            (SIGTERM, Cancellation::None) => self.cancellation = Cancellation::Held(received),
            (SIGTSTP, _) => {
                self.suspension_asked = Some(Instant::now());
                self.child.forward(received);
            }
            _ => self.child.forward(received),
        }
    }

    fn on_message(&mut self, id: JobId, message: Message) {
        if !self.jobs.is_watching(id) {
            return;
        }
        let (trigger, report) = match message {
            Message::Unwatchable(reason) => return self.reporter.cannot_watch(reason),
            Message::Remark(words) => return self.reporter.remark(words),
            Message::Idle(report, is_new) => {
                let finding = self.finding(Trigger::Idle, *report);
                return self.reporter.record_stall(id, finding, is_new);
            }
            Message::Recovered { was_printed } => {
                return self.reporter.record_recovery(id, was_printed);
            }
            Message::Unchecked(ranks) => return self.reporter.note_unchecked(&ranks),
            Message::Mismatched => {
                text::note(text::MISMATCHED);
                return self.end(id);
            }
            Message::Precaution(report) => {
                let finding = self.finding(Trigger::Precaution, *report);
                return self.reporter.record_precaution(id, finding);
            }
            Message::NearLimit(report) => {
                let finding = self.finding(Trigger::TimeLimit, *report);
                return self.reporter.record_stall(id, finding, true);
            }
            Message::LastRecords { .. } if self.is_ended_by_hand || self.jobs.is_doomed(id) => {
                return;
            }
            Message::LastRecords { report, is_overdue } => {
                let trigger = match self.cancellation {
                    Cancellation::None => Trigger::Death,
                    _ if report.diagnosis.went_first().is_some() => Trigger::Death,
                    _ => Trigger::Cancellation,
                };
                let finding = self.finding(trigger, *report);
                self.reporter.record_last(id, finding, is_overdue);
                if !self.awaited.contains(&id) {
                    self.reporter.tell_untold();
                }
                return;
            }
            Message::Ended { is_in_time } => {
                self.jobs.note_concluded(id);
                self.awaited.retain(|&it| it != id);
                return self.reporter.record_end(id, is_in_time);
            }
            Message::NoDiagnosis => return self.awaited.retain(|&it| it != id),
            Message::Dying => {
                self.dying.push(id);
                return self.awaited.retain(|&it| it != id);
            }
            Message::Diagnosed(trigger, report) => (trigger, *report),
        };
        self.awaited.retain(|&it| it != id);
        self.reporter.record(id, self.finding(trigger, report));
        if trigger != Trigger::Cancellation {
            self.end(id);
        }
    }

    fn finding(&self, trigger: Trigger, mut report: Report) -> DiagnosedJob {
        report.snapshot.job.observation.watchdog = Some(match trigger {
            Trigger::Idle | Trigger::Recovered | Trigger::Precaution | Trigger::Outdated => {
                Watchdog::LeavesIt
            }
            Trigger::Deadlock | Trigger::Stall | Trigger::Timeout if self.settings.keep => {
                Watchdog::LeavesIt
            }
            Trigger::Deadlock | Trigger::Stall | Trigger::Timeout | Trigger::Cancellation => {
                Watchdog::EndsIt
            }
            Trigger::Death | Trigger::TimeLimit | Trigger::InTime => Watchdog::SeesItEnd,
        });
        DiagnosedJob {
            trigger,
            after: whole_millis(self.start.elapsed()),
            report,
        }
    }

    fn end(&mut self, id: JobId) {
        let Some(job) = self.jobs.give_up(id) else {
            return;
        };
        if self.settings.keep {
            text::note_kept(&job);
            self.has_kept_a_job = true;
        } else if !self.is_out_of_time {
            let killer = std::thread::spawn(move || kill::end_job(&job));
            self.killers.push(killer);
        }
    }

    fn scan(&mut self) {
        if let Err(error) = self.jobs.update(self.settings, self.occasion()) {
            let reason = format!("cannot start a thread: {error}");
            self.reporter.cannot_watch(reason);
        }
        let (true, Some(recorder)) = (self.settings.strict, &self.settings.recorder) else {
            return;
        };
        for (id, job) in self.jobs.iter() {
            if self.newest_job.is_none_or(|(newest, _)| id > newest) {
                self.newest_job = Some((id, Instant::now()));
            }
            self.result.scans.take_in(job, recorder);
        }
    }

    /// Why a job that is gone may have ended.
    fn occasion(&self) -> Occasion {
        let is_by_signal = |status| {
            let number = i32::from(status::as_in_a_shell(status)) - 128;
            Signal::try_from(number).is_ok()
        };
        match self.cancellation {
            Cancellation::Held(_) | Cancellation::Forwarded => {
                Occasion::Cancellation(Instant::now())
            }
            Cancellation::None if self.child.status.is_some_and(is_by_signal) => {
                Occasion::LauncherKilled
            }
            Cancellation::None => Occasion::Death,
        }
    }

    fn scan_pause(&self, cost: Duration) -> Duration {
        let is_settled = self.jobs.iter().next().is_some()
            && self.newest_job.is_some_and(|it| it.1.elapsed() > JOB_START);
        let shortest = match self.settings.strict {
            true if !is_settled => SHORTEST_SCAN_PAUSE,
            false if self.start.elapsed() < JOB_START => EARLY_SCAN_PAUSE,
            _ => SCAN_PAUSE,
        };
        (cost * SCAN_PAUSE_PER_COST).clamp(shortest, SCAN_PAUSE)
    }

    fn diagnose_all(&mut self, trigger: Trigger, events: &Receiver<Event>) {
        self.scan();
        self.awaited = self.jobs.diagnose_all(trigger);
        let start = Instant::now();
        while !self.awaited.is_empty() && start.elapsed() < DIAGNOSIS_DEADLINE {
            self.handle_next(events, SCAN_PAUSE);
        }
    }

    fn finish(mut self, ending: Ending) -> TryResult {
        self.reporter.end_try(ending);
        self.child.release();
        for killer in self.killers {
            let _ = killer.join();
        }
        if self.reporter.outcome.hang_status().is_some() && !self.settings.keep {
            text::note_survivors(&kill::end_everything());
        }
        self.child.reap();
        self.result.status = self.child.status;
        self.result
    }
}
