//! A launch that never finishes, in words.

use itertools::Itertools;
use snapshot::{Launch, LaunchProcess, RankSet};

use super::grammar::count;
use super::names::Names;
use super::sentences::Sentences;
use super::shapes::{Advice, List, Paragraph};

const HOSTS: usize = 6;
const PROCESSES: usize = 8;
const FRAMES: usize = 5;

const REMOTE_FIX: &str = "Run the remote shell by hand, as in `ssh HOST hostname`. It may be \
    asking for a password or a host key, the host may be down, or a firewall may keep the daemon \
    from connecting back.";

impl Sentences<'_> {
    pub(super) fn launch(&self, in_init: &RankSet, awaited: &RankSet) -> Advice {
        let names = self.names;
        let launch = names.snapshot.launch.as_ref();
        let seen: RankSet = names.snapshot.ranks.iter().map(|it| it.rank).collect();
        let (late, absent) = (awaited.intersection(&seen), awaited.difference(&seen));
        let (reason, fix) = match launch.filter(|launch| launch.unanswered() > 0) {
            _ if !late.is_empty() => (
                format!(
                    "{} not reached MPI_Init: {}",
                    names.subject(&late, "has", "have"),
                    self.roster(&late)
                ),
                "Every rank must call MPI_Init. Look at what these ranks, or their wrappers, do before it.",
            ),
            Some(launch) => (
                format!("the launcher waits for {}", daemons(names, launch)),
                REMOTE_FIX,
            ),
            None if !absent.is_empty() || in_init.is_empty() => (
                "the launcher has not started every rank".into(),
                "Look at the launcher's output and stack. It may be waiting for a name lookup, \
                 the scheduler or a file system.",
            ),
            None => (
                "every rank has reached MPI_Init, and yet it does not end".into(),
                "Suspect the network or the launcher: try another interface or transport.",
            ),
        };
        (format!("{reason}."), fix)
    }

    pub(super) fn launch_summary(&self, in_init: &RankSet, awaited: &RankSet) -> String {
        let names = self.names;
        let waits = || format!("{} in MPI_Init", names.subject(in_init, "waits", "wait"));
        let state = match (in_init.is_empty(), awaited.is_empty()) {
            (true, _) => "no rank exists".to_owned(),
            (false, true) => waits(),
            (false, false) => format!("{} for {}", waits(), names.ranks(awaited)),
        };
        format!("the launch has not finished: {state}. It may only be slow.")
    }
}

fn daemons(names: Names, launch: &Launch) -> String {
    let hosts = launch.remote_hosts.iter().flatten().take(HOSTS);
    let mut hosts = hosts.map(|host| names.name(host)).collect_vec();
    match launch.remote_hosts.len() - hosts.len() {
        0 => {}
        unnamed if hosts.is_empty() => hosts.push(count(unnamed, "host")),
        unnamed => hosts.push(count(unnamed, "more host")),
    }
    let hosts = hosts.join(", ");
    match launch.answered {
        0 => format!("a daemon on {hosts}, where its remote shell has not answered"),
        _ => format!("a daemon on {} of these: {hosts}", launch.unanswered()),
    }
}

impl Names<'_> {
    /// The launcher's and its helpers' innermost frames, if the snapshot has them.
    pub fn launch_processes(self) -> Option<List<Paragraph>> {
        let describe = |process: &LaunchProcess| {
            let frames = (process.stack.iter()).flat_map(|&it| self.snapshot.frames_of(it));
            let functions = frames.filter_map(|frame| frame.function.as_deref());
            let functions = functions.filter(|name| self.full || !name.starts_with('_'));
            let mut functions = functions.map(|name| self.name(name)).collect_vec();
            if functions.is_empty() {
                functions.push("no stack".into());
            } else if functions.len() > self.limit(FRAMES) {
                functions.splice(..functions.len() - FRAMES, ["…".to_owned()]);
            }
            let label = format!("{} (PID {})", self.name(&process.name), process.pid);
            Paragraph::new(label, functions.join(" → "))
        };
        let all = self.snapshot.launch.as_ref()?.processes.iter();
        Some(List::new(all.map(describe), self.limit(PROCESSES), ""))
    }
}
