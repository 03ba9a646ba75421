//! The commands that start a shell on other hosts.

use std::path::Path;
use std::process::Command;

use crate::launchers::SRUN;
use crate::route::Shell;
use crate::slurm::Part;

/// Shorter than our own timeout, so that ssh gets to say what went wrong.
const SSH_OPTIONS: [&str; 5] = [
    "-T",
    "-x",
    "-oBatchMode=yes",
    "-oConnectTimeout=6",
    "-oServerAliveInterval=30",
];

const SRUN_OPTIONS: [&str; 13] = [
    "--overlap",
    // A step would inherit the job's GPUs, and before Slurm 22.05 wait for its memory.
    "--gres=none",
    "--mem=0",
    "--mpi=none",
    "--ntasks-per-node=1",
    "--cpus-per-task=1",
    "--cpu-bind=none",
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--label",
    "--quiet",
    "--chdir=/",
    "--job-name=mpiwhy",
];

/// These tell how to reach the controller. The others describe some job, and srun would obey them.
const SLURM_SETTINGS: [&str; 3] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"];

/// The login shell there reads `line`, and may be csh or fish. No prompt can hold it up.
pub fn remote_shell(Shell { program, options }: &Shell, host: &str, line: &str) -> Command {
    let mut command = Command::new(program);
    // ssh keeps the first value that it is given, so the user's options win.
    command.args(options);
    if Path::new(program).file_name() == Some("ssh".as_ref()) {
        command.args(SSH_OPTIONS);
    }
    command.args([host, line]);
    command.env("SSH_ASKPASS_REQUIRE", "never");
    command.env_remove("SSH_ASKPASS").env_remove("DISPLAY");
    command
}

/// A step that runs `script` once on each of `nodes` nodes: these `hosts`, if any are named.
pub fn srun_in(part: Part, nodes: usize, hosts: &[String], script: &str) -> Command {
    let mut command = Command::new(SRUN);
    command.arg(format!("--jobid={}", part.job));
    command.args(part.group.map(|group| format!("--het-group={group}")));
    command.args(SRUN_OPTIONS);
    command.args([format!("--nodes={nodes}"), format!("--ntasks={nodes}")]);
    command.args((!hosts.is_empty()).then(|| format!("--nodelist={}", hosts.join(","))));
    command.args(["/bin/sh", "-c", script]);
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let is_slurms = text.starts_with("SLURM_") || text.starts_with("SRUN_");
        if is_slurms && !SLURM_SETTINGS.contains(&&*text) {
            command.env_remove(&name);
        }
    }
    command
}
