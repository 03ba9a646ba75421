//! Waits outside MPI in words.

use analyzers::{Group, Situation};
use itertools::Itertools;
use snapshot::{Access, Channel, Lock, Process, RankSet, SystemWait};

use super::Narrator;
use super::causes::Advice;
use super::names::escape;

/// How many processes a line names.
const PARTIES: usize = 3;

impl Narrator<'_> {
    /// A few words that follow "is".
    pub(super) fn system_wait(&self, wait: &SystemWait) -> String {
        match wait {
            SystemWait::Sleep => "sleeping".into(),
            SystemWait::Lock { lock, .. } => format!("waiting for {}", lock_name(*lock)),
            SystemWait::Join { .. } => "joining a thread".into(),
            SystemWait::ConditionVariable => "waiting on a condition variable".into(),
            SystemWait::Io {
                access,
                descriptor,
                channel,
                ..
            } => {
                let stream = descriptor.and_then(stream_name);
                let object = stream.unwrap_or(match (channel, access) {
                    (Channel::Pipe, Access::Write) => "a full pipe",
                    (Channel::Pipe, _) => "an empty pipe",
                    (Channel::Fifo { .. }, _) => "a FIFO",
                    (Channel::Socket { .. }, _) => "a socket",
                    (Channel::File { .. }, _) => "a file",
                });
                let verb = match access {
                    Access::Read => "reading",
                    Access::Write => "writing to",
                    Access::Open => "opening",
                    Access::Accept => "listening on",
                    Access::Connect => "connecting",
                };
                format!("{verb} {object}")
            }
            SystemWait::FileLock { .. } => "waiting for a file lock".into(),
            SystemWait::Child { .. } => "waiting for a child".into(),
            SystemWait::Uninterruptible { .. } => "in uninterruptible I/O".into(),
            SystemWait::Other { syscall } if syscall == "restart_syscall" => {
                "in a wait with a time limit".into()
            }
            SystemWait::Other { syscall } => format!("blocked in {}()", self.terms.name(syscall)),
        }
    }

    /// What the group's threads wait for, where a few words do not say it all.
    pub(super) fn system_detail(&self, group: &Group) -> Option<String> {
        let Situation::System(wait) = &group.situation else {
            return None;
        };
        let Some(holder) = &group.holder else {
            return self.object_detail(group, wait);
        };
        let thread = match group.ranks.len() {
            1 => format!("thread {}", holder.tid),
            _ => "another thread".into(),
        };
        let doing = self.doing(&holder.situation, group.condition, holder.site.as_ref());
        Some(match wait {
            SystemWait::Lock { lock, .. } if holder.is_the_waiter => {
                format!("waits for {} that it holds itself", lock_name(*lock))
            }
            SystemWait::Lock { lock, .. } => {
                let idle = if doing.starts_with("in ") {
                    ""
                } else {
                    "while "
                };
                format!(
                    "waits for {}, which {thread} holds {idle}{doing}",
                    lock_name(*lock)
                )
            }
            _ => format!("waits for the end of {thread}, which is {doing}"),
        })
    }

    fn object_detail(&self, group: &Group, wait: &SystemWait) -> Option<String> {
        let parties = self.parties(group, wait.awaited_processes());
        Some(match wait {
            SystemWait::Io {
                access, channel, ..
            } => {
                let state = if *access == Access::Write {
                    "full"
                } else {
                    "empty"
                };
                let object = match (channel, access) {
                    (Channel::Fifo { path }, Access::Open) => {
                        format!("no process has opened the other end of {}", escape(path))
                    }
                    (Channel::Fifo { path }, _) => format!("{} is {state}", escape(path)),
                    (Channel::Pipe, _) => format!("the pipe is {state}"),
                    (Channel::Socket { address }, _) => {
                        format!("the address is {}", escape(address.as_ref()?))
                    }
                    (Channel::File { path }, _) => format!("the file is {}", escape(path)),
                };
                match parties {
                    Some(parties) => format!("{object}; its other end is held by {parties}"),
                    None => object,
                }
            }
            SystemWait::FileLock { path, .. } => format!(
                "{} is locked by {}",
                escape(path.as_deref().unwrap_or("the file")),
                parties.as_deref().unwrap_or("a process that we cannot see")
            ),
            SystemWait::Child { .. } => format!("waits for the end of {}", parties?),
            SystemWait::Uninterruptible { syscall, path } => format!(
                "the kernel holds it in {}{}",
                syscall
                    .as_ref()
                    .map_or("a page fault".into(), |it| format!("{}()", escape(it))),
                path.iter()
                    .map(|path| format!(" on {}", escape(path)))
                    .join("")
            ),
            _ => return None,
        })
    }

    /// `rank 2 and gzip (PID 77)`
    fn parties(&self, group: &Group, processes: &[Process]) -> Option<String> {
        let name = |process: &Process| match process.rank {
            Some(rank) if group.ranks == rank.into() => "this rank itself".into(),
            Some(rank) => format!("rank {rank}"),
            None if group.ranks.len() > 1 => self.terms.name(&process.name),
            None => format!("{} (PID {})", self.terms.name(&process.name), process.pid),
        };
        let others = (processes.len() > PARTIES).then(|| "others".into());
        let mut names = processes.iter().take(PARTIES).map(name).chain(others);
        (!processes.is_empty()).then(|| names.join(" and "))
    }

    pub(super) fn outside_mpi(&self, ranks: &RankSet) -> Advice {
        let group = ranks.first().and_then(|rank| self.group_of(rank));
        let fix = match group.map(|group| (group, &group.situation)) {
            Some((group, Situation::System(wait))) => fix_for(group, wait),
            _ => {
                "Attach again in a while. If it is still there, look at that line for a loop \
                  that never ends, and at the values that should end it."
            }
        };
        (
            format!("work outside MPI holds the job up: {}.", self.roster(ranks)),
            fix,
        )
    }

    pub(super) fn awaits_window_lock(&self, ranks: &RankSet) -> bool {
        let group = ranks.first().and_then(|rank| self.group_of(rank));
        group.is_some_and(
            |it| matches!(&it.situation, Situation::Mpi(call) if call.starts_with("MPI_Win_lock")),
        )
    }

    pub(super) fn window_lock(&self, ranks: &RankSet) -> Advice {
        (
            format!(
                "another rank holds a lock on the window, though we could not read which: {}.",
                self.roster(ranks)
            ),
            "Look for an MPI_Win_lock whose MPI_Win_unlock comes only after the call that the other ranks are in, and unlock before that call.",
        )
    }

    pub(super) fn lock_cycle(&self, ranks: &RankSet) -> Advice {
        (
            format!(
                "in {}, a mutex is held by a thread that cannot go on until the waiter does.",
                self.terms.ranks(ranks)
            ),
            "Take mutexes in one order in every thread, or together with std::scoped_lock. Do not \
             lock one twice, or join a thread while holding one that it needs.",
        )
    }

    pub(super) fn lock_held_in_mpi(&self, ranks: &RankSet, lock: Lock) -> Advice {
        let explanation = format!(
            "in {}, one thread holds {} while it waits in MPI, which keeps another thread from \
             making its own calls.",
            self.terms.ranks(ranks),
            lock_name(lock)
        );
        let fix = match lock {
            Lock::Gil => {
                "Make that call from one thread only, before the others start, or use a form of it that releases the GIL."
            }
            _ => {
                "Release the mutex before a blocking MPI call, or make the threads take it in the same order on every rank."
            }
        };
        (explanation, fix)
    }
}

fn fix_for(group: &Group, wait: &SystemWait) -> &'static str {
    let is_own = |it: &Process| it.rank.is_some_and(|rank| group.ranks == rank.into());
    match wait {
        SystemWait::Io {
            access: Access::Read,
            descriptor: Some(0),
            ..
        } => {
            "Give it its input: type it, redirect it with `< FILE`, or pass the argument that names the file. Launchers usually forward stdin to rank 0 only."
        }
        SystemWait::Io {
            access: Access::Open,
            ..
        } => "Check the path. Opening a FIFO blocks until another process opens its other end.",
        SystemWait::Io { peers, .. } if !peers.is_empty() && peers.iter().all(is_own) => {
            "The rank has both ends, so nothing else can end the wait. Serve the other end from another thread or process, close it if it is unused, or use a file."
        }
        SystemWait::Io {
            access: Access::Write,
            ..
        } => {
            "See why the other end is not reading. It must read while the write goes on, not afterwards."
        }
        SystemWait::Io { .. } => {
            "See why the other end does not answer, or give the wait a time limit."
        }
        SystemWait::FileLock { .. } => {
            "Make the holder unlock the file before it waits for anything else, or give each rank its own file."
        }
        SystemWait::Child { .. } => {
            "See what the child is doing: it may wait for input, or for its output to be read."
        }
        SystemWait::Uninterruptible { .. } => {
            "If it stays there, check the disk or the file server, and the kernel's log on that host."
        }
        SystemWait::Sleep => {
            "Attach again in a while. If it is still there, look for a loop that sleeps until something happens."
        }
        SystemWait::Lock { .. } | SystemWait::Join { .. } | SystemWait::ConditionVariable => {
            "See in the stacks what the rank's other threads do, and which of them should end this wait."
        }
        SystemWait::Other { .. } => {
            "Attach again in a while. If it is still there, see what should end that call."
        }
    }
}

fn stream_name(descriptor: i32) -> Option<&'static str> {
    ["stdin", "stdout", "stderr"]
        .get(usize::try_from(descriptor).ok()?)
        .copied()
}

fn lock_name(lock: Lock) -> &'static str {
    match lock {
        Lock::Mutex => "a mutex",
        Lock::Gil => "the GIL",
        Lock::ReadWrite => "a read-write lock",
        Lock::Semaphore => "a semaphore",
        Lock::OpenMp => "an OpenMP lock",
    }
}
