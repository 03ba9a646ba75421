//! Lists of jobs for the user to choose from: those on this host, and Slurm's.

use std::io::{self, Write};

use collectors::discovery::{FoundJob, FoundRank};
use collectors::permission::user_name;
use collectors::slurm;
use itertools::Itertools;
use serde::Serialize;
use snapshot::{Launcher, Pid, RankSet};

use crate::escape::escape;
use crate::formats::json::write_json;
use crate::output::Format;
use crate::secrets::mask;

#[derive(Serialize)]
struct Listing<'a> {
    schema: u32,
    jobs: Vec<Entry>,
    /// Absent unless Slurm answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    slurm: Option<Vec<SlurmEntry<'a>>>,
}

#[derive(Serialize)]
struct Entry {
    /// The PID that names this job, and no other, to `attach`.
    target: Option<Pid>,
    launcher: Option<Launcher>,
    user: String,
    program: Option<String>,
    /// Of the ranks on this host.
    programs: Vec<ProgramEntry>,
    size: u32,
    /// The ranks on this host.
    processes: Vec<FoundRank>,
}

#[derive(Serialize)]
struct ProgramEntry {
    program: String,
    ranks: RankSet,
}

#[derive(Serialize)]
struct SlurmEntry<'a> {
    /// What names this job to `attach --slurm`.
    target: &'a str,
    user: &'a str,
    name: String,
    nodes: &'a str,
    steps: Vec<StepEntry<'a>>,
}

#[derive(Serialize)]
struct StepEntry<'a> {
    target: String,
    name: String,
    nodes: &'a str,
    tasks: u32,
}

pub fn write(
    jobs: &[FoundJob],
    slurm: Option<&[slurm::Job]>,
    format: Format,
    out: &mut dyn Write,
) -> io::Result<()> {
    if let Format::Json = format {
        let listing = Listing {
            schema: 1,
            jobs: entries(jobs),
            slurm: slurm.map(|jobs| jobs.iter().map(SlurmEntry::of).collect()),
        };
        return write_json(&listing, out);
    }
    let text = match (jobs, slurm) {
        ([], None) => "No MPI job is running on this host.".into(),
        ([], Some([])) => {
            "No MPI job is running on this host, and you have none under Slurm.".into()
        }
        ([], Some(slurm)) => slurm_table(slurm),
        (_, None | Some([])) => table(jobs),
        (_, Some(slurm)) => format!("{}\n\n{}", table(jobs), slurm_table(slurm)),
    };
    writeln!(out, "{text}")
}

/// A heading and a line for each job, with no final newline. Safe to print.
pub fn table(jobs: &[FoundJob]) -> String {
    let heading = ["PID", "USER", "LAUNCHER", "RANKS", "PROGRAM"];
    aligned(heading, entries(jobs).iter().map(Entry::cells))
}

/// Like [`table`], with a line for each step too.
pub fn slurm_table(jobs: &[slurm::Job]) -> String {
    let entries = jobs.iter().map(SlurmEntry::of);
    let heading = ["SLURM", "USER", "NODES", "TASKS", "NAME"];
    aligned(heading, entries.flat_map(|entry| entry.rows()))
}

fn aligned(heading: [&str; 5], body: impl Iterator<Item = [String; 5]>) -> String {
    let mut rows = vec![heading.map(String::from)];
    rows.extend(body);
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = [0, 1, 2, 3].map(|column| width(column).unwrap_or(0));
    let line = |[padded @ .., program]: &[String; 5]| {
        let cells = padded.iter().zip(widths);
        let cells = cells.map(|(cell, width)| format!("{cell:width$}"));
        format!("{}  {program}", cells.format("  "))
    };
    rows.iter().map(line).join("\n")
}

/// For each job, the PID that names it and no other.
pub fn targets(jobs: &[FoundJob]) -> Vec<Option<Pid>> {
    entries(jobs).iter().map(|entry| entry.target).collect()
}

fn entries(jobs: &[FoundJob]) -> Vec<Entry> {
    // A daemon may launch several jobs.
    let jobs_by_launcher = jobs.iter().filter_map(FoundJob::launcher_pid).counts();
    jobs.iter()
        .map(|job| Entry {
            target: (job.launcher_pid())
                .filter(|pid| jobs_by_launcher[pid] == 1)
                .or(job.pids().next()),
            launcher: job.launcher.as_ref().map(|it| Launcher {
                pid: it.pid,
                name: mask(&it.name),
            }),
            user: user_name(job.owner),
            program: job.program.as_deref().map(mask),
            programs: (job.programs().into_iter())
                .map(|(program, ranks)| ProgramEntry {
                    program: mask(&program),
                    ranks,
                })
                .collect(),
            size: job.size,
            processes: job.ranks.clone(),
        })
        .collect()
}

impl Entry {
    fn cells(&self) -> [String; 5] {
        let text = |text: Option<&str>| escape(text.unwrap_or("-"));
        let ranks = match self.processes.len() {
            here if here == self.size as usize => here.to_string(),
            here => format!("{here} of {}", self.size),
        };
        let each = (self.programs.iter()).map(|it| format!("{} [{}]", it.program, it.ranks));
        let several = (self.programs.len() > 1).then(|| each.format(", ").to_string());
        [
            self.target.map_or("-".to_owned(), |pid| pid.to_string()),
            text(Some(&self.user)),
            text(self.launcher.as_ref().map(|it| it.name.as_str())),
            ranks,
            text(several.as_deref().or(self.program.as_deref())),
        ]
    }
}

impl<'a> SlurmEntry<'a> {
    fn of(job: &'a slurm::Job) -> Self {
        let steps = job.steps.iter().map(|step| StepEntry {
            target: format!("{}.{}", job.label, step.number),
            name: mask(&step.name),
            nodes: &step.nodes,
            tasks: step.tasks,
        });
        Self {
            target: &job.label,
            user: &job.user,
            name: mask(&job.name),
            nodes: &job.nodes,
            steps: steps.collect(),
        }
    }

    fn rows(&self) -> Vec<[String; 5]> {
        let job = [self.target, self.user, self.nodes, "-", &self.name].map(escape);
        let steps = self.steps.iter().map(|step| {
            let tasks = step.tasks.to_string();
            [&step.target, self.user, step.nodes, &tasks, &step.name].map(escape)
        });
        std::iter::once(job).chain(steps).collect()
    }
}

#[cfg(test)]
mod tests {
    use snapshot::Rank;

    use super::*;

    fn job(launcher: Option<i32>, size: u32, first_pid: i32, program: &str) -> FoundJob {
        FoundJob {
            spawned: Default::default(),
            launcher: launcher.map(|pid| Launcher {
                pid: Pid(pid),
                name: "mpirun".into(),
            }),
            size,
            program: Some(program.into()),
            owner: 0,
            ranks: vec![FoundRank {
                rank: Rank(0),
                pid: Pid(first_pid),
            }],
        }
    }

    #[test]
    fn each_line_has_a_pid_of_its_own_and_harmless_text() {
        let jobs = [
            job(Some(10), 4, 11, "/bin/solver"),
            job(Some(20), 1, 21, "/bin/parent"),
            job(Some(20), 1, 22, "/bin/spawned"),
            job(None, 1, 3000, "/bin/a\n\x1b[2J"),
        ];
        let expected = r"PID   USER  LAUNCHER  RANKS   PROGRAM
10    root  mpirun    1 of 4  /bin/solver
21    root  mpirun    1       /bin/parent
22    root  mpirun    1       /bin/spawned
3000  root  -         1       /bin/a\n\u{1b}[2J";
        assert_eq!(table(&jobs), expected);
    }

    #[test]
    fn a_secret_is_masked_in_every_format() {
        let jobs = [job(Some(10), 1, 11, "https://carol:hunter2@host/solve.py")];
        for format in [Format::Text, Format::Json] {
            let mut out = Vec::new();
            write(&jobs, None, format, &mut out).unwrap();
            assert!(String::from_utf8(out).unwrap().contains("carol:***@host"));
        }
    }
}
