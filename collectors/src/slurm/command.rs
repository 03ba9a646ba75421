//! Runs one of Slurm's commands. They retry for minutes when the controller is down.

use std::io::{ErrorKind, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_BYTES: u64 = 64 << 20;

/// What Slurm printed is already escaped in the messages.
#[derive(Debug, thiserror::Error)]
pub enum SlurmError {
    #[error("there is no Slurm on this host: `{0}` is missing, or has no configuration")]
    Absent(&'static str),
    #[error("`{0}` gave no answer within {TIMEOUT:?}; is Slurm's controller up?")]
    Silent(&'static str),
    #[error("`{0}` failed: {message}", message = .1.escape_debug())]
    Failed(&'static str, String),
}

pub(super) fn output(program: &'static str, arguments: &[&str]) -> Result<String, SlurmError> {
    let mut command = Command::new(program);
    // A user's defaults would filter or reshape the answer.
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"SQUEUE_") {
            command.env_remove(name);
        }
    }
    command.args(arguments).stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => SlurmError::Absent(program),
        _ => SlurmError::Failed(program, error.to_string()),
    })?;
    let deadline = Instant::now() + TIMEOUT;
    let texts = [drain(child.stdout.take()), drain(child.stderr.take())]
        .map(|text| text.recv_timeout(deadline.saturating_duration_since(Instant::now())));
    let [Ok(answer), Ok(complaints)] = texts else {
        let _ = child.kill();
        let _ = child.wait();
        return Err(SlurmError::Silent(program));
    };
    match child.wait() {
        Ok(status) if status.success() => Ok(answer),
        _ if is_unconfigured(&complaints) => Err(SlurmError::Absent(program)),
        _ => {
            let last = complaints.lines().last().or(answer.lines().last());
            Err(SlurmError::Failed(program, last.unwrap_or_default().into()))
        }
    }
}

/// Slurm's clients are often installed where there is no cluster.
fn is_unconfigured(complaints: &str) -> bool {
    complaints.contains("configuration source")
        || complaints.contains("Unable to process configuration file")
}

fn drain(pipe: Option<impl Read + Send + 'static>) -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = pipe.map(|pipe| pipe.take(MOST_BYTES).read_to_end(&mut bytes));
        let _ = sender.send(String::from_utf8_lossy(&bytes).into_owned());
    });
    receiver
}
