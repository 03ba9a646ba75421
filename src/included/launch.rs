//! `mpiwhy mpiexec`: follows the ranks, which are its children, and ends them all when one fails.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::iter;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, ExitCode, ExitStatus};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, alarm};
use signal_hook::consts::signal::*;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::leftovers::Sweeper;
use super::options::Options;
use super::relay::Relay;
use super::start;
use ledger::launch::Standing;

const FORWARDED: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// Between SIGTERM and SIGKILL.
const GRACE_SECONDS: u32 = 2;

type Signals = SignalsInfo<WithRawSiginfo>;

/// Runs a job to its end, and gives the status of the first rank that failed.
pub fn mpiexec(options: &Options) -> anyhow::Result<ExitCode> {
    let programs = options.programs()?;
    let size = programs.iter().map(|it| it.ranks()).sum();
    // Discovery tells launchers apart by name, and we may have been started through a link.
    prctl::set_name(c"mpiwhy")?;
    let started = SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos();
    let key = format!("{}-{started:x}", process::id());
    let _sweeper = Sweeper::start(&key).context("cannot start the job")?;

    // A signal that we were told to ignore, as by nohup, stays ignored here and in the ranks.
    let ignored = procfs::process::Process::myself().and_then(|it| it.status());
    let ignored = ignored.map_or(0, |status| status.sigign);
    let forwarded = FORWARDED
        .into_iter()
        .filter(|signal| ignored >> (signal - 1) & 1 == 0);
    let mut signals = Signals::new(forwarded.chain([SIGALRM, SIGCHLD]))?;

    let memory = start::job_memory(size).context("cannot make the job's shared memory")?;
    let mut relay = Relay::new(size)?;
    let mut job = Job {
        running: start::ranks(&programs, &key, &memory, &mut relay)?,
        memory,
        size,
        relay,
        status: 0,
        failure: None,
        ending: false,
        cancelled: false,
    };
    job.follow(&mut signals)?;
    if job.await_output(&mut signals) {
        job.conclude();
    }
    Ok(job.status.into())
}

struct Job {
    memory: File,
    size: u32,
    running: HashMap<Pid, u32>,
    relay: Relay,
    status: u8,
    /// Why we ended the job. It is said last, after the ranks' own words.
    failure: Option<String>,
    ending: bool,
    /// We have been asked to end.
    cancelled: bool,
}

fn asks_to_end(signal: i32) -> bool {
    matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM)
}

impl Job {
    fn follow(&mut self, signals: &mut Signals) -> anyhow::Result<()> {
        while !self.running.is_empty() {
            for info in signals.wait() {
                self.cancelled |= asks_to_end(info.si_signo);
                match info.si_signo {
                    SIGCHLD => self.reap()?,
                    SIGALRM => self.signal(Signal::SIGKILL),
                    // The terminal has sent it to the ranks too.
                    SIGINT | SIGQUIT if info.si_code == libc::SI_KERNEL => {}
                    signal => self.signal(Signal::try_from(signal)?),
                }
            }
            let fault = self.relay.fault().map(io::Error::kind);
            if fault == Some(ErrorKind::BrokenPipe) && !self.ending {
                self.end(128 + SIGPIPE as u8);
            }
        }
        Ok(())
    }

    /// A slow reader is waited for, unless we are asked to end. False if output is left over.
    fn await_output(&mut self, signals: &mut Signals) -> bool {
        self.relay.finish();
        if self.cancelled {
            alarm::set(GRACE_SECONDS);
        }
        while !self.relay.has_finished() {
            for signal in signals.wait().map(|info| info.si_signo) {
                if asks_to_end(signal) || (signal == SIGALRM && self.cancelled) {
                    self.note_status(128 + signal as u8);
                    return false;
                }
            }
        }
        true
    }

    fn conclude(&mut self) {
        let mut lines = Vec::from_iter(self.failure.take());
        match self.relay.fault() {
            None => {}
            Some(fault) if fault.kind() == ErrorKind::BrokenPipe => {
                self.note_status(128 + SIGPIPE as u8);
            }
            Some(fault) => {
                lines.push(format!("some of the job's output was lost: {fault}"));
                self.note_status(1);
            }
        }
        for line in lines {
            let _ = io::stderr().write_all(format!("mpiwhy: {line}\n").as_bytes());
        }
    }

    fn signal(&self, signal: Signal) {
        for &pid in self.running.keys() {
            // It has not been reaped, so the PID is still its own.
            let _ = kill(pid, signal);
        }
    }

    fn reap(&mut self) -> io::Result<()> {
        let as_rank = |(pid, status)| Some((self.running.remove(&pid)?, status));
        let mut ended: Vec<(u32, ExitStatus)> =
            iter::from_fn(collect_child).filter_map(as_rank).collect();
        ended.sort_by_key(|&(rank, status)| (status.success(), rank));
        for (rank, status) in ended {
            if !self.ending {
                self.judge(rank, status)?;
            }
        }
        Ok(())
    }

    /// Ends the job if the other ranks could otherwise wait for this one for ever.
    fn judge(&mut self, rank: u32, status: ExitStatus) -> io::Result<()> {
        let mut standing = [0];
        self.memory.read_exact_at(&mut standing, rank.into())?;
        let is = |expected: Standing| standing == [expected as u8];
        let code = crate::status::as_in_a_shell(status);

        if is(Standing::Aborted) {
            self.end(code);
        } else if let Some(signal) = status.signal() {
            let name =
                Signal::try_from(signal).map_or(format!("signal {signal}"), |it| it.to_string());
            self.fail(rank, &format!("was ended by {name}"), code);
        } else if is(Standing::Finalized) {
            self.note_status(code);
        } else if code != 0 {
            self.fail(rank, &format!("exited with status {code}"), code);
        } else if is(Standing::Initialized) {
            self.fail(rank, "exited without calling MPI_Finalize", 1);
        } else if self.others_use_mpi(rank)? {
            self.fail(rank, "exited without calling MPI_Init", 1);
        }
        Ok(())
    }

    /// Also leaves word of `absentee` for ranks that initialize later.
    fn others_use_mpi(&self, absentee: u32) -> io::Result<bool> {
        self.memory
            .write_all_at(&[Standing::NeverJoined as u8], absentee.into())?;
        let mut standings = vec![0; self.size as usize];
        self.memory.read_exact_at(&mut standings, 0)?;
        Ok(standings.contains(&(Standing::Initialized as u8)))
    }

    fn fail(&mut self, rank: u32, what: &str, status: u8) {
        self.failure = Some(format!("rank {rank} {what}"));
        self.end(status);
    }

    fn end(&mut self, status: u8) {
        self.note_status(status);
        self.ending = true;
        self.signal(Signal::SIGTERM);
        alarm::set(GRACE_SECONDS);
    }

    fn note_status(&mut self, status: u8) {
        if self.status == 0 {
            self.status = status;
        }
    }
}

/// Takes any child that has ended. `nix` cannot decode real-time signals.
#[expect(unsafe_code)]
fn collect_child() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}
