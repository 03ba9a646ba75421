//! Waits for a file, a pipe, a socket or a child, which only a live process and its host can name.
//!
//! The file system may be what hangs, so nothing here opens a target's file or looks up its path.

mod host;

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use itertools::Itertools;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use snapshot::{Access, Channel, Pid, Process, SystemWait};

use super::BlockedThread;
use crate::memory::Address;
use crate::process::connections::connections;
pub(crate) use host::Host;

/// A longer list of descriptors is an event loop's, with no one thing awaited.
const MOST_POLLED: u64 = 64;

impl BlockedThread<'_> {
    /// Costs more than [`BlockedThread::observe`], so it is for the last sample only.
    pub fn explain(&self, pid: Pid, host: &Host) -> Option<SystemWait> {
        let [first, second, ..] = self.asleep.arguments;
        let descriptor = first as i32;
        let child = |number| SystemWait::Child {
            children: host.children(pid, number),
        };
        match self.asleep.syscall?.name().as_str() {
            "flock" | "fcntl" => Some(SystemWait::FileLock {
                path: self.target(descriptor).map(text),
                holder: identify(&self.link(descriptor))
                    .and_then(|(_, inode)| host.lock_holder(pid, inode)),
            }),
            "wait4" => Some(child(Some(first as i32).filter(|&it| it > 0))),
            "waitid" => {
                let one = first as libc::idtype_t == libc::P_PID;
                Some(child(one.then_some(second as i32)))
            }
            "open" | "openat" => self.opening(),
            _ => {
                let (access, descriptor) = self.descriptor()?;
                self.transfer(host, access, descriptor)
            }
        }
    }

    /// For a thread that the kernel shows in state D.
    pub fn uninterruptible(&self) -> SystemWait {
        let syscall = self.asleep.syscall.map(|call| call.name());
        let descriptor = match syscall.as_deref() {
            Some("fsync" | "fdatasync" | "close" | "flock" | "fcntl" | "getdents64") => {
                Some(self.asleep.arguments[0] as i32)
            }
            _ => self.descriptor().map(|(_, descriptor)| descriptor),
        };
        let path = descriptor.and_then(|it| self.target(it)).map(text);
        SystemWait::Uninterruptible {
            path: path.or_else(|| self.path_argument()),
            syscall,
        }
    }

    fn path_argument(&self) -> Option<String> {
        let index = match self.asleep.syscall?.name().as_str() {
            "open" | "stat" | "execve" => 0,
            "openat" | "newfstatat" | "statx" => 1,
            _ => return None,
        };
        let address = Address(self.asleep.arguments[index]);
        let path = self.memory.c_string(address, libc::PATH_MAX as u64).ok();
        path.filter(|path| !path.is_empty())
    }

    fn opening(&self) -> Option<SystemWait> {
        let path = self.path_argument()?;
        let place = fs::read_to_string(format!("/proc/{}/wchan", self.tid)).unwrap_or_default();
        Some(SystemWait::Io {
            access: Access::Open,
            descriptor: None,
            channel: match place.split('.').next() {
                Some("wait_for_partner" | "fifo_open" | "pipe_wait") => Channel::Fifo { path },
                _ => Channel::File { path },
            },
            peers: Vec::new(),
        })
    }

    /// The one descriptor that the call waits on.
    fn descriptor(&self) -> Option<(Access, i32)> {
        let access = match self.asleep.syscall?.name().as_str() {
            "read" | "readv" | "pread64" | "preadv" | "recvfrom" | "recvmsg" => Access::Read,
            "write" | "writev" | "pwrite64" | "pwritev" | "sendto" | "sendmsg" => Access::Write,
            "accept" | "accept4" => Access::Accept,
            "connect" => Access::Connect,
            "poll" | "ppoll" => return self.polled(),
            "restart_syscall" if self.is_in("poll") => return self.polled(),
            "select" | "pselect6" => return self.selected(),
            _ => return None,
        };
        Some((access, self.asleep.arguments[0] as i32))
    }

    fn polled(&self) -> Option<(Access, i32)> {
        let [list, count, ..] = self.asleep.arguments;
        let entries = (0..count.min(MOST_POLLED)).filter_map(|index| {
            let entry = Address(list) + index * size_of::<libc::pollfd>() as u64;
            let descriptor = self.memory.i32(entry).ok().filter(|&it| it >= 0)?;
            Some((descriptor, self.memory.u16(entry + 4).ok()? as i16))
        });
        let (descriptor, events) = entries
            .exactly_one()
            .ok()
            .filter(|_| count <= MOST_POLLED)?;
        match events & (libc::POLLIN | libc::POLLOUT) {
            libc::POLLIN => Some((Access::Read, descriptor)),
            libc::POLLOUT => Some((Access::Write, descriptor)),
            _ => None,
        }
    }

    fn selected(&self) -> Option<(Access, i32)> {
        let [count, readable, writable, ..] = self.asleep.arguments;
        let numbers = 0..(count as i32).min(libc::FD_SETSIZE as i32);
        let sets = [(Access::Read, readable), (Access::Write, writable)];
        let candidates = sets.into_iter().cartesian_product(numbers);
        let members = candidates.filter(|&((_, set), number)| {
            let byte = self.memory.u8(Address(set) + number as u64 / 8);
            byte.is_ok_and(|byte| byte >> (number % 8) & 1 == 1)
        });
        let ((access, _), descriptor) = members.exactly_one().ok()?;
        Some((access, descriptor))
    }

    fn link(&self, descriptor: i32) -> String {
        format!("/proc/{}/fd/{descriptor}", self.tid)
    }

    fn target(&self, descriptor: i32) -> Option<PathBuf> {
        fs::read_link(self.link(descriptor)).ok()
    }

    fn transfer(&self, host: &Host, access: Access, descriptor: i32) -> Option<SystemWait> {
        let target = self.target(descriptor)?;
        let (kind, inode) = identify(&self.link(descriptor))?;
        let path = text(target.clone());
        let (channel, peers) = match kind {
            libc::S_IFIFO if target.is_absolute() => {
                (Channel::Fifo { path }, host.counterparts(&target, access))
            }
            libc::S_IFIFO => (Channel::Pipe, host.counterparts(&target, access)),
            libc::S_IFSOCK => {
                let (address, peers) = self.socket(host, inode).unzip();
                (Channel::Socket { address }, peers.unwrap_or_default())
            }
            _ => (Channel::File { path }, Vec::new()),
        };
        Some(SystemWait::Io {
            access,
            descriptor: Some(descriptor),
            channel,
            peers,
        })
    }

    /// Its address and, for a TCP connection within this host, who has the other end.
    fn socket(&self, host: &Host, inode: u64) -> Option<(String, Vec<Process>)> {
        let process = procfs::process::Process::new(self.tid.0).ok()?;
        let name = |local: SocketAddr, remote: SocketAddr| {
            if remote.port() == 0 { local } else { remote }.to_string()
        };
        let tcp = connections(&process).collect_vec();
        if let Some(own) = tcp.iter().find(|it| it.inode == inode) {
            let (local, remote) = (own.local_address, own.remote_address);
            let other = tcp
                .iter()
                .find(|it| (it.remote_address, it.local_address) == (local, remote));
            let other = other.map(|it| PathBuf::from(format!("socket:[{}]", it.inode)));
            let peers = other.map(|it| host.counterparts(&it, Access::Read));
            return Some((name(local, remote), peers.unwrap_or_default()));
        }
        let udp = [process.udp(), process.udp6()].into_iter().flatten();
        let address = match udp.flatten().find(|it| it.inode == inode) {
            Some(own) => name(own.local_address, own.remote_address),
            None => {
                let mut local = process.unix().ok()?.into_iter();
                text(local.find(|it| it.inode == inode)?.path?)
            }
        };
        Some((address, Vec::new()))
    }
}

fn text(path: PathBuf) -> String {
    path.to_string_lossy().into_owned()
}

/// A file's type and inode, from the kernel's cache: a plain `stat` would ask its server.
fn identify(link: &str) -> Option<(libc::mode_t, u64)> {
    let fields = StatxFlags::TYPE | StatxFlags::INO;
    let file = statx(CWD, link, AtFlags::STATX_DONT_SYNC, fields).ok()?;
    Some((
        libc::mode_t::from(file.stx_mode) & libc::S_IFMT,
        file.stx_ino,
    ))
}
