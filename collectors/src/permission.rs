//! Explains why the kernel would not let us trace a process.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Uid, User};
use procfs::process::{Process, Status};
use snapshot::Pid;

const CAP_SYS_PTRACE: u64 = 1 << 19;
const SECCOMP_FILTER: u32 = 2;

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

/// Why `PTRACE_SEIZE` gave `EPERM`, and the remedy: one line without a full stop, safe to print.
pub fn explain_refusal(pid: Pid) -> String {
    explain(pid, &Facts::gather(pid))
}

/// The setting, if any, that keeps us from the user's own jobs when we are not their ancestor.
pub fn obstacle_to_attaching() -> Option<String> {
    let us = Pid(std::process::id() as i32);
    let facts = Facts {
        tracer: None,
        ..Facts::gather(us)
    };
    let is_forbidden = facts.yama_scope >= 3 || (facts.yama_scope > 0 && !facts.capable);
    let explanation = is_forbidden.then(|| explain(us, &facts))?;
    Some(explanation.replace(&format!("process {us}"), "a job"))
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

fn explain(pid: Pid, facts: &Facts) -> String {
    const ADD_CAPABILITY: &str = "start the container with `--cap-add=SYS_PTRACE`";
    let refused = |reason: &str| format!("tracing process {pid} is forbidden: {reason}");
    // Root without the capability is confined, and `sudo` would not help.
    let get_privilege = if facts.we_are_root || facts.in_container {
        format!("{ADD_CAPABILITY} and run mpiwhy as root")
    } else {
        "run mpiwhy with sudo".to_owned()
    };
    if facts.gone {
        return format!("process {pid} has ended");
    }
    if let Some((tracer, name)) = &facts.tracer {
        return format!(
            "process {pid} is already traced by {} (PID {tracer}); detach that first",
            name.escape_debug()
        );
    }
    if facts.yama_scope >= 3 {
        return refused(
            "kernel.yama.ptrace_scope is 3, which lets nobody attach; \
             lower it in /etc/sysctl.d and reboot",
        );
    }
    if !facts.capable {
        if let Some(owner) = &facts.other_user {
            return format!(
                "process {pid} belongs to another user, {owner}; \
                 run mpiwhy as that user, or {get_privilege}"
            );
        }
        if facts.other_group {
            return refused(&format!(
                "it runs under another group; switch to that with `newgrp`, or {get_privilege}"
            ));
        }
        if facts.undumpable {
            return refused(&format!(
                "it is not dumpable (it is set-ID, has file capabilities, can't be read or \
                 called PR_SET_DUMPABLE); {get_privilege}"
            ));
        }
        if facts.yama_scope > 0 {
            return refused(&format!(
                "kernel.yama.ptrace_scope is {}; allow it with \
                 `sudo sysctl kernel.yama.ptrace_scope=0`, or {get_privilege}",
                facts.yama_scope
            ));
        }
    }
    if facts.filtered {
        return refused(&format!(
            "mpiwhy runs under a seccomp filter, which may block ptrace; {ADD_CAPABILITY}, \
             or with `--security-opt seccomp=unconfined`"
        ));
    }
    if !facts.capable && (facts.in_container || facts.we_are_root) {
        return refused(&format!("mpiwhy lacks CAP_SYS_PTRACE; {get_privilege}"));
    }
    refused(
        "the cause is not visible from here; look for an SELinux or AppArmor denial in the \
         kernel's log, or for a tracer outside this container",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(change: impl FnOnce(&mut Facts), expected: &[&str]) {
        let mut facts = Facts::default();
        change(&mut facts);
        let message = explain(Pid(7), &facts);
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
        assert!(explain_refusal(Pid(child.id() as i32)).ends_with("has ended"));
    }
}
