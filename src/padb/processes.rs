//! `--proc-summary`: a row for each rank's process.

use std::io::{self, Write};

use itertools::Itertools;
use snapshot::{RankState, Snapshot};

use super::settings::{FIELDS, Settings, Table};
use crate::escape::escape;
use crate::wording::grammar::file_name;

/// A number to sort by, if the field has one, and the text.
type Value = (Option<u64>, String);

impl Table {
    pub fn write(
        &self,
        snapshot: &Snapshot,
        settings: &Settings,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let states = snapshot.ranks.iter().filter(|it| settings.shows(it.rank));
        let mut rows = states.map(|state| values(snapshot, state)).collect_vec();
        rows.sort_by(|a, b| a[self.sort_field].cmp(&b[self.sort_field]));
        if self.is_reversed {
            rows.reverse();
        }
        rows.truncate(self.most_rows);
        let width = |(field, heading): &(usize, String)| {
            let texts = rows.iter().map(|row| &row[*field].1).chain([heading]);
            texts.map(|text| text.chars().count()).max().unwrap_or(0)
        };
        let widths = self.columns.iter().map(width).collect_vec();
        let header = self.has_header.then_some(None);
        for row in header.into_iter().chain(rows.iter().map(Some)) {
            let cells = self.columns.iter().zip(&widths);
            let mut cells = cells.map(|((field, heading), &width)| {
                format!("{:>width$}", row.map_or(heading, |row| &row[*field].1))
            });
            writeln!(out, "{}", cells.join(&self.separator))?;
        }
        Ok(())
    }
}

/// In the order of [`FIELDS`].
fn values(snapshot: &Snapshot, state: &RankState) -> [Value; FIELDS.len()] {
    let text = |text: Option<&str>| (None, escape(text.unwrap_or("??")));
    let number = |number: Option<u64>, unit| match number {
        Some(number) => (Some(number), format!("{number}{unit}")),
        None => text(None),
    };
    let vitals = snapshot.context.vitals_of(state.rank);
    let mut programs = snapshot.context.programs.iter();
    let program = programs.find(|program| program.ranks.contains(state.rank));
    let program = program.and_then(|it| it.command.first());
    let program = program.or(snapshot.job.program.as_ref());
    [
        number(Some(state.rank.0.into()), ""),
        text(Some(&state.host)),
        number(state.pid.0.try_into().ok(), ""),
        number(vitals.map(|it| it.virtual_kib), " kB"),
        number(vitals.map(|it| it.resident_kib), " kB"),
        text(vitals.map(|it| it.state.to_string()).as_deref()),
        number(vitals.map(|it| it.cpu_percent.into()), ""),
        text(program.map(|it| file_name(it))),
    ]
}
