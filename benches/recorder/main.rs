//! Times jobs with and without `mpiwhy run`. See `docs/contributing/benchmarks.md`.

mod applications;
mod pairs;
mod patterns;

use std::process::ExitCode;

use pairs::Choice;

fn main() -> ExitCode {
    testkit::leave_sessions_alone();
    let mut choice = Choice::default();
    // Cargo adds flags of its own.
    for word in std::env::args().skip(1).filter(|it| !it.starts_with('-')) {
        match word.parse::<usize>() {
            Ok(number) => choice.rounds = Some(number.max(1)),
            Err(_) => choice.part = word.to_lowercase(),
        }
    }
    let mut results = patterns::compare(&choice);
    results.extend(applications::compare(&choice));
    assert!(!results.is_empty(), "{:?} names no part", choice.part);
    match results.iter().all(|&is_within_bound| is_within_bound) {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    }
}
