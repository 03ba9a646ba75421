//! Explains why the kernel would not let us trace a process.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Uid, User};
use procfs::process::{Process, Status};
use snapshot::{AS_ROOT, IN_CONTAINER, Missing, Pid};

const CAP_SYS_PTRACE: u64 = 1 << 19;
const SECCOMP_FILTER: u32 = 2;

/// Parts of the paths of the recorder and of the included runtime's memory.
const WRITERS: [&str; 2] = ["/libmpiwhy_recorder", "/memfd:mpiwhy"];

/// Everything that the explanation rests on.
#[derive(Clone, Debug, Default)]
struct Facts {
    gone: bool,
    /// The PID and name of whoever traces one of its threads.
    tracer: Option<(Pid, String)>,
    /// Its owner, if that is not us.
    other_user: Option<String>,
    /// Its group IDs differ from ours, as after `newgrp`.
    other_group: bool,
    undumpable: bool,
    /// `kernel.yama.ptrace_scope`, which is 0 on a kernel without Yama.
    yama_scope: u8,
    /// We hold `CAP_SYS_PTRACE`.
    capable: bool,
    we_are_root: bool,
    /// A seccomp filter limits our system calls.
    filtered: bool,
    in_container: bool,
}

/// Why a rank could be neither traced nor read without that. Its words are safe to print.
pub fn explain_refusal(pid: Pid) -> Missing {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let has_writer = WRITERS.iter().any(|it| maps.contains(it));
    explain_for_rank(pid, &Facts::gather(pid), has_writer)
}

/// The setting, if any, that keeps a debugger from the user's own jobs.
pub fn obstacle_to_attaching() -> Option<String> {
    let (us, facts) = Facts::of_ourselves();
    let is_forbidden = facts.yama_scope >= 3 || (facts.yama_scope > 0 && !facts.capable);
    is_forbidden.then(|| explain_for_any_job(us, &facts))
}

/// Why a process that stands for any job could not be traced.
pub(crate) fn explain_trial(pid: Pid) -> String {
    explain_for_any_job(pid, &Facts::gather(pid))
}

fn explain_for_any_job(pid: Pid, facts: &Facts) -> String {
    let explanation = explain(pid, facts).to_string();
    explanation.replace(&format!("process {pid}"), "a job")
}

/// Why a rank whose ledger could be read was not traced. It names no process, so that gaps join.
pub(crate) fn explain_lack_of_stacks() -> Missing {
    let (us, facts) = Facts::of_ourselves();
    match explain(us, &facts) {
        Missing::TracingRestricted { scope, .. } => Missing::UntracedUnderYama { scope },
        _ => Missing::Untraced,
    }
}

/// Whether we may count a thread's passes through an address, which some proofs need.
pub fn allows_breakpoints() -> bool {
    let address = crate::memory::Address(allows_breakpoints as fn() -> bool as usize as u64);
    crate::process::ReturnWatch::set(snapshot::Tid(nix::unistd::gettid().as_raw()), address).is_ok()
}

/// A user's login name, or the number if there is none.
pub fn user_name(uid: u32) -> String {
    match User::from_uid(Uid::from_raw(uid)) {
        Ok(Some(user)) => user.name,
        _ => format!("uid {uid}"),
    }
}

impl Facts {
    /// As if we were a job of the user's.
    fn of_ourselves() -> (Pid, Self) {
        let us = Pid(std::process::id() as i32);
        let tracer = None;
        (
            us,
            Self {
                tracer,
                ..Self::gather(us)
            },
        )
    }

    fn gather(pid: Pid) -> Self {
        let threads = Process::new(pid.0).and_then(|process| process.tasks());
        let threads = threads.into_iter().flatten().flatten();
        let live: Vec<Status> = threads
            .filter_map(|thread| thread.status().ok())
            .filter(|status| !status.state.starts_with(['Z', 'X']))
            .collect();
        let ours = Process::myself().and_then(|process| process.status());
        let (Some(theirs), Ok(ours)) = (live.first(), ours) else {
            return Self {
                gone: live.is_empty(),
                ..Self::default()
            };
        };
        let users = [theirs.ruid, theirs.euid, theirs.suid];
        let yama_scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        // The kernel hands the files of a process that is not dumpable to root.
        let files = fs::metadata(format!("/proc/{pid}/task/{}/environ", theirs.pid));
        Self {
            gone: false,
            tracer: live.iter().find_map(tracer_of),
            other_user: users.into_iter().find(|&id| id != ours.ruid).map(user_name),
            other_group: [theirs.rgid, theirs.egid, theirs.sgid] != [ours.rgid; 3],
            undumpable: files.is_ok_and(|file| file.uid() != theirs.euid),
            yama_scope: yama_scope.unwrap_or_default().trim().parse().unwrap_or(0),
            capable: ours.capeff & CAP_SYS_PTRACE != 0,
            we_are_root: ours.euid == 0,
            filtered: ours.seccomp == Some(SECCOMP_FILTER),
            in_container: ["/.dockerenv", "/run/.containerenv", "/.singularity.d"]
                .iter()
                .any(|marker| Path::new(marker).exists()),
        }
    }
}

fn tracer_of(thread: &Status) -> Option<(Pid, String)> {
    // `TracerPid` names a thread, whose process is what the user knows.
    let tracer = Process::new(thread.tracerpid).ok()?.status().ok()?.tgid;
    Some((Pid(tracer), Process::new(tracer).ok()?.stat().ok()?.comm))
}

/// Where only tracing is forbidden, a ledger would have done.
fn explain_for_rank(pid: Pid, facts: &Facts, has_writer: bool) -> Missing {
    use Missing::*;
    match explain(pid, facts) {
        TracingRestricted { pid, .. } | TracingDisabled { pid } | SeccompFilter { pid }
            if has_writer =>
        {
            LedgerNotShared { pid }
        }
        TracingRestricted {
            privilege,
            pid,
            scope,
        } => NotRecorded {
            privilege,
            pid,
            scope,
        },
        other => other,
    }
}

fn explain(pid: Pid, facts: &Facts) -> Missing {
    let (pid, scope) = (pid.0 as u64, facts.yama_scope.into());
    // Root without the capability is confined, and `sudo` would not help.
    let is_confined = facts.we_are_root || facts.in_container;
    let privilege = String::from(if is_confined { IN_CONTAINER } else { AS_ROOT });
    if facts.gone {
        return Missing::Gone { pid };
    }
    if let Some((tracer, name)) = &facts.tracer {
        let (tracer, name) = (tracer.0 as u64, name.escape_debug().to_string());
        return Missing::AlreadyTraced { name, pid, tracer };
    }
    let is_unprivileged = !facts.capable;
    match facts.other_user.clone() {
        _ if scope >= 3 => Missing::TracingDisabled { pid },
        Some(user) if is_unprivileged => Missing::OtherUser {
            user,
            privilege,
            pid,
        },
        _ if is_unprivileged && facts.other_group => Missing::OtherGroup { privilege, pid },
        _ if is_unprivileged && facts.undumpable => Missing::NotDumpable { privilege, pid },
        _ if is_unprivileged && scope > 0 => Missing::TracingRestricted {
            privilege,
            pid,
            scope,
        },
        _ if facts.filtered => Missing::SeccompFilter { pid },
        _ if is_unprivileged && is_confined => Missing::NoCapability { privilege, pid },
        _ => Missing::RefusedUnexplained { pid },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(change: impl FnOnce(&mut Facts), expected: &[&str]) {
        let mut facts = Facts::default();
        change(&mut facts);
        let message = explain(Pid(7), &facts).to_string();
        for words in expected {
            assert!(message.contains(words), "{words:?} is not in {message:?}");
        }
    }

    #[test]
    fn each_cause_comes_with_its_remedy() {
        check(|it| it.gone = true, &["process 7 has ended"]);
        check(
            |it| it.tracer = Some((Pid(9), "gdb\x1b".into())),
            &["already traced by gdb\\u{1b} (PID 9)", "detach"],
        );
        check(
            |it| it.other_user = Some("daemon".into()),
            &["daemon", "sudo"],
        );
        check(|it| it.other_group = true, &["another group", "newgrp"]);
        check(|it| it.undumpable = true, &["not dumpable", "sudo"]);
        check(|it| it.yama_scope = 1, &["scope is 1", "ptrace_scope=0"]);
        check(|it| it.yama_scope = 2, &["scope is 2", "ptrace_scope=0"]);
        check(
            |it| it.filtered = true,
            &["seccomp", "--cap-add=SYS_PTRACE"],
        );
        check(|it| it.in_container = true, &["--cap-add=SYS_PTRACE"]);
        check(|_| (), &["not visible", "AppArmor"]);
    }

    #[test]
    fn the_capability_overrides_all_of_yama_but_scope_3() {
        check(
            |it| (it.capable, it.yama_scope) = (true, 2),
            &["not visible"],
        );
        check(|it| (it.capable, it.yama_scope) = (true, 3), &["reboot"]);
    }

    #[test]
    fn a_rank_under_yama_is_told_how_to_get_a_ledger() {
        let facts = Facts {
            yama_scope: 1,
            ..Facts::default()
        };
        let words = |has_writer| explain_for_rank(Pid(7), &facts, has_writer).to_string();
        assert!(words(false).contains("start the job with `mpiwhy run`"));
        assert!(words(true).contains("`ulimit -n` is above 256"));
    }

    #[test]
    fn confined_root_is_told_to_add_the_capability() {
        check(
            |it| (it.we_are_root, it.yama_scope) = (true, 1),
            &["ptrace_scope is 1", "--cap-add=SYS_PTRACE"],
        );
    }

    #[test]
    fn an_ended_child_is_said_to_have_ended() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let pid = child.id().into();
        assert_eq!(explain_refusal(Pid(pid as i32)), Missing::Gone { pid });
    }
}
