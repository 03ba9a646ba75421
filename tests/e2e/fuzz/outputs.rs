//! Takes what was read through the analysis and every output format.

use std::fs;
use std::io::sink;

use fastrand::Rng;
use mpiwhy::formats::{DiagnosisFormat, Options, Subject};
use mpiwhy::report::Report;
use mpiwhy::status::UsageError;
use snapshot::Snapshot;

use super::caps::overwrite;

const FORMATS: [&str; 6] = ["text", "json", "html", "dot", "markdown", "junit"];

/// A command may turn its input down, and may fail in no other way.
pub fn mpiwhy(line: &str) -> Result<(), UsageError> {
    let words = ["mpiwhy"].into_iter().chain(line.split_whitespace());
    let result = mpiwhy::cli::execute(words.map(Into::into).collect());
    let refusal = |error: anyhow::Error| error.downcast().expect(line);
    result.map(drop).map_err(refusal)
}

/// Shows a file in every format, with some of the options.
pub fn show(file: &str, rng: &mut Rng) -> Result<(), UsageError> {
    let options = ["--full", "--redact", "--stacks", "--queues", "--ranks 0,2"];
    let chosen: Vec<_> = options.into_iter().filter(|_| rng.u8(..4) == 0).collect();
    let show = |options: &[&str], formats: &[&str]| {
        let files: Vec<_> = formats.iter().map(|it| format!("shown.{it}")).collect();
        files.iter().for_each(|file| _ = fs::remove_file(file));
        let (options, files) = (options.join(" "), files.join(" -o "));
        mpiwhy(&format!("show {file} {options} -o {files}"))
    };
    // Text goes to stdout. A report may lack the ranks, or the verdict that JUnit needs.
    show(&chosen, &FORMATS[1..]).or_else(|_| show(&[], &FORMATS[1..5]))
}

/// As `attach` does. What it saves must open again.
pub fn diagnose(snapshot: Snapshot, rng: &mut Rng) {
    let (report, options) = (Report::new(snapshot), Options { full: rng.bool() });
    (DiagnosisFormat::Text.write(Subject::Job(&report), &options, &mut sink())).unwrap();
    overwrite(
        "saved.json",
        &serde_json::to_vec(&mpiwhy::formats::json::Report::of(&report)).unwrap(),
    );
    show("saved.json", rng).expect("our own report opens");
}
