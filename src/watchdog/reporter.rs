//! Keeps the outcome, and tells of it: on stderr, and in the report files.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Instant;

use snapshot::RankSet;

use super::settings::Settings;
use super::text;
use super::watcher::JobId;
use crate::formats::{self, DiagnosisFormat, Options, Subject, github};
use crate::output::Outputs;
use crate::redact::{self, Redactor};
use crate::report::run::{DiagnosedJob, Ending, Outcome, Trigger, whole_millis};
use crate::wording::run;

pub(super) struct Reporter {
    pub outcome: Outcome,
    outputs: Outputs<DiagnosisFormat>,
    view: Options,
    start: Instant,
    /// With `--redact`: the stand-ins so far, and the command as it was given.
    redaction: Option<(Redactor, Vec<String>)>,
    /// The job of each finding.
    jobs: Vec<JobId>,
    remarks: HashSet<String>,
}

impl Reporter {
    pub fn new(settings: &Settings, outputs: Outputs<DiagnosisFormat>) -> Self {
        let words = settings.command.iter();
        let mut outcome = Outcome {
            command: words.map(|word| word.to_string_lossy().into()).collect(),
            most_attempts: settings.tries,
            strict: settings.strict,
            ..Outcome::default()
        };
        crate::secrets::mask_command(&mut outcome.command);
        let mut redaction =
            (settings.redact).then(|| (Redactor::default(), outcome.command.clone()));
        if let Some((redactor, _)) = &mut redaction {
            redactor.outcome(&mut outcome);
        }
        Self {
            redaction,
            outcome,
            outputs,
            view: settings.view,
            start: Instant::now(),
            jobs: Vec::new(),
            remarks: HashSet::new(),
        }
    }

    /// False if no try is left.
    pub fn begin_try(&mut self) -> bool {
        let is_allowed = self.outcome.attempt < self.outcome.most_attempts;
        if is_allowed {
            self.outcome.attempt += 1;
            self.outcome.ending = Ending::Running;
        }
        is_allowed
    }

    pub fn end_try(&mut self, ending: Ending) {
        self.outcome.ending = ending;
        // A job can wake and finish between two looks.
        for finding in &mut self.outcome.findings {
            if finding.trigger == Trigger::Idle && ending == Ending::Exited(0) {
                finding.trigger = Trigger::Recovered;
            }
        }
    }

    pub fn record(&mut self, job: JobId, mut finding: DiagnosedJob) {
        self.redact(&mut finding);
        self.print(&finding);
        if let Err(error) = github::announce(&self.outcome, &finding) {
            text::note(&format!("{error:#}"));
        }
        self.keep(job, finding);
    }

    /// For a stall that ends nothing. One that has been printed before is only saved.
    pub fn record_stall(&mut self, job: JobId, mut finding: DiagnosedJob, is_new: bool) {
        self.redact(&mut finding);
        if is_new && !self.print(&finding) {
            text::to_stderr(|out| formats::text::event(&self.outcome, &finding, out));
        }
        self.keep(job, finding);
    }

    pub fn record_recovery(&mut self, job: JobId, was_printed: bool) {
        if was_printed {
            text::note(text::RECOVERED);
        }
        if let Some(index) = self.stall_of(job) {
            self.outcome.findings[index].trigger = Trigger::Recovered;
            self.save();
        }
    }

    fn redact(&mut self, finding: &mut DiagnosedJob) {
        if let Some((redactor, command)) = &mut self.redaction {
            redactor.report(&mut finding.report);
            // The program can now be told from the launcher's arguments.
            self.outcome.command.clone_from(command);
            redactor.command(&mut self.outcome.command);
        }
    }

    /// False if stderr is to get another format, which comes at the end.
    fn print(&self, finding: &DiagnosedJob) -> bool {
        let is_text = self.outputs.printed() == DiagnosisFormat::Text;
        if is_text {
            text::to_stderr(|out| {
                // The job may have left a line unfinished.
                writeln!(out)?;
                formats::text::job(&self.outcome, finding, &self.view, out)
            });
        }
        is_text
    }

    /// A job's newest diagnosis takes the place of a stall that it was left running in.
    fn keep(&mut self, job: JobId, finding: DiagnosedJob) {
        if let Some(index) = self.stall_of(job) {
            self.jobs.remove(index);
            self.outcome.findings.remove(index);
        }
        self.jobs.push(job);
        self.outcome.findings.push(finding);
        self.save();
    }

    fn stall_of(&self, job: JobId) -> Option<usize> {
        let mut all = self.jobs.iter().zip(&self.outcome.findings);
        all.position(|(&id, it)| {
            id == job && matches!(it.trigger, Trigger::Idle | Trigger::Recovered)
        })
    }

    /// Says something once in a run. It must hold no name from a job.
    pub fn remark(&mut self, words: String) {
        if !self.remarks.contains(&words) {
            text::note(&words);
            self.remarks.insert(words);
        }
    }

    pub fn note_unchecked(&mut self, ranks: &RankSet) {
        let all = self.outcome.unchecked.get_or_insert_default();
        all.insert_all(ranks);
    }

    pub fn cannot_watch(&mut self, mut reason: String) {
        crate::secrets::mask_in_place(&mut reason);
        if self.redaction.is_some() {
            reason = redact::gist(&reason);
        }
        if self.outcome.unwatched.is_none() {
            text::note(&run::unwatched(&reason));
            self.outcome.unwatched = Some(reason);
        }
    }

    /// Replaces the report files. A failure is told, but must not keep us from watching.
    pub fn save(&mut self) -> bool {
        self.outcome.elapsed = whole_millis(self.start.elapsed());
        let saved = self.outputs.save(&|format, out| self.render(format, out));
        saved
            .inspect_err(|error| text::note(&format!("{error:#}")))
            .is_ok()
    }

    /// Has the last word. False if a report could not be written.
    pub fn close(&mut self) -> bool {
        let saved = self.save();
        let sent = self.outputs.send(&|format, out| self.render(format, out));
        let sent = sent.inspect_err(|error| text::note(&format!("{error:#}")));
        let saved = saved && sent.is_ok();
        if let Some(ranks) = &self.outcome.unchecked {
            text::note(&run::unchecked(ranks));
        }
        match self.outputs.printed() {
            DiagnosisFormat::Text if run::is_uneventful(&self.outcome) => {}
            DiagnosisFormat::Text => text::note(&run::conclusion(&self.outcome)),
            format => text::to_stderr(|out| self.render(format, out)),
        }
        saved
    }

    fn render(&self, format: DiagnosisFormat, out: &mut dyn Write) -> io::Result<()> {
        format.write(Subject::Run(&self.outcome), &self.view, out)
    }
}
