//! What is read from MPICH's own structures, on each build and transport.

use snapshot::{GapKind, Phase, ThreadLevel};

use crate::open_mpi::{await_calls, facts};
use testkit::*;

/// MPICH 5 then treats the ranks as if each had a host of its own.
const NO_SHARED_MEMORY: &str = "MPIR_CVAR_NOLOCAL";

#[track_caller]
fn check_requests(launch: Launch, mode: &str) {
    let job = launch.start();
    let bridge = "[0,2,4]+[1,3,5]";
    let report = await_calls(
        &job,
        &[
            &format!(
                "MPI_Waitall receive 1 tag 10 12B on world AND {mode} send 2 tag 11 1048576B on world"
            ),
            "MPI_Ssend Synchronous send 0 tag 21 8B on reversed [0-5]",
            "MPI_Probe probe Any tag 30 on world",
            "MPI_Waitany receive 3 tag 40 on MPI_COMM_SELF [3] OR receive 4 tag Any 4B on world",
            "MPI_Wait receive 3 tag 118 4B on world",
            &format!(
                "MPI_Sendrecv Standard send 4 tag 61 1048576B on {bridge} \
                 AND receive 2 tag 60 4B on {bridge}"
            ),
        ],
    );
    let rank = |rank| facts(&report, rank);
    let from_any = |request: &&String| *request == "receive Any tag 13 4B on world";
    assert_eq!(rank(0).pending().iter().filter(from_any).count(), 1);
    assert_eq!(rank(0).pending().len(), 3);
    assert_eq!(rank(4).pending().len(), 20);
    assert_eq!(
        rank(0).unexpected(),
        ["1 tag 20 20B on world", "1 tag 21 8B on reversed [0-5]"]
    );
    assert_eq!(rank(2).unexpected(), ["0 tag 11 1048576B on world"]);
    for rank in 0..6 {
        assert!(report.mpi(rank).requests_complete);
        assert_eq!(report.mpi(rank).thread_level, Some(ThreadLevel::Funneled));
    }
    assert_eq!(report.snapshot.job.library.as_ref().unwrap().name, "MPICH");
    job.await_deadlock(&[("0", "MPI_Waitall")]);
}

on_mpis!(requests_in_ucx, mpich_4: Mpich4, #[ignore] mpich_5: Mpich5);
fn requests_in_ucx(mpi: Mpi) {
    let launch = mpi.build("mpich/requests.c").launch(6);
    check_requests(launch.env(NO_SHARED_MEMORY, "1"), "Standard");
}

on_mpis!(requests_in_shared_memory, mpich_5: Mpich5);
fn requests_in_shared_memory(mpi: Mpi) {
    // Shared memory does not keep the mode of a nonblocking send.
    check_requests(mpi.build("mpich/requests.c").launch(6), "Unknown");
}

on_mpis!(requests_under_the_standard_abi, mpich_5: Mpich5);
fn requests_under_the_standard_abi(mpi: Mpi) {
    let program = mpi.build_with("recv_send.c", &["-g", "-O2", "-mpi-abi"]);
    let report = await_calls(
        &program.start(3),
        &[
            "MPI_Recv receive 1 tag 41 1048576B on world",
            "MPI_Send Standard send 0 tag 42 1048576B on world",
        ],
    );
    assert_eq!(report.mpi(0).thread_level, Some(ThreadLevel::Single));
}

on_mpis!(each_collective_shows_its_communicator, mpich_5: Mpich5, #[ignore] mpich_4: Mpich4);
fn each_collective_shows_its_communicator(mpi: Mpi) {
    let job = mpi.build("mpich/collectives.c").start(6);
    await_calls(
        &job,
        &[
            "MPI_Allreduce on [0,2,4]",
            "MPI_Win_fence on a window [1,3,5]",
            "MPI_File_write_at_all on a file [0-5]",
            "MPI_Wait collective on copy [0-5]",
            "MPI_Allgather on [0,2,4]+[1,3,5]",
        ],
    );
    let report = job.attach_to_deadlock_until(|report| report.is_settled("0-5"));
    assert_eq!(report.mpi(5).phase, Phase::Finalizing);
    assert_eq!(report.verdict.kind, "deadlock", "{}", report.text);
}

on_mpis!(without_a_sandbox_requests_in_ofi_are_a_gap_and_prove_nothing, mpich_5: Mpich5);
fn without_a_sandbox_requests_in_ofi_are_a_gap_and_prove_nothing(mpi: Mpi) {
    let launch = mpi.build("cases/periodic_boundary.c").launch(4);
    let launch = launch.env("FI_PROVIDER", "tcp").env("FI_TCP_IFACE", "lo");
    let launch = launch.env("MPIR_CVAR_CH4_NETMOD", "ofi");
    let job = launch
        .env(NO_SHARED_MEMORY, "1")
        .start()
        .refusing("seccomp");
    let report = job.attach_until(|report| {
        report.shows(&[("0,3", "MPI_Waitall"), ("1-2", "MPI_Allreduce")])
            && report.verdict.kind != "progressing"
    });
    assert_eq!(report.verdict.kind, "stalled", "{}", report.text);
    assert!(!report.mpi(0).requests_complete && report.mpi(0).unexpected.is_none());
    let mut gaps = report.snapshot.gaps.iter();
    assert!(gaps.any(|gap| gap.kind() == GapKind::MpiState && gap.reason().contains("network")));
}

on_mpis!(a_complete_collective_that_hangs_blames_the_library, mpich_4: Mpich4);
fn a_complete_collective_that_hangs_blames_the_library(mpi: Mpi) {
    let job = mpi.build("cases/join_groups.c").start(4);
    let calls = [("0-1", "MPI_Barrier"), ("2-3", "MPI_Intercomm_merge")];
    let report = job.attach_until(|report| report.shows(&calls) && report.is_settled("0-3"));
    assert_eq!(report.verdict.kind, "stalled", "{}", report.text);
    report.assert_culprits("2-3");
    assert_mentions(&report.text, &["library"]);
}

on_mpis!(a_sender_without_buffers_waits_for_its_slow_receiver, mpich_5: Mpich5);
fn a_sender_without_buffers_waits_for_its_slow_receiver(mpi: Mpi) {
    let program = mpi.build("mpich/flood.c");
    // 64 messages take every cell, so that the acknowledgement alone is postponed.
    for (arguments, calls) in [
        (["acknowledgement", "64"], ["MPI_Recv", "MPI_Ssend"]),
        (["broadcast", "500"], ["MPI_Bcast", "MPI_Bcast"]),
    ] {
        let job = program.launch(3).args(arguments).start();
        let report = job.attach_until(|report| {
            report.shows(&[("0", calls[0]), ("2", calls[1])]) && report.verdict.kind == "stalled"
        });
        assert!(report.mpi(0).congested && !report.mpi(2).congested);
        report.assert_culprits("1");
    }
}

on_mpis!(a_send_that_is_pending_in_finalize_is_read, mpich_4: Mpich4);
fn a_send_that_is_pending_in_finalize_is_read(mpi: Mpi) {
    let job = mpi
        .build("mpich/leftovers.c")
        .launch(2)
        .args(["finalize"])
        .start();
    let report = job.attach_to_deadlock_until(|it| {
        it.shows(&[("0", "MPI_Finalize"), ("1", "MPI_Recv")]) && it.is_settled("0-1")
    });
    assert_mentions(&report.text, &["has also posted a send to rank 1"]);
    assert!(report.mpi(0).requests_complete, "{}", report.text);
}

on_mpis!(an_isendrecv_is_no_collective, mpich_4: Mpich4);
fn an_isendrecv_is_no_collective(mpi: Mpi) {
    let job = mpi
        .build("mpich/leftovers.c")
        .launch(2)
        .args(["isendrecv"])
        .start();
    let report = job.attach_to_deadlock_until(Report::is_deadlock);
    assert!(!report.text.contains("collective"), "{}", report.text);
    assert_mentions(&report.text, &["different tags"]);
}
