//! Takes over the terminal, passes it keys and samples, and gives it back whatever happens.

use std::io;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use anyhow::{Context, bail};
use collectors::sampling::InspectError;
use nix::sys::signal::{SigSet, Signal};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::{ExecutableCommand, cursor};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::keys::{Reaction, View};
use super::lines::JOB_ENDED;
use super::sample::Sample;
use super::sampler::{Sampler, Turn};
use super::screen;
use crate::formats::{Options, text};
use crate::{output, status};

/// How soon a sample is noticed. A key is noticed at once.
const TICK: Duration = Duration::from_millis(50);

enum Ending {
    Quit,
    Counted,
    JobEnded,
    Interrupted,
}

pub fn on_screen(mut sampler: Sampler) -> anyhow::Result<ExitCode> {
    // Any thread that took one of these would suspend the sampler too, with the job held.
    SigSet::from_iter([Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]).thread_block()?;
    restore_on_signals()?;
    sampler.hurry_the_first();
    let mut last = None;
    // This also sets a hook that restores the terminal before a panic is reported.
    let ending = ratatui::try_init()
        .context("cannot use this terminal; for a line per sample, pipe into cat")
        .and_then(|mut terminal| show(&mut terminal, &start(sampler)?, &mut last));
    restore();
    match (ending?, last) {
        (Ending::Interrupted, _) => emulate_default_handler(SIGINT)?,
        (Ending::JobEnded, _) => output::print(|out| writeln!(out, "{JOB_ENDED}"))?,
        (_, None) => {}
        // The screen is gone, so the answer is left where it can be scrolled to and copied.
        (ending, Some(Sample { report, .. })) => {
            output::print(|out| text::diagnosis(&report, &Options::default(), out))?;
            if matches!(ending, Ending::Counted) {
                return Ok(status::of_verdict(report.diagnosis.kind));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A terminal that has hung up cannot be restored, and need not be.
fn restore() {
    let _ = ratatui::try_restore();
    let _ = io::stdout().execute(cursor::Show);
}

/// In a thread of its own, since reading keys never returns from a terminal that has hung up.
fn restore_on_signals() -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    std::thread::Builder::new().spawn(move || {
        for signal in &mut signals {
            let _nothing_more_is_drawn = io::stdout().lock();
            restore();
            let _ = emulate_default_handler(signal);
        }
    })?;
    Ok(())
}

/// Nothing waits for this thread: to end in the middle of a hold releases the job.
fn start(mut sampler: Sampler) -> anyhow::Result<Receiver<Result<Turn, InspectError>>> {
    let (sender, turns) = mpsc::sync_channel(0);
    std::thread::Builder::new().spawn(move || {
        loop {
            let turn = sampler.take();
            let goes_on = matches!(turn, Ok(Turn::Sampled(_)));
            if sender.send(turn).is_err() || !goes_on {
                break;
            }
        }
    })?;
    Ok(turns)
}

fn show(
    terminal: &mut DefaultTerminal,
    turns: &Receiver<Result<Turn, InspectError>>,
    last: &mut Option<Sample>,
) -> anyhow::Result<Ending> {
    let mut view = View::new(std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()));
    let mut is_stale = true;
    loop {
        // Keys that are held down come faster than a large job is drawn.
        if is_stale && !event::poll(Duration::ZERO)? {
            terminal.draw(|frame| screen::draw(frame, last.as_ref(), &mut view))?;
            is_stale = false;
        }
        if event::poll(TICK)? {
            is_stale = true;
            if let Event::Key(key) = event::read()? {
                match view.press(key, last.as_ref()) {
                    Reaction::Stay => {}
                    Reaction::Quit => return Ok(Ending::Quit),
                    Reaction::Interrupt => return Ok(Ending::Interrupted),
                }
            }
        }
        match turns.try_recv() {
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => bail!("sampling has stopped"),
            Ok(turn) => match turn? {
                Turn::JobEnded => return Ok(Ending::JobEnded),
                Turn::Last(sample) => {
                    *last = Some(*sample);
                    return Ok(Ending::Counted);
                }
                Turn::Sampled(sample) => {
                    view.follow(&sample);
                    *last = Some(*sample);
                    is_stale = true;
                }
            },
        }
    }
}
