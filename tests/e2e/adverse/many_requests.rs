//! 100,000 pending requests. Work that grew with their square would pass the harness's time limit.

use itertools::Itertools;

use testkit::*;

const MOST_LINES: usize = 40;

fn launch(mpi: Mpi, kind: &str) -> Launch {
    mpi.build("adverse/requests.c").launch(2).args([kind])
}

/// The text alone, since JSON lists every request.
fn diagnosis(mpi: Mpi, kind: &str) -> String {
    let job = launch(mpi, kind).start();
    job.wait_for_output("posted", 1);
    let text = job.wait_for(|| {
        let text = mpiwhy(&["attach", "--interval=100ms", &job.pid().to_string()]).stdout;
        let is_final = match mpi {
            Mpi::Included => text.contains("look deadlocked"),
            _ => text.starts_with("DEADLOCK"),
        };
        if is_final { Ok(text) } else { Err(text) }
    });
    job.assert_unharmed();
    text
}

/// A ledger lists only so many, and must say so.
#[track_caller]
fn assert_tells(text: &str, verb: &str, preposition: &str, is_ledger: bool) {
    assert!(text.lines().count() <= MOST_LINES, "{text}");
    let text = text.split_whitespace().join(" ");
    let count = if is_ledger { 65_536 } else { 100_000 };
    let wait = format!(
        "{verb} {count} messages {preposition} rank 1, tags 0 to {}",
        count - 1
    );
    assert_mentions(
        &text,
        &["rank 0 MPI_Waitall main requests.c:", &wait, "tag 100000"],
    );
    assert_eq!(
        text.contains("too many pending requests"),
        is_ledger,
        "{text}"
    );
}

// Unoptimized, mpiwhy needs over ten seconds for each of the others.
on_mpis!(receives_take_one_line, included: Included, #[ignore] open_mpi_4: OpenMpi4,
    #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_4: Mpich4, #[ignore] mpich_5: Mpich5);
fn receives_take_one_line(mpi: Mpi) {
    let text = diagnosis(mpi, "receives");
    assert_tells(&text, "needs", "from", mpi == Mpi::Included);
    assert_mentions(&text, &["never sent"]);
}

// Open MPI itself takes minutes to deliver so many.
on_mpis!(sends_take_one_line,
    #[ignore] included: Included, #[ignore] mpich_4: Mpich4, #[ignore] mpich_5: Mpich5);
fn sends_take_one_line(mpi: Mpi) {
    let text = diagnosis(mpi, "sends");
    assert_tells(&text, "waits to send", "to", mpi == Mpi::Included);
    assert_mentions(&text, &["different tags"]);
}

on_mpis!(the_watchdog_ends_such_a_job, #[ignore] open_mpi_4: OpenMpi4, #[ignore] mpich_5: Mpich5);
fn the_watchdog_ends_such_a_job(mpi: Mpi) {
    let watched = format!(r#"exec {} run --strict --stall=3s -- "$@""#, mpiwhy_path());
    let mut job = launch(mpi, "receives").within_script(&watched).start();
    let outcome = job.finish();
    assert!(matches!(outcome.status, Some(123 | 124)), "{outcome:?}");
    let (diagnosis, _) = outcome.stderr.split_once("2 ranks of").unwrap();
    assert_tells(diagnosis, "needs", "from", true);
}
