//! Puts the recorder at one path on every node, before any rank starts.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, ensure};
use collectors::hosts::is_this_host;
use collectors::remote::commands::{remote_shell, srun_in};
use collectors::route::{Overrides, Via};
use collectors::slurm;
use itertools::Itertools;
use tempfile::{NamedTempFile, TempDir};

use super::text;
use crate::included::may_change_user;

const TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(10);
const SHELLS_AT_ONCE: usize = 32;

/// The nodes that the command may use, as far as they are known before it starts.
pub(super) struct Nodes {
    via: Via,
    hosts: Vec<String>,
    /// Slurm needs only their count in each part of the allocation.
    parts: Vec<(slurm::Part, usize)>,
}

/// A copy of the recorder on each node, which is removed when this is dropped.
pub(super) struct Delivery {
    nodes: Nodes,
    folder: TempDir,
    library: PathBuf,
}

impl Delivery {
    /// `None` if every node has `library` already, and can write to `check_ins`.
    pub fn make(
        library: &Path,
        check_ins: Option<&Path>,
        nodes: Nodes,
    ) -> anyhow::Result<Option<Self>> {
        // Another user's file of that name must not count.
        let mut test = format!("test -O {}", quoted(library)?);
        if let Some(folder) = check_ins {
            test += &format!(" && test -w {}", quoted(folder)?);
        }
        if nodes.run(&test, None) {
            return Ok(None);
        }
        // TMPDIR may name a folder that only this node has.
        let folder = tempfile::Builder::new()
            .prefix("mpiwhy-")
            .rand_bytes(16)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in("/tmp")?;
        // A rank that becomes another user must be able to load it.
        let mode = if may_change_user() { 0o711 } else { 0o700 };
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(mode))?;
        let copy = folder.path().join(library.file_name().unwrap_or_default());
        fs::copy(library, &copy)?;
        let (place, file) = (quoted(folder.path())?, quoted(&copy)?);
        let delivery = Self {
            nodes,
            folder,
            library: copy,
        };
        // The folder exists on a node that shares /tmp with us, or with a quicker node.
        let script = format!(
            "if mkdir -m {mode:o} {place}; then umask 022; cat > {file}; \
             else cat > /dev/null; test -O {place} && test ! -L {place}; fi"
        );
        ensure!(
            delivery.nodes.run(&script, Some(library)),
            "a node did not answer, or could not write to /tmp"
        );
        Ok(Some(delivery))
    }

    pub fn library(&self) -> &Path {
        &self.library
    }

    /// Makes a folder beside the library on every node, as it is here.
    pub fn make_folder(&self, folder: &Path) {
        if let (Ok(place), Ok(found)) = (quoted(folder), folder.metadata()) {
            let mode = found.permissions().mode() & 0o7777;
            let script = format!("mkdir -p -m {mode:o} {place}");
            self.nodes.run(&script, None);
        }
    }

    /// The names in such a folder, on the nodes that answer.
    pub fn list(&self, folder: &Path) -> anyhow::Result<Vec<String>> {
        let (output, script) = (NamedTempFile::new()?, format!("ls {}", quoted(folder)?));
        self.nodes.run_into(&script, None, output.path());
        let text = fs::read(output.path())?;
        // The task numbers that srun adds are words too, and name nothing.
        let text = String::from_utf8_lossy(&text);
        Ok(text.split_whitespace().map(String::from).collect())
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let folder = self.folder.path();
        let remove = |place| self.nodes.run(&format!("rm -rf {place}"), None);
        if !quoted(folder).is_ok_and(remove) {
            text::note(&format!("{} may be left on a node.", folder.display()));
        }
    }
}

impl Nodes {
    pub fn of(given: Overrides) -> Option<Self> {
        let Some(mut hosts) = given.hosts else {
            return Self::of_allocation();
        };
        hosts.retain(|host| !is_this_host(host));
        let (via, parts) = (given.via.unwrap_or_default(), Vec::new());
        Some(Self { via, hosts, parts })
    }

    /// The Slurm allocation that we run in, unless it is only this node.
    fn of_allocation() -> Option<Self> {
        let number = |name| env::var(name).ok()?.parse::<u32>().ok();
        let (job, parts) = (number("SLURM_JOB_ID")?, slurm::own_parts()?);
        let is_all_here = matches!(parts[..], [(_, 1)]) && env::var_os("SLURMD_NODENAME").is_some();
        // As in `srun mpiwhy run`, where every task would start a step on every node.
        let is_one_of_many = number("SLURM_STEP_NUM_TASKS").is_some_and(|tasks| tasks > 1);
        let (via, hosts) = (Via::Slurm { job }, Vec::new());
        (!is_all_here && !is_one_of_many).then_some(Self { via, hosts, parts })
    }

    /// Whether a shell script succeeded on every node.
    fn run(&self, script: &str, input: Option<&Path>) -> bool {
        self.run_into(script, input, Path::new("/dev/null"))
    }

    fn run_into(&self, script: &str, input: Option<&Path>, output: &Path) -> bool {
        let commands = match (&self.via, shlex::try_join(["sh", "-c", script])) {
            (Via::Slurm { .. }, _) => {
                let on = |&(part, count): &_| srun_in(part, count, &[], script);
                self.parts.iter().map(on).collect_vec()
            }
            (Via::Shell(shell), Ok(line)) => {
                let on = |host: &String| remote_shell(shell, host, &line);
                self.hosts.iter().map(on).collect()
            }
            (Via::Shell(_), Err(_)) => return false,
        };
        let mut is_done = true;
        for batch in &commands.into_iter().chunks(SHELLS_AT_ONCE) {
            let deadline = Instant::now() + TIMEOUT;
            for started in batch.map(|it| start(it, input, output)).collect_vec() {
                is_done &= started.is_ok_and(|child| succeeds_by(deadline, child));
            }
        }
        is_done
    }
}

fn start(mut command: Command, input: Option<&Path>, output: &Path) -> io::Result<Child> {
    command.stdin(File::open(input.unwrap_or(Path::new("/dev/null")))?);
    command.stdout(File::options().append(true).open(output)?);
    // Outside the terminal's process group, it cannot read a password.
    command.process_group(0).stderr(Stdio::null()).spawn()
}

fn succeeds_by(deadline: Instant, mut child: Child) -> bool {
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
        thread::sleep(POLL);
    }
    let _ = child.kill();
    child.wait().is_ok_and(|status| status.success())
}

fn quoted(path: &Path) -> anyhow::Result<String> {
    let text = path.to_str().context("its path is not UTF-8")?;
    Ok(shlex::try_quote(text)?.into_owned())
}
