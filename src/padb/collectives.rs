//! `--deadlock`: who is in which collective, and then the verdict.

use std::io::{self, Write};

use itertools::Itertools;

use crate::formats::text::page::{self, STRONG};
use crate::report::Report;
use crate::wording::grammar::count;
use crate::wording::{Names, Sentences};

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let names = Names::new(&report.snapshot, true);
    let ops = report.diagnosis.collectives().iter();
    let ops = ops.sorted_by_key(|it| (it.comm, it.sequence));
    let mut busy = 0;
    for (id, ops) in &ops.chunk_by(|it| it.comm) {
        match id.and_then(|id| report.snapshot.communicator(id)) {
            Some(comm) => {
                busy += 1;
                let (name, size) = (names.communicator(id), comm.members.len());
                writeln!(out, "Group '{}': {name}, size {size}", comm.context)?;
            }
            None => writeln!(out, "Group of all ranks, or one that could not be read")?,
        }
        for op in ops {
            let name = names.collective(op.name.as_deref());
            let number = op.sequence.map(|it| format!(", collective {it}"));
            let (present, number) = (&op.present, number.unwrap_or_default());
            writeln!(out, "  [{present}] in {name}{number}")?;
            for (ranks, state) in [(&op.absent, "not in it"), (&op.ahead, "past it")] {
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
    let sentences = Sentences::new(report, false);
    page::verdict(out, STRONG, &sentences)?;
    for words in sentences.brief_cause().iter().flatten() {
        page::paragraph(out, STRONG, words)?;
    }
    Ok(())
}
