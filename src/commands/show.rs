//! `mpiwhy show`: analyses and renders a saved report.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use snapshot::{RankSet, Snapshot};

use crate::output::{DiagnosisFormat, OutputArgs, Outputs, write_json};
use crate::picture;
use crate::redact::RedactArgs;
use crate::render::{self, plain};
use crate::report::{Origin, Report};
use crate::saved::{self, Saved};
use crate::status::UsageError;
use crate::watchdog::text;

#[derive(clap::Args)]
pub struct ShowArgs {
    /// A JSON report from attach, run, stacks or queues; - reads the standard input
    report: PathBuf,

    /// Show the merged stacks instead of the diagnosis
    #[arg(long)]
    stacks: bool,

    /// Show the message queues instead of the diagnosis
    #[arg(long)]
    queues: bool,

    /// Show only these ranks, such as 0-3,8; the verdict is still the whole job's; may be repeated
    #[arg(long, value_name = "RANKS")]
    ranks: Vec<RankSet>,

    /// Of a run that diagnosed several jobs, show only the Nth
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    job: Option<u32>,

    /// Show everything: library internals, queues, build IDs and each rank's process
    #[arg(long)]
    full: bool,

    #[command(flatten)]
    privacy: RedactArgs,

    #[command(flatten)]
    output: OutputArgs<DiagnosisFormat>,
}

pub fn run(args: &ShowArgs) -> anyhow::Result<ExitCode> {
    let outputs = Outputs::check(&args.output)?;
    let mut saved = saved::open(&args.report)?;
    if args.privacy.redact {
        saved.redact();
    }
    if let Some(number) = args.job {
        saved = choose_job(saved, number as usize)?;
    }
    if matches!(saved, Saved::Glance(_)) && outputs.has(DiagnosisFormat::Junit) {
        let reason = "a report from `stacks` or `queues` has no verdict to give as JUnit";
        return Err(UsageError(reason.into()).into());
    }
    let ranks = chosen_ranks(&args.ranks, &saved)?;
    if let Some(ranks) = &ranks {
        saved
            .reports_mut()
            .into_iter()
            .for_each(|it| it.narrow(ranks));
    }
    let view = View {
        args,
        saved: &saved,
        ranks: ranks.as_ref(),
        options: render::Options { full: args.full },
    };
    outputs.write(&|format, out| view.write(format, out))?;
    Ok(ExitCode::SUCCESS)
}

fn choose_job(saved: Saved, number: usize) -> Result<Saved, UsageError> {
    let jobs = saved.snapshots().len();
    match saved {
        _ if number > jobs => Err(UsageError(format!(
            "there is no job {number}: the report holds {jobs}"
        ))),
        Saved::Run(mut outcome) => {
            let finding = outcome.findings.swap_remove(number - 1);
            Ok(Saved::Diagnosis(finding.report.into()))
        }
        only => Ok(only),
    }
}

fn chosen_ranks(sets: &[RankSet], saved: &Saved) -> Result<Option<RankSet>, UsageError> {
    let Some(asked) = sets.iter().cloned().reduce(|all, set| all.union(&set)) else {
        return Ok(None);
    };
    let sizes = saved.snapshots().into_iter().map(|it| it.job.size);
    let world = RankSet::world(sizes.max().unwrap_or(0));
    match asked.intersection(&world) {
        ranks if ranks.is_empty() => Err(UsageError(format!(
            "--ranks [{asked}] names none of the report's ranks, which are [{world}]"
        ))),
        ranks => Ok(Some(ranks)),
    }
}

struct View<'a> {
    args: &'a ShowArgs,
    saved: &'a Saved,
    ranks: Option<&'a RankSet>,
    options: render::Options,
}

impl View<'_> {
    fn write(&self, format: DiagnosisFormat, out: &mut dyn Write) -> io::Result<()> {
        use DiagnosisFormat::{Dot, Html, Json, Markdown, Text};
        let text = || plain::colourless(|out| self.text(out));
        let is_glance = matches!(self.saved, Saved::Glance(_));
        if let (Dot, Some(snapshot)) = (format, self.saved.snapshot())
            && (self.args.stacks || is_glance)
        {
            return picture::tree_dot(&render::narrowed(snapshot, self.ranks), &self.options, out);
        }
        match (format, self.saved) {
            (Text, _) => self.text(out),
            (Markdown, _) if is_glance || self.wants_parts() => plain::markdown(&text(), out),
            (Html, Saved::Glance(_)) => plain::html(&text(), out),
            (Json, Saved::Glance(glance)) => write_json(glance, out),
            (_, Saved::Glance(_)) => Err(io::ErrorKind::Unsupported.into()),
            (_, Saved::Diagnosis(report)) => report.write(format, &self.options, out),
            (_, Saved::Run(outcome)) => outcome.write(format, &self.options, out),
        }
    }

    fn wants_parts(&self) -> bool {
        self.args.stacks || self.args.queues
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        let origin = self.saved.origin();
        match self.saved {
            Saved::Glance(glance) => self.glance(&glance.snapshot, origin, out),
            Saved::Diagnosis(report) => self.diagnosis(report, origin, out),
            Saved::Run(outcome) => {
                for finding in &outcome.findings {
                    text::event(outcome, finding, out)?;
                    self.diagnosis(&finding.report, origin, out)?;
                    writeln!(out)?;
                }
                text::ending(outcome, out)
            }
        }
    }

    fn diagnosis(&self, report: &Report, origin: &Origin, out: &mut dyn Write) -> io::Result<()> {
        let snapshot = &report.snapshot;
        if self.wants_parts() {
            return self.parts(snapshot, self.args.stacks, self.args.queues, out);
        }
        render::diagnosis(report, &self.options, out)?;
        if self.options.full {
            writeln!(out)?;
            self.parts(snapshot, false, true, out)?;
        }
        render::sources(report, &self.options, out)?;
        render::setting(snapshot, origin, self.ranks, &self.options, out)
    }

    fn glance(&self, snapshot: &Snapshot, origin: &Origin, out: &mut dyn Write) -> io::Result<()> {
        if self.wants_parts() {
            return self.parts(snapshot, self.args.stacks, self.args.queues, out);
        }
        writeln!(
            out,
            "This report is of a single sample, so it has no verdict.\n"
        )?;
        let has_queues = snapshot.ranks.iter().any(|state| state.mpi.is_some());
        self.parts(snapshot, true, has_queues, out)?;
        render::setting(snapshot, origin, self.ranks, &self.options, out)
    }

    fn parts(
        &self,
        snapshot: &Snapshot,
        stacks: bool,
        queues: bool,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        if stacks {
            render::stacks(&render::narrowed(snapshot, self.ranks), &self.options, out)?;
        }
        if stacks && queues {
            writeln!(out)?;
        }
        if queues {
            render::queues_of(snapshot, self.ranks, &self.options, out)?;
        }
        Ok(())
    }
}
