//! `mpiwhy man`: one page for every command.

use std::io::{self, Write};

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::examples;
use crate::status;

const DESCRIPTION: &str = "mpiwhy reads the stacks and the MPI state of a running job's ranks, \
    and says which ranks wait for which, and why. The job needs no rebuilding or restarting, is \
    stopped only for moments, and is never written to. The verdict is deadlock only with proof; \
    a job in which nothing moved, but that may only be slow, is stalled.";

const STATUSES: [(u8, &str); 5] = [
    (
        0,
        "The job is progressing, or a command that gives no verdict did its work. Unless it finds a hang, run exits as its command does.",
    ),
    (status::USAGE, "A usage error."),
    (status::DEADLOCK, "A proved deadlock."),
    (
        status::STALLED,
        "Nothing moved, but the job may only be slow; or run reached --timeout.",
    ),
    (
        status::CANNOT_INSPECT,
        "Nothing could be inspected, an output could not be written, or run --strict did not reach every rank.",
    ),
];

const ENVIRONMENT: [(&str, &str); 3] = [
    ("NO_COLOR", "If it is not empty, nothing is coloured."),
    (
        "MPIWHY_CC",
        "The C compiler that mpiwhy mpicc runs, in place of cc.",
    ),
    (
        "MPIWHY_CXX",
        "The C++ compiler that mpiwhy mpicxx runs, in place of c++.",
    ),
];

pub fn write(command: Command, out: &mut dyn Write) -> io::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let man = Man::new(command.clone())
        .title("MPIWHY")
        .manual("User Commands");
    man.render_title(out)?;
    man.render_name_section(out)?;
    man.render_synopsis_section(out)?;
    let mut roff = Roff::new();
    roff.control("SH", ["DESCRIPTION"])
        .text([roman(DESCRIPTION)]);
    add_examples(&mut roff, command.get_name());
    roff.to_writer(out)?;
    man.render_options_section(out)?;
    Roff::new().control("SH", ["COMMANDS"]).to_writer(out)?;
    for subcommand in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        write_subcommand(subcommand, out)?;
    }
    let mut roff = Roff::new();
    roff.control("SH", ["EXIT STATUS"]);
    for (status, meaning) in STATUSES {
        add_item(&mut roff, &status.to_string(), meaning);
    }
    roff.control("SH", ["ENVIRONMENT"]);
    for (name, meaning) in ENVIRONMENT {
        add_item(&mut roff, name, meaning);
    }
    roff.control("SH", ["SEE ALSO"]);
    roff.text([roman("mpiexec(1), srun(1), ptrace(2)")]);
    roff.to_writer(out)
}

fn write_subcommand(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    let name = command.get_name();
    Roff::new()
        .control("SS", [format!("mpiwhy {name}").as_str()])
        .to_writer(out)?;
    let man = Man::new(command.clone());
    let mut sections = Vec::new();
    man.render_synopsis_section(&mut sections)?;
    man.render_description_section(&mut sections)?;
    man.render_options_section(&mut sections)?;
    // The sections of a page of its own become paragraphs of this one.
    for line in String::from_utf8_lossy(&sections).lines() {
        writeln!(
            out,
            "{}",
            if line.starts_with(".SH") { ".PP" } else { line }
        )?;
    }
    let mut roff = Roff::new();
    add_examples(&mut roff, name);
    roff.to_writer(out)
}

fn add_examples(roff: &mut Roff, command: &str) {
    for (purpose, line) in examples::of(command) {
        roff.control("PP", []).text([roman(format!("{purpose}:"))]);
        roff.control("RS", []).control("nf", []).text([bold(*line)]);
        roff.control("fi", []).control("RE", []);
    }
}

fn add_item(roff: &mut Roff, term: &str, meaning: &str) {
    roff.control("TP", [])
        .text([bold(term)])
        .text([roman(meaning)]);
}
