//! Takes out of a report whatever tells where, by whom and on what data a job was run.
//!
//! Only snapshots and commands are rewritten; every sentence is then worded afresh from them. A new
//! text field, however deep, fails the tests in `every_field` unless it is dropped or listed as safe.

mod aliases;
mod communicators;
#[cfg(test)]
mod every_field;
mod prose;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use itertools::Itertools;
use snapshot::{
    Activity, Backlog, Channel, CommId, Frame, Gap, Job, Launch, LaunchProcess, Launcher, Library,
    Machine, Module, Process, Program, RankState, Setting, Snapshot, SystemWait, TextKind, Thread,
};

use crate::report::{Glance, Report};
use crate::watchdog::outcome::Outcome;
pub use aliases::Redactor;
pub use prose::gist;

#[derive(clap::Args)]
pub struct RedactArgs {
    /// Replace hosts, users, directories and arguments, and drop source lines and variables
    #[arg(long)]
    pub redact: bool,
}

impl Redactor {
    pub fn report(&mut self, report: &mut Report) {
        let mut snapshot = std::mem::take(&mut report.snapshot);
        self.snapshot(&mut snapshot);
        let version = report.origin.mpiwhy_version.take();
        *report = Report::new(snapshot);
        report.origin.mpiwhy_version = version;
        report.origin.redacted = true;
    }

    pub fn glance(&mut self, glance: &mut Glance) {
        self.snapshot(&mut glance.snapshot);
        glance.origin.redacted = true;
    }

    pub fn outcome(&mut self, outcome: &mut Outcome) {
        let Outcome {
            command,
            findings,
            unwatched,
            origin,
            ending: _,
            elapsed: _,
            attempt: _,
            most_attempts: _,
            strict: _,
            unchecked: _,
        } = outcome;
        for finding in findings {
            self.report(&mut finding.report);
        }
        self.command(command);
        *unwatched = unwatched.as_deref().map(gist);
        origin.redacted = true;
    }

    fn snapshot(&mut self, snapshot: &mut Snapshot) {
        self.learn(snapshot);
        let not_files = communicators::known_not_to_be_files(snapshot);
        let Snapshot {
            job,
            ranks,
            communicators,
            stacks: _,
            frames,
            gaps,
            launch,
            unreachable_hosts,
            backlogs,
            setting,
            variables,
        } = snapshot;
        self.job(job);
        ranks.iter_mut().for_each(|state| self.rank(state));
        frames.iter_mut().for_each(|frame| self.frame(frame));
        launch.iter_mut().for_each(|launch| self.launch(launch));
        unreachable_hosts
            .iter_mut()
            .for_each(|it| *it = self.host(it));
        for Backlog {
            destination,
            rank: _,
            bytes: _,
        } in backlogs
        {
            *destination = self.address(destination);
        }
        self.setting(setting);
        variables.clear();
        // Free text comes last, when the most names are known.
        for (id, comm) in (0..).map(CommId).zip(communicators) {
            let is_ours = |it: &str| {
                matches!(
                    it,
                    "MPI_COMM_WORLD" | "MPI_COMM_SELF" | "a window" | "a file"
                )
            };
            if let Some(name) = comm.name.as_mut().filter(|it| !is_ours(it)) {
                *name = match not_files.contains(&id) {
                    true => self.prose(name),
                    false => self.name(name),
                };
            }
        }
        for (kind, text) in gaps.iter_mut().flat_map(Gap::texts_mut) {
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
        let setting = &snapshot.setting;
        let launch = snapshot.launch.iter();
        let hosts = (snapshot.ranks.iter().map(|state| &*state.host))
            .chain(setting.machines.iter().map(|machine| &*machine.name))
            .chain(snapshot.unreachable_hosts.iter().map(String::as_str))
            .chain(
                launch
                    .flat_map(|it| &it.remote_hosts)
                    .flat_map(Option::as_deref),
            );
        hosts.for_each(|host| _ = self.host(host));
        let commands = setting.programs.iter().flat_map(|it| &it.command);
        let paths = (snapshot.frames.iter().flat_map(|it| [&it.file, &it.module]))
            .chain([&snapshot.job.program])
            .flatten()
            .chain(commands)
            .chain(&setting.launcher_command);
        paths.for_each(|path| self.learn_user_in(path));
        // A gap may name a host or a user that nothing else does.
        for (kind, text) in snapshot.gaps.iter_mut().flat_map(Gap::texts_mut) {
            if matches!(kind, TextKind::Hosts | TextKind::User) {
                self.text(kind, text);
            }
        }
    }

    fn job(&mut self, job: &mut Job) {
        let Job {
            program,
            launcher,
            library,
            size: _,
            observation: _,
        } = job;
        program.iter_mut().for_each(|it| *it = self.program(it));
        if let Some(Launcher { name, pid: _ }) = launcher {
            *name = self.prose(name);
        }
        if let Some(Library {
            version,
            name: _,
            transport: _,
        }) = library
        {
            // A bare version may look like an IP address. A long one may say who built it.
            let long = version.iter_mut().filter(|it| it.contains([' ', '@', '/']));
            long.for_each(|it| *it = self.prose(it));
        }
    }

    fn rank(&mut self, state: &mut RankState) {
        // The only texts in `mpi` are the standard's names for calls and operations.
        let RankState {
            host,
            threads,
            rank: _,
            pid: _,
            condition: _,
            progressed: _,
            mpi: _,
        } = state;
        *host = self.host(host).into();
        for Thread {
            activity,
            tid: _,
            role: _,
            stack: _,
            motion: _,
            circumstances: _,
        } in threads
        {
            self.activity(activity);
        }
    }

    fn activity(&mut self, activity: &mut Activity) {
        let wait = match activity {
            Activity::System(wait) => Arc::make_mut(wait),
            Activity::Mpi(_) | Activity::Computing | Activity::Unknown => return,
        };
        let (path, processes) = match wait {
            SystemWait::Io {
                channel,
                peers,
                access: _,
                descriptor: _,
            } => match channel {
                Channel::Pipe => (None, &mut peers[..]),
                Channel::Fifo { path } | Channel::File { path } => (Some(path), &mut peers[..]),
                Channel::Socket { address } => {
                    address.iter_mut().for_each(|it| *it = self.address(it));
                    (None, &mut peers[..])
                }
            },
            SystemWait::FileLock { path, holder } => (path.as_mut(), holder.as_mut_slice()),
            SystemWait::Child { children } => (None, &mut children[..]),
            SystemWait::Uninterruptible { path, syscall: _ } => (path.as_mut(), &mut [][..]),
            SystemWait::Sleep
            | SystemWait::ConditionVariable
            | SystemWait::Lock { lock: _, holder: _ }
            | SystemWait::Join { thread: _ }
            | SystemWait::Other { syscall: _ } => return,
        };
        if let Some(path) = path {
            *path = self.data_path(path);
        }
        for Process {
            name,
            pid: _,
            rank: _,
        } in processes
        {
            *name = self.prose(name);
        }
    }

    fn frame(&mut self, frame: &mut Frame) {
        let Frame {
            function,
            file,
            module,
            line: _,
            address: _,
            owner: _,
            inlined: _,
        } = frame;
        for path in [file, module].into_iter().flatten() {
            *path = self.code_path(path);
        }
        // Compilers name lambdas and unnamed types by their files.
        let is_placed = |name: &&mut String| name.replace("operator/", "").contains('/');
        if let Some(name) = function.as_mut().filter(is_placed) {
            *name = self.prose(name);
        }
    }

    fn launch(&mut self, launch: &mut Launch) {
        let Launch {
            processes,
            remote_hosts,
            answered: _,
        } = launch;
        for LaunchProcess {
            name,
            activity,
            pid: _,
            parent: _,
            stack: _,
        } in processes
        {
            *name = self.prose(name);
            self.activity(activity);
        }
        for host in remote_hosts.iter_mut().flatten() {
            *host = self.host(host);
        }
    }

    fn setting(&mut self, setting: &mut Setting) {
        let Setting {
            launcher_command,
            programs,
            machines,
            modules,
            sources,
            sampled_at: _,
            started_at: _,
            vitals: _,
        } = setting;
        self.command(launcher_command);
        for Program { command, ranks: _ } in programs {
            self.command(command);
        }
        for Machine {
            name,
            kernel,
            cpus: _,
            memory_kib: _,
            available_kib: _,
        } in machines
        {
            *name = self.host(name);
            *kernel = self.known_names(kernel);
        }
        for Module { path, build_id: _ } in modules {
            *path = self.code_path(path);
        }
        sources.clear();
    }
}
