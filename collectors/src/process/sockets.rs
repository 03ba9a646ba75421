//! Which of a host's ranks have data on its way through their sockets. A copy cannot see that.

use std::collections::HashSet;

use itertools::Itertools;
use procfs::process::{FDTarget, Process};
use snapshot::Pid;

use super::connections::{namespace, sockets};
use super::task;

/// Where to look during a hold. It is found before the hold.
pub(crate) struct Sockets {
    /// One process for each network namespace.
    networks: Vec<Pid>,
    /// The descriptors of each process's `epoll` instances.
    polls: Vec<(Pid, i32)>,
}

/// What they held during the hold.
pub(crate) struct Traffic {
    /// The sockets with data that has yet to be read or delivered. `None` if that is unknown.
    loaded: Option<HashSet<u64>>,
    /// The processes that wait for room in a socket, and so have more to send.
    writers: HashSet<Pid>,
}

impl Sockets {
    pub fn of(pids: &[Pid]) -> Self {
        let polls = pids.iter().flat_map(|&pid| {
            let all = Process::new(pid.0)
                .and_then(|it| it.fd())
                .into_iter()
                .flatten()
                .flatten();
            let polls = all.filter(
                |it| matches!(&it.target, FDTarget::AnonInode(kind) if kind == "[eventpoll]"),
            );
            polls.map(move |it| (pid, it.fd))
        });
        Self {
            networks: pids
                .iter()
                .copied()
                .unique_by(|&pid| namespace(pid))
                .collect(),
            polls: polls.collect(),
        }
    }

    pub fn traffic(&self) -> Traffic {
        let awaits_room = |(pid, descriptor): &&(Pid, i32)| {
            let text = task::read_proc(format!("/proc/{pid}/fdinfo/{descriptor}"));
            text.map_or(true, |it| has_writer(&String::from_utf8_lossy(&it)))
        };
        let loaded: Option<Vec<_>> = self.networks.iter().copied().map(loaded).collect();
        Traffic {
            loaded: loaded.map(|it| it.into_iter().flatten().collect()),
            writers: self
                .polls
                .iter()
                .filter(awaits_room)
                .map(|it| it.0)
                .collect(),
        }
    }
}

impl Traffic {
    pub fn has_none_of(&self, pid: Pid) -> bool {
        let is_clear = |loaded: &HashSet<u64>| {
            loaded.is_empty()
                || Process::new(pid.0).is_ok_and(|it| sockets(&it).is_disjoint(loaded))
        };
        !self.writers.contains(&pid) && self.loaded.as_ref().is_some_and(is_clear)
    }
}

fn loaded(pid: Pid) -> Option<Vec<u64>> {
    let process = Process::new(pid.0).ok()?;
    let tcp = process
        .tcp()
        .ok()?
        .into_iter()
        .chain(process.tcp6().into_iter().flatten());
    let udp = [process.udp(), process.udp6()]
        .into_iter()
        .flatten()
        .flatten();
    let tcp = tcp.map(|it| (it.inode, it.rx_queue | it.tx_queue));
    let queues = tcp.chain(udp.map(|it| (it.inode, it.rx_queue | it.tx_queue)));
    Some(queues.filter(|it| it.1 != 0).map(|it| it.0).collect())
}

/// `info` is of an `epoll` instance.
fn has_writer(info: &str) -> bool {
    let masks = info
        .split_whitespace()
        .tuple_windows()
        .filter(|(name, _)| *name == "events:");
    masks
        .filter_map(|(_, mask)| u32::from_str_radix(mask, 16).ok())
        .any(|it| it & libc::EPOLLOUT as u32 != 0)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_socket_is_loaded_until_it_is_read() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut receiver, _) = listener.accept().unwrap();
        let (pid, inode) = (
            Pid(std::process::id() as i32),
            rustix::fs::fstat(&receiver).unwrap().st_ino,
        );
        sender.write_all(b"x").unwrap();
        receiver.peek(&mut [0]).unwrap();
        assert!(!Sockets::of(&[pid]).traffic().has_none_of(pid));
        assert!(loaded(pid).unwrap().contains(&inode));
        receiver.read_exact(&mut [0]).unwrap();
        assert!(!loaded(pid).unwrap().contains(&inode));
    }

    #[test]
    fn only_a_wait_for_room_makes_a_writer() {
        let line = |mask| format!("pos:\t0\ntfd:  7 events: {mask} data:  4  pos:0 ino:4 sdev:8\n");
        assert!(!has_writer(&line("19")) && has_writer(&line("8000001d")));
    }
}
