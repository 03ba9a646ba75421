//! Starts the ranks of a job.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{self, Path};
use std::process::{Command, Stdio};
use std::{env, iter};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpid, getppid};
use rustix::fs::{MemfdFlags, memfd_create};

use super::leftovers::JOB_VARIABLE;
use super::options::Options;
use super::relay::Relay;
use super::unpack;
use crate::status::UsageError;
use ledger::launch::{APPNUM_VARIABLE, MEMORY_VARIABLE, RANK_VARIABLE, SIZE_VARIABLE};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

type Variables = HashMap<OsString, OsString>;

/// Gives the rank of each process. If it fails, those that have started die with the launcher.
pub fn ranks(
    programs: &[Options],
    key: &str,
    memory: &File,
    relay: &mut Relay,
) -> anyhow::Result<HashMap<Pid, u32>> {
    let size: u32 = programs.iter().map(|it| it.ranks()).sum();
    let prepare = |it| Ok((it, executable(it)?, variables(it, programs)?));
    let prepared: anyhow::Result<Vec<_>> = programs.iter().map(prepare).collect();
    let mut running = HashMap::new();
    for (number, (program, executable, variables)) in prepared?.into_iter().enumerate() {
        for _ in 0..program.ranks() {
            let rank = running.len() as u32;
            let mut command = Command::new(&executable);
            command
                .args(&program.command[1..])
                .envs(&variables)
                .env(RANK_VARIABLE, rank.to_string())
                .env(SIZE_VARIABLE, size.to_string())
                .env(APPNUM_VARIABLE, number.to_string())
                .env(JOB_VARIABLE, key)
                .env(MEMORY_VARIABLE, memory.as_raw_fd().to_string());
            if let Some(folder) = &program.wdir {
                command.current_dir(folder);
            }
            if rank > 0 {
                command.stdin(Stdio::null());
            }
            die_with_launcher(&mut command);
            let child = relay.connect(&mut command).and_then(|()| command.spawn());
            let child = child.map_err(|error| explain(error, &program.command[0], rank))?;
            running.insert(Pid::from_raw(child.id() as i32), rank);
        }
    }
    relay.start()?;
    Ok(running)
}

/// As under other launchers, a program is also looked for in the ranks' folder and in ours.
fn executable(program: &Options) -> anyhow::Result<OsString> {
    let name = &program.command[0];
    let folder = program.wdir.as_deref().unwrap_or(Path::new("."));
    if program.wdir.is_some() && !folder.is_dir() {
        return Err(UsageError(format!("--wdir: there is no folder {folder:?}")).into());
    }
    if which::which_in(name, env::var_os("PATH"), folder).is_err()
        && let Some(found) = [folder.join(name), name.into()]
            .iter()
            .find(|it| it.is_file())
    {
        return Ok(path::absolute(found)?.into());
    }
    Ok(name.clone())
}

/// What the ranks of `program` get on top of our environment.
fn variables(program: &Options, all: &[Options]) -> anyhow::Result<Variables> {
    let mut variables = Variables::new();
    // Python would hold back what it prints to a pipe, and lose it when the job is ended.
    if env::var_os("PYTHONUNBUFFERED").is_none() {
        variables.insert("PYTHONUNBUFFERED".into(), "1".into());
    }
    if all.iter().any(|it| it.strict) {
        variables.insert("MPIWHY_STRICT".into(), "1".into());
    }
    let settings = all.iter().flat_map(|it| &it.for_all);
    for setting in settings.chain(&program.for_program).cloned() {
        variables.extend(setting.value.map(|value| (setting.name, value)));
    }
    // First in the search path, so that a program built for another standard-ABI library, or by
    // another version of mpiwhy, uses this one.
    let others = variables.remove(OsStr::new(LIBRARY_PATH));
    let others = others.or_else(|| env::var_os(LIBRARY_PATH));
    let others = others.iter().filter(|paths| !paths.is_empty());
    let libraries = iter::once(unpack::runtime()?).chain(others.flat_map(env::split_paths));
    variables.insert(LIBRARY_PATH.into(), env::join_paths(libraries)?);
    Ok(variables)
}

fn explain(error: io::Error, program: &OsStr, rank: u32) -> anyhow::Error {
    if let ErrorKind::NotFound | ErrorKind::PermissionDenied = error.kind() {
        return UsageError(format!("cannot start {program:?}: {error}")).into();
    }
    let remedy = match error.raw_os_error() {
        Some(libc::EMFILE) => " (see ulimit -n)",
        Some(libc::EAGAIN) => " (see ulimit -u)",
        _ => "",
    };
    anyhow::Error::new(error).context(format!("cannot start rank {rank}{remedy}"))
}

/// It has no name in any file system, and the ranks inherit it.
pub fn job_memory(ranks: u32) -> io::Result<File> {
    let memory = File::from(memfd_create("mpiwhy", MemfdFlags::ALLOW_SEALING)?);
    memory.set_permissions(Permissions::from_mode(0o600))?;
    memory.set_len(ranks.into())?;
    fcntl(&memory, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
    Ok(memory)
}

#[expect(unsafe_code)]
fn die_with_launcher(command: &mut Command) {
    let launcher = getpid();
    let arrange = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // The launcher may have died before that took effect.
        if getppid() != launcher {
            return Err(Errno::ESRCH.into());
        }
        Ok(())
    };
    // SAFETY: between fork and exec it makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arrange) };
}
