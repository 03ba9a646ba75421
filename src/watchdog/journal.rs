//! Keeps the outcome, and tells of it: on stderr, and in the report files.

use std::io::{self, Write};
use std::time::Instant;

use super::outcome::{Ending, Finding, Outcome, whole_millis};
use super::{Settings, text};
use crate::output::{DiagnosisFormat, Outputs};
use crate::redact::{self, Redactor};
use crate::{ci, render};

pub(super) struct Journal {
    pub outcome: Outcome,
    outputs: Outputs<DiagnosisFormat>,
    view: render::Options,
    start: Instant,
    /// With `--redact`: the stand-ins so far, and the command as it was given.
    redaction: Option<(Redactor, Vec<String>)>,
}

impl Journal {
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

    pub fn record(&mut self, mut finding: Finding) {
        if let Some((redactor, command)) = &mut self.redaction {
            redactor.report(&mut finding.report);
            // The program can now be told from the launcher's arguments.
            self.outcome.command.clone_from(command);
            redactor.command(&mut self.outcome.command);
        }
        if self.outputs.printed() == DiagnosisFormat::Text {
            text::to_stderr(|out| {
                // The job may have left a line unfinished.
                writeln!(out)?;
                text::finding(&self.outcome, &finding, &self.view, out)
            });
        }
        if let Err(error) = ci::github::announce(&self.outcome, &finding) {
            text::note(&format!("{error:#}"));
        }
        self.outcome.findings.push(finding);
        self.save();
    }

    pub fn cannot_watch(&mut self, mut reason: String) {
        crate::secrets::mask_in_place(&mut reason);
        if self.redaction.is_some() {
            reason = redact::gist(&reason);
        }
        if self.outcome.unwatched.is_none() {
            text::note(&text::unwatched(&reason));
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
        match self.outputs.printed() {
            DiagnosisFormat::Text if text::is_uneventful(&self.outcome) => {}
            DiagnosisFormat::Text => text::note(&text::conclusion(&self.outcome)),
            format => text::to_stderr(|out| self.render(format, out)),
        }
        saved
    }

    fn render(&self, format: DiagnosisFormat, out: &mut dyn Write) -> io::Result<()> {
        self.outcome.write(format, &self.view, out)
    }
}
