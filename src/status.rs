//! Exit statuses, which scripts rely on.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use analyzers::VerdictKind;

pub const DEADLOCK: u8 = 123;
pub const STALLED: u8 = 124;
pub const CANNOT_INSPECT: u8 = 125;
pub const USAGE: u8 = 2;

/// An error in what the user asked for, rather than in what we found.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

pub fn of_verdict(kind: VerdictKind) -> ExitCode {
    match kind {
        VerdictKind::Progressing => ExitCode::SUCCESS,
        VerdictKind::Deadlock => DEADLOCK.into(),
        VerdictKind::Stalled => STALLED.into(),
    }
}

/// The exit status for a command that failed.
pub fn of_error(error: &anyhow::Error) -> u8 {
    if error.is::<UsageError>() {
        USAGE
    } else {
        CANNOT_INSPECT
    }
}

/// The status that a shell would report.
pub fn as_in_a_shell(status: ExitStatus) -> u8 {
    let by_signal = || 128 + status.signal().unwrap_or_default();
    status.code().unwrap_or_else(by_signal) as u8
}

/// The status that a shell gives a command that it could not start.
pub fn of_failed_start(error: &io::Error) -> u8 {
    match error.kind() {
        io::ErrorKind::NotFound => 127,
        _ => 126,
    }
}
