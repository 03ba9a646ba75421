//! In words, a test suite that runs on every rank: who has left a test, and what has failed.

use std::collections::HashMap;

use analyzers::{Cause, LeftTest};
use itertools::Itertools;
use snapshot::{RankSet, TestOutcome, TestResult, TestStage};

use super::grammar::{agree, capitalized, file_name, prefixed};
use super::sentences::Sentences;
use super::shapes::{Advice, List, Paragraph};
use crate::escape::escape;

const FAILURES: usize = 4;
const MESSAGE_LENGTH: usize = 300;
const TEST_LENGTH: usize = 120;

impl Sentences<'_> {
    fn early_leavers(&self) -> Option<&LeftTest> {
        self.diagnosis.causes.iter().find_map(|it| match it {
            Cause::LeftTest(it) => Some(&**it),
            _ => None,
        })
    }

    /// The test that started the job, and the one in which the ranks wait, as far as there are any.
    pub fn test_name(&self) -> Option<String> {
        let context = &self.names.snapshot.context;
        let running = context.suite.iter().filter(|it| it.progress.test.is_some());
        let last = running.min_by_key(|it| it.progress.finished);
        let inner = self.early_leavers().map(|it| &it.test);
        let inner = inner.or_else(|| last?.progress.test.as_ref());
        let names = context
            .started_by_test
            .iter()
            .chain(inner)
            .dedup()
            .join(": ");
        Some(escape(&names)).filter(|it| !it.is_empty())
    }

    /// To follow the summary.
    pub(super) fn left_test_summary(&self) -> String {
        let Some(Cause::LeftTest(it)) = self.diagnosis.causes.first() else {
            return String::new();
        };
        let (ranks, test) = (
            capitalized(&self.names.ranks(&it.left)),
            self.test(&it.test),
        );
        match it.result.as_ref().filter(|result| result.test == it.test) {
            Some(result) => format!(" {ranks} {} {test}, and left it early.", verb(result)),
            None => format!(" {ranks} {} left {test}.", agree(&it.left, "has", "have")),
        }
    }

    pub(super) fn left_test(&self, it: &LeftTest) -> Advice {
        let (names, test) = (self.names, self.test(&it.test));
        let now = match &it.now {
            None => "exiting".to_owned(),
            Some((None, _)) => "outside any test".to_owned(),
            Some((Some(same), _)) if *same == it.test => "in its teardown".to_owned(),
            Some((Some(later), stage)) => match stage {
                TestStage::Setup => format!("in the setup of {}", self.test(later)),
                TestStage::Call => format!("in {}", self.test(later)),
                TestStage::Teardown => format!("in the teardown of {}", self.test(later)),
            },
        };
        let mut explanation = format!(
            "{} in {test}, but {} left it and {} {now}.",
            names.subject(&it.stayed, "still waits", "still wait"),
            names.subject(&it.left, "has", "have"),
            agree(&it.left, "is", "are"),
        );
        if let Some((result, first)) = it.result.as_ref().zip(it.left.first()) {
            let which = match result.test == it.test {
                true => "it".to_owned(),
                false => format!(
                    "{}, unlike {},",
                    self.test(&result.test),
                    names.ranks(&it.stayed)
                ),
            };
            let rank = capitalized(&names.rank(first));
            explanation += &format!(" {rank} {} {which}{}", verb(result), self.evidence(result));
        }
        let fix = match it.result.as_ref().map(|it| it.outcome) {
            Some(TestOutcome::Skipped) => {
                "Skip a test on all ranks or on none: reduce the condition over the ranks first."
            }
            Some(_) => {
                "Fix that failure first. So that one cannot hang the suite, make a test's MPI \
                 calls before its assertions, or reduce each condition over the ranks."
            }
            None if it.now.is_none() => {
                "pytest has ended on the ranks that are exiting, so look for a failure or a skip \
                 in the job's own output."
            }
            None => "Look in that test for a return or a branch that only some ranks take.",
        };
        (explanation, fix)
    }

    /// What pytest would print only at its end, except for what a cause cites.
    pub fn failed_tests(&self) -> Vec<Paragraph> {
        let cited = self.early_leavers().and_then(|it| it.result.as_ref());
        let mut all: HashMap<&TestResult, (usize, RankSet)> = HashMap::new();
        for entry in &self.names.snapshot.context.suite {
            let is_failure = |it: &&TestResult| {
                matches!(it.outcome, TestOutcome::Failed | TestOutcome::Raised)
                    && Some(*it) != cited
            };
            for result in entry.progress.results.iter().filter(is_failure) {
                let order = all.len();
                let (_, ranks) = all.entry(result).or_insert((order, RankSet::new()));
                ranks.insert_all(&entry.ranks);
            }
        }
        // What only some ranks have met is likelier to bear on the hang.
        let all = all.into_iter().sorted_by_key(|(result, (order, ranks))| {
            (result.outcome != TestOutcome::Raised, ranks.len(), *order)
        });
        let paragraphs = all.map(|(result, (_, ranks))| {
            let (test, evidence) = (self.test(&result.test), self.evidence(result));
            match result.outcome {
                TestOutcome::Raised => {
                    let ranks = self.names.subject(&ranks, "is", "are");
                    let text = format!("in {test}, {ranks} handling one raised{evidence}");
                    Paragraph::new("Exception", text)
                }
                _ => {
                    let ranks = self.names.ranks(&ranks);
                    Paragraph::new("Failed test", format!("{ranks} failed {test}{evidence}"))
                }
            }
        });
        let List { mut shown, omitted } = List::new(paragraphs, self.names.limit(FAILURES), "");
        shown.extend(omitted.map(|it| Paragraph::new("Failed tests", it.with_hint())));
        shown
    }

    /// ` at test_halo.py:9: AssertionError: assert 1 == 2`
    fn evidence(&self, result: &TestResult) -> String {
        let place = result.file.as_ref().zip(result.line);
        let place =
            place.map(|(file, line)| format!("{}:{line}", self.names.name(file_name(file))));
        let message = result.message.as_ref().map(|it| {
            it.lines()
                .map(str::trim)
                .filter(|it| !it.is_empty())
                .join("; ")
        });
        let message = message.map(|it| format!(": {}", self.names.shortened(&it, MESSAGE_LENGTH)));
        prefixed(" at ", place) + message.as_deref().unwrap_or(".")
    }

    fn test(&self, name: &str) -> String {
        self.names.shortened(name, TEST_LENGTH)
    }
}

fn verb(result: &TestResult) -> &'static str {
    match result.outcome {
        TestOutcome::Failed | TestOutcome::Raised => "failed",
        TestOutcome::Skipped => "skipped",
        TestOutcome::ExpectedFailure => "had an expected failure in",
    }
}
