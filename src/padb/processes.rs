//! `--proc-summary`: a row for each rank's process.

use std::io::{self, Write};

use itertools::Itertools;
use snapshot::{RankState, Snapshot};

use super::settings::Settings;
use crate::escape::escape;
use crate::wording::grammar::file_name;

/// padb's name for each field, and its usual heading.
const FIELDS: [(&str, &str); 8] = [
    ("rank", "rank"),
    ("hostname", "hostname"),
    ("pid", "pid"),
    ("vmsize", "vmsize"),
    ("vmrss", "vmrss"),
    ("stat.state", "S"),
    ("pcpu", "%cpu"),
    ("name", "command"),
];

/// A number to sort by, if the field has one, and the text.
type Value = (Option<u64>, String);

pub struct Table {
    /// Indices into [`FIELDS`], with headings.
    columns: Vec<(usize, String)>,
    sort_field: usize,
    pub is_reversed: bool,
    pub has_header: bool,
    pub most_rows: usize,
    pub separator: String,
}

impl Default for Table {
    fn default() -> Self {
        let headings = FIELDS.map(|(_, heading)| heading.to_owned());
        Self {
            columns: headings.into_iter().enumerate().collect(),
            sort_field: 0,
            is_reversed: false,
            has_header: true,
            most_rows: usize::MAX,
            separator: "  ".into(),
        }
    }
}

impl Table {
    /// Reads `rank,vmrss=memory`.
    pub fn choose_columns(&mut self, list: &str) -> Result<(), String> {
        let column = |text: &str| {
            let (name, heading) = text.split_once('=').unwrap_or((text, text));
            field(name).map(|field| (field, escape(heading.trim())))
        };
        self.columns = list.split(',').map(column).try_collect()?;
        Ok(())
    }

    pub fn sort_by(&mut self, name: &str) -> Result<(), String> {
        self.sort_field = field(name)?;
        Ok(())
    }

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

fn field(name: &str) -> Result<usize, String> {
    let is_meant = |known: &str| known.eq_ignore_ascii_case(name.trim());
    let mut fields = FIELDS.iter();
    let found = fields.position(|(field, heading)| is_meant(field) || is_meant(heading));
    let known = FIELDS.map(|(field, _)| field).join(", ");
    found.ok_or_else(|| format!("the field {name:?} is unsupported: use {known}"))
}

/// In the order of [`FIELDS`].
fn values(snapshot: &Snapshot, state: &RankState) -> [Value; FIELDS.len()] {
    let text = |text: Option<&str>| (None, escape(text.unwrap_or("??")));
    let number = |number: Option<u64>, unit| match number {
        Some(number) => (Some(number), format!("{number}{unit}")),
        None => text(None),
    };
    let vitals = snapshot.setting.vitals_of(state.rank);
    let mut programs = snapshot.setting.programs.iter();
    let program = programs.find(|program| program.ranks.contains(state.rank));
    let program = program.and_then(|it| it.command.first());
    [
        number(Some(state.rank.0.into()), ""),
        text(Some(&state.host)),
        number(state.pid.0.try_into().ok(), ""),
        number(vitals.map(|it| it.virtual_kib), " kB"),
        number(vitals.map(|it| it.resident_kib), " kB"),
        text(vitals.map(|it| it.state.to_string()).as_deref()),
        number(vitals.map(|it| it.cpu_percent.into()), ""),
        text(
            program
                .or(snapshot.job.program.as_ref())
                .map(|it| file_name(it)),
        ),
    ]
}
