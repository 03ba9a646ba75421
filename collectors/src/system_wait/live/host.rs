//! The other processes on this host, as far as they are party to a wait.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use snapshot::{Access, Pid, Process, Rank};

use crate::process::task;

/// How many processes a wait names.
const MOST_PARTIES: usize = 16;

pub(crate) struct Host {
    ranks: HashMap<Pid, Rank>,
    /// Every descriptor that we may see, by what it is open on. It is slow to make.
    descriptors: OnceCell<HashMap<PathBuf, Vec<(Pid, PathBuf)>>>,
    locks: OnceCell<String>,
}

impl Host {
    pub fn new(ranks: impl Iterator<Item = (Pid, Rank)>) -> Self {
        Self {
            ranks: ranks.collect(),
            descriptors: OnceCell::new(),
            locks: OnceCell::new(),
        }
    }

    fn process(&self, pid: Pid) -> Option<Process> {
        Some(Process {
            pid,
            name: task::stat(pid, pid.main_thread())?.comm,
            rank: self.ranks.get(&pid).copied(),
        })
    }

    /// The processes that have `target` open the other way round.
    pub(super) fn counterparts(&self, target: &Path, access: Access) -> Vec<Process> {
        let wanted = match access {
            Access::Write => libc::S_IRUSR,
            _ => libc::S_IWUSR,
        };
        // The mode of a link in `fd` is that in which the descriptor was opened.
        let fits = |link: &Path| {
            link.symlink_metadata()
                .is_ok_and(|it| it.mode() & wanted != 0)
        };
        let holders = self.descriptors.get_or_init(all_descriptors).get(target);
        let holders = holders.into_iter().flatten().filter(|(_, link)| fits(link));
        let pids = holders.map(|&(pid, _)| pid).dedup().take(MOST_PARTIES);
        pids.filter_map(|pid| self.process(pid)).collect()
    }

    /// The children of `parent`, or only the one that it knows by `number`.
    pub(super) fn children(&self, parent: Pid, number: Option<i32>) -> Vec<Process> {
        let is_meant = |pid: &Pid| {
            let own = || task::own_number(*pid, pid.main_thread()).map(|tid| tid.0);
            number.is_none() || number == own()
        };
        let meant = task::children(parent).into_iter().filter(is_meant);
        meant
            .take(MOST_PARTIES)
            .filter_map(|pid| self.process(pid))
            .collect()
    }

    pub(super) fn lock_holder(&self, waiter: Pid, inode: u64) -> Option<Process> {
        let locks = self
            .locks
            .get_or_init(|| fs::read_to_string("/proc/locks").unwrap_or_default());
        self.process(blocker(locks, waiter, inode)?)
    }
}

fn all_descriptors() -> HashMap<PathBuf, Vec<(Pid, PathBuf)>> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut all: HashMap<_, Vec<_>> = HashMap::new();
    for process in entries(Path::new("/proc")) {
        let number = process.file_name().to_string_lossy().parse().ok();
        let Some(pid) = number.filter(|&pid| pid != std::process::id() as i32) else {
            continue;
        };
        for link in entries(&process.path().join("fd")).map(|entry| entry.path()) {
            if let Ok(target) = fs::read_link(&link) {
                all.entry(target).or_default().push((Pid(pid), link));
            }
        }
    }
    all
}

/// `/proc/locks` lists each waiter, with an arrow, under the lock that blocks it. `procfs` drops
/// the arrow.
fn blocker(locks: &str, waiter: Pid, inode: u64) -> Option<Pid> {
    let (file, mut holder) = (format!(":{inode}"), None);
    for line in locks.lines() {
        let Some((_, _, place, pid)) = line.split_ascii_whitespace().rev().next_tuple() else {
            continue;
        };
        let pid = pid.parse().ok().map(Pid);
        if !line.contains("->") {
            holder = pid;
        } else if pid == Some(waiter) && place.ends_with(&file) {
            return holder;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiter_is_blocked_by_the_lock_that_it_is_listed_under() {
        let locks = "1: POSIX  ADVISORY  WRITE 10 fe:00:77 0 9\n\
                     2: POSIX  ADVISORY  WRITE 11 fe:00:77 10 19\n\
                     2: -> POSIX  ADVISORY  WRITE 12 fe:00:77 10 19\n\
                     2:  -> POSIX  ADVISORY  WRITE 13 fe:00:77 10 EOF\n";
        assert_eq!(blocker(locks, Pid(13), 77), Some(Pid(11)));
        assert_eq!(blocker(locks, Pid(13), 7), None);
        assert_eq!(blocker(locks, Pid(10), 77), None);
    }
}
