//! Finds the ranks that have left a test in which others still wait.

use itertools::Itertools;
use snapshot::calls::Kind;
use snapshot::{
    Circumstance, RankSet, Snapshot, SuiteProgress, SuiteRanks, TestOutcome, TestResult, TestStage,
    Thread,
};

use crate::facts::{is_in_a_call, polls, ranks_with};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftTest {
    pub test: String,
    /// They wait in it.
    pub stayed: RankSet,
    pub left: RankSet,
    /// Where the lowest of `left` is, if pytest still runs there. The others are at the same point.
    pub now: Option<(Option<String>, TestStage)>,
    /// How it ended for the lowest of `left`, unless it passed. Or else an earlier test that failed
    /// there, but not for `stayed`.
    pub result: Option<TestResult>,
}

pub fn left_early(snapshot: &Snapshot) -> Option<LeftTest> {
    let suite = &snapshot.context.suite;
    let is_inside = |it: &&SuiteRanks| it.progress.test.is_some() && !has_ended_it(&it.progress);
    let last = suite
        .iter()
        .filter(is_inside)
        .min_by_key(|it| it.progress.finished)?;
    let test = last.progress.test.as_ref()?;
    let alike = suite.iter().filter(is_inside);
    let alike = alike.filter(|it| it.progress.test.as_ref() == Some(test));
    let stayed = alike.flat_map(|it| it.ranks.iter()).collect();
    let stayed = ranks_with(snapshot, &stayed, |it| is_in_a_call(it) || polls(it));
    // Ranks with other arguments may have other tests.
    let mut programs = snapshot.context.programs.iter();
    let first = stayed.first()?;
    let peers = programs.find(|it| it.ranks.contains(first));
    let peers = peers.map_or(RankSet::world(snapshot.job.size), |it| it.ranks.clone());
    let is_ahead = |it: &SuiteRanks| match &it.progress.test {
        Some(own) if own == test => has_ended_it(&it.progress),
        _ if it.progress.results.iter().any(|it| it.test == *test) => true,
        _ => {
            let counts = it.progress.finished.zip(last.progress.finished);
            counts.is_some_and(|(own, theirs)| own > theirs)
                && it.ranks.first().is_some_and(|it| peers.contains(it))
        }
    };
    let ahead = suite.iter().filter(|it| is_ahead(it)).map(|it| {
        let result = telling_result(&it.progress, &last.progress, test);
        let ending = result.map(|it| (it.test != *test, it.outcome, &it.test));
        (
            (
                ending.is_none(),
                ending,
                &it.progress.test,
                it.progress.stage as u8,
            ),
            (it, result),
        )
    });
    let ahead = ahead.min_set_by_key(|it| it.0);
    let (left, now, result) = match ahead.first() {
        Some((_, (first, result))) => (
            ahead.iter().flat_map(|it| it.1.0.ranks.iter()).collect(),
            Some((first.progress.test.clone(), first.progress.stage)),
            result.cloned(),
        ),
        None => {
            let running = suite.iter().flat_map(|it| it.ranks.iter()).collect();
            let others = peers.difference(&running);
            (ranks_with(snapshot, &others, is_exiting), None, None)
        }
    };
    (!RankSet::is_empty(&left)).then(|| LeftTest {
        test: test.clone(),
        stayed,
        left,
        now,
        result,
    })
}

fn has_ended_it(progress: &SuiteProgress) -> bool {
    progress.stage == TestStage::Teardown
}

fn is_exiting(thread: &Thread) -> bool {
    use Circumstance::{ExitHandler, InterpreterShutdown};
    (thread.circumstances.iter()).any(|it| matches!(it, ExitHandler | InterpreterShutdown))
        || (thread.activity.call()).is_some_and(|it| it.properties().kind == Kind::Finalize)
}

/// After a test that only some ranks fail, their calls pair up with those of other tests, so the
/// job may hang much later.
fn telling_result<'a>(
    ahead: &'a SuiteProgress,
    behind: &SuiteProgress,
    test: &str,
) -> Option<&'a TestResult> {
    let mut ended = (ahead.results.iter()).filter(|it| it.outcome != TestOutcome::Raised);
    let is_unshared = |own: &&TestResult| {
        own.outcome == TestOutcome::Failed && behind.results.iter().all(|it| it.test != own.test)
    };
    (ended.clone().find(|it| it.test == test)).or_else(|| ended.find(is_unshared))
}
