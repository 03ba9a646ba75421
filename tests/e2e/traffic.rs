//! Waits for buffered sends, and collectives whose roots or counts do not fit.

use testkit::*;

use crate::recorded::deadlock;

fn attach(launch: Launch, culprits: &str, words: &[&str]) {
    let job = launch.start();
    let report = job.attach_to_deadlock_until(Report::is_deadlock);
    assert_eq!(
        report.verdict.culprits.to_string(),
        culprits,
        "{}",
        report.text
    );
    assert_mentions(&unwrapped(&report.text), words);
}

on_mpis!(a_detach_waits_for_its_sends, open_mpi_4: OpenMpi4, #[ignore] mpich_4: Mpich4,
    #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_5: Mpich5);
fn a_detach_waits_for_its_sends(mpi: Mpi) {
    let ring = mpi.build("traffic/buffers.c");
    attach(
        ring.launch(3).args(["ring"]),
        "0-2",
        &["buffered sends", "tag 5"],
    );
}

on_mpis!(a_recorded_finalize_waits_for_buffered_sends, mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4, #[ignore] open_mpi_5: OpenMpi5);
fn a_recorded_finalize_waits_for_buffered_sends(mpi: Mpi) {
    let program = mpi.build("traffic/buffers.c");
    let text = deadlock(program.launch(3).args(["finalize"]), &[], "1");
    assert_mentions(&text, &["buffered sends", "tag 5", "sent at buffers.c"]);
}

on_mpis!(a_detach_waits_for_no_other_send, mpich_4: Mpich4, #[ignore] open_mpi_4: OpenMpi4,
    #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_5: Mpich5);
fn a_detach_waits_for_no_other_send(mpi: Mpi) {
    let job = mpi
        .build("traffic/buffers.c")
        .launch(3)
        .args(["late"])
        .start();
    let report = job.attach_until(|it| {
        it.shows(&[("0", "MPI_Buffer_detach"), ("1", "MPI_Recv")]) && it.is_settled("0-1")
    });
    assert_eq!(report.verdict.kind, "stalled", "{}", report.text);
}

on_mpis!(differing_roots_are_named, open_mpi_4: OpenMpi4, #[ignore] mpich_4: Mpich4);
fn differing_roots_are_named(mpi: Mpi) {
    let program = mpi.build("traffic/collectives.c");
    let words = ["rank 0 passed root 0; rank 2 passed root 2"];
    attach(program.launch(4).args(["root"]), "2", &words);
}

on_mpis!(differing_counts_are_named, mpich_4: Mpich4, #[ignore] open_mpi_4: OpenMpi4,
    #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_5: Mpich5);
fn differing_counts_are_named(mpi: Mpi) {
    let program = mpi.build("traffic/collectives.c");
    let text = deadlock(program.launch(4).args(["count"]), &[], "0,2");
    assert_mentions(
        &text,
        &["rank 2 sends nothing to rank 0, which expects 80 B"],
    );
}

on_mpis!(an_isendrecv_is_recorded, #[ignore] mpich_4: Mpich4, #[ignore] mpich_5: Mpich5);
fn an_isendrecv_is_recorded(mpi: Mpi) {
    let program = mpi.build("mpich/leftovers.c");
    let text = deadlock(program.launch(2).args(["isendrecv"]), &[], "0-1");
    assert_mentions(&text, &["different tags", "posted at leftovers.c"]);
}
