//! `mpiwhy attach`, `stacks` and `queues`: look at a running job.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use collectors::discovery::{self, FindError};
use collectors::sampling::{self, Plan};
use snapshot::{Pid, Snapshot};

use crate::duration;
use crate::formats::json::write_json;
use crate::formats::{DiagnosisFormat, Options, Subject, dot, text};
use crate::job::TargetArgs;
use crate::output::{Formats, OutputArgs, Outputs, SampleFormat};
use crate::own_code::OwnCode;
use crate::redact::{RedactArgs, Redactor};
use crate::report::{Report, SingleSample, locals};
use crate::status::{self, UsageError};

#[derive(Args)]
pub struct ViewArgs<F: Formats = SampleFormat> {
    #[command(flatten)]
    target: TargetArgs,

    /// Show library internals, helper threads and long lists whole
    #[arg(long)]
    full: bool,

    /// Add the scalar parameters and locals of the program's frames to the stacks
    #[arg(long)]
    locals: bool,

    #[command(flatten)]
    own_code: OwnCode,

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

type TextView = fn(&Snapshot, &Options, &mut dyn Write) -> io::Result<()>;

pub fn attach(args: &AttachArgs) -> anyhow::Result<ExitCode> {
    let outputs = Outputs::check(&args.view.output)?;
    let mut plan = Plan::default();
    plan.watch = Some(args.interval);
    plan.loops = true;
    let mut report = Report::new(args.view.collect(plan)?);
    if args.view.privacy.redact {
        Redactor::default().report(&mut report);
    }
    outputs.write(&|format, out| format.write(Subject::Job(&report), &args.view.options(), out))?;
    Ok(status::of_verdict(report.diagnosis.kind))
}

pub fn stacks(args: &ViewArgs) -> anyhow::Result<ExitCode> {
    let mut plan = Plan::default();
    plan.mpi_state = false;
    let outputs = Outputs::check(&args.output)?;
    show_sample(args, &outputs, args.collect(plan)?, text::stacks)
}

pub fn queues(args: &ViewArgs) -> anyhow::Result<ExitCode> {
    let outputs = Outputs::check(&args.output)?;
    if args.locals || outputs.has(SampleFormat::Dot) {
        let advice = "--locals and the dot format are for stacks: use `mpiwhy stacks`";
        return Err(UsageError(advice.into()).into());
    }
    let snapshot = args.collect(Plan::default())?;
    if snapshot.is_pytorch() {
        anyhow::bail!("PyTorch's queues cannot be read; `mpiwhy attach` names each rank's call");
    }
    show_sample(args, &outputs, snapshot, text::queues)
}

fn show_sample(
    args: &ViewArgs,
    outputs: &Outputs<SampleFormat>,
    snapshot: Snapshot,
    view: TextView,
) -> anyhow::Result<ExitCode> {
    let mut sample = SingleSample::new(snapshot);
    if args.privacy.redact {
        Redactor::default().sample(&mut sample);
    }
    outputs.write(&|format, out| match format {
        SampleFormat::Text => view(&sample.snapshot, &args.options(), out),
        SampleFormat::Json => write_json(&sample, out),
        SampleFormat::Dot => dot::tree(&sample.snapshot, &args.options(), out),
    })?;
    Ok(ExitCode::SUCCESS)
}

impl<F: Formats> ViewArgs<F> {
    fn options(&self) -> Options {
        Options { full: self.full }
    }

    fn collect(&self, mut plan: Plan) -> anyhow::Result<Snapshot> {
        plan.library_lines = self.full;
        plan.locals = self.locals;
        let mut snapshot = match plan.mpi_state {
            true => self.target.inspect(plan)?,
            false => self.stacks_of_anything(plan)?,
        };
        self.own_code.apply(&mut snapshot);
        if self.locals {
            locals::explain_absence(&mut snapshot);
        }
        Ok(snapshot)
    }

    /// Those of the target's job, or else of the processes under it.
    fn stacks_of_anything(&self, plan: Plan) -> anyhow::Result<Snapshot> {
        use FindError::{NoWorkers, NotMpi, Unpaired};
        let target = self.target.target.map(Pid);
        let top = match target.filter(|&pid| discovery::is_loader_worker(pid)) {
            Some(worker) => worker,
            None => match self.target.inspect(plan) {
                Ok(snapshot) => return Ok(snapshot),
                Err(error) => match error.downcast_ref() {
                    Some(&(NotMpi { pid, .. } | NoWorkers(pid) | Unpaired { pid, .. })) => pid,
                    _ => return Err(error),
                },
            },
        };
        Ok(sampling::inspect_tree(top, plan)?)
    }
}
