//! `mpiwhy padb`: padb's command line and forms of output, on our snapshots.

mod args;
mod collectives;
mod jobs;
mod letters;
mod listing;
mod processes;
mod queues;
mod settings;
mod stacks;
#[cfg(test)]
mod tests;
mod unsupported;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::ensure;
use collectors::session::Session;
use snapshot::{GapKind, RankSet, Snapshot};

use crate::escape::escape;
use crate::formats::text::page;
use crate::live::print_while_read;
use crate::output::tell;
use crate::report::Report;
use crate::status::{self, UsageError};
use crate::wording::Names;
pub use args::{PadbArgs, respell};
use settings::{Mode, Settings};
pub use unsupported::flag as unsupported_flag;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub fn run(args: &PadbArgs) -> anyhow::Result<ExitCode> {
    let settings = Settings::of(args)?;
    if args.show_jobs {
        let (_, ids) = jobs::list(args, &settings)?;
        print_while_read(|out| writeln!(out, "{}", escape(&ids.join(" "))))?;
        return Ok(ExitCode::SUCCESS);
    }
    let (manager, ids) = jobs::choose(args, &settings)?;
    // One job that fails does not keep the others from being shown.
    let mut status = ExitCode::SUCCESS;
    let mut fail = |error: anyhow::Error| {
        tell(&format!("mpiwhy: {error:#}"));
        status = status::of_error(&error).into();
    };
    let mut sessions = Vec::new();
    for id in &ids {
        match jobs::open(id, manager, &settings) {
            Ok(session) => sessions.push((escape(id), session)),
            Err(error) => fail(error),
        }
    }
    let clears = args.watch && settings.clears_screen && io::stdout().is_terminal();
    for round in 0.. {
        let mut lead = if clears { CLEAR_SCREEN } else { "" };
        sessions.retain_mut(|(id, session)| {
            let heading = match (&args.full_report, ids.len()) {
                (Some(_), _) => format!("full job report for job {id}\n\n"),
                (None, 1) => String::new(),
                (None, _) => format!("\nJob {id}\n\n"),
            };
            let page = Page {
                lead: std::mem::take(&mut lead),
                heading,
                is_fresh: round == 0 || clears || ids.len() > 1,
            };
            page.show(session, &settings).map_err(&mut fail) == Ok(true)
        });
        if !args.watch || sessions.is_empty() {
            break;
        }
        std::thread::sleep(settings.interval);
    }
    Ok(status)
}

/// What one round prints of one job.
struct Page {
    lead: &'static str,
    heading: String,
    /// It does not continue the page before, so it needs legends and notes of its own.
    is_fresh: bool,
}

impl Page {
    /// Says whether there is any point in another round.
    fn show(&self, session: &mut Session, settings: &Settings) -> anyhow::Result<bool> {
        let Some(mut snapshot) = session.inspect_next(settings.plan())? else {
            tell("mpiwhy: the job has ended");
            return Ok(false);
        };
        check_ranks(&snapshot, settings)?;
        if settings.plan().locals {
            crate::report::locals::explain_absence(&mut snapshot);
        }
        let report = Report::new(snapshot);
        let is_read = print_while_read(|out| {
            write!(out, "{}{}", self.lead, self.heading)?;
            write(&report, settings, self.is_fresh, out)
        })?;
        let snapshot = &report.snapshot;
        if self.is_fresh {
            note_gaps(snapshot, settings);
        }
        let has_queues = snapshot.ranks.iter().any(|state| state.mpi.is_some());
        ensure!(
            has_queues || settings.modes != [Mode::Queues],
            "no rank's queues could be read"
        );
        Ok(is_read)
    }
}

fn write(report: &Report, settings: &Settings, fresh: bool, out: &mut dyn Write) -> io::Result<()> {
    let snapshot = &report.snapshot;
    for (index, mode) in settings.modes.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        match mode {
            Mode::Processes => settings.table.write(snapshot, settings, out),
            Mode::Letters => letters::write(snapshot, settings, fresh, out),
            Mode::Queues => queues::write(snapshot, settings, out),
            Mode::Deadlock => collectives::write(report, out),
            Mode::Stacks => stacks::write(snapshot, settings, out),
        }?;
    }
    Ok(())
}

fn check_ranks(snapshot: &Snapshot, settings: &Settings) -> Result<(), UsageError> {
    let world = RankSet::world(snapshot.job.size);
    match &settings.ranks {
        Some(ranks) if ranks.intersection(&world).is_empty() => Err(UsageError(format!(
            "the job has none of the ranks [{ranks}]; it has [{world}]"
        ))),
        _ => Ok(()),
    }
}

/// What could not be read goes to stderr, where it is seen but upsets no script.
fn note_gaps(snapshot: &Snapshot, settings: &Settings) {
    let matters: fn(GapKind) -> bool = match settings.modes[..] {
        [Mode::Processes] => |kind| kind == GapKind::Rank,
        [Mode::Stacks] => |kind| kind <= GapKind::SourceLines,
        [Mode::Queues | Mode::Letters] => |kind| matches!(kind, GapKind::Rank | GapKind::MpiState),
        _ => |_| true,
    };
    if snapshot.gaps.iter().any(|gap| matters(gap.kind())) {
        let names = Names {
            snapshot,
            full: false,
        };
        let _ = page::footer(&mut anstream::stderr(), names, matters);
    }
}
