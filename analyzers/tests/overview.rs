//! The wait-for graph of sketched jobs, with alike ranks grouped.

use itertools::Itertools;
use mpiwhy_analyzers::{Actor, diagnose, overview};
use testkit::sketch::sketch;

/// `>` is a wait, `?` marks one that is not proved and `|` an alternative.
#[track_caller]
fn check(job: &str, expected: &str) {
    let snapshot = sketch(&job.replace('|', "\n"));
    let graph = overview(&snapshot, &diagnose(&snapshot));
    let name = |actor: usize| match &graph.actors[actor] {
        Actor::Ranks { ranks, .. } => ranks.to_string(),
        Actor::Collective(ids) => format!("C{}", ids.len()),
        Actor::AnyOf(ranks) => format!("any({ranks})"),
    };
    let waits = graph.waits.iter().map(|wait| {
        let or = if wait.is_alternative { "|" } else { "" };
        let doubt = if wait.is_proved { "" } else { "?" };
        format!("{}{or}{doubt}>{}", name(wait.from), name(wait.to))
    });
    assert_eq!(waits.sorted().join(" "), expected, "{job}");
    let placed = graph.actors.iter().flat_map(|actor| match actor {
        Actor::Ranks { ranks, .. } => ranks.iter().map(|rank| rank.0).collect(),
        _ => Vec::new(),
    });
    assert!(placed.sorted().eq(0..snapshot.job.size), "{job}");
}

#[test]
fn a_few_culprits_stand_alone_and_a_crowd_is_one_node() {
    check("0-2: Send to +1", "0>1 1>2 2>0");
    check("0-999: Send to +1", "0-999>0-999");
    check(
        "0: Recv from 99 | 99: Recv from 0 | 1-98: Allreduce",
        "0>99 1-98>C1 99>0 C1>0 C1>99",
    );
}

#[test]
fn alike_collectives_are_one_node() {
    check(
        "comm a 0-2 | comm b 0,3-4 | 0: computing | 1-2: Barrier on a | 3-4: Barrier on b",
        "1-4?>C2 C2?>0",
    );
}

#[test]
fn alternatives_are_marked() {
    check(
        "0: Waitany from 1, from 2 | 1-2: Recv from 0",
        "0|>1 0|>2 1>0 2>0",
    );
    check(
        "0: Recv from any | 1: computing",
        "0?>any(0-1) any(0-1)|?>0 any(0-1)|?>1",
    );
}

#[test]
fn unread_ranks_are_waited_for_and_moving_ones_do_not_wait() {
    check("0: Recv from 2 | 1-2: missing", "0?>2");
    check("0-1: Recv from +1; moved", "");
}
