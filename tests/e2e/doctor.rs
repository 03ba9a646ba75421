//! What can be read on each MPI. `docs/support.md` has these results as a table.

use std::collections::BTreeMap;

use serde_json::Value;

use testkit::*;

const ANYWHERE: [&str; 4] = ["ranks", "stacks", "source lines", "blocked calls"];

/// The names of the checks that were answered "no". None may be wrong.
fn unread(mpi: Mpi, settings: &[(&str, &str)]) -> Vec<String> {
    let mpicc = [mpi.tool("mpicc"), Vec::from_iter(mpi.link_flag())].concat();
    let quoted = |words: Vec<String>| shlex::try_join(words.iter().map(String::as_str)).unwrap();
    let tools = [
        "--mpicc",
        &quoted(mpicc),
        "--mpiexec",
        &quoted(mpi.tool("mpiexec")),
    ];
    let launch = Launch::of([mpiwhy_path(), "doctor", "--format", "json"]).args(tools);
    let launch = launch.using(&mpi.build("doctor.c"));
    let launch = settings
        .iter()
        .fold(launch, |launch, (name, value)| launch.env(name, value));
    let findings: Value = serde_json::from_str(&launch.start().finish().success()).unwrap();
    let checks = findings["checks"].as_array().unwrap().iter();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let answers: BTreeMap<_, _> = checks
        .map(|it| (text(&it["name"]), text(&it["answer"])))
        .collect();
    assert!(
        ANYWHERE.iter().all(|name| answers[*name] == "yes"),
        "{findings:#}"
    );
    assert!(
        answers.values().all(|answer| answer != "wrong"),
        "{findings:#}"
    );
    answers
        .into_iter()
        .filter(|(_, answer)| answer == "no")
        .map(|(name, _)| name)
        .collect()
}

on_mpis!(everything_is_read, included: Included, open_mpi_4: OpenMpi4, open_mpi_5: OpenMpi5,
    intel: Intel);
fn everything_is_read(mpi: Mpi) {
    assert_eq!(unread(mpi, &[]), [""; 0]);
}

#[test]
fn a_tool_that_fails_is_named() {
    let outcome = mpiwhy(&["doctor", "--mpicc", "/no/such/mpicc", "--mpiexec", "true"]);
    assert_eq!(outcome.status, Some(125));
    assert_mentions(
        &outcome.stdout,
        &["tracing", "cannot run \"/no/such/mpicc\""],
    );
}
