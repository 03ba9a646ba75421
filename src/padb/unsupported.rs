//! The flags and options of padb's that we lack, each with the nearest thing to use.

use clap::error::{ContextKind, ErrorKind};

use crate::status::UsageError;

/// Names with spaces between them, and the advice.
type Table = [(&'static str, &'static str)];

const FLAGS: &Table = &[
    (
        "--kill --signal",
        "use scancel or kill on the launcher; `mpiwhy run` ends a job that hangs",
    ),
    (
        "--proc-info",
        "use --proc-summary, or `mpiwhy attach --format json`",
    ),
    (
        "--list-threads",
        "use `mpiwhy stacks --full`, which shows every thread",
    ),
    (
        "--lstopo --command",
        "use --proc-summary to get hosts and PIDs for srun or pdsh",
    ),
    ("--ping", "use --proc-summary, which reaches every rank"),
    (
        "--core-stack --core --exe",
        "mpiwhy reads running jobs only; use `gdb PROGRAM CORE`",
    ),
    (
        "-i --input-file --file",
        "save with `mpiwhy attach -o FILE.json`, and use `mpiwhy show FILE.json`",
    ),
    (
        "-g --group --group-id",
        "use --deadlock, which lists the collectives of every communicator",
    ),
    (
        "-s --statistics-total --local-stats -D --set-debug --dflag",
        "it is for QsNet; use --mpi-queue or --proc-summary",
    ),
    ("--list-rmgrs", "launchers are detected; use `mpiwhy jobs`"),
    ("--config-file", "no file is read; use -O KEY=VALUE"),
    (
        "--create-secret-file",
        "mpiwhy needs no secret file; go on without one",
    ),
    (
        "--debug --debug-file",
        "use `mpiwhy doctor` to see what can be read",
    ),
];

const OPTIONS: &Table = &[
    (
        "minfo mpi-dll",
        "queues are read without a debugger library; leave it out, and see `mpiwhy doctor`",
    ),
    (
        "backend-debugger gdb-retry-count edb edbopt",
        "no debugger is run; leave it out",
    ),
    (
        "launch-mode port-range tree-width inner-callback check-signon prun-timeout prun-exittimeout",
        "use `mpiwhy attach --hosts LIST --rsh CMD` to say how hosts are reached",
    ),
    (
        "scripts mpirun orte-job-step local-fd-name lsf-job-offset pbs-server",
        "give the PID of the launcher or of any rank as JOB",
    ),
    (
        "stack-strip-above stack-strip-below",
        "use --no-strip-above-wait or --no-strip-below-main",
    ),
    (
        "rankspec-length tree-indent",
        "the tree has one form; `mpiwhy stacks` prints a shorter one",
    ),
    (
        "show-group-members show-all-groups",
        "use `mpiwhy queues`, which lists every communicator and its members",
    ),
    (
        "proc-shows-proc proc-shows-stat proc-shows-fds proc-shows-maps lstopo-command lstopo-show-warning command",
        "use --proc-summary to get hosts and PIDs",
    ),
    (
        "mpi-watch-file",
        "use `mpiwhy watch`, which names every call",
    ),
    ("signal", "use scancel or kill on the launcher"),
    ("verbose", "use `mpiwhy doctor` to see what can be read"),
    (
        "stats-name stats-sort-key stats-reverse stats-short show-all-stats dflag",
        "it is for QsNet; use --mpi-queue or --proc-summary",
    ),
];

fn advice(table: &Table, name: &str) -> Option<&'static str> {
    let mut rows = table.iter();
    let row = rows.find(|(names, _)| names.split(' ').any(|known| known == name));
    row.map(|(_, advice)| *advice)
}

/// What to say instead of `error`, if it is about a flag that padb has.
pub fn flag(error: &clap::Error) -> Option<UsageError> {
    let flag = error.get(ContextKind::InvalidArg)?.to_string();
    let advice = advice(FLAGS, &flag).filter(|_| error.kind() == ErrorKind::UnknownArgument)?;
    Some(UsageError(format!(
        "padb's {flag} is unsupported: {advice}"
    )))
}

pub fn option(key: &str) -> String {
    match advice(OPTIONS, key) {
        Some(advice) => format!("padb's option {key} is unsupported: {advice}"),
        None => "padb has no such option; `mpiwhy padb --help` lists those that work".into(),
    }
}
