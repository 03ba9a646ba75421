//! `mpiwhy jobs`: lists the MPI jobs on this host, and the user's jobs under Slurm.

use std::process::ExitCode;

use collectors::discovery;
use collectors::slurm::{self, SlurmError};

use crate::job::listing;
use crate::output::{self, Format};

pub fn run(format: Format) -> anyhow::Result<ExitCode> {
    let jobs = discovery::jobs();
    let slurm = match slurm::my_jobs() {
        Ok(jobs) => Some(jobs),
        Err(SlurmError::Absent(_)) => None,
        Err(error) => {
            output::tell(&format!("mpiwhy: Slurm's jobs are not listed: {error}"));
            None
        }
    };
    output::print(|out| listing::write(&jobs, slurm.as_deref(), format, out))?;
    Ok(ExitCode::SUCCESS)
}
