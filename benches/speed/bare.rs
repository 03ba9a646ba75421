//! The least that any tracer must do to have a job's stacks.

use std::fs;
use std::hint::black_box;
use std::io::IoSliceMut;

use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid as Task;
use snapshot::Pid;

const STACK_BYTES: usize = 16 << 10;

/// Stops every thread, reads maps, registers and stacks, and resumes them.
pub fn pass(ranks: &[Pid]) {
    let threads: Vec<Task> = ranks.iter().flat_map(threads_of).collect();
    for &thread in &threads {
        ptrace::seize(thread, ptrace::Options::empty()).unwrap();
        ptrace::interrupt(thread).unwrap();
    }
    for &thread in &threads {
        waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap();
    }
    for pid in ranks {
        black_box(fs::read(format!("/proc/{pid}/maps")).unwrap());
    }
    let mut stack = vec![0; STACK_BYTES];
    for &thread in &threads {
        let top = RemoteIoVec {
            base: ptrace::getregs(thread).unwrap().rsp as usize,
            len: STACK_BYTES,
        };
        process_vm_readv(thread, &mut [IoSliceMut::new(&mut stack)], &[top]).unwrap();
    }
    for &thread in &threads {
        ptrace::detach(thread, None).unwrap();
    }
}

fn threads_of(pid: &Pid) -> Vec<Task> {
    let tasks = procfs::process::Process::new(pid.0).unwrap().tasks();
    let tids = tasks.unwrap().map(|task| task.unwrap().tid);
    tids.map(Task::from_raw).collect()
}
