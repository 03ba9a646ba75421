//! The text, for sketched jobs.

use std::fmt::Write as _;

use snapshot::{Gap, GapKind, Missing, RankSet};

use crate::formats::text::{diagnosis, page::colourless, queues, stacks};
use crate::formats::{Options, json};
use crate::report::Report;
use testkit::sketch::sketch;

const FOLDED: &Options = &Options { full: false };
const SCREEN: usize = 50;

/// The diagnosis fits a screen and says each phrase, wherever its lines are wrapped.
#[track_caller]
fn check(job: &str, phrases: &[&str]) {
    let text = colourless(|out| diagnosis(&Report::new(sketch(job)), FOLDED, out));
    assert!(text.lines().count() <= SCREEN, "{text}");
    let unwrapped = testkit::unwrapped(&text);
    for phrase in phrases {
        assert!(unwrapped.contains(phrase), "no {phrase:?} in\n{text}");
    }
}

#[test]
fn spawned_ranks_go_by_their_own_worlds_numbers() {
    check(
        "spawned 2-4 \n 0-2,4: Barrier \n 3: Recv from 1",
        &[
            "spawned rank 1 is stuck",
            "ranks 0-1 and spawned ranks 0,2 MPI_Barrier",
            "spawned ranks are numbered 2-4",
        ],
    );
    let farm: String = (1..=500).map(|it| format!("spawned {it}\n")).collect();
    check(
        &(farm + "0: Recv from 7 \n 1-500: Recv from 0"),
        &["from spawned rank 0 of world 7", "spawned worlds 1-6,8-500"],
    );
}

#[test]
fn a_call_that_may_need_other_ranks_never_points_at_the_library() {
    let calls = "Intercomm_create Comm_accept Comm_connect Comm_disconnect Comm_spawn \
        Comm_spawn_multiple Comm_create_group Comm_create_from_group Intercomm_create_from_groups \
        Neighbor_allgather Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv Neighbor_alltoallw";
    for call in calls.split(' ') {
        let job = sketch(&format!(
            "comm left 0-1 \n 0-1: {call} on left \n 2: Barrier"
        ));
        let text = colourless(|out| diagnosis(&Report::new(job), FOLDED, out));
        for words in ["network", "transport", "library", "that match", "but ."] {
            assert!(!text.contains(words), "{text}");
        }
    }
}

#[test]
fn a_tag_mismatch_shows_both_tags() {
    check(
        "0: Waitall from 3 tag 499 bytes 64; holds from 3 tag 504; at main:26 boundary:14
         3: Waitall from 0 tag 505 bytes 64; holds from 0 tag 500; at main:26 boundary:14
         1-2: Allreduce; at main:27",
        &[
            "DEADLOCK: ranks 0 and 3 wait for each other, and 2 more wait for them.",
            "ranks 0,3 MPI_Waitall boundary app.c:14",
            "rank 0 needs a message from rank 3, tag 499, on MPI_COMM_WORLD (64 B)",
            "rank 3 sent tag 504 instead; it lies unreceived",
            "on MPI_COMM_WORLD; ranks 0,3 have not joined",
            "[0-3] main ├─ [0,3] app.c:26 boundary → app.c:14 MPI_Waitall └─ [1-2] app.c:27",
        ],
    );
}

#[test]
fn a_collective_that_lacks_data_names_the_debtor_and_the_counts() {
    check(
        "0: Barrier\n1-3: Bcast; posted from 0 internal",
        &[
            "still need data from rank 0",
            "with a count or a root that differs",
        ],
    );
}

#[test]
fn a_receive_cannot_take_a_broadcast() {
    for (root, call) in [
        ("Bcast", "with MPI_Bcast"),
        ("Finalize", "such as MPI_Bcast"),
    ] {
        check(
            &format!("0: {root}\n1-3: Recv from 0; holds from 0 bytes 8 internal"),
            &[call, "the receivers must make the same collective call too"],
        );
    }
}

#[test]
fn a_callback_is_shown_inside_its_call() {
    check(
        "0: Allreduce; at main:5\n1: Allreduce; at main:5 Allreduce add:2",
        &["called back into add at app.c:2", "[1] add → app.c:2"],
    );
}

#[test]
fn a_ring_of_any_size_takes_one_line() {
    check(
        "0-999: Send to +1 tag rank bytes 1600000; at main:9",
        &[
            "to rank+1 (mod 1000), tags 0 to 999",
            "1.6 MB",
            "Small messages get away with it",
        ],
    );
}

#[test]
fn the_lost_message_is_told_from_those_that_it_holds_up() {
    let mut job =
        String::from("2: Waitall from 0 tag 77; holds from 1 tag 10; at main:76 well:48\n");
    for rank in (0..64).filter(|&rank| rank != 2) {
        let need = if (3..34).contains(&rank) {
            "-1 tag 10"
        } else {
            "+1 tag 20"
        };
        let path = if rank % 9 == 2 {
            "main:76 well:48"
        } else {
            "main:78 rock:35"
        };
        writeln!(job, "{rank}: Waitall from {need} bytes 8; at {path}").unwrap();
    }
    check(
        &job,
        &[
            "the message from rank 0 to rank 2 with tag 77 on MPI_COMM_WORLD was never sent",
            "Rank 2 waits for it in MPI_Waitall at app.c:48",
            "from rank-1, tag 10",
            "(57 ranks)",
            "(7 ranks)",
        ],
    );
}

#[test]
fn a_message_that_may_be_there_is_not_flatly_called_unsent() {
    check(
        "0: Waitall from any tag 1, from any tag 18, from any tag 52, from 1 tag 2; entered 0; recorded
         1: Recv from 0 tag 3; entered 0; sent to 0 tag 1; sent to 0 tag 18; sent to 0 tag 52",
        &["a message was never sent, or could not be seen"],
    );
}

#[test]
fn one_call_on_two_communicators_says_who_is_ahead() {
    check(
        "comm solver 0-3
         0,2: Comm_dup on solver number 1; entered 1; entered 1 on solver; at main:31 open:11
         1,3: Comm_dup number 2; entered 2; entered 0 on solver; at main:33 open:11",
        &[
            "the same call, MPI_Comm_dup, but on different communicators",
            "On MPI_COMM_WORLD, ranks 1,3 are ahead",
        ],
    );
}

#[test]
fn stalls_say_where_the_waits_end() {
    check(
        "0-4,6-7: Allreduce; at main:30\n5: computing; at main:28 wrap:9",
        &[
            "STALLED: rank 5 is computing at app.c:9",
            "may only be slow",
        ],
    );
    check(
        "0: Send to 2\n1: Barrier\n2: Recv from 0; host node1",
        &["match", "node0", "node1", "library"],
    );
    check(
        "0: Recv from 1\n1: Recv from 0; unsettled",
        &["Not proved", "rank 1 may have left"],
    );
}

#[test]
fn collective_mistakes_name_both_sides() {
    check(
        "0: Reduce root 0; at main:25 flush:9\n1-3: Finalize; at main:26",
        &[
            "ranks 1-3 are already in MPI_Finalize",
            "rank 0 is in MPI_Reduce at app.c:9",
        ],
    );
    check(
        "0-2: Barrier; at main:5\n3: Allreduce; at main:7",
        &[
            "different collectives",
            "rank 3 is in MPI_Allreduce at app.c:7",
        ],
    );
}

#[test]
fn progress_names_the_ranks_that_sat_still() {
    check(
        "0: Recv from 1; moved\n1: computing; progressed\n2-3: Barrier",
        &["PROGRESSING: ranks 0-1 moved while we watched; ranks 2-3 did not."],
    );
}

#[test]
fn ranks_that_all_differ_still_fit_a_screen() {
    let rank = |n| {
        format!(
            "{n}: Waitall from {} tag {n}, to 7; at main:{n} f{n}:1\n",
            n * n % 500
        )
    };
    check(
        &(0..500).map(rank).collect::<String>(),
        &["--full shows all"],
    );
}

#[test]
fn folding_merges_ranks_that_spin_at_different_places_in_the_library() {
    let snapshot = sketch("0-3: Barrier; at main:5; helper; at progress:1");
    let folded = colourless(|out| stacks(&snapshot, FOLDED, out));
    assert!(
        folded.starts_with("[0-3] main → app.c:5 MPI_Barrier\n--full"),
        "{folded}"
    );
    let full = colourless(|out| stacks(&snapshot, &Options { full: true }, out));
    assert!(
        full.contains("[1,3] poll_1") && full.contains("progress"),
        "{full}"
    );
}

#[test]
fn an_unread_queue_is_not_called_empty() {
    let snapshot = sketch("0: Recv from 1 tag 4\n1: Barrier; incomplete");
    let text = colourless(|out| queues(&snapshot, FOLDED, out));
    assert!(
        text.contains("rank 0: a message from rank 1, tag 4"),
        "{text}"
    );
    assert!(
        text.contains("Pending sends\n  rank 1: could not be read"),
        "{text}"
    );
    assert!(text.contains("Unreceived messages: none"), "{text}");
}

#[test]
fn text_from_the_target_cannot_drive_the_terminal() {
    let evil = "\x1b]0\x07\u{202e}";
    let mut snapshot = sketch(&format!(
        "comm {evil} 0-1\n0-1: Send to +1 on {evil}; at {evil}:1"
    ));
    snapshot.job.program = Some(evil.into());
    let missing = Missing::Other {
        kind: GapKind::MpiState,
        reason: evil.into(),
        remedy: Some(evil.into()),
    };
    snapshot.gaps.push(Gap::new(RankSet::world(2), missing));
    let mut bytes = Vec::new();
    stacks(&snapshot, FOLDED, &mut bytes).unwrap();
    queues(&snapshot, FOLDED, &mut bytes).unwrap();
    diagnosis(&Report::new(snapshot), FOLDED, &mut bytes).unwrap();
    let text = String::from_utf8(bytes).unwrap();
    assert!(text.contains(r"\u{1b}]0\u{7}\u{202e}"), "{text}");
    assert!(!text.contains("\x1b]") && !text.contains(['\x07', '\u{202e}']));
}

#[test]
fn the_json_report_has_its_documented_fields() {
    let report = Report::new(sketch("0: Recv from 1; at main:3\n1: missing"));
    let json = serde_json::to_value(json::Report::of(&report)).unwrap();
    assert_eq!(json["schema"], 1);
    assert_eq!(json["verdict"]["kind"], "stalled");
    assert_eq!(json["verdict"]["culprits"], "1");
    assert_eq!(json["causes"][0]["kind"], "unseen");
    assert!(json["groups"][0]["call"].is_null());
    let waiting = &json["groups"][1];
    assert_eq!(waiting["ranks"], "0");
    assert_eq!(waiting["call"], "MPI_Recv");
    assert_eq!(waiting["file"], "/src/app.c");
    assert_eq!(waiting["line"], 3);
}

fn unwrapped_diagnosis(snapshot: snapshot::Snapshot) -> String {
    let text = colourless(|out| diagnosis(&Report::new(snapshot), FOLDED, out));
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_cycle_between_hosts_says_what_is_known_of_the_network() {
    let diagnosis_of = |job: &str| {
        let mut job = sketch(job);
        for (state, host) in job.ranks.iter_mut().zip(["n1", "n2"]) {
            state.host = host.into();
            state.mpi.as_mut().unwrap().tallies = None;
        }
        unwrapped_diagnosis(job)
    };
    let text = diagnosis_of("0: Recv from 1\n1: Recv from 0");
    for phrase in [
        "STALLED",
        "receives before it sends",
        "on its way between rank 0 on n1 and rank 1 on n2",
    ] {
        assert!(text.contains(phrase), "{text}");
    }
    let text = diagnosis_of("0: Recv from 1; backlogged\n1: Recv from 0");
    for phrase in [
        "STALLED",
        "between rank 0 on n1 and rank 1 on n2",
        "40 B from rank 0 to 192.0.2.2",
    ] {
        assert!(text.contains(phrase), "{text}");
    }
}

#[test]
fn a_host_that_does_not_answer_is_the_answer() {
    let mut job = sketch("0-2: Recv from 2");
    job.ranks.pop();
    job.unreachable_hosts.push("n3".into());
    let text = unwrapped_diagnosis(job);
    for phrase in [
        "STALLED: rank 2 could not be reached on host n3",
        "everyone else waits there",
    ] {
        assert!(text.contains(phrase), "{text}");
    }
}

#[test]
fn a_stall_without_culprits_says_that_too_little_was_read() {
    let text = unwrapped_diagnosis(sketch("0-3: Allreduce ?"));
    let summary = "ranks 0-3 wait, and too little could be read to tell who is to blame.";
    assert!(text.contains(summary), "{text}");
    assert!(text.contains("No rank stands out."), "{text}");
}

#[test]
fn a_culprit_whose_call_was_read_is_not_called_unread() {
    let text = unwrapped_diagnosis(sketch("0-2: Barrier ?\n3-4: Allreduce"));
    for part in [
        "ranks 3 and 4 are in other calls than the rest",
        "the calls wait for: ranks 0-2 are in MPI_Barrier",
        "Ranks 3-4 stand out only by being in another call.",
    ] {
        assert!(text.contains(part), "{text}");
    }
}
