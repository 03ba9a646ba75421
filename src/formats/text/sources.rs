//! The source around the culprits' calls or, if there are none, around those that wait.

use std::collections::HashMap;
use std::io::{self, Write};

use analyzers::Standing;
use itertools::Itertools;
use snapshot::RankSet;

use super::page::{FAINT, LOCATION, STRONG};
use crate::escape::escape;
use crate::formats::subject::Options;
use crate::report::Report;
use crate::wording::Names;
use crate::wording::grammar::source_line;

const SITES: usize = 3;
const LINES_AROUND: u32 = 2;

pub fn sources(report: &Report, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let names = Names::new(&report.snapshot, options.full);
    let wants_all = options.full || report.shown.is_some();
    let wanted = match report.diagnosis.culprits.is_empty() {
        true => Standing::Victim,
        false => Standing::Culprit,
    };
    let groups = report.diagnosis.groups.iter();
    let mut sites = HashMap::<_, RankSet>::new();
    for group in groups.filter(|it| wants_all || it.standing == wanted) {
        let place = group.path.last();
        if let Some(site) = place.and_then(|it| it.file.as_deref().zip(it.line)) {
            sites.entry(site).or_default().insert_all(&group.ranks);
        }
    }
    let sites = sites.into_iter().filter_map(|((file, line), ranks)| {
        Some((ranks, line, report.snapshot.context.source_at(file, line)?))
    });
    let sites = sites.sorted_by_key(|(ranks, line, it)| (ranks.clone(), &it.file, *line));
    for (ranks, line, excerpt) in sites.take(names.limit(SITES)) {
        let (file, ranks) = (escape(&excerpt.file), names.ranks(&ranks));
        writeln!(out, "\n{LOCATION}{file}:{line}{LOCATION:#} ({ranks})")?;
        for (number, text) in (excerpt.first_line..=u32::MAX).zip(&excerpt.lines) {
            let text = source_line(text);
            if number == line {
                writeln!(out, "{STRONG}> {number:5}  {text}{STRONG:#}")?;
            } else if options.full || number.abs_diff(line) <= LINES_AROUND {
                let text = format!("  {text}");
                writeln!(out, "  {FAINT}{number:5}{FAINT:#}{}", text.trim_end())?;
            }
        }
    }
    Ok(())
}
