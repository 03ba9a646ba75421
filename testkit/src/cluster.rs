//! Four hosts made of namespaces, with ssh and Slurm: `head`, and the nodes `n1` to `n3`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::rc::Rc;

use nix::unistd::geteuid;
use tempfile::TempDir;

use super::mpi::cached;
use super::share;
use super::turn::Turn;
use super::{Job, Launch, Mpi, Outcome, Program, Report, Tries, mpiwhy_path};
use super::{announce_skip, has_namespaces, limited, require, wait_for};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/test-cluster");
const DAEMONS: [&str; 5] = ["sshd", "munged", "slurmctld", "slurmd", "nft"];

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];

const SETTINGS: [&str; 7] = [
    "OMPI_ALLOW_RUN_AS_ROOT=1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
    "OMPI_MCA_hwloc_base_binding_policy=none",
    "OMPI_MCA_mpi_yield_when_idle=1",
    "OMPI_MCA_pml=ob1",
    "OMPI_MCA_btl=tcp,self",
    "UCX_TLS=tcp,self",
];

/// The hosts share `/home`, but not `/tmp`. All of it ends when this is dropped, or we are killed.
pub struct Cluster {
    server: Child,
    folder: TempDir,
    user: &'static str,
    _turn: Rc<Turn>,
}

impl Cluster {
    /// Commands will run as `user`, which is `root` or `tester`. `None` if the test is skipped.
    pub fn start(user: &'static str) -> Option<Self> {
        if !geteuid().is_root() || !has_namespaces() {
            announce_skip("root and namespaces, for a cluster");
            return None;
        }
        let is_installed = |name| fs::exists(format!("/usr/sbin/{name}")).unwrap();
        let what = "sshd, Slurm and nftables, which scripts/test installs";
        if !require(DAEMONS.into_iter().all(is_installed), what) {
            return None;
        }
        let turn = Turn::take();
        let folder = TempDir::with_prefix("mpiwhy-cluster-").unwrap();
        let programs = folder.path().join("home/bin");
        fs::create_dir_all(&programs).unwrap();
        fs::copy(mpiwhy_path(), programs.join("mpiwhy")).unwrap();
        symlink(cached(""), folder.path().join("cache")).unwrap();
        let mut command = share::low_priority();
        command.args([SCRIPT, "serve"]).arg(folder.path());
        let cluster = Self {
            server: command.stdin(Stdio::piped()).spawn().unwrap(),
            folder,
            user,
            _turn: turn,
        };
        wait_for(|| match cluster.is_up() {
            true => Ok(()),
            false => Err(cluster.read_outside("head.log") + &cluster.read_outside("n1.log")),
        });
        Some(cluster)
    }

    fn is_up(&self) -> bool {
        let has_booted = |host| !self.read_outside(&format!("{host}.pid")).is_empty();
        has_booted("head")
            && NODES.into_iter().all(has_booted)
            && self.run("head", "sinfo -h -t idle -o '%D %t'").stdout == "3 idle\n"
    }

    fn read_outside(&self, file: &str) -> String {
        fs::read_to_string(self.folder.path().join(file)).unwrap_or_default()
    }

    /// A file in the user's home, where commands run.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join("home").join(self.user).join(name)
    }

    /// Empty if there is no such file yet.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap_or_default()
    }

    /// Builds `fixtures/cluster/NAME.c` as `/home/bin/NAME`, which is on the path as `mpiwhy` is.
    pub fn install(&self, mpi: Mpi, name: &str) -> Program {
        let program = mpi.build(format!("cluster/{name}.c"));
        let place = self.folder.path().join("home/bin").join(name);
        fs::copy(&program.path, place).unwrap();
        program
    }

    fn words<'a>(&'a self, user: &'a str, host: &'a str, script: &'a str) -> Vec<&'a str> {
        let folder = self.folder.path().to_str().unwrap();
        let enter = [SCRIPT, "on", folder, user, host];
        [&enter[..], &SETTINGS, &["sh", "-c", script]].concat()
    }

    /// Runs a shell script to its end.
    pub fn run(&self, host: &str, script: &str) -> Outcome {
        self.run_as(self.user, host, script)
    }

    pub fn run_as(&self, user: &str, host: &str, script: &str) -> Outcome {
        Outcome::of(limited("env").args(self.words(user, host, script)))
    }

    /// Starts a command on `head`, and writes its PID there to the file `NAME.pid`.
    pub fn launch(&self, name: &str, command: &str) -> Job {
        let script = format!("echo $$ > {name}.pid && exec {command}");
        Launch::of(self.words(self.user, "head", &script)).start()
    }

    /// Runs `mpiwhy attach` on `head` until the report is `ready`.
    #[track_caller]
    pub fn attach_until(
        &self,
        target: &str,
        tries: Tries,
        ready: impl Fn(&Report) -> bool,
    ) -> Report {
        self.attach_on("head", target, tries, ready)
    }

    #[track_caller]
    pub fn attach_on(
        &self,
        host: &str,
        target: &str,
        mut tries: Tries,
        ready: impl Fn(&Report) -> bool,
    ) -> Report {
        wait_for(|| {
            let command = format!("mpiwhy attach {target} -o report.json -o report.txt");
            let outcome = self.run(host, &command);
            match self.take_report() {
                Some(report) => tries.take(report, &ready),
                None => Err(format!("{}{}", outcome.stdout, outcome.stderr)),
            }
        })
    }

    /// Reads and removes `report.json` and `report.txt`.
    pub fn take_report(&self) -> Option<Report> {
        let json = fs::read(self.file("report.json")).ok()?;
        let mut report: Report = serde_json::from_slice(&json).unwrap();
        report.text = self.read("report.txt");
        for name in ["report.json", "report.txt"] {
            fs::remove_file(self.file(name)).unwrap();
        }
        Some(report)
    }

    /// Waits until no host has a process of these names, or a temporary file of ours.
    #[track_caller]
    pub fn await_none_of(&self, names: &[&str]) {
        let script = format!(
            "cat /proc/[0-9]*/comm | grep -Fx -e {}; find /tmp /dev/shm -name '*mpiwhy*'",
            names.join(" -e ")
        );
        for host in ["head"].into_iter().chain(NODES) {
            wait_for(|| match self.run_as("root", host, &script).stdout {
                left if left.is_empty() => Ok(()),
                left => Err(format!("{host} still has:\n{left}")),
            });
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its stdin.
        let _ = self.server.wait();
    }
}
