//! A process's TCP connections.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use procfs::net::{TcpNetEntry, TcpState};
use procfs::process::{FDTarget, Process};
use snapshot::{Backlog, Pid, Rank};

/// Those of the process's whole network namespace.
pub(crate) fn connections(process: &Process) -> impl Iterator<Item = TcpNetEntry> + use<> {
    let tables = [process.tcp(), process.tcp6()];
    tables.into_iter().flatten().flatten()
}

fn is_to_another_host(entry: &TcpNetEntry) -> bool {
    let peer = entry.remote_address.ip();
    peer != entry.local_address.ip() && !peer.to_canonical().is_loopback()
}

pub(super) fn sockets(process: &Process) -> HashSet<u64> {
    let descriptors = process.fd().into_iter().flatten().flatten();
    descriptors
        .filter_map(|descriptor| match descriptor.target {
            FDTarget::Socket(inode) => Some(inode),
            _ => None,
        })
        .collect()
}

pub(super) fn namespace(pid: Pid) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/ns/net")).ok()
}

/// How many other hosts the process is connected to.
pub(crate) fn connected_hosts(pid: Pid) -> usize {
    Process::new(pid.0).map_or(0, |process| {
        let sockets = sockets(&process);
        let own = connections(&process)
            .filter(is_to_another_host)
            .filter(|entry| entry.state == TcpState::Established && sockets.contains(&entry.inode));
        own.map(|entry| entry.remote_address.ip())
            .collect::<HashSet<_>>()
            .len()
    })
}

/// What the ranks have given to TCP and it has not delivered: a message there is in no queue.
pub(crate) fn backlogs(ranks: impl Iterator<Item = (Rank, Pid)>) -> Vec<Backlog> {
    let is_behind = |entry: &TcpNetEntry| match entry.state {
        TcpState::SynSent => true,
        TcpState::Established => entry.tx_queue > 0,
        _ => false,
    };
    let mut by_namespace: HashMap<_, Vec<TcpNetEntry>> = HashMap::new();
    let mut backlogs = Vec::new();
    for (rank, process) in ranks.filter_map(|(rank, pid)| Some((rank, Process::new(pid.0).ok()?))) {
        let behind = by_namespace
            .entry(namespace(Pid(process.pid)))
            .or_insert_with(|| connections(&process).filter(is_behind).collect());
        if behind.is_empty() {
            continue;
        }
        let sockets = sockets(&process);
        let own = behind.iter().filter(|entry| sockets.contains(&entry.inode));
        // One is enough to explain a wait, and a rank may have thousands.
        backlogs.extend(own.max_by_key(|entry| entry.tx_queue).map(|entry| Backlog {
            rank,
            destination: entry.remote_address.ip().to_canonical().to_string(),
            bytes: if entry.state == TcpState::SynSent {
                0
            } else {
                entry.tx_queue.into()
            },
        }));
    }
    backlogs
}
