//! `--deadlock`: who is in which collective, and then the verdict.

use std::io::{self, Write};

use itertools::Itertools;

use crate::live::verdict_name;
use crate::render::names::{Terms, count};
use crate::render::page::{self, STRONG};
use crate::report::Report;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let terms = Terms {
        snapshot: &report.snapshot,
        full: true,
    };
    let gatherings = report.diagnosis.gatherings.iter();
    let gatherings = gatherings.sorted_by_key(|it| (it.comm, it.sequence));
    let mut busy = 0;
    for (id, gatherings) in &gatherings.chunk_by(|it| it.comm) {
        match id.and_then(|id| report.snapshot.communicator(id)) {
            Some(comm) => {
                busy += 1;
                let (name, size) = (terms.communicator(id), comm.members.len());
                writeln!(out, "Group '{}': {name}, size {size}", comm.context)?;
            }
            None => writeln!(out, "Group of all ranks, or one that could not be read")?,
        }
        for gathering in gatherings {
            let name = gathering.name.as_deref();
            let name = terms.name(name.unwrap_or("a nonblocking collective"));
            let number = gathering.sequence.map(|it| format!(", collective {it}"));
            let (present, number) = (&gathering.present, number.unwrap_or_default());
            writeln!(out, "  [{present}] in {name}{number}")?;
            for (ranks, state) in [
                (&gathering.absent, "not in it"),
                (&gathering.ahead, "past it"),
            ] {
                if !ranks.is_empty() {
                    writeln!(out, "    [{ranks}] {state}")?;
                }
            }
        }
    }
    let all = report.snapshot.communicators.iter();
    let total = count(all.filter(|it| !it.underlying).count(), "communicator");
    writeln!(
        out,
        "Total: {total} read, {busy} with a collective under way.\n"
    )?;
    let verdict = &report.verdict;
    page::paragraph(out, STRONG, verdict_name(verdict.kind), &verdict.summary)?;
    if let Some(cause) = report.causes.first() {
        page::paragraph(out, STRONG, "Why", &cause.explanation)?;
        page::paragraph(out, STRONG, "Next", &cause.fix)?;
    }
    Ok(())
}
