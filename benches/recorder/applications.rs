//! Real applications on Debian's Open MPI, from launch to exit.

use std::time::Duration;

use testkit::rounds::in_turns;
use testkit::{Launch, Mpi, assert_mentions, require};

use crate::pairs::{Choice, Way, judge};

const ROUNDS: usize = 25;
const HPCC_ORDER: u32 = 1500;

/// Seconds until the job has ended, and has written `proof` to `file`. The shell reads the clock,
/// since the harness only polls.
fn seconds(launch: Launch, file: &str, proof: &str) -> f64 {
    let timed = r#"start=$(date +%s%N) && "$@" && echo $(($(date +%s%N) - start)) > elapsed"#;
    let mut job = launch.within_script(timed).start();
    job.finish().success();
    assert_mentions(&job.read(file), &[proof]);
    Duration::from_nanos(job.read("elapsed").trim().parse().unwrap()).as_secs_f64()
}

fn hpcc(way: Way) -> f64 {
    seconds(
        way.of(testkit::hpcc(HPCC_ORDER)),
        "hpccoutf.txt",
        "\nSuccess=1\n",
    )
}

fn lammps(way: Way) -> f64 {
    let input = Mpi::OpenMpi4.script("speed/melt.lammps");
    let launch = Launch::of(input.mpi.tool("mpiexec")).using(&input);
    let launch = launch.args(["-n", "2", "lmp", "-in"]).args([&input.path]);
    seconds(way.of(launch), "stdout", "on 2 procs for 2000 steps")
}

fn has_lammps() -> bool {
    Mpi::OpenMpi4.is_available() && require(which::which("lmp").is_ok(), "Debian's lammps")
}

pub fn compare(choice: &Choice) -> Vec<bool> {
    let compare = |part, is_installed: fn() -> bool, time: fn(Way) -> f64, bound| {
        (choice.has(part) && is_installed()).then(|| {
            let rounds = choice.rounds.unwrap_or(ROUNDS);
            let times = in_turns(rounds, || time(Way::Bare), || time(Way::Watched));
            judge(part, "s", times, bound)
        })
    };
    let results = [
        compare("lammps", has_lammps, lammps, 2.0),
        compare("hpcc", testkit::has_hpcc, hpcc, 5.0),
    ];
    results.into_iter().flatten().collect()
}
