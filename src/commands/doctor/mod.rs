//! `mpiwhy doctor`: what can be traced on this machine, and read on an MPI.

mod checks;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use collectors::permission;
use collectors::trials::Trials;
use serde::Serialize;
use snapshot::{Gap, Library};

use self::checks::{Answer, Check};
use super::hung_job::{self, Tools};
use crate::escape::escape;
use crate::formats::json::write_json;
use crate::output::{Format, OutputArgs, Outputs, tell};
use crate::secrets::mask;
use crate::status::{self, UsageError};

#[derive(Args)]
pub struct DoctorArgs {
    /// The MPI compiler, with any options [default: mpicc, or the included runtime's if there is none]
    #[arg(long, value_name = "COMMAND", requires = "mpiexec")]
    mpicc: Option<String>,

    /// The launcher, with any options; it is given -n 3 and a program
    #[arg(long, value_name = "COMMAND")]
    mpiexec: Option<String>,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
struct Findings {
    schema: u32,
    /// What keeps `attach` from tracing a job of the user's that it did not start.
    tracing_obstacle: Option<String>,
    traces_child: bool,
    traces_unrelated: bool,
    /// What keeps it from a rank's ledger, where it may not trace.
    ledger_obstacle: Option<String>,
    /// The trial job had the recorder, as under `run`.
    recorded: bool,
    hardware_breakpoints: bool,
    library: Option<Library>,
    checks: Vec<Check>,
    gaps: Vec<Gap>,
    /// Why the trial job could not be diagnosed.
    failure: Option<String>,
}

pub fn run(args: &DoctorArgs) -> anyhow::Result<ExitCode> {
    let outputs = Outputs::check(&args.output)?;
    let tools = args.tools()?;
    let ranks = checks::PROGRAM.ranks;
    tell(&format!(
        "Hanging a job of {ranks} ranks with known answers...\n"
    ));
    let trials = Trials::make().context("cannot start a process to try tracing on")?;
    // Where nothing can be traced, only a job under `run` can be diagnosed.
    let recorded = trials.child.is_err();
    let diagnosed = hung_job::diagnose(&checks::PROGRAM, &tools, recorded);
    let report = diagnosed.as_ref().ok();
    let findings = Findings {
        schema: 1,
        traces_child: trials.child.is_ok(),
        traces_unrelated: trials.unrelated.is_ok(),
        tracing_obstacle: trials.unrelated.and(trials.child).err(),
        ledger_obstacle: trials.ledger.err(),
        recorded,
        hardware_breakpoints: permission::allows_breakpoints(),
        library: report.and_then(|report| report.snapshot.job.library.clone()),
        checks: report.map(checks::of).unwrap_or_default(),
        gaps: report
            .map(|report| report.snapshot.gaps.clone())
            .unwrap_or_default(),
        failure: (diagnosed.as_ref().err()).map(|error| mask(&format!("{error:#}"))),
    };
    outputs.write(&|format, out| match format {
        Format::Text => findings.write_text(out),
        Format::Json => write_json(&findings, out),
    })?;
    let is_misread = findings.checks.iter().any(|it| it.answer == Answer::Wrong);
    Ok(if diagnosed.is_err() || is_misread {
        status::CANNOT_INSPECT.into()
    } else {
        ExitCode::SUCCESS
    })
}

impl DoctorArgs {
    fn tools(&self) -> anyhow::Result<Tools> {
        if self.mpiexec.is_none() && which::which("mpicc").is_err() {
            return Ok(Tools::included()?);
        }
        let words = |command: &Option<String>, usual| {
            let command = command.as_deref().unwrap_or(usual);
            let words = shlex::split(command).filter(|words| !words.is_empty());
            let words = words.ok_or_else(|| UsageError(format!("{command:?} is not a command")));
            words.map(|words| words.into_iter().map(OsString::from).collect())
        };
        Ok(Tools {
            mpicc: words(&self.mpicc, "mpicc")?,
            mpiexec: words(&self.mpiexec, "mpiexec")?,
        })
    }
}

impl Findings {
    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut row = |name: &str, text: &str| writeln!(out, "{name:24}{}", escape(text));
        let verdict = |works| if works { "allowed" } else { "forbidden" };
        row("tracing a child", verdict(self.traces_child))?;
        row("tracing other processes", verdict(self.traces_unrelated))?;
        if let Some(obstacle) = &self.tracing_obstacle {
            row("  why", obstacle)?;
        }
        let ledger = match &self.ledger_obstacle {
            None => "allowed, so a job under `mpiwhy run` needs no tracing",
            Some(obstacle) => obstacle,
        };
        row("reading a ledger", ledger)?;
        let breakpoints = match self.hardware_breakpoints {
            true => "allowed",
            false => {
                "forbidden, so some deadlocks are proved only once the whole host waits; \
                 set kernel.perf_event_paranoid to 2 or less"
            }
        };
        row("hardware breakpoints", breakpoints)?;
        if self.recorded {
            row("the trial job", "had the recorder, as under `mpiwhy run`")?;
        }
        let mut heading = "the trial job failed";
        for line in self.failure.iter().flat_map(|text| text.lines()) {
            row(std::mem::take(&mut heading), line)?;
        }
        if let Some(library) = &self.library {
            let version = library.version.as_deref().unwrap_or("of unknown version");
            let transport = library.transport.iter().map(|it| format!(" over {it}"));
            let transport: String = transport.collect();
            row("MPI", &format!("{} {version}{transport}", library.name))?;
        }
        for Check { name, answer } in &self.checks {
            let answer = match answer {
                Answer::Yes => "yes",
                Answer::No => "no",
                Answer::Wrong => "WRONG: do not trust this on this MPI, and please report it",
            };
            row(name, answer)?;
        }
        for gap in &self.gaps {
            row("missing", &gap.reason())?;
            gap.remedy().map_or(Ok(()), |it| row("  remedy", it))?;
        }
        Ok(())
    }
}
