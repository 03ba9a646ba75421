//! `mpiwhy agent`: what mpiwhy runs on a job's other hosts. It is not meant for users.

use std::process::ExitCode;

use clap::Args;
use collectors::session::agent;

#[derive(Args)]
pub struct AgentArgs {
    /// Print what tells this build from others
    #[arg(long)]
    build: bool,
}

pub fn run(args: &AgentArgs) -> anyhow::Result<ExitCode> {
    if args.build {
        crate::output::print_verbatim(agent::build()?.as_bytes())?;
    } else {
        agent::serve()?;
    }
    Ok(ExitCode::SUCCESS)
}
