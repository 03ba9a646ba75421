//! Prints lines that belong to ranks: each behind its rank, or alike ranks' once.

use std::collections::HashMap;
use std::io::{self, Write};

use itertools::Itertools;
use snapshot::{RankSet, RankState, Snapshot};

use super::settings::Settings;

const RULE: &str = "----------------";

pub fn write(
    snapshot: &Snapshot,
    settings: &Settings,
    out: &mut dyn Write,
    lines_of: impl Fn(&RankState) -> Vec<String>,
) -> io::Result<()> {
    let states = snapshot.ranks.iter();
    let states = states.filter(|it| settings.shows(it.rank)).collect_vec();
    if settings.compress {
        let mut alike = HashMap::<Vec<String>, RankSet>::new();
        for state in states {
            alike.entry(lines_of(state)).or_default().insert(state.rank);
        }
        for (lines, ranks) in alike.iter().sorted_by_key(|(_, ranks)| ranks.first()) {
            writeln!(out, "{RULE}\n[{ranks}]\n{RULE}\n{}", lines.join("\n"))?;
        }
        return Ok(());
    }
    for state in &states {
        for line in lines_of(state) {
            match states.len() {
                1 => writeln!(out, "{line}")?,
                _ => writeln!(out, "{}:{line}", state.rank)?,
            }
        }
    }
    Ok(())
}
