//! Gathers the circumstances of a job. None of it is done while the job is held.

mod credentials;
mod excerpts;
mod libraries;
mod meter;
mod python_calls;
pub(crate) mod sources;

use std::collections::HashMap;
use std::io::Read;
use std::time::{Duration, SystemTime};

use procfs::{Current, Meminfo, Uptime};
use snapshot::{JobContext, Launcher, Machine, Pid, Program, Rank, RankSet};

pub(crate) use meter::Meter;

const MOST_COMMAND_BYTES: u64 = 16 << 10;

/// What stays the same from one sample to the next, so that polling reads it once.
pub(crate) struct ContextReader {
    booted: Option<SystemTime>,
    machine: Option<Machine>,
    launcher_command: Vec<String>,
    commands: HashMap<Pid, Vec<String>>,
}

impl ContextReader {
    pub fn read(launcher: Option<&Launcher>, ranks: impl Iterator<Item = Pid>) -> Self {
        let uptime = Uptime::current().ok().map(|it| it.uptime_duration());
        Self {
            booted: uptime.and_then(|uptime| SystemTime::now().checked_sub(uptime)),
            machine: machine(),
            launcher_command: launcher_command(launcher),
            commands: ranks.map(|pid| (pid, command(pid))).collect(),
        }
    }

    /// All but the modules and sources.
    pub fn context<'a>(
        &mut self,
        ranks: impl Iterator<Item = (Rank, Pid, &'a Meter)>,
    ) -> JobContext {
        let mut context = JobContext {
            sampled_at: timestamp(SystemTime::now()),
            launcher_command: self.launcher_command.clone(),
            machines: self.machine.iter().cloned().collect(),
            ..JobContext::default()
        };
        // It would be out of date by the next time.
        (self.machine.iter_mut()).for_each(|machine| machine.available_kib = None);
        let mut programs: HashMap<&[String], RankSet> = HashMap::new();
        let mut starts = Vec::new();
        for (rank, pid, meter) in ranks {
            if let Some(command) = self.commands.get(&pid).filter(|it| !it.is_empty()) {
                programs.entry(command).or_default().insert(rank);
            }
            let vitals = self.booted.and_then(|booted| meter.vitals(rank, booted));
            context.vitals.extend(vitals);
            starts.extend(meter.started_after_boot());
        }
        let start = self.booted.zip(starts.into_iter().min());
        context.started_at = start.and_then(|(booted, later)| timestamp(booted + later));
        (context.programs).extend(programs.into_iter().map(|(command, ranks)| Program {
            ranks,
            command: command.to_vec(),
        }));
        context.programs.sort_by_key(|it| it.ranks.first());
        context.vitals.sort_by_key(|it| it.rank);
        context
    }
}

/// `None` on a host whose clock is outside the years that can be written.
fn timestamp(time: SystemTime) -> Option<String> {
    const YEAR_10_000: Duration = Duration::from_secs(253_402_300_800);
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    (since_1970 < YEAR_10_000).then(|| humantime::format_rfc3339_millis(time).to_string())
}

fn machine() -> Option<Machine> {
    let names = nix::sys::utsname::uname().ok()?;
    let memory = Meminfo::current().ok()?;
    let cpus = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN).ok()??;
    Some(Machine {
        name: names.nodename().to_string_lossy().into_owned(),
        kernel: names.release().to_string_lossy().into_owned(),
        cpus: cpus as u32,
        memory_kib: memory.mem_total >> 10,
        available_kib: memory.mem_available.map(|bytes| bytes >> 10),
    })
}

pub(crate) fn launcher_command(launcher: Option<&Launcher>) -> Vec<String> {
    launcher.map(|it| command(it.pid)).unwrap_or_default()
}

/// Empty if the process has ended. One that is cut short ends in `…`.
fn command(pid: Pid) -> Vec<String> {
    let mut bytes = Vec::with_capacity(4096);
    let read = std::fs::File::open(format!("/proc/{pid}/cmdline"))
        .and_then(|file| file.take(MOST_COMMAND_BYTES).read_to_end(&mut bytes));
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    if read.is_ok_and(|count| count as u64 == MOST_COMMAND_BYTES) {
        text.push('…');
    }
    text.split_terminator('\0').map(String::from).collect()
}
