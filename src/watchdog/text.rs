//! What the watchdog says while a command runs.

use std::io::{self, Write};
use std::time::Duration;

use collectors::discovery::FoundJob;
use itertools::Itertools;
use snapshot::{Pid, RankSet};

use super::visibility::Unseen;
use crate::formats::github;
use crate::wording::grammar::agree;

/// Writes in one piece, since the job shares the stream. Nobody need be reading it.
pub(super) fn to_stderr(render: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
    let choice = anstream::AutoStream::choice(&io::stderr());
    let mut page = anstream::AutoStream::new(Vec::new(), choice);
    let _ = github::guard_log(&mut page, render)
        .and_then(|()| io::stderr().write_all(&page.into_inner()));
}

pub(super) fn note(words: &str) {
    to_stderr(|out| writeln!(out, "mpiwhy: {}", crate::secrets::mask(words)));
}

pub(super) fn note_kept(job: &FoundJob) {
    let launcher = job.launcher.iter().map(|it| ("launcher".into(), it.pid));
    let ranks = (job.ranks.iter()).map(|it| (format!("rank {}", it.rank), it.pid));
    let rows = launcher.chain(ranks);
    let rows = rows.map(|(name, pid)| format!("\n  {name:10} PID {pid}"));
    let list: String = rows.collect();
    note(&format!(
        "The job is left running, for you to debug and to end.{list}"
    ));
    if let Some(obstacle) = collectors::permission::obstacle_to_attaching() {
        note(&format!("A debugger will be refused, as {obstacle}."));
    }
}

pub(super) fn note_survivors(survivors: &[Pid]) {
    if !survivors.is_empty() {
        let pids = survivors.iter().join(", ");
        note(&format!("SIGKILL did not end these processes: {pids}."));
    }
}

pub(super) const MISMATCHED: &str = "Only some ranks of a job are in strict mode, so its \
    collectives cannot match. The job is given up.";

pub(super) const RECOVERED: &str = "The job that had stalled is making progress again.";

pub(super) fn no_rank_waits(idle: Duration) -> String {
    let idle = idle.as_secs();
    format!("A job has made no MPI progress for {idle} s, but no rank waits in MPI. It runs on.")
}

pub(super) fn long_waits(ranks: &RankSet, lasted: Duration) -> String {
    let (subject, lasted) = (agree(ranks, "Rank", "Ranks"), lasted.as_secs());
    format!(
        "{subject} {ranks} of a job {} been blocked in one MPI call for {lasted} s, while the job \
         keeps moving elsewhere. It runs on. If that may be a livelock, `mpiwhy attach` shows the \
         loop.",
        agree(ranks, "has", "have")
    )
}

pub(super) fn unseen(why: Unseen, has_stall_limit: bool) -> String {
    let reason = match why {
        Unseen::NoRanks => "none of its ranks can be found under its launcher",
        Unseen::OtherHosts => "some of its hosts cannot be reached",
        Unseen::NoMpi => "none of its processes is seen to use MPI",
        Unseen::NoWaitInPyTorch => "it has loaded PyTorch, but none of its ranks waits there",
        Unseen::OtherWorlds => {
            "its ranks are not in the world that the launcher meant, as happens under the launcher \
             of another MPI"
        }
        Unseen::Finalized => "it is past MPI_Finalize",
        Unseen::Connected => "it is connected to processes of another job",
        Unseen::NoCounters => "it has no recorder, and its MPI keeps no count that can be read",
    };
    let effect = match has_stall_limit {
        true => " So --stall does not apply to it.",
        false => "",
    };
    format!("The progress of a job cannot be seen: {reason}.{effect}")
}
