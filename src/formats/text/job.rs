//! The facts about the job, and a table of its processes.

use std::io::{self, Write};

use snapshot::{RankSet, Snapshot};

use super::page::{self, STRONG};
use crate::escape::escape;
use crate::report::Provenance;
use crate::wording::grammar::kib;
use crate::wording::{Names, Section};

/// So many chosen ranks have their processes listed even without `--full`.
const FEW_RANKS: usize = 16;

/// `names` are of a snapshot that is narrowed to `ranks`.
pub fn facts(
    names: Names,
    provenance: &Provenance,
    ranks: Option<&RankSet>,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out)?;
    for Section { mut heading, lines } in names.facts(provenance, names.full) {
        for line in lines.shown {
            let heading = std::mem::take(&mut heading);
            writeln!(out, "{STRONG}{heading:9}{STRONG:#}  {line}")?;
        }
        page::omitted(out, 11, lines.omitted)?;
    }
    if names.full || ranks.is_some_and(|ranks| ranks.len() <= FEW_RANKS) {
        processes(names.snapshot, out)?;
    }
    Ok(())
}

fn processes(snapshot: &Snapshot, out: &mut dyn Write) -> io::Result<()> {
    if snapshot.context.vitals.is_empty() {
        return Ok(());
    }
    let row = |[rank, pid, state, cpu, time, resident, size, host]: [&str; 8]| {
        format!("{rank:>7} {pid:>8} {state:>5} {cpu:>5} {time:>10} {resident:>9} {size:>9}  {host}")
    };
    let heading = [
        "Rank", "PID", "State", "CPU", "CPU time", "Resident", "Virtual", "Host",
    ];
    writeln!(out, "\n{STRONG}{}{STRONG:#}", row(heading))?;
    for state in &snapshot.ranks {
        let Some(vitals) = snapshot.context.vitals_of(state.rank) else {
            continue;
        };
        let cells = [
            state.rank.to_string(),
            state.pid.to_string(),
            escape(&vitals.state.to_string()),
            format!("{}%", vitals.cpu_percent),
            format!("{:.1} s", vitals.cpu_ms as f64 / 1e3),
            kib(vitals.resident_kib),
            kib(vitals.virtual_kib),
            escape(&state.host),
        ];
        writeln!(out, "{}", row(cells.each_ref().map(String::as_str)))?;
    }
    Ok(())
}
