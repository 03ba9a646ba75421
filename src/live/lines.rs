//! A line for each sample, for a log or a pipe.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use itertools::Itertools;

use super::sample::Sample;
use super::sampler::{Sampler, Turn};
use crate::{output, status};

/// A larger job gets the number of ranks for each letter.
const MOST_LETTERS: usize = 64;

pub(super) const JOB_ENDED: &str = "The job has ended.";

pub fn in_lines(mut sampler: Sampler) -> anyhow::Result<ExitCode> {
    loop {
        let (text, status) = match sampler.take()? {
            Turn::Sampled(sample) => (line(&sample), None),
            Turn::Last(sample) => {
                let status = status::of_verdict(sample.report.diagnosis.kind);
                (line(&sample), Some(status))
            }
            Turn::JobEnded => (JOB_ENDED.to_owned(), Some(ExitCode::SUCCESS)),
        };
        let time = humantime::format_rfc3339_seconds(SystemTime::now());
        let is_read = print_while_read(|out| writeln!(out, "{time}  {text}"))?;
        if status.is_some() || !is_read {
            return Ok(status.unwrap_or_default());
        }
    }
}

/// Prints, and says whether anybody still reads: a job must not be held for nobody.
pub fn print_while_read(
    render: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<bool> {
    let mut is_read = false;
    output::print(|out| {
        render(out).and_then(|()| out.flush())?;
        is_read = true;
        Ok(())
    })?;
    Ok(is_read)
}

pub(super) fn line(sample: &Sample) -> String {
    let letters = sample.cells.iter().map(|cell| cell.letter());
    let letters: String = if sample.cells.len() <= MOST_LETTERS {
        letters.collect()
    } else {
        let counts = letters.counts().into_iter().sorted();
        counts.map(|(letter, n)| format!("{letter}:{n}")).join(",")
    };
    let still = sample.cells.iter().map(|cell| cell.still).min();
    let still = still.map_or("no ranks".into(), |still| still.in_words());
    let (verdict, summary) = (sample.verdict_name(), sample.sentences().summary());
    format!("{verdict:11}  [{letters}]  {still}: {summary}")
}
