//! Random programs: the included runtime against MPICH, and verdicts against a model.
//! See `docs/contributing/random-programs.md`.

use testkit::*;

#[test]
fn random_programs_agree_with_mpich_and_with_the_model() {
    const SEEDS: u32 = 15;
    if !Mpi::Mpich5.is_available() {
        return;
    }
    let [ours, theirs] = [Mpi::Included, Mpi::Mpich5]
        .map(|mpi| mpi.build_with("random/interpreter.c", &["-g", "-O1", "-Wall", "-Werror"]));
    let mut job = Launch::of(["python3", "-B"])
        .args([fixture("random/check.py")])
        .args([mpiwhy_path()])
        .args([&ours.path])
        .args(Mpi::Mpich5.tool("mpiexec"))
        .args([&theirs.path])
        .args(["--seeds", &SEEDS.to_string()])
        .using(&ours)
        .using(&theirs)
        .start();
    let counts = job.finish().success();
    let same_data = format!("{SEEDS} correct programs with MPICH's data");
    let expected = [
        same_data.as_str(),
        "must deadlock: proved",
        "\n0 disagreements",
    ];
    assert_mentions(&counts, &expected);
}
