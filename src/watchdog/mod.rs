//! Runs a command, watches the MPI jobs that it starts, and ends those that deadlock.
//!
//! The main thread supervises: it owns the command, the signals and the reports. Each job has a
//! thread of its own, so that one slow inspection delays nothing else.

mod child;
mod delivery;
mod inspector;
mod jobs;
mod kill;
mod long_waits;
mod messages;
mod notices;
pub(crate) mod preload;
mod reporter;
mod schedule;
mod settings;
mod signals;
mod sigpipe;
mod strict;
mod supervisor;
mod text;
mod time_limit;
mod visibility;
mod watcher;

use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::sync::mpsc;

use anyhow::Context;

use crate::formats::DiagnosisFormat;
use crate::output::Outputs;
use crate::report::run::Ending;
use crate::status;
use delivery::{Delivery, Nodes};
pub(crate) use kill::end_families;
use messages::Event;
use reporter::Reporter;
pub(crate) use reporter::own_batch_job;
pub(crate) use settings::Settings;
use strict::CheckIns;
use supervisor::Supervisor;

pub(crate) fn run(
    mut settings: Settings,
    outputs: Outputs<DiagnosisFormat>,
) -> anyhow::Result<ExitCode> {
    // Orphaned ranks then stay in our family, where we can find them and may trace them.
    nix::sys::prctl::set_child_subreaper(true).context("cannot adopt orphaned processes")?;
    let (sender, events) = mpsc::channel();
    let signal_sender = sender.clone();
    signals::listen(move |it| drop(signal_sender.send(Event::Signal(it))))
        .context("cannot listen for signals")?;
    let mut check_ins = CheckIns::beside(&settings)?;
    let delivery = deliver_recorder(&mut settings, check_ins.as_ref().map(CheckIns::folder));
    if delivery.is_some() {
        check_ins = CheckIns::beside(&settings)?;
    }
    let check_in_at = check_ins.as_ref().map(|it| it.folder().to_owned());
    if let Some((delivery, folder)) = delivery.as_ref().zip(check_in_at.as_ref()) {
        delivery.make_folder(folder);
    }
    let settings = &settings;
    let mut reporter = Reporter::new(settings, outputs);
    let mut last_status: Option<ExitStatus> = None;
    while reporter.begin_try() {
        let child = match child::Child::start(settings, check_in_at.as_deref()) {
            Ok(child) => child,
            Err(error) => {
                let program = &settings.command[0];
                text::note(&format!("cannot run {program:?}: {error}"));
                reporter.outcome.ending = Ending::Exited(status::of_failed_start(&error));
                break;
            }
        };
        let result = Supervisor::new(settings, &mut reporter, child, sender.clone()).run(&events);
        last_status = result.status;
        if let Some(check_ins) = &mut check_ins {
            let succeeded = reporter.outcome.ending == Ending::Exited(0)
                && reporter.outcome.hang_status().is_none();
            let absent = check_ins.unchecked_ranks(delivery.as_ref(), succeeded, &result.scans);
            absent.inspect(|ranks| reporter.note_unchecked(ranks));
        }
        if result.was_interrupted || reporter.outcome.status() != Some(0) {
            break;
        }
    }
    drop(check_ins);
    let saved = reporter.close();
    match settings.keep && reporter.outcome.hang_status().is_some() {
        // A debugger will want the library.
        true => std::mem::forget(delivery),
        false => drop(delivery),
    }
    if reporter.outcome.status() == reporter.outcome.ending.status() {
        last_status.inspect(|&status| signals::die_like(status));
    }
    Ok(match reporter.outcome.status() {
        Some(0) if !saved => status::CANNOT_INSPECT,
        status => status.unwrap_or(status::CANNOT_INSPECT),
    }
    .into())
}

/// Copies the recorder to the nodes that lack it, and has the settings name the copy.
fn deliver_recorder(settings: &mut Settings, check_ins: Option<&Path>) -> Option<Delivery> {
    let recorder = settings.recorder.as_mut()?;
    let nodes = Nodes::of(settings.hosts.overrides())?;
    let delivery = Delivery::make(recorder, check_ins, nodes).unwrap_or_else(|error| {
        text::note(&format!("Some nodes lack the recorder: {error:#}."));
        None
    })?;
    delivery.library().clone_into(recorder);
    Some(delivery)
}
