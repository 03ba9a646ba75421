//! Files by which a rank shows that it ran in strict mode. Unlike its ledger, they outlast it.

use std::env;
use std::fs::File;
use std::time::SystemTime;

use crate::{Phase, Process, strict_is_requested};

/// The folders to check in at, separated by colons.
pub const CHECK_IN_VARIABLE: &str = "MPIWHY_CHECK_IN";

/// What the name of one file says. The files are empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckIn {
    pub rank: u32,
    pub size: u32,
    pub pid: u32,
    pub parent: u32,
    /// It was made after Finalize, and not after Init.
    pub is_final: bool,
}

impl CheckIn {
    pub fn from_name(name: &str) -> Option<Self> {
        let mut parts = name.split('.');
        let is_final = match parts.next()? {
            "init" => false,
            "finalize" => true,
            _ => return None,
        };
        let (rank, size) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        (rank < size).then_some(Self {
            rank,
            size,
            pid: parts.next()?.parse().ok()?,
            parent: parts.next()?.parse().ok()?,
            is_final,
        })
    }
}

/// For a writer to call as the process enters a phase. A failure shows as a missing file.
pub fn check_in(process: &Process, phase: Phase) {
    let call = match phase {
        Phase::Running => "init",
        Phase::Finalized => "finalize",
        _ => return,
    };
    let (Some(rank), true) = (process.rank, strict_is_requested()) else {
        return;
    };
    // A file for each, since appending to one is not atomic over NFS.
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (size, pid, time) = (process.size, process.pid, time.as_nanos());
    let parent = std::os::unix::process::parent_id();
    let name = format!("{call}.{rank}.{size}.{pid}.{parent}.{time}");
    let folders = env::var_os(CHECK_IN_VARIABLE).unwrap_or_default();
    for folder in env::split_paths(&folders).filter(|it| it.is_absolute()) {
        let _ = File::create_new(folder.join(&name));
    }
}
