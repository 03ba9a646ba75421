//! A user without privileges. `replaced_files` has such a user attach to their own jobs.

use nix::unistd::geteuid;

use super::solver::Solver;
use testkit::*;

#[test]
fn the_watchdog_and_the_recorder_need_no_privilege() {
    let (Some(user), true) = (OrdinaryUser::new(), Mpi::OpenMpi4.is_available()) else {
        return;
    };
    let solver = Solver::build(Mpi::OpenMpi4);
    let mut job = user.launch_under_watchdog(&solver.program, 2).start();
    let outcome = job.finish();
    assert_eq!(outcome.status, Some(123), "{outcome:?}");
    let site = format!("halo.c:{}", solver.library.line_of("MPI_Recv"));
    assert_mentions(&outcome.stderr, &["DEADLOCK", &site, "tag 7"]);
    assert!(!outcome.stderr.contains("recorder"), "{}", outcome.stderr);
}

#[test]
fn every_command_refuses_another_users_job() {
    if !geteuid().is_root() {
        return announce_skip("root, to act as two users");
    }
    let Some(user) = OrdinaryUser::new() else {
        return;
    };
    let job = Mpi::Included.announcer().launch(2).args(["a"]).start();
    let rank = job.announced("a", 2)[1];
    for command in ["attach", "stacks", "queues", "watch"] {
        for target in [job.pid(), rank] {
            let outcome = Outcome::of(user.mpiwhy().args([command, &target.to_string()]));
            assert_eq!((outcome.status, &*outcome.stdout), (Some(125), ""));
            assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
            assert_mentions(&outcome.stderr, &["another user, root", "as that user"]);
        }
    }
    job.assert_unharmed();
}
