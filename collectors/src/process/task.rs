//! What `/proc` tells of a thread without disturbing it.

use std::fs::File;
use std::io::{self, IoSliceMut, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use procfs::FromRead;
use procfs::process::{Schedstat, Stat, Status};
use snapshot::{Pid, Tid};

use crate::arch::Syscall;
use crate::image::Asleep;
use crate::memory::Address;

/// How much a thread has run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub cpu: Duration,
    pub turns: u64,
}

pub(crate) fn read_proc(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    read_to_end(&File::open(path)?)
}

/// All or nothing of a file such as `environ` or `maps`. If the process exits between two reads,
/// such a file just ends there, and its start can no longer be read.
pub(crate) fn read_whole(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let bytes = read_to_end(&file)?;
    if !bytes.is_empty() {
        file.read_exact_at(&mut [0], 0)?;
    }
    Ok(bytes)
}

/// Files in `/proc` report no size, so `fs::read` would take them in many small reads.
fn read_to_end(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read(pid: Pid, tid: Tid, name: &str) -> io::Result<Vec<u8>> {
    read_proc(format!("/proc/{pid}/task/{tid}/{name}"))
}

/// The main thread first. Empty once the process is gone.
pub(crate) fn threads(pid: Pid) -> Vec<Tid> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten();
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    numbers.map(Tid).collect()
}

/// Unlike a listing, this is of one moment: the folder has a link for each thread, and two more.
pub(crate) fn thread_count(pid: Pid) -> usize {
    let folder = std::fs::metadata(format!("/proc/{pid}/task"));
    folder.map_or(0, |folder| folder.nlink().saturating_sub(2) as usize)
}

/// True of a zombie too.
pub(crate) fn exists(pid: Pid, tid: Tid) -> bool {
    Path::new(&format!("/proc/{pid}/task/{tid}")).exists()
}

/// `Ok(None)` if the thread is runnable. Reading this takes the same permission as tracing.
pub(crate) fn asleep(pid: Pid, tid: Tid) -> io::Result<Option<Asleep>> {
    Ok(parse_syscall(&String::from_utf8_lossy(&read(
        pid, tid, "syscall",
    )?)))
}

/// The kernel's function in which a thread sleeps. Reading this takes no leave to trace.
pub(crate) fn sleeping_place(pid: Pid, tid: Tid) -> String {
    String::from_utf8_lossy(&read(pid, tid, "wchan").unwrap_or_default()).into_owned()
}

/// A live thread of the process, if we may not read its memory.
pub(crate) fn refusing_thread(pid: Pid) -> Option<Tid> {
    let others = std::iter::once(pid).flat_map(threads);
    let mut answers = std::iter::once(pid.main_thread()).chain(others).map(|tid| {
        // The kernel checks our permission before the address.
        let nowhere = [RemoteIoVec { base: 0, len: 1 }];
        let thread = nix::unistd::Pid::from_raw(tid.0);
        (
            tid,
            process_vm_readv(thread, &mut [IoSliceMut::new(&mut [0])], &nowhere),
        )
    });
    let (tid, answer) = answers.find(|it| it.1 != Err(Errno::ESRCH))?;
    matches!(answer, Err(Errno::EPERM | Errno::EACCES)).then_some(tid)
}

fn parse_syscall(line: &str) -> Option<Asleep> {
    let mut fields = line.split_ascii_whitespace();
    let number: i64 = fields.next()?.parse().ok()?;
    let hex = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
    let values: Vec<u64> = fields.map(hex).collect::<Option<_>>()?;
    let (arguments, &[sp, pc]) = values.split_last_chunk()?;
    Some(Asleep {
        syscall: (number >= 0).then_some(Syscall(number)),
        arguments: arguments.try_into().unwrap_or_default(),
        sp: Address(sp),
        pc: Address(pc),
    })
}

pub(crate) fn stat(pid: Pid, tid: Tid) -> Option<Stat> {
    Stat::from_read(read(pid, tid, "stat").ok()?.as_slice()).ok()
}

/// With the processor time of all threads, and the state of the main one.
pub(crate) fn process_stat(pid: Pid) -> Option<Stat> {
    Stat::from_read(read_proc(format!("/proc/{pid}/stat")).ok()?.as_slice()).ok()
}

pub(crate) fn has_exited(pid: Pid, tid: Tid) -> bool {
    stat(pid, tid).is_none_or(|stat| matches!(stat.state, 'Z' | 'X'))
}

/// Kernels built without scheduler statistics count only clock ticks.
pub(crate) fn usage(pid: Pid, tid: Tid) -> Option<Usage> {
    let precise = read(pid, tid, "schedstat").ok();
    let precise = precise.and_then(|bytes| Schedstat::from_read(bytes.as_slice()).ok());
    if let Some(counts) = precise.filter(|counts| counts.sum_exec_runtime > 0) {
        let cpu = Duration::from_nanos(counts.sum_exec_runtime);
        return Some(Usage {
            cpu,
            turns: counts.pcount,
        });
    }
    let stat = stat(pid, tid)?;
    let cpu = Duration::from_secs(stat.utime + stat.stime) / procfs::ticks_per_second() as u32;
    Some(Usage { cpu, turns: 0 })
}

/// How often a thread has gone to sleep or finished a write.
pub(crate) fn sleeps_and_writes(pid: Pid, tid: Tid) -> Option<u64> {
    // `procfs` would parse some sixty fields to give these two, while the job may be held.
    let count = |file, label: &str| {
        let bytes = read(pid, tid, file).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.lines().rev();
        lines.find_map(|line| line.strip_prefix(label)?.trim().parse::<u64>().ok())
    };
    Some(count("status", "voluntary_ctxt_switches:")? + count("io", "syscw:").unwrap_or(0))
}

/// Whether the process numbers its threads as we do.
pub(crate) fn shares_our_numbering(tid: Tid) -> bool {
    let namespace = |of: &str| std::fs::read_link(format!("/proc/{of}/ns/pid")).ok();
    namespace(&tid.to_string()) == namespace("self")
}

/// A thread's number in its own PID namespace.
pub(crate) fn own_number(pid: Pid, tid: Tid) -> Option<Tid> {
    status(pid, tid)?.nspid?.pop().map(Tid)
}

pub(crate) fn status(pid: Pid, tid: Tid) -> Option<Status> {
    Status::from_read(read(pid, tid, "status").ok()?.as_slice()).ok()
}

/// Of all its threads, zombies included.
pub(crate) fn children(pid: Pid) -> Vec<Pid> {
    let threads = threads(pid).into_iter();
    threads.flat_map(|tid| started_by(pid, tid)).collect()
}

/// The children of one thread.
pub(crate) fn started_by(pid: Pid, tid: Tid) -> Vec<Pid> {
    let list = read(pid, tid, "children").unwrap_or_default();
    let list = String::from_utf8_lossy(&list);
    list.split(' ')
        .filter_map(|it| it.parse().ok().map(Pid))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form_of_the_syscall_file() {
        assert_eq!(parse_syscall("running\n"), None);
        let fault = parse_syscall("-1 0x7ffc0 0x401000\n").unwrap();
        assert_eq!((fault.syscall, fault.pc), (None, Address(0x401000)));
        let read = parse_syscall("0 0x3 0x10 0x1 0x0 0x0 0x0 0x7ffc0 0x401000\n").unwrap();
        assert_eq!((read.syscall, read.arguments[0]), (Some(Syscall(0)), 3));
        assert_eq!(read.sp, Address(0x7ffc0));
    }
}
