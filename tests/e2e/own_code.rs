//! Hangs inside libraries, told by the user's lines and calls.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::python::{PYTHON, has_mpi4py};
use crate::recorded::{at, deadlock};
use testkit::*;

/// The program, with its library installed into a prefix.
fn print_norm(mpi: Mpi) -> (Program, TempDir) {
    let prefix = TempDir::with_prefix("mpiwhy-prefix-").unwrap();
    let [sources, library] = ["field.c", "lib/libfield.so"].map(|it| prefix.path().join(it));
    fs::create_dir_all(prefix.path().join("lib/pkgconfig")).unwrap();
    fs::copy(fixture("own_code/field.c"), &sources).unwrap();
    let built = mpi.build_with(&sources, &["-g", "-O2", "-shared", "-fPIC"]);
    fs::copy(&built.path, &library).unwrap();
    let flags = ["-g", "-O2", library.to_str().unwrap()];
    (mpi.build_with("own_code/print_norm.c", &flags), prefix)
}

on_mpis!(an_installed_library_is_folded_unless_claimed, open_mpi_4: OpenMpi4,
    #[ignore] mpich_4: Mpich4);
fn an_installed_library_is_folded_unless_claimed(mpi: Mpi) {
    let (program, _prefix) = print_norm(mpi);
    let job = program.start(2);
    let report = job.await_deadlock(&[("0", "MPI_Allreduce"), ("1", "MPI_Sendrecv_replace")]);
    report.assert_at("0", &program, "field /=");
    report.assert_at("1", &program, "FieldShift(&");
    let norm = at(&program, "in FieldNorm", "field /=");
    let beneath = "in MPI_Allreduce within reduce at field.c:";
    assert_mentions(
        &report.text,
        &[
            &norm,
            beneath,
            "The ranks parted in main",
            "FieldShift(&field);",
        ],
    );
    assert_omits(&report.text, &["tag 41", "Find the send", "-g"]);

    let saved = job.folder().join("saved.json");
    fs::write(&saved, &report.json).unwrap();
    let claimed = mpiwhy(&["show", "--own-code", "libfield", saved.to_str().unwrap()]);
    assert_mentions(&claimed.success(), &["MPI_Allreduce at field.c:", "tag 41"]);
}

on_mpis!(the_extra_call_of_a_library_is_named, open_mpi_4: OpenMpi4, #[ignore] mpich_4: Mpich4);
fn the_extra_call_of_a_library_is_named(mpi: Mpi) {
    let (program, _prefix) = print_norm(mpi);
    let extra = at(
        &program,
        "DEADLOCK: only rank 0 called FieldNorm",
        "printf(",
    );
    assert_mentions(&deadlock(program.launch(3), &[], "0"), &[&extra]);
}

#[test]
fn a_reduction_of_objects_is_no_receive() {
    if !has_mpi4py() {
        return;
    }
    let program = Mpi::OpenMpi4.script("own_code/root_total.py");
    let text = deadlock(program.launch_behind(3, &[PYTHON]), &[], "0");
    let now = at(&program, "stuck in world.allreduce", "print(");
    assert_mentions(&text, &[&now, &at(&program, "world.allreduce", "MPI.MAX")]);
    assert_omits(&text, &["tag ", "Find the send"]);
}

#[test]
fn ranks_that_have_left_the_script_keep_their_lines() {
    if !has_mpi4py() {
        return;
    }
    let program = Mpi::OpenMpi4.script("own_code/extra_total.py");
    let text = deadlock(program.launch_behind(3, &[PYTHON]), &[], "0");
    let extra = at(&program, "only rank 0 called world.allreduce", "print(");
    assert_mentions(&text, &[&extra]);
}

#[test]
fn noting_callers_crashes_no_unusual_program() {
    if Mpi::OpenMpi4.is_available() {
        let flags = ["-O2", "-fno-asynchronous-unwind-tables"];
        let program = Mpi::OpenMpi4.build_with("correct/small_stack.c", &flags);
        let launch = program
            .launch(2)
            .args([cached("python-3.14/lib/libpython3.14.so")]);
        launch.under_watchdog(&[]).start().finish().success();
    }
}

fn check_recorded_lines(python: &Path) {
    if !Mpi::Mpich4.is_available() || !require(python.exists(), &python.display().to_string()) {
        return;
    }
    let program = Mpi::Mpich4.script("own_code/extra_barrier.py");
    let launch = program.launch_behind(2, &[python.to_str().unwrap()]);
    let call = at(&program, "only rank 0 called MPI_Barrier", "MPI_Barrier");
    let caller = format!("via extra_barrier.py:{}", program.line_of("# extra"));
    assert_mentions(
        &deadlock(launch, &[], "0-1"),
        &[&format!("{call} {caller}")],
    );
}

fn check_recorded_lines_on_version(minor: u32) {
    check_recorded_lines(&cached(&format!("python-3.{minor}/bin/python3")));
}

#[test]
fn past_calls_have_their_lines_on_the_oldest_and_newest_python() {
    [8, 14]
        .into_iter()
        .for_each(check_recorded_lines_on_version);
}

#[test]
#[ignore = "MPIWHY_TEST_ALL installs these"]
fn past_calls_have_their_lines_on_the_pythons_between() {
    check_recorded_lines(Path::new(PYTHON));
    [9, 10, 12, 13]
        .into_iter()
        .for_each(check_recorded_lines_on_version);
}
