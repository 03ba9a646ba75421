//! What the flags and the `-O` options ask for.

use std::str::FromStr;
use std::time::Duration;

use collectors::sampling::Plan;
use itertools::Itertools;
use snapshot::{Rank, RankSet};

use super::args::PadbArgs;
use super::unsupported;
use crate::duration;
use crate::escape::escape;
use crate::status::UsageError;

/// How long `--deadlock` watches for movement: as long as `attach` does.
const PROOF_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Processes,
    Letters,
    Queues,
    Deadlock,
    Stacks,
}

/// Who gave the job its ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    Any,
    /// The ID is a PID.
    Launcher,
    Slurm,
    Pbs,
}

pub struct Settings {
    pub modes: Vec<Mode>,
    pub manager: Manager,
    pub slurm_step: Option<String>,
    pub ranks: Option<RankSet>,
    pub tree: bool,
    pub compress: bool,
    pub strips_below_main: bool,
    pub strips_above_wait: bool,
    pub shows_params: bool,
    pub shows_locals: bool,
    pub most_values: usize,
    /// From 1.
    pub thread: Option<usize>,
    pub interval: Duration,
    pub clears_screen: bool,
    pub table: Table,
}

/// padb's name for each field, and its usual heading.
pub const FIELDS: [(&str, &str); 8] = [
    ("rank", "rank"),
    ("hostname", "hostname"),
    ("pid", "pid"),
    ("vmsize", "vmsize"),
    ("vmrss", "vmrss"),
    ("stat.state", "S"),
    ("pcpu", "%cpu"),
    ("name", "command"),
];

/// The form of `--proc-summary`.
pub struct Table {
    /// Indices into [`FIELDS`], with headings.
    pub columns: Vec<(usize, String)>,
    pub sort_field: usize,
    pub is_reversed: bool,
    pub has_header: bool,
    pub most_rows: usize,
    pub separator: String,
}

impl Settings {
    pub fn of(args: &PadbArgs) -> Result<Self, UsageError> {
        let is_full = args.full_report.is_some();
        let has_stacks = args.stack_trace || args.stack_trace_full;
        let modes = [
            (Mode::Processes, args.proc_summary),
            (Mode::Letters, args.mpi_watch),
            (Mode::Queues, args.mpi_queue || is_full),
            (Mode::Deadlock, args.deadlock || is_full),
            (Mode::Stacks, has_stacks || is_full),
        ];
        let modes = modes.into_iter().filter(|&(_, on)| on);
        let mut settings = Self {
            modes: modes.map(|(mode, _)| mode).collect(),
            manager: Manager::Any,
            slurm_step: None,
            ranks: args.rank.iter().cloned().reduce(|all, it| all.union(&it)),
            tree: args.tree || is_full,
            compress: args.compress || args.tree || is_full,
            strips_below_main: !args.no_strip_below_main,
            strips_above_wait: !args.no_strip_above_wait,
            shows_params: args.stack_trace_full || is_full,
            shows_locals: args.stack_trace_full || is_full,
            most_values: 3,
            thread: None,
            interval: Duration::from_secs(10),
            clears_screen: true,
            table: Table::default(),
        };
        let format = (args.proc_format.iter()).map(|it| format!("proc-format={it}"));
        for option in args.config_option.iter().cloned().chain(format) {
            let refuse = |reason| UsageError(format!("-O {option:?}: {reason}"));
            settings.set(&option).map_err(refuse)?;
        }
        if settings.modes.is_empty() && !args.show_jobs {
            let advice = "say what to print, such as -x -t for the stack tree; see --help";
            return Err(UsageError(advice.into()));
        }
        Ok(settings)
    }

    fn set(&mut self, option: &str) -> Result<(), String> {
        // A key by itself is switched on.
        let (key, value) = option.split_once('=').unwrap_or((option, "1"));
        let key = key.trim().to_lowercase().replace('_', "-");
        match key.as_str() {
            "rmgr" => self.manager = manager(value)?,
            "slurm-job-step" => self.slurm_step = Some(value.trim().into()),
            "interval" => self.interval = duration::interval(value)?,
            "watch-clears-screen" => self.clears_screen = switch(value)?,
            "stack-shows-params" => self.shows_params = switch(value)?,
            "stack-shows-locals" => self.shows_locals = switch(value)?,
            "strip-below-main" => self.strips_below_main = switch(value)?,
            "strip-above-wait" => self.strips_above_wait = switch(value)?,
            "max-distinct-values" => self.most_values = number(value)?,
            "thread-id" => self.thread = Some(number(value)?),
            "proc-format" => self.table.choose_columns(value)?,
            "proc-sort-key" => self.table.sort_by(value)?,
            "reverse-sort-order" => self.table.is_reversed = switch(value)?,
            "proc-show-header" => self.table.has_header = switch(value)?,
            "nprocs-output" => self.table.most_rows = number(value)?,
            "column-seperator" | "column-separator" => self.table.separator = value.into(),
            _ => return Err(unsupported::option(&key)),
        }
        Ok(())
    }

    pub fn has(&self, mode: Mode) -> bool {
        self.modes.contains(&mode)
    }

    pub fn shows(&self, rank: Rank) -> bool {
        self.ranks.as_ref().is_none_or(|ranks| ranks.contains(rank))
    }

    pub fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        plan.mpi_state = [Mode::Letters, Mode::Queues, Mode::Deadlock]
            .iter()
            .any(|&it| self.has(it));
        plan.locals = self.has(Mode::Stacks) && (self.shows_params || self.shows_locals);
        plan.library_lines = self.has(Mode::Stacks) && !self.strips_above_wait;
        plan.watch = self.has(Mode::Deadlock).then_some(PROOF_INTERVAL);
        plan
    }
}

impl Default for Table {
    fn default() -> Self {
        let headings = FIELDS.map(|(_, heading)| heading.to_owned());
        Self {
            columns: headings.into_iter().enumerate().collect(),
            sort_field: 0,
            is_reversed: false,
            has_header: true,
            most_rows: usize::MAX,
            separator: "  ".into(),
        }
    }
}

impl Table {
    /// Reads `rank,vmrss=memory`.
    fn choose_columns(&mut self, list: &str) -> Result<(), String> {
        let column = |text: &str| {
            let (name, heading) = text.split_once('=').unwrap_or((text, text));
            field(name).map(|field| (field, escape(heading.trim())))
        };
        self.columns = list.split(',').map(column).try_collect()?;
        Ok(())
    }

    fn sort_by(&mut self, name: &str) -> Result<(), String> {
        self.sort_field = field(name)?;
        Ok(())
    }
}

fn field(name: &str) -> Result<usize, String> {
    let is_meant = |known: &str| known.eq_ignore_ascii_case(name.trim());
    let mut fields = FIELDS.iter();
    let found = fields.position(|(field, heading)| is_meant(field) || is_meant(heading));
    let known = FIELDS.map(|(field, _)| field).join(", ");
    found.ok_or_else(|| format!("the field {name:?} is unsupported: use {known}"))
}

fn manager(name: &str) -> Result<Manager, String> {
    match name.trim().to_lowercase().as_str() {
        "auto" => Ok(Manager::Any),
        "orte" | "mpirun" | "local" => Ok(Manager::Launcher),
        "slurm" => Ok(Manager::Slurm),
        "pbs" => Ok(Manager::Pbs),
        _ => Err(
            "this manager is unsupported: use slurm or pbs, or mpirun with the launcher's PID"
                .into(),
        ),
    }
}

fn switch(value: &str) -> Result<bool, String> {
    match value.trim().to_lowercase().as_str() {
        "1" | "yes" | "on" | "true" | "enabled" => Ok(true),
        "0" | "no" | "off" | "false" | "disabled" => Ok(false),
        _ => Err("give yes or no".into()),
    }
}

fn number(value: &str) -> Result<usize, String> {
    let number = std::num::NonZeroUsize::from_str(value.trim());
    number
        .map(Into::into)
        .map_err(|_| "give a number from 1 up".into())
}
