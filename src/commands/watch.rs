//! `mpiwhy watch`: follows a running job, on the screen or a line at a time.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use crate::duration;
use crate::job::TargetArgs;
use crate::live::{self, Sampler};
use crate::own_code::OwnCode;

#[derive(Args)]
pub struct WatchArgs {
    #[command(flatten)]
    target: TargetArgs,

    /// How long each sample watches for movement, such as 500ms, 10s or 5m
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration::interval)]
    interval: Duration,

    /// Stop after N samples, and exit as attach would on the last
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    #[command(flatten)]
    own_code: OwnCode,
}

pub fn run(args: &WatchArgs) -> anyhow::Result<ExitCode> {
    let sampler = Sampler::new(
        args.target.open()?,
        args.interval,
        args.count,
        args.own_code.clone(),
    );
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if io::stdout().is_terminal() && io::stdin().is_terminal() && !is_dumb {
        live::on_screen(sampler)
    } else {
        live::in_lines(sampler)
    }
}
