//! Collectives among neighbours, in a group or between two groups.

use crate::run::ends_with;
use testkit::*;

const WRONG_TAG: (&str, &str, &[&str]) = (
    "leaders-tag",
    "0,2",
    &[
        "for rank 2 as the other group's leader (tag 7 on",
        "(tag 8 on MPI_COMM_WORLD)",
    ],
);
const ONE_SIDED: (&str, &str, &[&str]) = (
    "source",
    "1,3",
    &["rank 3 has rank 1 as a source, but rank 1 does not have rank 3 as a destination"],
);

fn launch(mpi: Mpi, variant: &str) -> Launch {
    mpi.build("partners/meetings.c").launch(4).args([variant])
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    let text = unwrapped(text);
    assert_mentions(&text, words);
    for false_words in ["tag -", "never sent", "unreceived", "posted", "network"] {
        assert!(!text.contains(false_words), "{text}");
    }
}

fn attach(mpi: Mpi, (variant, culprits, words): (&str, &str, &[&str])) {
    let job = launch(mpi, variant).start();
    let report = job.attach_to_deadlock_until(|it| {
        it.verdict.kind == "deadlock" && it.verdict.culprits == ranks(culprits)
    });
    assert_says(&report.text, words);
    job.assert_unharmed();
}

fn run(mpi: Mpi, (variant, culprits, words): (&str, &str, &[&str])) {
    let mut job = launch(mpi, variant).under_watchdog(&[]).start();
    let (outcome, report) = ends_with(&mut job, 123, "deadlock");
    assert_eq!(
        report["verdict"]["culprits"], culprits,
        "{}",
        outcome.stderr
    );
    assert_says(&job.read("report.txt"), words);
}

on_older_mpis!(lists_of_neighbours_disagree);
fn lists_of_neighbours_disagree(mpi: Mpi) {
    attach(mpi, ONE_SIDED);
}

on_mpis!(leaders_pass_different_tags, included: Included, open_mpi_4: OpenMpi4,
    #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_4: Mpich4);
fn leaders_pass_different_tags(mpi: Mpi) {
    attach(mpi, WRONG_TAG);
}

on_mpis!(a_recorded_group_lacks_a_member, open_mpi_4: OpenMpi4, #[ignore] open_mpi_5: OpenMpi5,
    #[ignore] mpich_4: Mpich4, #[ignore] mpich_5: Mpich5);
fn a_recorded_group_lacks_a_member(mpi: Mpi) {
    run(
        mpi,
        (
            "group-skip",
            "2",
            &["for rank 2 in the group 0-2 (tag 500)"],
        ),
    );
}

on_mpis!(the_recorder_knows_neighbours_and_leaders, #[ignore] open_mpi_4: OpenMpi4,
    #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_4: Mpich4);
fn the_recorder_knows_neighbours_and_leaders(mpi: Mpi) {
    let skipped: &[_] = &["for rank 2, a neighbour", "Rank 2 has not made that call"];
    for case in [
        WRONG_TAG,
        ONE_SIDED,
        ("cart-skip", "2", skipped),
        ("graph-started-skip", "2", skipped),
    ] {
        run(mpi, case);
    }
}

on_mpis!(a_late_partner_is_no_deadlock, #[ignore] included: Included, #[ignore] open_mpi_4: OpenMpi4,
    #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_4: Mpich4, #[ignore] mpich_5: Mpich5);
fn a_late_partner_is_no_deadlock(mpi: Mpi) {
    for variant in [
        "leaders-late",
        "group-late",
        "cart-late",
        "started-long-late",
    ] {
        let job = launch(mpi, variant).start();
        job.attach_until(|it| it.verdict.kind == "stalled" && it.verdict.culprits == ranks("2"));
        job.assert_unharmed();
    }
}
