//! Names the test that has started a job.

use std::iter::successors;
use std::path::Path;

use itertools::Itertools;
use snapshot::{Pid, TestStage};

use super::ctest_files::{self, Test};
use super::processes::Process;

pub(crate) const PYTEST_VARIABLE: &str = "PYTEST_CURRENT_TEST";
const MOST_ANCESTORS: usize = 64;

/// `test_halo.py::test_sum (call)`
pub(crate) fn parse_pytest_variable(value: &str) -> Option<(&str, TestStage)> {
    let (test, stage) = value.rsplit_once(' ')?;
    match stage {
        "(setup)" => Some((test, TestStage::Setup)),
        "(call)" => Some((test, TestStage::Call)),
        "(teardown)" => Some((test, TestStage::Teardown)),
        _ => None,
    }
}

/// CTest's test, pytest's, or both if the one runs the other.
pub(crate) fn test_of(launcher: Pid) -> Option<String> {
    let lineage = successors(Process::of(launcher), |it| Process::of(it.parent));
    let lineage = lineage.take(MOST_ANCESTORS).collect_vec();
    let mut pairs = lineage.iter().tuple_windows();
    let under_ctest = pairs.find(|(_, parent): &(_, &Process)| parent.name == "ctest");
    let by_ctest = under_ctest.and_then(|(command, ctest)| ctest_name(command, ctest));
    let variable = lineage.first()?.variable(PYTEST_VARIABLE);
    let by_pytest = variable.as_deref().and_then(parse_pytest_variable);
    let mut names = by_ctest
        .as_deref()
        .into_iter()
        .chain(by_pytest.map(|it| it.0));
    Some(names.join(": ")).filter(|it| !it.is_empty())
}

/// CTest tells a test nothing of its name, so the command is looked up among those of the build.
/// To ask `ctest` itself would overwrite the log of the one that runs.
fn ctest_name(command: &Process, ctest: &Process) -> Option<String> {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", ctest.pid)).ok()?;
    let mut files = descriptors.filter_map(|it| it.ok()?.path().read_link().ok());
    let build = files.find_map(|file| {
        let folder = file
            .parent()
            .filter(|it| it.ends_with("Testing/Temporary"))?;
        Some(folder.parent()?.parent()?.to_owned())
    });
    let mut words = command.arguments();
    words.pop();
    let mut tests = ctest_files::tests(&build.or_else(|| ctest.working_folder())?);
    tests.retain(|it| is_same_command(&it.command, &words));
    let is_here = |it: &Test| it.folder.canonicalize().ok() == command.working_folder();
    let has_its_variables = |test: &Test| {
        let mut variables = test.environment.iter().filter_map(|it| it.split_once('='));
        variables.all(|(name, value)| command.variable(name).as_deref() == Some(value))
    };
    tests.retain(has_its_variables);
    let likeliest = (tests.iter()).max_set_by_key(|it| {
        (
            it.command.len() == words.len(),
            is_here(it),
            it.environment.len(),
        )
    });
    let names = likeliest.into_iter().map(|it| &it.name);
    names.unique().exactly_one().ok().cloned()
}

/// An interpreter puts words before a script's command, and a wrapper such as `env` drops its own.
fn is_same_command(listed: &[String], running: &[String]) -> bool {
    let length = listed.len().min(running.len());
    let [listed, running] = [listed, running].map(|it| it[it.len() - length..].split_first());
    listed.zip(running).is_some_and(|(listed, running)| {
        Path::new(listed.0).file_name() == Path::new(running.0).file_name() && listed.1 == running.1
    })
}
