//! Pairs the jobs that a daemon has started with the commands that asked for them, such as `prun`.
//!
//! Such a command stands for its job's launcher: to end the daemon would end other jobs too.

use std::collections::HashSet;

use itertools::Itertools;
use nix::unistd::{AccessFlags, access};
use snapshot::{Launcher, MOST_RANKS, Pid};

use super::job::FoundJob;
use super::processes::{Process, ProcessTree, ROOT};
use crate::launchers::{Client, Convention, LAUNCHERS, SIZE_OPTIONS};
use crate::name_patterns;

const FOLDER_OPTIONS: [&str; 4] = ["--wdir", "-wdir", "--wd", "-wd"];

pub(super) fn is_client(process: &Process) -> bool {
    let mut kinds = LAUNCHERS.iter().flat_map(|it| it.clients);
    kinds.any(|kind| is_of_kind(process, kind))
}

fn is_of_kind(process: &Process, kind: &Client) -> bool {
    let has_mark = || {
        let mut words = process.executable().into_iter().chain(process.arguments());
        words.any(|word| word.contains(kind.mark))
    };
    name_patterns::matches(kind.names, &process.name) && !process.is_fork && has_mark()
}

/// Each command is given to one job at most, so jobs must be offered in the order of their start.
pub(super) struct Clients<'t> {
    tree: &'t ProcessTree,
    taken: HashSet<Pid>,
}

impl<'t> Clients<'t> {
    pub fn new(tree: &'t ProcessTree) -> Self {
        let taken = HashSet::new();
        Self { tree, taken }
    }

    /// Makes its command the launcher of `job`, unless several fit equally well. `first` is the
    /// first process that the daemon started for it, and `id` has the values of its variables.
    pub fn pair(&mut self, job: &mut FoundJob, rules: &Convention, id: &[String], first: &Process) {
        let id = id.first().map_or("", String::as_str);
        let kinds = (rules.clients.iter()).filter(|it| name_patterns::matches(it.jobs, id));
        if kinds.clone().next().is_none() {
            return;
        }
        let mut processes = self.tree.family(ROOT);
        processes.retain(|it| it.owner == first.owner && !self.taken.contains(&it.pid));
        let fitting = processes.into_iter().filter_map(|process| {
            let kind = kinds.clone().find(|it| is_of_kind(process, it))?;
            // `run` may end the job that its command is paired with, so a likeness is not enough.
            let is_above = self.tree.lineage(first.pid).any(|it| it.pid == process.pid);
            let fits = match kind.names_job {
                true => names(process, id),
                false => is_above || has_asked_for(process, first),
            };
            fits.then_some((process, is_above))
        });
        let [(client, _)] = fitting.max_set_by_key(|&(_, is_above)| is_above)[..] else {
            return;
        };
        self.taken.insert(client.pid);
        job.size = job.size.max(size_asked_of(client, first).unwrap_or(0));
        job.launcher = Some(Launcher {
            pid: client.pid,
            name: client.name.clone(),
        });
    }
}

/// Flux begins a job's ID with either letter, depending on the locale.
fn names(client: &Process, id: &str) -> bool {
    let bare = |word: &str| word.strip_prefix(['ƒ', 'f']).unwrap_or(word).to_owned();
    client.arguments().iter().any(|word| bare(word) == bare(id))
}

fn has_asked_for(client: &Process, rank: &Process) -> bool {
    let folder = client
        .option_values(&FOLDER_OPTIONS)
        .pop()
        .unwrap_or_default();
    let folder = (client.working_folder()).and_then(|it| it.join(folder).canonicalize().ok());
    client.started <= rank.started
        && place_of_program(client, rank).is_some()
        && folder == rank.working_folder()
}

/// Where a rank's whole command is among the client's arguments. The kernel puts an interpreter
/// before a script.
fn place_of_program(client: &Process, rank: &Process) -> Option<usize> {
    let file_names = |words: Vec<String>| {
        let words = words.into_iter().filter(|it| !it.is_empty());
        (words.filter_map(|it| it.rsplit('/').next().map(String::from))).collect_vec()
    };
    let arguments = rank.arguments();
    let script = (rank.working_folder().zip(arguments.get(1))).map(|(it, file)| it.join(file));
    let is_script = script.is_some_and(|it| it.is_file() && access(&it, AccessFlags::X_OK).is_ok());
    let (given, run) = (file_names(client.arguments()), file_names(arguments));
    let commands = [Some(&run[..]), run.get(1..).filter(|_| is_script)];
    let mut commands = commands.into_iter().flatten().filter(|it| !it.is_empty());
    let first = given.split(|word| word == ":").next()?;
    let is_given = |command: &[String]| {
        given
            .split(|word| word == ":")
            .any(|it| it.ends_with(command))
    };
    let command = commands.find(|it| is_given(it))?;
    Some(first.strip_suffix(command).unwrap_or(first).len())
}

/// Some daemons tell a rank nothing of those on other hosts.
fn size_asked_of(client: &Process, rank: &Process) -> Option<u32> {
    let options = client.arguments().into_iter();
    let mut pairs = options
        .take(place_of_program(client, rank)?)
        .tuple_windows();
    let (_, count) = pairs.find(|(option, _)| SIZE_OPTIONS.contains(&option.as_str()))?;
    count.parse().ok().filter(|&size| size <= MOST_RANKS)
}
