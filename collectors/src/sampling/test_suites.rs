//! Tells which test a job belongs to, and how far each rank that runs pytest has got.

use std::collections::HashMap;

use itertools::Itertools;
use snapshot::{RankSet, RankState, Snapshot, SuiteProgress, SuiteRanks, TestStage};

use super::rank_process::RankProcess;
use crate::discovery::test_runner::{self, PYTEST_VARIABLE, parse_pytest_variable};
use crate::process::environ;
use crate::python::pytest::{Session, runs_a_session};

/// A rank that runs Python code changes its frames while they are read.
const TRIES: usize = 5;

pub(super) fn add(processes: &[RankProcess], snapshot: &mut Snapshot) {
    let launcher = snapshot.job.launcher.as_ref().map(|it| it.pid);
    let top = launcher.or(processes.first().map(|it| it.pid));
    snapshot.context.started_by_test = top.and_then(test_runner::test_of);
    add_progress(processes, snapshot);
}

pub(super) fn add_progress(processes: &[RankProcess], snapshot: &mut Snapshot) {
    let runs_pytest = |state: &RankState| {
        let stacks = state.threads.iter().filter_map(|it| it.stack);
        stacks
            .flat_map(|it| snapshot.frames_of(it))
            .any(runs_a_session)
    };
    let mut all: HashMap<SuiteProgress, RankSet> = HashMap::new();
    for process in processes
        .iter()
        .filter(|it| matches!(it.python, Some(Ok(_))))
    {
        if snapshot.rank(process.rank).is_some_and(runs_pytest)
            && let Some(progress) = (0..TRIES).find_map(|_| progress_of(process))
        {
            all.entry(progress).or_default().insert(process.rank);
        }
    }
    let all = (all.into_iter()).map(|(progress, ranks)| SuiteRanks { ranks, progress });
    snapshot.context.suite = all.sorted_by_key(|it| it.ranks.first()).collect();
}

fn progress_of(process: &RankProcess) -> Option<SuiteProgress> {
    let memory = &*process.image.memory();
    let session = Session::find(process.python.clone()?.ok()?, memory)?;
    let value = environ::current_value(process.space.as_ref()?, PYTEST_VARIABLE);
    let (test, stage) = value.as_deref().and_then(parse_pytest_variable).unzip();
    let mut results = session.results();
    results.extend(test.and_then(|it| session.raised(it)));
    Some(SuiteProgress {
        test: test.map(String::from),
        stage: stage.unwrap_or(TestStage::Call),
        finished: session.finished(),
        results,
    })
}
