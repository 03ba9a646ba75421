//! A launch that never finishes, in words.

use std::io::{self, Write};

use itertools::Itertools;
use snapshot::{Launch, RankSet};

use super::Narrator;
use super::names::{Terms, count};
use crate::render::page::{self, STRONG};

const HOSTS: usize = 6;
const PROCESSES: usize = 8;
const FRAMES: usize = 5;

const REMOTE_FIX: &str = "Run the remote shell by hand, as in `ssh HOST hostname`. It may be \
    asking for a password or a host key, the host may be down, or a firewall may keep the daemon \
    from connecting back.";

impl Narrator<'_> {
    /// The explanation and the fix.
    pub(super) fn launch(&self, in_init: &RankSet, awaited: &RankSet) -> (String, &'static str) {
        let terms = self.terms;
        let launch = terms.snapshot.launch.as_ref();
        let seen: RankSet = terms
            .snapshot
            .ranks
            .iter()
            .map(|state| state.rank)
            .collect();
        let (late, absent) = (awaited.intersection(&seen), awaited.difference(&seen));
        let (reason, fix) = match launch.filter(|launch| launch.unanswered() > 0) {
            _ if !late.is_empty() => (
                format!(
                    "{} not reached MPI_Init: {}",
                    terms.subject(&late, "has", "have"),
                    self.roster(&late)
                ),
                "Every rank must call MPI_Init. Look at what these ranks, or their wrappers, do before it.",
            ),
            Some(launch) => (
                format!("the launcher waits for {}", daemons(terms, launch)),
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
        let terms = self.terms;
        let waits = || format!("{} in MPI_Init", terms.subject(in_init, "waits", "wait"));
        let state = match (in_init.is_empty(), awaited.is_empty()) {
            (true, _) => "no rank exists".to_owned(),
            (false, true) => waits(),
            (false, false) => format!("{} for {}", waits(), terms.ranks(awaited)),
        };
        format!("the launch has not finished: {state}. It may only be slow.")
    }
}

fn daemons(terms: Terms, launch: &Launch) -> String {
    let mut hosts = launch
        .remote_hosts
        .iter()
        .flatten()
        .take(HOSTS)
        .map(|host| terms.name(host))
        .collect_vec();
    let unnamed = launch.remote_hosts.len() - hosts.len();
    if unnamed > 0 {
        hosts.push(count(
            unnamed,
            if hosts.is_empty() {
                "host"
            } else {
                "more host"
            },
        ));
    }
    match launch.answered {
        0 => format!(
            "a daemon on {}, where its remote shell has not answered",
            hosts.join(", ")
        ),
        _ => format!(
            "a daemon on {} of these: {}",
            launch.unanswered(),
            hosts.join(", ")
        ),
    }
}

/// The launcher's and its helpers' innermost frames, if the snapshot has them.
pub fn processes(out: &mut dyn Write, terms: Terms) -> io::Result<()> {
    let Some(launch) = &terms.snapshot.launch else {
        return Ok(());
    };
    let shown = if terms.full {
        launch.processes.len()
    } else {
        PROCESSES
    };
    writeln!(out)?;
    for process in launch.processes.iter().take(shown) {
        let frames = process
            .stack
            .into_iter()
            .flat_map(|stack| terms.snapshot.frames_of(stack));
        let names = frames.filter_map(|frame| frame.function.as_deref());
        let mut names = names
            .filter(|name| terms.full || !name.starts_with('_'))
            .map(|name| terms.name(name))
            .collect_vec();
        if !terms.full && names.len() > FRAMES {
            names.splice(..names.len() - FRAMES, ["…".to_owned()]);
        }
        let stack = if names.is_empty() {
            "no stack".into()
        } else {
            names.join(" → ")
        };
        let label = format!("{} (PID {})", terms.name(&process.name), process.pid);
        page::paragraph(out, STRONG, &label, &stack)?;
    }
    match launch.processes.len().saturating_sub(shown) {
        0 => Ok(()),
        more => page::omitted(out, "", &format!("{more} more")),
    }
}
