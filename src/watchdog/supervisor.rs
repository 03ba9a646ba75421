//! Sees one try of the command through to its end.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use collectors::discovery;
use nix::sys::signal::Signal;

use super::child::Child;
use super::jobs::Roster;
use super::outcome::{Ending, Finding, Trigger, whole_millis};
use super::reporter::Journal;
use super::signals::{self, Received};
use super::watcher::{JobId, News};
use super::{Event, Settings, inspector, kill, text};
use crate::report::Report;
use crate::status;

const SCAN_PAUSE: Duration = Duration::from_millis(400);
/// Strict mode looks more often while jobs come and go, for a short one that lacks the recorder.
const SHORTEST_SCAN_PAUSE: Duration = Duration::from_millis(5);
const SCAN_PAUSE_PER_COST: u32 = 4;
const JOB_START: Duration = Duration::from_secs(2);
/// How long a time limit or a cancellation waits for its diagnoses.
const DIAGNOSIS_DEADLINE: Duration = Duration::from_secs(20);
/// How soon after Ctrl-Z the command must pause for us to pause with it.
const SUSPENSION_DEADLINE: Duration = Duration::from_secs(3);

pub(super) struct Supervisor<'a> {
    settings: &'a Settings,
    journal: &'a mut Journal,
    child: Child,
    roster: Roster,
    start: Instant,
    enders: Vec<JoinHandle<()>>,
    /// The jobs whose diagnosis was asked for and has not come.
    awaited: Vec<JobId>,
    suspension_asked: Option<Instant>,
    cancellation: Cancellation,
    was_interrupted: bool,
    has_kept_a_job: bool,
    /// Everything will be ended at once, so that a script can't go on to its next job.
    is_out_of_time: bool,
    newest_job: Option<(JobId, Instant)>,
    largest_job: u32,
}

#[derive(Clone, Copy)]
enum Cancellation {
    None,
    /// The signal is held back until the jobs have been diagnosed.
    Held(Received),
    Forwarded,
}

pub(super) struct Parting {
    /// `None` if the command was left running.
    pub status: Option<ExitStatus>,
    /// The user wants no further try.
    pub was_interrupted: bool,
    /// The most ranks that a launcher was seen to start or to be asked for.
    pub largest_job: u32,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        settings: &'a Settings,
        journal: &'a mut Journal,
        child: Child,
        events: Sender<Event>,
    ) -> Self {
        Self {
            settings,
            journal,
            child,
            roster: Roster::new(events),
            start: Instant::now(),
            enders: Vec::new(),
            awaited: Vec::new(),
            suspension_asked: None,
            cancellation: Cancellation::None,
            was_interrupted: false,
            has_kept_a_job: false,
            is_out_of_time: false,
            newest_job: None,
            largest_job: 0,
        }
    }

    pub fn run(mut self, events: &Receiver<Event>) -> Parting {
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
                self.journal.save();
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
        while let Ok(Event::Signal(received)) = events.try_recv() {
            self.on_signal(received);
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

    fn handle_next(&mut self, events: &Receiver<Event>, patience: Duration) {
        match events.recv_timeout(patience) {
            Ok(Event::Signal(received)) => self.on_signal(received),
            Ok(Event::News(id, news)) => self.on_news(id, news),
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
        self.was_interrupted |= matches!(received.signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM);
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

    fn on_news(&mut self, id: JobId, news: News) {
        if !self.roster.is_watching(id) {
            return;
        }
        let (trigger, report) = match news {
            News::Unwatchable(reason) => return self.journal.cannot_watch(reason),
            News::Remark(words) => return self.journal.remark(words),
            News::Idle(report, is_new) => {
                let finding = self.finding(Trigger::Idle, *report);
                return self.journal.record_stall(id, finding, is_new);
            }
            News::Recovered(words) => return self.journal.record_recovery(id, words),
            News::Unchecked(ranks) => return self.journal.note_unchecked(&ranks),
            News::Mismatched => {
                text::note(text::MISMATCHED);
                return self.end(id);
            }
            News::NoDiagnosis => return self.awaited.retain(|&it| it != id),
            News::Diagnosed(trigger, report) => (trigger, *report),
        };
        self.awaited.retain(|&it| it != id);
        self.journal.record(id, self.finding(trigger, report));
        if trigger != Trigger::Cancellation {
            self.end(id);
        }
    }

    fn finding(&self, trigger: Trigger, report: Report) -> Finding {
        Finding {
            trigger,
            after: whole_millis(self.start.elapsed()),
            report,
        }
    }

    fn end(&mut self, id: JobId) {
        let Some(job) = self.roster.give_up(id) else {
            return;
        };
        if self.settings.keep {
            text::note_kept(&job);
            self.has_kept_a_job = true;
        } else if !self.is_out_of_time {
            let ender = std::thread::spawn(move || kill::end_job(&job));
            self.enders.push(ender);
        }
    }

    fn scan(&mut self) {
        if let Err(error) = self.roster.update(self.settings) {
            let reason = format!("cannot start a thread: {error}");
            self.journal.cannot_watch(reason);
        }
        for (id, job) in self.roster.jobs().filter(|_| self.settings.strict) {
            if self.newest_job.is_none_or(|(newest, _)| id > newest) {
                self.newest_job = Some((id, Instant::now()));
            }
            self.largest_job = self.largest_job.max(discovery::requested_size(job));
            let bare = discovery::ranks_without_strict_mode(job);
            if !bare.is_empty() {
                self.journal.note_unchecked(&bare);
            }
        }
    }

    fn scan_pause(&self, cost: Duration) -> Duration {
        let is_settled = self.roster.jobs().next().is_some()
            && self.newest_job.is_some_and(|it| it.1.elapsed() > JOB_START);
        match self.settings.strict && !is_settled {
            true => (cost * SCAN_PAUSE_PER_COST).clamp(SHORTEST_SCAN_PAUSE, SCAN_PAUSE),
            false => SCAN_PAUSE,
        }
    }

    fn diagnose_all(&mut self, trigger: Trigger, events: &Receiver<Event>) {
        self.scan();
        self.awaited = self.roster.diagnose_all(trigger);
        let start = Instant::now();
        while !self.awaited.is_empty() && start.elapsed() < DIAGNOSIS_DEADLINE {
            self.handle_next(events, SCAN_PAUSE);
        }
    }

    fn finish(mut self, ending: Ending) -> Parting {
        self.journal.end_try(ending);
        self.child.release();
        for ender in self.enders {
            let _ = ender.join();
        }
        if self.journal.outcome.hang_status().is_some() && !self.settings.keep {
            text::note_survivors(&kill::end_everything());
        }
        self.child.reap();
        Parting {
            status: self.child.status,
            was_interrupted: self.was_interrupted,
            largest_job: self.largest_job,
        }
    }
}
