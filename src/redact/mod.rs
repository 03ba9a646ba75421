//! Takes out of a report whatever tells where, by whom and on what data a job was run.
//!
//! Only snapshots and commands are rewritten; every sentence is then worded afresh from them. A new
//! text field, however deep, fails `saved::tests::every_field` unless it is dropped or listed as safe.

mod aliases;
mod communicators;
mod prose;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use snapshot::{
    Activity, Backlog, Channel, CommId, Frame, Gap, HostName, Job, JobContext, Launch,
    LaunchProcess, Launcher, Library, Machine, Module, Process, Program, RankState, Snapshot,
    SystemWait, TextKind, Thread, edit_records,
};

use crate::report::run::Outcome;
use crate::report::{Report, SingleSample};
pub use aliases::Redactor;
pub use prose::gist;

/// The names of communicators that are not the program's.
const OURS: [&str; 5] = [
    "MPI_COMM_WORLD",
    "MPI_COMM_PARENT",
    "MPI_COMM_SELF",
    "a window",
    "a file",
];

#[derive(clap::Args)]
pub struct RedactArgs {
    /// Replace hosts, users, directories and arguments, and drop source lines and variables
    #[arg(long)]
    pub redact: bool,
}

impl Redactor {
    pub fn report(&mut self, report: &mut Report) {
        self.snapshot(&mut report.snapshot);
        report.diagnose_again();
        report.origin.redacted = true;
    }

    pub fn sample(&mut self, sample: &mut SingleSample) {
        self.snapshot(&mut sample.snapshot);
        sample.origin.redacted = true;
    }

    pub fn outcome(&mut self, outcome: &mut Outcome) {
        for finding in &mut outcome.findings {
            self.report(&mut finding.report);
        }
        self.command(&mut outcome.command);
        outcome.unwatched = outcome.unwatched.as_deref().map(gist);
        outcome.scheduler_job = None;
        outcome.origin.redacted = true;
    }

    fn snapshot(&mut self, snapshot: &mut Snapshot) {
        self.learn(snapshot);
        let not_files = communicators::known_not_to_be_files(snapshot);
        self.job(&mut snapshot.job);
        self.ranks(&mut snapshot.ranks);
        snapshot.frames.iter_mut().for_each(|it| self.frame(it));
        if let Some(launch) = &mut snapshot.launch {
            self.launch(launch);
        }
        for host in &mut snapshot.unreachable_hosts {
            *host = self.host(host);
        }
        for Backlog { destination, .. } in &mut snapshot.backlogs {
            *destination = self.address(destination);
        }
        self.context(&mut snapshot.context);
        snapshot.variables.clear();
        // Free text comes last, when the most names are known.
        for (id, comm) in (0..).map(CommId).zip(&mut snapshot.communicators) {
            if let Some(name) = comm.name.as_mut().filter(|it| !OURS.contains(&it.as_str())) {
                *name = match not_files.contains(&id) {
                    true => self.prose(name),
                    false => self.name(name),
                };
            }
        }
        for (kind, text) in snapshot.gaps.iter_mut().flat_map(Gap::texts_mut) {
            *text = self.text(kind, text);
        }
    }

    fn text(&mut self, kind: TextKind, text: &str) -> String {
        match kind {
            TextKind::Hosts => text.split(", ").map(|it| self.host(it)).join(", "),
            TextKind::User => self.user(text),
            TextKind::Path => self.code_path(text),
            TextKind::Name => self.prose(text),
            TextKind::Quote => gist(text),
        }
    }

    /// Hosts and users must be known before the names in which they may stand.
    fn learn(&mut self, snapshot: &mut Snapshot) {
        let context = &snapshot.context;
        let launched = snapshot.launch.iter().flat_map(|it| &it.remote_hosts);
        let hosts = (snapshot.ranks.iter().map(|state| &*state.host).dedup())
            .chain(context.machines.iter().map(|machine| &*machine.name))
            .chain(snapshot.unreachable_hosts.iter().map(String::as_str))
            .chain(launched.flat_map(Option::as_deref));
        hosts.for_each(|host| _ = self.host(host));
        let commands = context.programs.iter().flat_map(|it| &it.command);
        let paths = (snapshot.frames.iter().flat_map(|it| [&it.file, &it.module]))
            .chain([&snapshot.job.program])
            .flatten()
            .chain(commands)
            .chain(&context.launcher_command);
        paths.for_each(|path| self.learn_user_in(path));
        // A gap may name a host or a user that nothing else does.
        for (kind, text) in snapshot.gaps.iter_mut().flat_map(Gap::texts_mut) {
            if matches!(kind, TextKind::Hosts | TextKind::User) {
                self.text(kind, text);
            }
        }
    }

    fn job(&mut self, job: &mut Job) {
        job.program.iter_mut().for_each(|it| *it = self.program(it));
        if let Some(Launcher { name, .. }) = &mut job.launcher {
            *name = self.prose(name);
        }
        if let Some(Library { version, .. }) = &mut job.library {
            // A bare version may look like an IP address. A long one may say who built it.
            let long = version.iter_mut().filter(|it| it.contains([' ', '@', '/']));
            long.for_each(|it| *it = self.prose(it));
        }
    }

    fn ranks(&mut self, ranks: &mut [RankState]) {
        let mut aliases = HashMap::<HostName, HostName>::new();
        for neighbours in ranks.chunk_by_mut(|a, b| a.host == b.host) {
            let alias = aliases.entry(neighbours[0].host.clone());
            let alias = alias.or_insert_with_key(|it| self.host(it).into());
            neighbours.iter_mut().for_each(|it| it.host = alias.clone());
        }
        // The only texts in `mpi` are the standard's names for calls and operations.
        edit_records(ranks, |record| {
            for Thread { activity, .. } in &mut record.threads {
                self.activity(activity);
            }
        });
    }

    fn activity(&mut self, activity: &mut Activity) {
        let wait = match activity {
            Activity::System(wait) => Arc::make_mut(wait),
            Activity::Mpi(_) | Activity::Computing | Activity::Unknown => return,
        };
        let (path, processes) = match wait {
            SystemWait::Io { channel, peers, .. } => match channel {
                Channel::Pipe => (None, &mut peers[..]),
                Channel::Fifo { path } | Channel::File { path } => (Some(path), &mut peers[..]),
                Channel::Socket { address } => {
                    address.iter_mut().for_each(|it| *it = self.address(it));
                    (None, &mut peers[..])
                }
            },
            SystemWait::FileLock { path, holder } => (path.as_mut(), holder.as_mut_slice()),
            SystemWait::Child { children } => (None, &mut children[..]),
            SystemWait::Uninterruptible { path, .. } => (path.as_mut(), &mut [][..]),
            SystemWait::Sleep
            | SystemWait::ConditionVariable
            | SystemWait::Lock { .. }
            | SystemWait::Join { .. }
            | SystemWait::Torch { .. }
            | SystemWait::DataLoader { .. }
            | SystemWait::OpenMp(_)
            | SystemWait::Python { .. }
            | SystemWait::Other { .. } => return,
        };
        if let Some(path) = path {
            *path = self.data_path(path);
        }
        for Process { name, .. } in processes {
            *name = self.prose(name);
        }
    }

    fn frame(&mut self, frame: &mut Frame) {
        for path in [&mut frame.file, &mut frame.module].into_iter().flatten() {
            *path = self.code_path(path);
        }
        // Compilers name lambdas and unnamed types by their files.
        let is_placed = |name: &&mut String| name.replace("operator/", "").contains('/');
        if let Some(name) = frame.function.as_mut().filter(is_placed) {
            *name = self.prose(name);
        }
        // Before a method stands the name of a variable.
        if let Some(name) = &mut frame.calls {
            *name = self.prose(name.rsplit('.').next().unwrap_or_default());
        }
    }

    fn launch(&mut self, launch: &mut Launch) {
        for LaunchProcess { name, activity, .. } in &mut launch.processes {
            *name = self.prose(name);
            self.activity(activity);
        }
        for host in launch.remote_hosts.iter_mut().flatten() {
            *host = self.host(host);
        }
    }

    fn context(&mut self, context: &mut JobContext) {
        self.command(&mut context.launcher_command);
        for Program { command, .. } in &mut context.programs {
            self.command(command);
        }
        for Machine { name, kernel, .. } in &mut context.machines {
            *name = self.host(name);
            *kernel = self.known_names(kernel);
        }
        for Module { path, .. } in &mut context.modules {
            *path = self.code_path(path);
        }
        context.sources.clear();
        context.scheduler_job = None;
        // A test's name holds its parameters.
        (context.started_by_test.iter_mut()).for_each(|it| *it = self.name(it));
        for progress in context.suite.iter_mut().map(|it| &mut it.progress) {
            progress.test.iter_mut().for_each(|it| *it = self.name(it));
            for result in &mut progress.results {
                (result.test, result.message) = (self.name(&result.test), None);
                result
                    .file
                    .iter_mut()
                    .for_each(|it| *it = self.code_path(it));
            }
        }
    }
}
