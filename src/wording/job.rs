//! What support asks for first.

use std::collections::HashMap;
use std::io::{self, Write};

use itertools::Itertools;
use snapshot::{RankSet, Snapshot};

use super::names::{Terms, bytes, count, escape};
use crate::render::page::{self, STRONG};
use crate::render::{Options, narrowed};
use crate::report::Origin;

const HOSTS: usize = 4;
const PROGRAMS: usize = 3;
const MODULES: usize = 40;
const COMMAND_LENGTH: usize = 300;
const BUILD_IDS: &str = "Build IDs";

pub(crate) struct Fact {
    pub name: &'static str,
    pub lines: Vec<String>,
    /// How many more lines `--full` would give.
    pub omitted: usize,
}

impl Fact {
    /// Its lines, and a last one for those that are omitted.
    pub fn all_lines(self) -> impl Iterator<Item = String> {
        let more = (self.omitted > 0).then(|| format!("… and {} more", self.omitted));
        self.lines.into_iter().chain(more)
    }
}

/// Only what is known, for every format to show.
pub(crate) fn facts(snapshot: &Snapshot, origin: &Origin, options: Options) -> Vec<Fact> {
    let terms = Terms {
        snapshot,
        full: options.full,
    };
    let (job, setting) = (&snapshot.job, &snapshot.setting);
    let library = job.library.iter().map(|it| {
        let mut words = [&it.name].into_iter().chain(&it.version);
        let transport = it.transport.as_deref().unwrap_or("unknown");
        format!("{}; transport {transport}", words.join(" "))
    });
    let launcher = (job.launcher.iter()).map(|it| format!("{} (PID {})", it.name, it.pid));
    let command = Some(&setting.launcher_command).filter(|words| !words.is_empty());
    let mut programs = (setting.programs.iter())
        .map(|it| {
            format!(
                "{} ({})",
                command_line(terms, &it.command),
                terms.ranks(&it.ranks)
            )
        })
        .collect_vec();
    if programs.is_empty() {
        programs.extend(job.program.clone());
    }
    let version = origin
        .mpiwhy_version
        .as_deref()
        .unwrap_or("of an unknown version");
    let redacted = if origin.redacted { "; redacted" } else { "" };
    let modules = setting
        .modules
        .iter()
        .map(|it| format!("{} {}", it.build_id.as_deref().unwrap_or("(none)"), it.path));
    let rows: [(_, Vec<String>, _); 9] = [
        ("MPI", library.collect(), 1),
        ("Launcher", launcher.collect(), 1),
        (
            "Command",
            Vec::from_iter(command.map(|it| command_line(terms, it))),
            1,
        ),
        ("Program", programs, PROGRAMS),
        ("Hosts", hosts(terms), HOSTS),
        ("Started", Vec::from_iter(setting.started_at.clone()), 1),
        ("Sampled", Vec::from_iter(setting.sampled_at.clone()), 1),
        ("Saved by", vec![format!("mpiwhy {version}{redacted}")], 1),
        (BUILD_IDS, modules.collect(), MODULES),
    ];
    let known = rows.into_iter().filter(|(_, lines, _)| !lines.is_empty());
    let fact = |(name, lines, usual): (_, Vec<String>, _)| {
        let shown = options.limit(usual);
        Fact {
            name,
            lines: lines.iter().take(shown).map(|it| escape(it)).collect(),
            omitted: lines.len().saturating_sub(shown),
        }
    };
    known.map(fact).collect()
}

pub fn setting(
    snapshot: &Snapshot,
    origin: &Origin,
    ranks: Option<&RankSet>,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let snapshot = &*narrowed(snapshot, ranks);
    writeln!(out)?;
    let facts = facts(snapshot, origin, *options);
    for fact in (facts.iter()).filter(|it| options.full || it.name != BUILD_IDS) {
        let mut label = Some(fact.name);
        for line in &fact.lines {
            let label = label.take().unwrap_or_default();
            writeln!(out, "{STRONG}{label:9}{STRONG:#}  {line}")?;
        }
        if fact.omitted > 0 {
            page::omitted(out, &" ".repeat(11), &format!("{} more", fact.omitted))?;
        }
    }
    if options.full || ranks.is_some_and(|ranks| ranks.len() <= HOSTS * 4) {
        processes(snapshot, out)?;
    }
    Ok(())
}

fn command_line(terms: Terms, words: &[String]) -> String {
    let quoted = shlex::try_join(words.iter().map(String::as_str));
    let mut line = quoted.unwrap_or_else(|_| words.join(" "));
    if let Some((end, _)) = line
        .char_indices()
        .nth(COMMAND_LENGTH)
        .filter(|_| !terms.full)
    {
        line.replace_range(end.., "…");
    }
    line
}

fn hosts(terms: Terms) -> Vec<String> {
    let snapshot = terms.snapshot;
    let machines = snapshot.setting.machines.iter();
    let machines: HashMap<_, _> = machines.map(|it| (&*it.name, it)).collect();
    let mut hosts = HashMap::<&str, RankSet>::new();
    for state in &snapshot.ranks {
        hosts.entry(&state.host).or_default().insert(state.rank);
    }
    let hosts = hosts.into_iter().sorted_by_key(|(_, ranks)| ranks.first());
    let read = hosts.map(|(name, ranks)| {
        let mut line = format!("{name} ({})", terms.ranks(&ranks));
        if let Some(machine) = machines.get(name) {
            let (cpus, memory) = (count(machine.cpus as usize, "CPU"), kib(machine.memory_kib));
            line += &format!(": Linux {}, {cpus}, {memory}", machine.kernel);
            line.extend(
                machine
                    .available_kib
                    .map(|it| format!(" ({} available)", kib(it))),
            );
        }
        line
    });
    let unreachable = snapshot.unreachable_hosts.iter();
    let unreachable = unreachable.map(|name| format!("{name}: gave no answer"));
    unreachable.chain(read).collect()
}

fn processes(snapshot: &Snapshot, out: &mut dyn Write) -> io::Result<()> {
    if snapshot.setting.vitals.is_empty() {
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
        let Some(vitals) = snapshot.setting.vitals_of(state.rank) else {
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

fn kib(amount: u64) -> String {
    bytes(amount.saturating_mul(1024))
}
