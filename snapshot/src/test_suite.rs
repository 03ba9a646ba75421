//! How far ranks have got in a test suite that runs on each of them. Every text is untrusted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RankSet;

/// Ranks that run pytest, and are at the same point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SuiteRanks {
    pub ranks: RankSet,
    #[serde(flatten)]
    pub progress: SuiteProgress,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SuiteProgress {
    /// The test that is under way, such as `test_halo.py::test_sum`.
    pub test: Option<String>,
    pub stage: TestStage,
    /// How many tests have a result.
    pub finished: Option<u64>,
    /// Those that did not pass. Of many with one outcome, only the first and the last few.
    pub results: Vec<TestResult>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TestStage {
    Setup,
    #[default]
    Call,
    Teardown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TestResult {
    pub test: String,
    pub outcome: TestOutcome,
    /// Where the exception was raised.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The exception's type and text, or the reason for a skip.
    pub message: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum TestOutcome {
    /// In the test itself, or in one of its fixtures.
    Failed,
    Skipped,
    /// It failed, and was marked as expected to.
    ExpectedFailure,
    /// It has no result yet, but is handling an exception, as in a `finally` or a `with`.
    Raised,
}
