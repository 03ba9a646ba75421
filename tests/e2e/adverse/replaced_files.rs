//! Binaries that were deleted or rebuilt while the job ran. No line may come from the new file.

use std::fs;
use std::path::Path;

use nix::unistd::geteuid;
use snapshot::GapKind;

use super::solver::Solver;
use super::{await_deadlock_of, is_deadlock_of, user_frames};
use testkit::*;

fn is_deadlock(report: &Report) -> bool {
    is_deadlock_of("0-1", report)
}

/// Makes a new file under the old name, as a linker does.
fn install(from: &Path, to: &Path) {
    Outcome::of(limited("install").args([from, to])).success();
}

#[test]
fn a_deleted_or_rebuilt_executable_keeps_its_lines() {
    let Some(user) = OrdinaryUser::new() else {
        return;
    };
    let solver = Solver::build(Mpi::Included);
    let job = user.launch(&solver.program, 2).start();
    job.wait_for_output("ready", 2);

    fs::remove_file(&solver.program.path).unwrap();
    solver.assert_explained(&user.attach_until(&job, is_deadlock));
    let edited = Solver::edited(Mpi::Included);
    install(&edited.program.path, &solver.program.path);
    solver.assert_explained(&user.attach_until(&job, is_deadlock));
}

#[test]
fn a_rebuilt_library_has_lines_for_root_or_once_it_is_put_back() {
    let Some(user) = OrdinaryUser::new() else {
        return;
    };
    let solver = Solver::build(Mpi::Included);
    let job = user.launch(&solver.program, 2).start();
    job.wait_for_output("ready", 2);
    let (library, backup) = (&solver.library.path, &user.home().join("backup"));
    install(library, backup);
    install(&Solver::edited(Mpi::Included).library.path, library);

    let report = user.attach_until(&job, is_deadlock);
    let [main, (function, _)] = solver.frames();
    assert_eq!(user_frames(&report, 0), [main, (function, None)]);
    let [gap] = &report.gaps[..] else {
        panic!("{:?}", report.gaps);
    };
    assert_eq!(gap.kind(), GapKind::SourceLines);
    assert_mentions(&gap.reason(), &["halo was replaced or deleted"]);

    if require(
        geteuid().is_root() && has_namespaces(),
        "root and namespaces, to read a deleted file",
    ) {
        solver.assert_explained(&await_deadlock_of("0-1", &job, job.pid()));
    }
    install(backup, library);
    solver.assert_explained(&user.attach_until(&job, is_deadlock));
}

#[test]
fn a_library_that_was_overwritten_in_place_is_not_believed() {
    let solver = Solver::build(Mpi::Included);
    let job = solver.program.start(2);
    job.wait_for_output("ready", 2);
    // Asleep in the runtime, the ranks run none of the code that changes under them.
    job.wait_for(|| {
        let stacks = mpiwhy(&["stacks", &job.pid().to_string()]).success();
        let both_wait = |line: &str| line.contains("[0-1]") && line.contains("MPI_Recv");
        stacks.lines().any(both_wait).then_some(()).ok_or(stacks)
    });
    let edited = Solver::edited(Mpi::Included);
    fs::copy(&edited.library.path, &solver.library.path).unwrap();

    let report = await_deadlock_of("0-1", &job, job.pid());
    assert_eq!(user_frames(&report, 0), [("?", None)]);
    assert_mentions(&report.gaps[0].reason(), &["halo was replaced"]);
}

on_mpis!(a_deleted_mpi_library_is_read_from_memory,
    included: Included, open_mpi_4: OpenMpi4, mpich_4: Mpich4);
fn a_deleted_mpi_library_is_read_from_memory(mpi: Mpi) {
    let Some(user) = OrdinaryUser::new() else {
        return;
    };
    let solver = Solver::build(mpi);
    // The included runtime is unpacked here, and the others are copied.
    let folder = user.home().join(".cache");
    let copy = r#"mkdir "$HOME/.cache"
        cp $(ldd "$0" | grep -o '/usr/[^ ]*/libmpi[^ ]*\|/lib/[^ ]*/libmpi[^ ]*') "$HOME/.cache""#;
    let mut launch = user.launch(&solver.program, 2);
    if mpi != Mpi::Included {
        let mut shell = limited("sh");
        shell.env("HOME", user.home()).args(["-c", copy]);
        Outcome::of(shell.arg(&solver.program.path)).success();
        launch = launch.env("LD_LIBRARY_PATH", folder.to_str().unwrap());
    }
    let job = launch.start();
    job.wait_for_output("ready", 2);
    fs::remove_dir_all(&folder).unwrap();

    let report = user.attach_until(&job, is_deadlock);
    solver.assert_explained(&report);
    let mut modules = report.snapshot.frames.iter().flat_map(|it| &it.module);
    assert!(modules.any(|module| Path::new(module).starts_with(&folder)));
}

#[test]
fn the_watchdog_notices_a_file_that_was_rewritten_between_two_jobs() {
    let (solver, edited) = (Solver::build(Mpi::Included), Solver::edited(Mpi::Included));
    let (old, new) = (solver.library.path.display(), edited.library.path.display());
    let script = format!(r#""$@"; cat {new} > {old}; "$@""#);
    let launch = solver.program.launch(2).within_script(&script);
    let mut job = launch.under_watchdog(&[]).start();
    let outcome = job.finish();
    assert_eq!(outcome.status, Some(123));
    let line = solver.library.line_of("MPI_Recv");
    let moved = line - solver.library.line_of("#line") + 999;
    let (first, second) = outcome.stderr.rsplit_once("Caught a deadlock").unwrap();
    assert_mentions(first, &[&format!("halo.c:{line}")]);
    assert_mentions(second, &[&format!("halo.c:{moved}")]);
}
