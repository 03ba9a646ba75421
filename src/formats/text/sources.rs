//! The source around the culprits' calls.

use std::io::{self, Write};

use analyzers::Standing;
use itertools::Itertools;
use snapshot::RankSet;

use super::Options;
use super::names::{Terms, escape};
use super::page::{FAINT, LOCATION, STRONG};
use crate::report::Report;

const SITES: usize = 3;
const LINES_AROUND: u32 = 2;

pub fn sources(report: &Report, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let terms = Terms {
        snapshot: &report.snapshot,
        full: options.full,
    };
    let wants_all = options.full || report.shown.is_some();
    let groups = report.groups.iter();
    let wanted = groups.filter(|it| wants_all || it.standing == Standing::Culprit);
    let sites = wanted.filter_map(|it| Some(((it.file.as_deref()?, it.line?), &it.ranks)));
    let sites = sites
        .into_group_map()
        .into_iter()
        .filter_map(|((file, line), sets)| {
            let mut ranks = RankSet::new();
            sets.into_iter().for_each(|set| ranks.insert_all(set));
            Some((ranks, line, report.snapshot.setting.source_at(file, line)?))
        });
    let sites = sites.sorted_by_key(|(ranks, line, it)| (ranks.clone(), &it.file, *line));
    for (ranks, line, excerpt) in sites.take(options.limit(SITES)) {
        let (file, ranks) = (escape(&excerpt.file), terms.ranks(&ranks));
        writeln!(out, "\n{LOCATION}{file}:{line}{LOCATION:#} ({ranks})")?;
        for (number, text) in (excerpt.first_line..=u32::MAX).zip(&excerpt.lines) {
            let text = escape(&text.replace('\t', "    "));
            if number == line {
                writeln!(out, "{STRONG}> {number:5}  {text}{STRONG:#}")?;
            } else if options.full || number.abs_diff(line) <= LINES_AROUND {
                writeln!(
                    out,
                    "  {FAINT}{number:5}{FAINT:#}{}",
                    format!("  {text}").trim_end()
                )?;
            }
        }
    }
    Ok(())
}
