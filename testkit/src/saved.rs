//! What must hold of every report that is saved.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use serde_json::Value;

use super::{Outcome, fixture, mpiwhy, require};

/// Debian's, which sees Debian's packages.
const PYTHON: &str = "/usr/bin/python3";

type Pipes = (ChildStdin, BufReader<ChildStdout>);

/// One process serves all tests, and ends when its input does.
#[allow(clippy::zombie_processes)]
static VALIDATOR: LazyLock<Option<Mutex<Pipes>>> = LazyLock::new(|| {
    let probe = Command::new(PYTHON)
        .args(["-c", "import jsonschema"])
        .output();
    probe.ok().filter(|it| it.status.success())?;
    let mut command = Command::new(PYTHON);
    command.args(["-X", "utf8", "-c", include_str!("validate.py")]);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, output) = child.stdin.take().zip(child.stdout.take())?;
    writeln!(input, "{}", json_of(mpiwhy(&["schema"]))).unwrap();
    Some(Mutex::new((input, BufReader::new(output))))
});

#[track_caller]
pub fn json_of(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.success()).unwrap()
}

/// Checks a report against `mpiwhy schema`. `None` if there is no validator.
#[track_caller]
pub fn validate(report: &Value) -> Option<Result<(), String>> {
    if !require(VALIDATOR.is_some(), "python3-jsonschema") {
        return None;
    }
    let (input, output) = &mut *VALIDATOR.as_ref()?.lock().unwrap();
    writeln!(input, "{report}").unwrap();
    let fault = output.lines().next().expect("a reply").unwrap();
    Some(if fault.is_empty() { Ok(()) } else { Err(fault) })
}

/// Runs `show` on a file with this content.
pub fn show(content: impl AsRef<[u8]>, options: &[&str]) -> Outcome {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    mpiwhy(&[&["show", file.path().to_str().unwrap()], options].concat())
}

/// Checks that a report fits the schema, that `show` gives it again, and that it has the same
/// verdict and call sites when redacted.
#[track_caller]
pub fn assert_reproducible(json: &str) {
    let live: Value = serde_json::from_str(json).unwrap();
    validate(&live).transpose().unwrap();
    assert_eq!(json_of(show(json, &["--format", "json"])), live);

    let redacted = json_of(show(json, &["--format", "json", "--redact"]));
    assert_eq!(essence(&redacted), essence(&live));
    let redacted = redacted.to_string();
    for secret in [
        fixture("").to_str().unwrap(),
        "mpiwhy-build-",
        "mpiwhy-job-",
    ] {
        assert!(!redacted.contains(secret), "{secret} is in {redacted}");
    }
}

fn essence(report: &Value) -> Vec<&Value> {
    let each = |list: &str, fields: &'static [&str]| {
        let items = report[list].as_array().unwrap().iter();
        items.flat_map(move |item| fields.iter().map(move |field| &item[field]))
    };
    let verdict = ["kind", "culprits", "victims"].map(|field| &report["verdict"][field]);
    let groups = each("groups", &["ranks", "standing", "call", "line"]);
    verdict
        .into_iter()
        .chain(each("causes", &["kind"]))
        .chain(groups)
        .collect()
}
