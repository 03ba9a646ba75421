//! `mpiwhy attach`, `stacks` and `queues`: look at a running job.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use collectors::sampling::Plan;
use snapshot::Snapshot;

use crate::duration;
use crate::formats::{dot, text};
use crate::job::TargetArgs;
use crate::output::{DiagnosisFormat, Formats, GlanceFormat, OutputArgs, Outputs, write_json};
use crate::redact::{RedactArgs, Redactor};
use crate::report::{Glance, Report, locals};
use crate::status::{self, UsageError};

#[derive(Args)]
pub struct ViewArgs<F: Formats = GlanceFormat> {
    #[command(flatten)]
    target: TargetArgs,

    /// Show library internals, helper threads and long lists whole
    #[arg(long)]
    full: bool,

    /// Add the scalar parameters and locals of the program's frames to the stacks
    #[arg(long)]
    locals: bool,

    #[command(flatten)]
    privacy: RedactArgs,

    #[command(flatten)]
    output: OutputArgs<F>,
}

#[derive(Args)]
pub struct AttachArgs {
    #[command(flatten)]
    view: ViewArgs<DiagnosisFormat>,

    /// How long to watch for movement, such as 500ms, 10s or 5m
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration::parse)]
    interval: Duration,
}

type TextView = fn(&Snapshot, &text::Options, &mut dyn Write) -> io::Result<()>;

pub fn attach(args: &AttachArgs) -> anyhow::Result<ExitCode> {
    let outputs = Outputs::check(&args.view.output)?;
    let mut plan = Plan::default();
    plan.watch = Some(args.interval);
    let mut report = Report::new(args.view.collect(plan)?);
    if args.view.privacy.redact {
        Redactor::default().report(&mut report);
    }
    write_report(&report, &args.view.options(), &outputs)?;
    Ok(status::of_verdict(report.verdict.kind))
}

pub fn stacks(args: &ViewArgs) -> anyhow::Result<ExitCode> {
    let mut plan = Plan::default();
    plan.mpi_state = false;
    glance(args, &Outputs::check(&args.output)?, plan, text::stacks)
}

pub fn queues(args: &ViewArgs) -> anyhow::Result<ExitCode> {
    let outputs = Outputs::check(&args.output)?;
    if args.locals || outputs.has(GlanceFormat::Dot) {
        let advice = "--locals and the dot format are for stacks: use `mpiwhy stacks`";
        return Err(UsageError(advice.into()).into());
    }
    glance(args, &outputs, Plan::default(), text::queues)
}

pub fn write_report(
    report: &Report,
    options: &text::Options,
    outputs: &Outputs<DiagnosisFormat>,
) -> anyhow::Result<()> {
    outputs.write(&|format, out| report.write(format, options, out))
}

fn glance(
    args: &ViewArgs,
    outputs: &Outputs<GlanceFormat>,
    plan: Plan,
    view: TextView,
) -> anyhow::Result<ExitCode> {
    let mut glance = Glance::new(args.collect(plan)?);
    if args.privacy.redact {
        Redactor::default().glance(&mut glance);
    }
    outputs.write(&|format, out| match format {
        GlanceFormat::Text => view(&glance.snapshot, &args.options(), out),
        GlanceFormat::Json => write_json(&glance, out),
        GlanceFormat::Dot => dot::tree(&glance.snapshot, &args.options(), out),
    })?;
    Ok(ExitCode::SUCCESS)
}

impl<F: Formats> ViewArgs<F> {
    fn options(&self) -> text::Options {
        text::Options { full: self.full }
    }

    fn collect(&self, mut plan: Plan) -> anyhow::Result<Snapshot> {
        plan.library_lines = self.full;
        plan.locals = self.locals;
        let mut snapshot = self.target.inspect(plan)?;
        if self.locals {
            locals::explain_absence(&mut snapshot);
        }
        Ok(snapshot)
    }
}
