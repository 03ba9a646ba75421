//! The recorder: that it changes nothing, and that what it writes down is right.

use std::collections::BTreeMap;

use snapshot::{Flow, History, Rank, Sums, Tag, Wait};

use crate::python::{PYTHON, has_mpi4py};
use testkit::*;

fn output(launch: Launch) -> String {
    launch.start().finish().success()
}

#[track_caller]
fn deadlock(launch: Launch, options: &[&str]) -> Report {
    let mut job = launch.under_watchdog(options).start();
    let outcome = job.finish();
    assert_eq!(outcome.status, Some(123), "{}", outcome.stderr);
    let report = serde_json::from_str(&job.read("report.json")).unwrap();
    Report {
        text: outcome.stderr,
        ..report
    }
}

#[track_caller]
fn history(report: &Report, rank: u32) -> &History {
    let history = report.mpi(rank).history.as_ref();
    history.unwrap_or_else(|| panic!("rank {rank} was not recorded:\n{}", report.text))
}

/// Each message that one of two ranks has counted, the other has counted too.
#[track_caller]
fn assert_balanced(report: &Report) {
    let with = |flows: &[Flow], peer| -> BTreeMap<_, Sums> {
        let flows = flows.iter().filter(|flow| flow.peer == Rank(peer));
        let key = |flow: &Flow| (flow.comm, flow.last_tag);
        flows.map(|flow| (key(flow), flow.sums)).collect()
    };
    assert!(
        (0..2)
            .all(|rank| history(report, rank).is_counted && !history(report, rank).sent.is_empty()),
        "{}",
        report.text
    );
    for (from, to) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        assert_eq!(
            with(&history(report, from).sent, to),
            with(&history(report, to).received, from)
        );
    }
}

/// The one request that a rank waits for: its tag, and the line that posted it.
#[track_caller]
fn stuck_request(report: &Report, rank: u32) -> (Tag, Option<u32>) {
    let Wait::All(ids) = &report.call(rank).wait else {
        panic!("{}", report.text);
    };
    assert_eq!(ids.len(), 1, "{}", report.text);
    let request = report.mpi(rank).request(ids[0]).unwrap();
    let frame = request
        .posted_at
        .and_then(|id| report.snapshot.frames_of(id).last());
    (
        request.operation.envelope().unwrap().tag,
        frame.and_then(|frame| frame.line),
    )
}

on_mpis!(every_kind_of_call_is_unchanged_and_counted, open_mpi_4: OpenMpi4, mpich_5: Mpich5,
    intel: Intel, #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_4: Mpich4);
fn every_kind_of_call_is_unchanged_and_counted(mpi: Mpi) {
    let program = mpi.build("recorder/exercise.c");
    let bare = output(program.launch(2));
    assert_mentions(
        &bare,
        &["sendrecv: 100 0 from 1 tag 1 count 1\n", "\nfile: 1 "],
    );
    assert_eq!(output(program.launch(2).under_watchdog(&[])), bare);
    assert_eq!(
        output(program.launch(2).under_watchdog(&["--strict"])),
        bare
    );

    let report = deadlock(program.launch(2).args(["hang"]), &[]);
    assert_balanced(&report);
    let collectives = |rank| report.mpi(rank).collectives_entered.clone().unwrap();
    let shared = collectives(0)
        .into_iter()
        .filter(|it| collectives(1).contains(it));
    // The world, the intercommunicator, the copy of its merger, and the one from a group.
    assert_eq!(shared.count(), 4, "{:?}", report.snapshot.communicators);
    assert_mentions(&report.text, &["grouped"]);
}

on_mpis!(a_waitall_shows_only_what_is_pending, open_mpi_5: OpenMpi5, mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4, #[ignore] mpich_5: Mpich5, #[ignore] intel: Intel);
fn a_waitall_shows_only_what_is_pending(mpi: Mpi) {
    let program = mpi.build("recorder/waitall.c");
    let report = deadlock(program.launch(2), &[]);
    let posted = format!("posted at waitall.c:{}", program.line_of("stuck"));
    assert_mentions(&report.text, &["tag 2,", &posted, "tag 19"]);
    assert_eq!(report.text.matches("needs a").count(), 2, "{}", report.text);
}

on_mpis!(repeated_calls_follow_reused_handles, open_mpi_4: OpenMpi4, mpich_4: Mpich4);
fn repeated_calls_follow_reused_handles(mpi: Mpi) {
    let program = mpi.build("recorder/repeats.c");
    let report = deadlock(program.launch(2), &[]);
    assert_balanced(&report);
    assert_eq!(stuck_request(&report, 0).0, Tag::Value(85));
    report.assert_at("0-1", &program, "MPI_Recv");
    let sent = history(&report, 0).sent.iter();
    let sent: Vec<_> = sent.map(|it| (it.sums.count, it.last_bytes)).collect();
    assert_eq!(sent, [(23, Some(16))]);
}

on_mpis!(many_requests_are_followed_as_their_handles_move, open_mpi_4: OpenMpi4,
    #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_4: Mpich4, #[ignore] mpich_5: Mpich5,
    #[ignore] intel: Intel);
fn many_requests_are_followed_as_their_handles_move(mpi: Mpi) {
    let program = mpi.build("recorder/many_requests.c");
    // Untraced, the library's own queues cannot make up for the recorder.
    let launch = program.launch(2).refusing("tracing");
    let report = deadlock(launch, &[]);
    assert_balanced(&report);
    let stuck = (Tag::Value(13), Some(program.line_of("stuck")));
    assert_eq!(stuck_request(&report, 0), stuck);
    assert_eq!(report.mpi(0).requests.len(), 1);
}

#[test]
fn the_standard_abi_is_recorded() {
    if Mpi::Mpich5.is_available() {
        let program = Mpi::Mpich5.build_with("recorder/exercise.c", &["-g", "-mpi_abi"]);
        assert_balanced(&deadlock(program.launch(2).args(["hang"]), &[]));
    }
}

on_mpis!(fortran_requests_have_the_users_line, open_mpi_4: OpenMpi4, mpich_4: Mpich4);
fn fortran_requests_have_the_users_line(mpi: Mpi) {
    let program = mpi.build("recorder/posted.f90");
    let report = deadlock(program.launch(2), &[]);
    assert_eq!(
        stuck_request(&report, 0),
        (Tag::Value(2), Some(program.line_of("MPI_Irecv")))
    );
}

on_mpis!(threads_lose_no_count, open_mpi_4: OpenMpi4, mpich_5: Mpich5);
fn threads_lose_no_count(mpi: Mpi) {
    let report = deadlock(mpi.build("recorder/threads.c").launch(2), &[]);
    assert_balanced(&report);
    let counts = history(&report, 0).sent.iter().map(|flow| flow.sums.count);
    assert_eq!(counts.collect::<Vec<_>>(), [3000; 3]);
}

on_mpis!(strict_mode_exposes_a_head_to_head_send, included: Included, open_mpi_4: OpenMpi4,
    mpich_4: Mpich4, #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_5: Mpich5);
fn strict_mode_exposes_a_head_to_head_send(mpi: Mpi) {
    let program = mpi.build("recorder/unsafe_order.c");
    output(program.launch(2).under_watchdog(&[]));
    let report = deadlock(program.launch(2), &["--strict"]);
    assert!(report.shows(&[("0-1", "MPI_Send")]), "{}", report.text);
    assert_mentions(&report.text, &["strict"]);
}

on_mpis!(strict_mode_exposes_a_broadcast_that_ran_ahead, open_mpi_4: OpenMpi4, mpich_4: Mpich4);
fn strict_mode_exposes_a_broadcast_that_ran_ahead(mpi: Mpi) {
    let program = mpi.build("recorder/unsafe_order.c");
    output(program.launch(2).args(["bcast"]).under_watchdog(&[]));
    let report = deadlock(program.launch(2).args(["bcast"]), &["--strict"]);
    assert!(
        report.shows(&[("0", "MPI_Bcast"), ("1", "MPI_Recv")]),
        "{}",
        report.text
    );
    assert_mentions(&report.text, &["strict"]);
}

on_mpis!(a_profiling_tool_still_sees_the_calls, open_mpi_4: OpenMpi4);
fn a_profiling_tool_still_sees_the_calls(mpi: Mpi) {
    let tool = mpi.build_with("recorder/tool.c", &["-shared", "-fPIC"]);
    let path = tool.path.to_str().unwrap();
    let plain = mpi.build("recorder/unsafe_order.c");
    let linked = mpi.build_with("recorder/unsafe_order.c", &[path]);
    for launch in [plain.launch(2).env("LD_PRELOAD", path), linked.launch(2)] {
        let outcome = launch.under_watchdog(&["--strict"]).start().finish();
        assert_eq!(outcome.stdout.matches("tool saw a send").count(), 2);
        assert_eq!(outcome.status, Some(123), "{}", outcome.stderr);
    }
}

on_mpis!(no_feature_is_faked, included: Included, open_mpi_4: OpenMpi4, mpich_4: Mpich4);
fn no_feature_is_faked(mpi: Mpi) {
    let launch = mpi.build("recorder/features.c").launch(1);
    let expected = if mpi == Mpi::OpenMpi4 {
        "0 0\n"
    } else {
        "1 1\n"
    };
    assert_eq!(output(launch.under_watchdog(&[])), expected);
}

#[test]
fn mpi_is_found_where_python_opened_it_privately() {
    if has_mpi4py() {
        let script = "from mpi4py import MPI; c = MPI.COMM_WORLD; c.recv(source=1 - c.rank, tag=7)";
        let launch =
            Launch::of(Mpi::OpenMpi4.tool("mpiexec")).using(&Mpi::OpenMpi4.script("recorder"));
        let report = deadlock(launch.args(["-n", "2", PYTHON, "-c", script]), &[]);
        assert!(history(&report, 0).is_counted);
        assert_eq!(stuck_request(&report, 0).0, Tag::Value(7));
    }
}

on_mpis!(a_swap_from_bottom_is_passed_on, mpich_4: Mpich4);
fn a_swap_from_bottom_is_passed_on(mpi: Mpi) {
    let launch = mpi.build("recorder/from_bottom.c").launch(2);
    assert_mentions(&output(launch.under_watchdog(&[])), &["got 11"]);
}
