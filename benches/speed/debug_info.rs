//! `stacks` on 1 and on 16 ranks of a C++ program with much debug information.

use std::path::Path;
use std::process::Command;

use crate::cost::Cost;
use crate::{Bound, ROUNDS, Ratio};
use testkit::rounds::{in_turns, summarize};
use testkit::{Job, Mpi, Outcome, Program, fixture};

const DEBUG_BYTES: u64 = 200 << 20;

pub fn measure() -> Vec<Ratio> {
    assert!(Mpi::OpenMpi4.is_available());
    let program = build();
    let debug_bytes = debug_bytes(&program.path);
    assert!(debug_bytes > DEBUG_BYTES, "only {debug_bytes} bytes");
    let start = |ranks, arguments: &[&str]| {
        let job = program.launch(ranks).args(arguments).start();
        job.wait_for_output("waiting", ranks as usize);
        job
    };
    let time =
        |job: &Job| Cost::of(&["stacks"], job, &["solver.cpp:", "kernels.cpp:"]).milliseconds;
    let one = start(1, &[]);
    let compare = |name, sixteen: Job| {
        let (one, sixteen) = in_turns(ROUNDS, || time(&one), || time(&sixteen));
        let one = summarize("1 rank", "ms", one);
        summarize(name, "ms", sixteen) / one
    };
    let megabytes = debug_bytes / 1_000_000;
    println!("stacks with {megabytes} MB of debug information, {ROUNDS} rounds");
    let ratio = compare("16 ranks", start(16, &[]));
    // This adds code to look up as well as ranks, so it has no bound.
    let apart = compare("16 ranks in 4 units", start(16, &["apart"]));
    println!("  ratio for 4 units    {apart:.2}");
    let name = "large debug information, 16 / 1 ranks";
    vec![Ratio::new(name, ratio, Bound::AtMost(1.5))]
}

/// Links one object many times over, which gives as many units and spares compiling them.
fn build() -> Program {
    let folder = tempfile::tempdir().unwrap();
    let (object, trial) = (folder.path().join("unit.o"), folder.path().join("unit.so"));
    let mut compile = Command::new("g++");
    compile.args(["-g", "-O1", "-fPIC", "-c"]);
    compile.arg(fixture("speed/kernels.cpp"));
    Outcome::of(compile.arg("-o").arg(&object)).success();
    // Copies share their strings, so only what a second one adds counts.
    let [once, twice] = [1, 2].map(|copies| {
        let mut link = Command::new("g++");
        link.arg("-shared").args(vec![&object; copies]);
        Outcome::of(link.arg("-o").arg(&trial)).success();
        debug_bytes(&trial)
    });
    let mut flags = vec![object.to_str().unwrap(); (DEBUG_BYTES / (twice - once)) as usize + 2];
    flags.extend(["-g", "-O1"]);
    Mpi::OpenMpi4.build_with("speed/solver.cpp", &flags)
}

fn debug_bytes(file: &Path) -> u64 {
    let table = Outcome::of(Command::new("size").arg("-A").arg(file)).success();
    let rows = table.lines().filter(|row| row.starts_with(".debug_"));
    let size = |row: &str| row.split_whitespace().nth(1)?.parse::<u64>().ok();
    rows.filter_map(size).sum()
}
