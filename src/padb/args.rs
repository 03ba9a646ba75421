//! padb's flags.

use std::ffi::OsString;

use clap::Args;
use snapshot::RankSet;

const MODES: &str = "Modes";
const JOBS: &str = "Jobs and ranks";
const FORM: &str = "Form";

#[derive(Args, Default)]
#[command(version, args_override_self = true, infer_long_args = true)]
pub struct PadbArgs {
    /// A launcher's PID, or a Slurm job [default: your only job]
    #[arg(value_name = "JOB", help_heading = JOBS, conflicts_with_all = ["all", "any"])]
    pub jobs: Vec<String>,

    /// Take all your jobs
    #[arg(short, long, help_heading = JOBS)]
    pub all: bool,

    /// Take your only job
    #[arg(short = 'A', long, help_heading = JOBS)]
    pub any: bool,

    /// Take the jobs of this user
    #[arg(short, long, help_heading = JOBS)]
    pub user: Option<String>,

    /// Show only these ranks, such as 3 or [0,2-3]; may be repeated
    #[arg(short, long, value_name = "RANKS", help_heading = JOBS)]
    pub rank: Vec<RankSet>,

    /// Print stacks
    #[arg(short = 'x', long, help_heading = MODES)]
    pub stack_trace: bool,

    /// Print stacks with parameters and locals
    #[arg(short = 'X', long, help_heading = MODES)]
    pub stack_trace_full: bool,

    /// Print message queues
    #[arg(short = 'Q', long, help_heading = MODES)]
    #[arg(visible_short_alias = 'q', visible_alias = "message-queue")]
    pub mpi_queue: bool,

    /// Say which ranks are in which collective, and whether the job is deadlocked
    #[arg(short = 'j', long, help_heading = MODES)]
    pub deadlock: bool,

    /// Print a character for each rank
    #[arg(long, help_heading = MODES)]
    pub mpi_watch: bool,

    /// Print each rank's host, PID, memory, state and processor use
    #[arg(long, help_heading = MODES)]
    pub proc_summary: bool,

    /// Print queues, collectives, the verdict and the stack tree
    #[arg(long, value_name = "JOB", help_heading = MODES)]
    pub full_report: Option<String>,

    /// List your jobs
    #[arg(long, help_heading = MODES)]
    pub show_jobs: bool,

    /// Merge stacks into a tree
    #[arg(short, long, help_heading = FORM)]
    pub tree: bool,

    /// Print identical output once, under its ranks
    #[arg(short, long, help_heading = FORM)]
    #[arg(visible_short_alias = 'C', visible_alias = "compress-long")]
    pub compress: bool,

    /// Repeat until the job ends, every 10s or -O interval
    #[arg(long, help_heading = FORM)]
    pub watch: bool,

    /// Keep the frames that lead to main
    #[arg(long, alias = "nostrip-below-main", help_heading = FORM)]
    pub no_strip_below_main: bool,

    /// Keep the frames inside an MPI call
    #[arg(long, alias = "nostrip-above-wait", help_heading = FORM)]
    pub no_strip_above_wait: bool,

    #[arg(long, hide = true, overrides_with = "no_strip_below_main")]
    strip_below_main: bool,

    #[arg(long, hide = true, overrides_with = "no_strip_above_wait")]
    strip_above_wait: bool,

    /// The columns of --proc-summary, such as rank,pid,vmrss=memory
    #[arg(long, value_name = "COLUMNS", help_heading = FORM)]
    pub proc_format: Option<String>,

    /// Set rmgr, slurm-job-step, interval, watch-clears-screen, stack-shows-params,
    /// stack-shows-locals, max-distinct-values, thread-id, proc-sort-key, reverse-sort-order,
    /// proc-show-header, nprocs-output or column-seperator
    #[arg(short = 'O', long, value_name = "KEY=VALUE", help_heading = FORM)]
    pub config_option: Vec<String>,

    // There is no more to say, and no configuration file to skip.
    #[arg(short, long, hide = true)]
    verbose: bool,

    #[arg(long, hide = true)]
    norc: bool,
}

/// In a long flag's name, padb takes `_` for `-`.
pub fn respell(word: &mut OsString) {
    if let Some(flag) = word.to_str().filter(|it| it.starts_with("--")) {
        let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
        *word = (name.replace('_', "-") + value).into();
    }
}
