//! Polling ranks, loops that move, and ranks that have left a test.

use itertools::Itertools;
use mpiwhy_analyzers::{Cause, diagnose};
use snapshot::{Snapshot, SuiteProgress, SuiteRanks, TestOutcome, TestResult};
use testkit::sketch::sketch;

fn job(text: &str) -> Snapshot {
    sketch(&text.replace('|', "\n"))
}

/// `expected` is the verdict, the culprits and the causes.
#[track_caller]
fn check(snapshot: &Snapshot, expected: &str) {
    let it = diagnose(snapshot);
    let causes = it.causes.iter().map(Cause::name).join(" ");
    assert_eq!(
        format!("{:?} {:?} {causes}", it.kind, it.culprits),
        expected
    );
}

#[test]
fn the_member_that_has_not_joined_a_polled_collective_is_blamed() {
    let pollers = "computing; polls Iprobe; posted Ibarrier, from any probe";
    let with = |rest: &str| job(&format!("0-1: {pollers} | {rest}"));
    check(
        &with("2: Recv from 1 tag 9"),
        "Stalled [2] polled_collective",
    );
    check(
        &with("2: sleeping"),
        "Stalled [2] polled_collective outside_mpi",
    );
    // Rank 2 is only kept from joining.
    let held_up = with("2: computing; polls Test; posted to 3 | 3: Recv from 1 tag 9");
    check(&held_up, "Stalled [3] polled_collective");
}

#[test]
fn ranks_that_poll_a_window_are_no_idle_pool() {
    check(
        &job("0: Barrier | 1-3: computing; polls Get"),
        "Stalled [1-3] polling",
    );
}

#[test]
fn a_poll_of_a_window_waits_for_the_ranks_outside_mpi() {
    let pollers = "0-1: computing; polls Get";
    check(&job(pollers), "Stalled [0-1] polling");
    check(
        &job(&format!("{pollers} | 2: sleeping")),
        "Stalled [2] outside_mpi polling",
    );
}

#[test]
fn a_job_that_moves_has_its_loop_and_its_blocked_ranks() {
    let it = diagnose(&job(
        "0: moved; at main:9 solve:20; also main:9 solve:21 swap:5; also main:9 solve:20; also main:9 solve:20 \
         | 1: moved; at main:9 solve:21 swap:5; also main:9 solve:21 swap:6; \
              also main:9 solve:21 swap:5; also main:9 solve:21 swap:5 \
         | 2: Barrier | 3: sleeping",
    ));
    let [Cause::Loops(loops)] = &it.causes[..] else {
        panic!("{:?}", it.causes);
    };
    let only = loops.iter().exactly_one().unwrap();
    let steps = only
        .steps
        .iter()
        .map(|it| (it.place.line, it.callee.as_deref()));
    assert_eq!(
        steps.collect_vec(),
        [(Some(20), None), (Some(21), Some("swap"))]
    );
    assert_eq!(format!("{} {}", only.ranks, it.blocked), "0-1 2");
}

#[test]
fn a_rank_that_has_left_a_test_is_blamed_only_if_that_ended_badly() {
    let suite = |text: &str, failed: Option<&str>| {
        let result = failed.map(|test| TestResult {
            test: test.into(),
            outcome: TestOutcome::Failed,
            file: None,
            line: None,
            message: None,
        });
        let entry = |ranks: &str, test: &str, finished, results| SuiteRanks {
            ranks: ranks.parse().unwrap(),
            progress: SuiteProgress {
                test: Some(test.into()),
                finished: Some(finished),
                results,
                ..SuiteProgress::default()
            },
        };
        let mut snapshot = job(text);
        snapshot.context.suite = vec![
            entry("0", "b", 1, Vec::new()),
            entry("1", "c", 2, Vec::from_iter(result)),
        ];
        snapshot
    };
    let both = "0: Recv from 1 | 1: Recv from 0";
    check(&suite(both, Some("b")), "Deadlock [1] left_test");
    check(
        &suite(both, Some("a")),
        "Deadlock [1] left_test receives_first",
    );
    check(
        &suite(both, None),
        "Deadlock [0-1] receives_first left_test",
    );
    // Rank 0 is merely slow.
    check(
        &suite("0: sleeping | 1: Recv from 0", Some("b")),
        "Stalled [0] outside_mpi",
    );
}
