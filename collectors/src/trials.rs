//! Finds out what this machine lets us do to the user's processes, by doing it to some of our own.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};

use ledger::{Ledger, Phase, Process, Text};
use snapshot::Pid;

use crate::permission::explain_trial;
use crate::process::hold::hold;
use crate::process::task;

/// Each says its PID, and waits until its input ends, so that it ends with us however we end.
const CHILD: &str = "echo $$; read -r _";
const ORPHAN: &str = "exec 3<&0; read -r _ <&3 & echo $!";

/// Each is `Ok` if it worked, and otherwise says why not.
pub struct Trials {
    /// To trace a process that we started, as `run` does with most ranks.
    pub child: Result<(), String>,
    /// To trace one that does not descend from us, as `attach` does.
    pub unrelated: Result<(), String>,
    /// To share a ledger, and to read it through such a process.
    pub ledger: Result<(), String>,
}

impl Trials {
    pub fn make() -> io::Result<Self> {
        let (mut child, pid) = start(CHILD, Stdio::null())?;
        let traced = trace(pid);
        child.wait()?;

        let (ledger, shared) = match shared_ledger() {
            Ok(file) => (file.into(), Ok(())),
            Err(error) => (Stdio::null(), Err(explain_unshared(&error))),
        };
        let (mut parent, orphan) = start(ORPHAN, ledger)?;
        let _input = parent.stdin.take();
        parent.wait()?;
        Ok(Self {
            child: traced,
            unrelated: trace(orphan),
            ledger: shared.and_then(|()| read_ledger(orphan)),
        })
    }
}

fn start(script: &str, stderr: Stdio) -> io::Result<(Child, Pid)> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]).stderr(stderr);
    let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut line = String::new();
    if let Some(output) = shell.stdout.take() {
        BufReader::new(output).read_line(&mut line)?;
    }
    let pid = line.trim().parse().map_err(io::Error::other)?;
    Ok((shell, Pid(pid)))
}

fn trace(pid: Pid) -> Result<(), String> {
    let held = hold(&[pid], &[pid], |_, it| {
        !it.was_refused && !it.threads.is_empty()
    });
    let (were_held, _) = held.map_err(|error| error.to_string())?;
    let works = were_held == [true] && task::refusing_thread(pid).is_none();
    works.then_some(()).ok_or_else(|| explain_trial(pid))
}

fn own_process() -> Process {
    Process {
        library: Text::new(""),
        library_version: Text::new(""),
        pid: std::process::id(),
        phase: Phase::BeforeInit,
        rank: None,
        size: 0,
        thread_level: None,
        doorbell: None,
        lists_messages: false,
    }
}

fn shared_ledger() -> io::Result<File> {
    static LEDGER: Ledger = Ledger::new();
    let descriptor = LEDGER.share()?;
    LEDGER.describe_process(&own_process());
    File::open(format!("/proc/self/fd/{descriptor}"))
}

fn explain_unshared(error: &io::Error) -> String {
    let remedy = match error.raw_os_error() {
        Some(libc::EFBIG) => "; raise `ulimit -f`",
        Some(libc::EMFILE) => "; raise `ulimit -n` above 256",
        _ => "",
    };
    format!("a rank could not share one: {error}{remedy}")
}

/// The process has it as its stderr.
fn read_ledger(holder: Pid) -> Result<(), String> {
    let file = File::open(format!("/proc/{holder}/fd/2"));
    let file = file.map_err(|error| format!("forbidden: {error}"))?;
    let fetch = |offset, buffer: &mut _| file.read_exact_at(buffer, offset).is_ok();
    match ledger::read::process(&fetch, 0) {
        Ok(read) if read.pid == std::process::id() => Ok(()),
        _ => Err("its file does not show what was written".into()),
    }
}
